//! Each guilty client is closed at its limit, and no innocent one is cut.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::routing::{get, post};
use futures::channel::mpsc;
use http_body_util::BodyExt;
use hyper::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[test]
fn a_first_head_that_never_comes_or_drips_is_closed_at_the_header_timeout() {
    run(async {
        for head in [&[], REQUEST, HTTP2] {
            let mut server = Server::start().await;
            let mut socket = server.connect().await;
            for turn in 0..5 {
                server.assert_open_after(5).await;
                socket
                    .write_all(head.get(turn..=turn).unwrap_or_default())
                    .await
                    .unwrap();
            }
            server
                .assert_closes_after(HEADER - 25, "HeaderTimeout")
                .await;
            assert_eq!(until_closed(socket).await, "");
        }
    });
}

#[test]
fn a_later_head_is_timed_from_its_first_byte() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        for _ in 0..3 {
            socket.write_all(&REQUEST[..5]).await.unwrap();
            server.assert_open_after(HEADER - 1).await;
            socket.write_all(&REQUEST[5..]).await.unwrap();
            server.assert_open_after(HEADER + 5).await;
        }
        for byte in &REQUEST[..5] {
            socket.write_u8(*byte).await.unwrap();
            server.assert_open_after(5).await;
        }
        server
            .assert_closes_after(HEADER - 25, "HeaderTimeout")
            .await;
        assert_eq!(until_closed(socket).await.matches("hello").count(), 3);
    });
}

/// Whole requests, which end in each of the ways that one can.
const ENDINGS: [&str; 6] = [
    "GET / HTTP/1.1\r\nhost: test\r\n\r\n",
    "GET / HTTP/1.1\nhost: test\n\n",
    "GET / HTTP/1.1\r\nhost: test\r\n\r\n\r\n",
    "POST /echo HTTP/1.1\r\nhost: test\r\ncontent-length: 5\r\n\r\nhello",
    "POST /echo HTTP/1.1\r\nhost: test\r\ncontent-length: 5\r\n\r\nhello\r\n",
    "POST /echo HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
];

#[test]
fn a_part_of_a_head_that_came_with_the_request_before_is_timed_from_that_response() {
    run(async {
        for request in ENDINGS {
            for (part, limit, reason) in [
                ("", IDLE, "IdleTimeout"),
                ("G", HEADER, "HeaderTimeout"),
                ("GET / HTTP/1.1\r\n", HEADER, "HeaderTimeout"),
            ] {
                let mut server = Server::start().await;
                let mut socket = server.connect().await;
                let bytes = format!("{request}{part}");
                socket.write_all(bytes.as_bytes()).await.unwrap();
                server.assert_closes_within(limit..=limit + 1, reason).await;
                assert_eq!(until_closed(socket).await.matches("hello").count(), 1);
            }
        }
    });
}

#[test]
fn a_short_idle_timeout_does_not_cut_a_head_that_came_with_the_request_before() {
    run(async {
        let short = |serve: AppServe| serve.idle_timeout(Duration::from_secs(1));
        let mut server = Server::with(app(), short).await;
        let mut socket = server.connect().await;
        let first = [REQUEST, &REQUEST[..5]].concat();
        socket.write_all(&first).await.unwrap();
        server.assert_open_after(HEADER - 1).await;
        socket.write_all(&REQUEST[5..]).await.unwrap();
        server.assert_closes_within(1..=2, "IdleTimeout").await;
        assert_eq!(until_closed(socket).await.matches("hello").count(), 2);
    });
}

#[test]
fn a_body_that_the_app_ignored_is_not_taken_for_a_head() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        let request = b"GET / HTTP/1.1\r\nhost: test\r\ncontent-length: 9\r\n\r\nGET / HTT";
        socket.write_all(request).await.unwrap();
        // A socket lingers for longer after a body that was not read.
        server
            .assert_closes_within(IDLE..=IDLE + 3, "IdleTimeout")
            .await;
    });
}

#[test]
fn a_connection_is_kept_between_requests_until_the_idle_timeout() {
    run(async {
        for version in BOTH {
            let mut server = Server::start().await;
            let mut client = server.client(version).await;
            for _ in 0..3 {
                assert_eq!(client.get("/").await, "hello");
                server.assert_open_after(IDLE - 1).await;
            }
            pass(1).await;
            assert_eq!(server.next_close().await, "IdleTimeout");
        }
    });
}

#[test]
fn an_http2_client_that_is_silent_drips_or_only_pings_is_dropped_after_two_idle_timeouts() {
    let (head, ping) = (
        b"\0\x10\0\x01\x05\0\0\0\x01",
        b"\0\0\x08\x06\0\0\0\0\0pingping",
    );
    let clients: [(&[u8], &[u8]); 3] = [(b"", b""), (head, b"a"), (b"", ping)];
    run(async {
        for (first, drip) in clients {
            let mut server = Server::start().await;
            let mut socket = server.connect().await;
            socket.write_all(&[HTTP2, first].concat()).await.unwrap();
            for _ in 0..9 {
                server.assert_open_after(IDLE / 5).await;
                socket.write_all(drip).await.unwrap();
            }
            server
                .assert_closes_within(IDLE / 5..=IDLE / 5 + 1, "IdleTimeout")
                .await;
            until_closed(socket).await;
        }
    });
}

#[test]
fn a_slow_upload_and_a_slow_handler_are_left_alone() {
    run(async {
        for version in BOTH {
            let mut server = Server::start().await;
            let mut client = server.client(version).await;
            let (chunks, body) = mpsc::unbounded::<io::Result<&str>>();
            let request = Request::post("http://localhost/echo").body(Body::from_stream(body));
            let response = client.send(request.unwrap()).await;
            for _ in 0..3 {
                server.assert_open_after(BODY - 1).await;
                chunks.unbounded_send(Ok("x")).unwrap();
            }
            drop(chunks);
            let body = response.await.unwrap().unwrap().collect().await.unwrap();
            assert_eq!(body.to_bytes(), "xxx");

            let response = client.begin("/sleep/600").await;
            for _ in 0..4 {
                server.assert_open_after(150).await;
            }
            assert_eq!(response.await.unwrap().unwrap().status(), 200);
        }
    });
}

#[test]
fn an_upload_that_goes_on_after_its_response_is_not_taken_for_a_head() {
    run(async {
        let (done, mut uploads) = tokio::sync::mpsc::unbounded_channel();
        let accept = async move |body: Body| {
            tokio::spawn(async move { done.send(body.collect().await.unwrap().to_bytes()) });
        };
        let mut server = Server::with(app().route("/later", post(accept)), |serve| serve).await;
        let mut socket = server.connect().await;
        let head = b"POST /later HTTP/1.1\r\nhost: test\r\ncontent-length: 4\r\n\r\n";
        socket.write_all(head).await.unwrap();
        for _ in 0..4 {
            server.assert_open_after(BODY - 1).await;
            socket.write_u8(b'x').await.unwrap();
        }
        assert_eq!(uploads.recv().await.unwrap(), "xxxx");
    });
}

#[test]
fn a_client_that_stops_reading_is_closed_at_the_write_timeout() {
    run(async {
        for (version, path) in BOTH
            .into_iter()
            .flat_map(|version| [(version, "/large"), (version, "/endless")])
        {
            let mut server = Server::start().await;
            let mut client = server.client(version).await;
            let unread = client.body(path).await;
            fill_buffers().await;
            server.assert_closes_within(STALLED, "WriteTimeout").await;
            assert!(unread.collect().await.is_err());
        }
    });
}

#[test]
fn pings_do_not_hide_a_closed_http2_window() {
    // `GET /large` on stream 1.
    let request = b"\0\0\x0d\x01\x05\0\0\0\x01\x82\x86\x04\x06/large\x01\x01a";
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        socket.write_all(&[HTTP2, request].concat()).await.unwrap();
        socket.read_exact(&mut [0; 65_535]).await.unwrap();
        for _ in 0..5 {
            server.assert_open_after(10).await;
            let ping = b"\0\0\x08\x06\0\0\0\0\0pingping";
            socket.write_all(ping).await.unwrap();
        }
        server.assert_closes_after(WRITE - 50, "WriteTimeout").await;
        assert!(until_closed(socket).await.contains("pingping"));
    });
}

#[test]
fn a_stalled_http2_stream_is_kept_while_another_moves() {
    run(async {
        let mut server = Server::start().await;
        let mut client = server.client(Version::Two).await;
        let paused = client.body("/large").await;
        for _ in 0..4 {
            server.assert_open_after(WRITE - 1).await;
            assert_eq!(client.get("/").await, "hello");
        }
        assert_eq!(paused.collect().await.unwrap().to_bytes().len(), LARGE);
        server.assert_closes_after(IDLE, "IdleTimeout").await;
    });
}

/// The reader takes 512 KB per write timeout, which is an eighth of what Linux would buffer.
#[test]
fn a_slow_but_steady_reader_gets_all_of_a_large_response() {
    run(async {
        let ((tls_server, tls), plain_server) = (Server::with_tls().await, Server::start().await);
        for version in BOTH {
            let name = "localhost".try_into().unwrap();
            let encrypted = tls.connect(name, tls_server.connect().await).await.unwrap();
            let mut clients = [
                plain_server.client(version).await,
                Client::new(version, encrypted).await,
            ];
            let read = clients
                .each_mut()
                .map(async |client| client.body("/large").await);
            let mut bodies = futures::future::join_all(read)
                .await
                .into_iter()
                .map(|body| (body, 0))
                .collect::<Vec<_>>();
            for goal in (1..=16).map(|step| step * LARGE / 16) {
                pass(WRITE - 1).await;
                for (body, received) in &mut bodies {
                    while *received < goal {
                        let frame = body.frame().await.unwrap().unwrap();
                        *received += frame.into_data().unwrap().len();
                    }
                }
            }
            assert!(bodies.iter().all(|(_, received)| *received == LARGE));
        }
    });
}

#[test]
fn a_client_that_vanishes_takes_its_handler_and_its_connection_with_it() {
    // `GET /hang` in each version.
    let http1 = b"GET /hang HTTP/1.1\r\nhost: test\r\n\r\n".to_vec();
    let http2 = [
        HTTP2,
        b"\0\0\x0c\x01\x05\0\0\0\x01\x82\x86\x04\x05/hang\x01\x01a",
    ]
    .concat();
    run(async {
        for (request, resets) in [
            (&http1, false),
            (&http1, true),
            (&http2, false),
            (&http2, true),
        ] {
            let mut server = Server::start().await;
            let mut socket = server.connect().await;
            socket.write_all(request).await.unwrap();
            server.assert_open_after(2 * IDLE).await;
            server.assert_open_after(2 * IDLE).await;
            if resets {
                socket2::SockRef::from(&socket)
                    .set_linger(Some(Duration::ZERO))
                    .unwrap();
            }
            drop(socket);
            let reason = server.next_close().await;
            assert!(!reason.ends_with("Timeout"), "{reason}");
        }
    });
}

#[test]
fn a_body_that_times_out_by_itself_is_not_blamed_on_the_peer() {
    run(async {
        let failure =
            || futures::stream::iter([Err::<&str, io::Error>(io::ErrorKind::TimedOut.into())]);
        let app = app().route("/fails", get(async move || Body::from_stream(failure())));
        let mut server = Server::with(app, |serve| serve).await;
        let mut client = server.client(Version::One).await;
        let _response = client.begin("/fails").await;
        assert!(server.next_close().await.starts_with("Error("));
    });
}

#[test]
fn the_longest_limits_mean_never() {
    run(async {
        let never = Duration::MAX;
        let no_limits = |serve: AppServe| {
            let serve = serve
                .header_timeout(never)
                .body_timeout(never)
                .idle_timeout(never)
                .write_timeout(never);
            serve.max_age(never).drain_timeout(never)
        };
        let mut server = Server::with(app(), no_limits).await;
        let (_silent, mut client) = (server.connect().await, server.client(Version::Two).await);
        let unread = client.body("/large").await;
        server.assert_open_after(1_000_000).await;
        assert_eq!(unread.collect().await.unwrap().to_bytes().len(), LARGE);
    });
}

fn post_of(
    length: Option<usize>,
    path: &str,
) -> (mpsc::UnboundedSender<io::Result<Bytes>>, Request<Body>) {
    let (chunks, body) = mpsc::unbounded();
    let mut request = Request::post(format!("http://localhost{path}"));
    if let Some(length) = length {
        request = request.header("content-length", length);
    }
    (chunks, request.body(Body::from_stream(body)).unwrap())
}

#[test]
fn a_stalled_upload_fails_at_the_body_timeout_unless_it_may_be_a_grpc_stream() {
    run(async {
        for (version, length) in [
            (Version::One, Some(2)),
            (Version::One, None),
            (Version::Two, Some(2)),
        ] {
            let mut server = Server::start().await;
            let mut client = server.client(version).await;
            let (chunks, request) = post_of(length, "/echo");
            chunks.unbounded_send(Ok("x".into())).unwrap();
            let response = client.send(request).await;
            server
                .assert_closes_within(BODY..=BODY + 2, "BodyTimeout")
                .await;
            let text = response
                .await
                .unwrap()
                .unwrap()
                .collect()
                .await
                .unwrap()
                .to_bytes();
            assert!(String::from_utf8_lossy(&text).contains("body timeout"));
        }

        let mut server = Server::start().await;
        let mut client = server.client(Version::Two).await;
        let (chunks, request) = post_of(None, "/echo");
        let response = client.send(request).await;
        for _ in 0..3 {
            server.assert_open_after(2 * IDLE).await;
        }
        drop(chunks);
        assert_eq!(response.await.unwrap().unwrap().status(), 200);
    });
}

#[test]
fn the_body_timeout_does_not_run_until_the_app_waits_nor_while_its_neighbour_holds_the_window() {
    let late = async |body: Body| {
        tokio::time::sleep(Duration::from_secs(3 * BODY)).await;
        body.collect().await.unwrap().to_bytes().len().to_string()
    };
    run(async {
        for version in BOTH {
            let mut server = Server::with(app().route("/late", post(late)), |serve| serve).await;
            let mut client = server.client(version).await;
            let (chunks, request) = post_of(Some(1), "/late");
            let response = client.send(request).await;
            server.assert_open_after(3 * BODY).await;
            server.assert_open_after(BODY - 1).await;
            chunks.unbounded_send(Ok("x".into())).unwrap();
            drop(chunks);
            assert_eq!(response.await.unwrap().unwrap().status(), 200);
        }

        let mut server = Server::with(app().route("/late", post(late)), |serve| serve).await;
        let mut client = server.client(Version::Two).await;
        let unread = Request::post("http://localhost/late").body(vec![0; LARGE].into());
        let unread = client.send(unread.unwrap()).await;
        fill_buffers().await;
        let starved = Request::post("http://localhost/echo").body("starved".into());
        let starved = client.send(starved.unwrap()).await;
        for _ in 0..3 {
            assert!(!starved.is_finished());
            server.assert_open_after(BODY).await;
        }
        assert_eq!(starved.await.unwrap().unwrap().status(), 200);
        assert_eq!(unread.await.unwrap().unwrap().status(), 200);
    });
}

#[test]
fn an_http2_upload_that_goes_on_after_its_response_is_not_idle() {
    run(async {
        let (done, mut uploads) = tokio::sync::mpsc::unbounded_channel();
        let accept = async move |body: Body| {
            tokio::spawn(async move { done.send(body.collect().await.unwrap().to_bytes()) });
        };
        let mut server = Server::with(app().route("/later", post(accept)), |serve| serve).await;
        let mut client = server.client(Version::Two).await;
        let (chunks, request) = post_of(None, "/later");
        let _response = client.send(request).await.await;
        for _ in 0..3 {
            server.assert_open_after(2 * IDLE).await;
            chunks.unbounded_send(Ok("x".into())).unwrap();
        }
        drop(chunks);
        assert_eq!(uploads.recv().await.unwrap(), "xxx");
        assert_eq!(client.get("/").await, "hello");
        server.assert_closes_after(IDLE, "IdleTimeout").await;
    });
}

#[test]
fn a_head_that_begins_just_before_the_idle_timeout_has_the_whole_header_timeout() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        socket.write_all(REQUEST).await.unwrap();
        server.assert_open_after(IDLE - 1).await;
        socket.write_all(&REQUEST[..5]).await.unwrap();
        server.assert_open_after(HEADER - 1).await;
        socket.write_all(&REQUEST[5..]).await.unwrap();
        server
            .assert_closes_within(IDLE..=IDLE + 1, "IdleTimeout")
            .await;
        assert_eq!(until_closed(socket).await.matches("hello").count(), 2);
    });
}

/// In each write timeout the reader takes far too little for Linux to wake a writer.
#[cfg(target_os = "linux")]
#[test]
fn a_reader_is_kept_while_it_takes_anything_at_all() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect_with_small_window().await;
        socket
            .write_all(b"GET /large HTTP/1.1\r\nhost: test\r\n\r\n")
            .await
            .unwrap();
        for _ in 0..6 {
            socket.read_exact(&mut [0; 10_000]).await.unwrap();
            server.assert_open_after(WRITE - 1).await;
        }
    });
}

/// The server's kernel holds the response long after the last write.
#[cfg(target_os = "linux")]
#[test]
fn a_connection_is_not_idle_while_its_peer_is_taking_a_response() {
    const PIECE: usize = 10_000;
    run(async {
        // The reader's pauses are shorter than one limit, and longer than the other.
        for idle in [IDLE, 5] {
            let app = app().route("/medium", get(async || "#".repeat(10 * PIECE)));
            let limit = Duration::from_secs(idle);
            let mut server = Server::with(app, |serve| serve.idle_timeout(limit)).await;
            let mut socket = server.connect_with_small_window().await;
            let request = b"GET /medium HTTP/1.1\r\nhost: test\r\n\r\n";
            socket.write_all(request).await.unwrap();
            for _ in 0..10 {
                server.assert_open_after(IDLE / 3).await;
                socket.read_exact(&mut [0; PIECE]).await.unwrap();
            }
            socket.write_all(REQUEST).await.unwrap();
            let mut rest = Vec::new();
            while !rest.ends_with(b"hello") {
                rest.push(socket.read_u8().await.unwrap());
            }
            // The close waits for the last ACK, which the kernel would delay on the real clock.
            let kernel = socket2::SockRef::from(&socket);
            kernel.set_tcp_quickack(true).unwrap();
            // The idleness begins at the sample that finds nothing held up.
            let latest = idle + WRITE / 8 + 2;
            server
                .assert_closes_within(idle..=latest, "IdleTimeout")
                .await;
        }
    });
}

/// Such a client finishes only if something holds the whole echo. Every buffer but the server's send
/// buffer is small, and that one is within what Linux allows by default.
#[cfg(target_os = "linux")]
#[test]
fn an_echo_that_fits_the_send_buffer_reaches_a_client_that_sends_it_all_before_it_reads() {
    const SMALL: u32 = 8 << 10;
    const SIZE: usize = 300 << 10;
    run(async {
        let listener = tokio::net::TcpSocket::new_v4().unwrap();
        listener.set_recv_buffer_size(SMALL).unwrap();
        listener.set_send_buffer_size(SIZE as u32).unwrap();
        listener.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = listener.listen(1).unwrap();
        let address = listener.local_addr().unwrap();
        let echo = axum::Router::new().fallback(async |body: Body| body);
        let server = shardwheel_hyper::serve(listener, echo.into_make_service())
            .http(|builder| _ = builder.http1().max_buf_size(SMALL as usize));
        let server = tokio::spawn(server.into_future());

        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(SMALL).unwrap();
        socket.set_send_buffer_size(SMALL).unwrap();
        let mut socket = socket.connect(address).await.unwrap();
        let head =
            format!("POST / HTTP/1.1\r\nconnection: close\r\ncontent-length: {SIZE}\r\n\r\n");
        let request = head + &"#".repeat(SIZE);
        socket.write_all(request.as_bytes()).await.unwrap();
        assert_eq!(until_closed(socket).await.matches('#').count(), SIZE);
        server.abort();
    });
}

#[test]
fn a_refusal_reaches_a_client_that_sends_its_whole_upload_before_it_reads() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        let head = format!(
            "POST /echo HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n",
            2 * LARGE
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        for _ in 0..8 {
            socket.write_all(&vec![b'x'; LARGE / 4]).await.unwrap();
            server.assert_open_after(1).await;
        }
        assert!(until_closed(socket).await.starts_with("HTTP/1.1 413"));
        assert_eq!(server.next_close().await, "Finished");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_last_response_keeps_its_end_when_requests_come_behind_it() {
    const SIZE: usize = 300_000;
    run(async {
        let last = async || ([("connection", "close")], "#".repeat(SIZE));
        let mut server = Server::with(app().route("/last", get(last)), |serve| serve).await;
        let mut socket = server.connect().await;
        socket
            .write_all(b"GET /last HTTP/1.1\r\nhost: test\r\n\r\n")
            .await
            .unwrap();
        fill_buffers().await;
        for _ in 0..5 {
            server.assert_open_after(5).await;
            socket.write_all(REQUEST).await.unwrap();
        }
        assert_eq!(until_closed(socket).await.matches('#').count(), SIZE);
    });
}

#[test]
fn an_empty_line_after_a_request_begins_no_head() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        socket.write_all(REQUEST).await.unwrap();
        settle().await;
        socket.write_all(b"\r\n").await.unwrap();
        server
            .assert_closes_within(IDLE..=IDLE + 1, "IdleTimeout")
            .await;
    });
}

#[test]
fn the_response_to_a_stalled_upload_announces_the_close() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        let head = b"POST /echo HTTP/1.1\r\nhost: test\r\ncontent-length: 5\r\n\r\n";
        socket.write_all(head).await.unwrap();
        pass(BODY).await;
        assert!(until_closed(socket).await.contains("connection: close"));
        assert_eq!(server.next_close().await, "BodyTimeout");
    });
}

#[test]
fn a_response_whose_body_fails_is_reported_on_both_versions() {
    run(async {
        for version in BOTH {
            let broken = || futures::stream::iter([Err::<String, _>("no disk")]);
            let app =
                axum::Router::new().fallback(async move || axum::body::Body::from_stream(broken()));
            let mut server = Server::with(app, |serve| serve).await;
            let mut client = server.client(version).await;
            drop(client.begin("/").await.await);
            settle().await;
            drop(client);
            let reason = server.next_close().await;
            assert!(
                reason.starts_with("Error") && reason.to_lowercase().contains("body"),
                "{reason}"
            );
        }
    });
}
