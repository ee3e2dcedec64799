//! Maximum age, graceful shutdown and draining.

use std::future::Ready;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

#[test]
fn old_connections_close_at_different_times_within_a_tenth_of_the_maximum_age() {
    run(async {
        let mut server = Server::with(app(), |serve| serve.max_age(Duration::from_secs(20))).await;
        let mut clients = Vec::new();
        for _ in 0..60 {
            clients.push(server.client(Version::Two).await);
        }
        server.assert_open_after(19).await;
        let mut closed = [0; 2];
        pass(1).await;
        for count in &mut closed {
            pass(1).await;
            while let Some(reason) = server.next_close().now_or_never() {
                assert_eq!(reason, "MaxAge");
                *count += 1;
            }
        }
        assert!(
            closed[0] > 0 && closed[1] > 0 && closed[0] + closed[1] == 60,
            "{closed:?}"
        );
    });
}

#[test]
fn an_old_connection_finishes_its_request_however_long_that_takes() {
    run(async {
        for version in BOTH {
            let mut server =
                Server::with(app(), |serve| serve.max_age(Duration::from_secs(20))).await;
            let mut client = server.client(version).await;
            let response = client.begin("/sleep/300").await;
            server.assert_open_after(100).await;
            server.assert_closes_after(200, "MaxAge").await;
            assert_eq!(response.await.unwrap().unwrap().status(), 200);
        }
    });
}

#[test]
fn a_shutdown_stops_listening_closes_idle_connections_and_waits_for_requests() {
    run(async {
        for version in BOTH {
            let mut server = Server::start().await;
            let (mut idle, mut busy) = (server.client(version).await, server.client(version).await);
            idle.get("/").await;
            let response = busy.begin("/sleep/20").await;
            settle().await;
            server.stop().await;
            pass(1).await;
            assert_eq!(server.next_close().await, "Shutdown");
            assert!(TcpStream::connect(server.address).await.is_err());
            assert!(!server.task.is_finished());
            server.assert_closes_after(19, "Shutdown").await;
            assert_eq!(response.await.unwrap().unwrap().status(), 200);
            server.task.await.unwrap().unwrap();
        }
    });
}

#[test]
fn what_is_left_at_the_drain_timeout_is_closed_even_if_it_was_already_too_old() {
    run(async {
        for (version, age) in BOTH
            .into_iter()
            .flat_map(|version| [(version, 5), (version, 500)])
        {
            let mut server =
                Server::with(app(), |serve| serve.max_age(Duration::from_secs(age))).await;
            let mut client = server.client(version).await;
            let response = client.begin("/hang").await;
            server.assert_open_after(10).await;
            server.stop().await;
            server.assert_closes_after(DRAIN, "DrainTimeout").await;
            assert!(response.await.unwrap().is_err());
            server.task.await.unwrap().unwrap();
        }
    });
}

/// A pipe stands in for the socket, because a write to it fails as soon as the client has gone.
#[test]
fn a_client_that_hangs_up_when_told_to_go_away_does_not_hide_why_it_was_told() {
    run(async {
        for (age, stops, reason) in [
            (500, false, "IdleTimeout"),
            (20, false, "MaxAge"),
            (500, true, "Shutdown"),
        ] {
            let (sender, mut pipes) = tokio::sync::mpsc::unbounded_channel();
            let to_pipe = move |_| {
                let (client, pipe) = tokio::io::duplex(4096);
                sender.send(client).unwrap();
                std::future::ready(Ok(pipe))
            };
            let configure =
                |serve: AppServe| serve.max_age(Duration::from_secs(age)).handshake(to_pipe);
            let mut server = Server::with(app(), configure).await;
            let _socket = server.connect().await;
            let mut client = Client::new(Version::Two, pipes.recv().await.unwrap()).await;
            client.get("/").await;
            if stops {
                server.stop().await;
            }
            pass(IDLE.min(2 * age)).await;
            assert_eq!(server.next_close().await, reason);
        }
    });
}

#[test]
fn a_shutdown_does_not_wait_for_a_silent_handshake() {
    run(async {
        let (mut server, _) = Server::with_tls().await;
        let _silent = server.connect().await;
        settle().await;
        server.stop().await;
        server.assert_closes_within(1..=2, "Shutdown").await;
        server.task.await.unwrap().unwrap();
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_shutdown_answers_a_request_that_waits_behind_a_slow_handshake() {
    run(async {
        let slow = async |socket| {
            tokio::time::sleep(Duration::from_secs(5)).await;
            Ok(socket)
        };
        let mut server = Server::with(app(), |serve| serve.handshake(slow)).await;
        let mut socket = server.connect().await;
        socket.write_all(REQUEST).await.unwrap();
        settle().await;
        server.stop().await;
        for _ in 0..8 {
            pass(1).await;
        }
        assert!(until_closed(socket).await.ends_with("hello"));
        assert_eq!(server.next_close().await, "Shutdown");
    });
}

#[test]
fn a_server_that_is_dropped_still_drains_and_reports() {
    run(async {
        for version in BOTH {
            let mut server = Server::start().await;
            let mut slow_client = server.client(version).await;
            let mut hung_client = server.client(version).await;
            let slow = slow_client.begin("/sleep/20").await;
            let hung = hung_client.begin("/hang").await;
            settle().await;
            server.task.abort();
            server.assert_closes_after(20, "Shutdown").await;
            assert_eq!(slow.await.unwrap().unwrap().status(), 200);
            server.assert_closes_after(DRAIN - 20, "DrainTimeout").await;
            assert!(hung.await.unwrap().is_err());
        }
    });
}

#[test]
fn a_connection_that_ends_with_its_runtime_is_reported() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (mut server, _client) = runtime.block_on(async {
        let server = Server::start().await;
        let mut client = server.client(Version::One).await;
        client.get("/").await;
        (server, client)
    });
    drop(runtime);
    assert_eq!(server.next_close().now_or_never().unwrap(), "Aborted");
}

/// The clients block, so the server has no turn between their requests and the signal.
#[test]
fn requests_that_reached_the_host_before_the_signal_are_answered_even_beyond_the_cap() {
    run(async {
        let mut server = Server::with(app(), |serve| serve.max_connections(5)).await;
        let connect = |_| std::net::TcpStream::connect(server.address).unwrap();
        let mut sockets: Vec<_> = (0..5).map(connect).collect();
        settle().await;

        sockets.extend((0..120).map(connect));
        for socket in &mut sockets {
            socket.write_all(REQUEST).unwrap();
        }
        server.stop().await;
        for _ in 0..2 {
            pass(1).await;
        }
        server.task.await.unwrap().unwrap();
        for mut socket in sockets {
            let mut response = String::new();
            socket.read_to_string(&mut response).unwrap();
            assert!(response.ends_with("hello"));
        }
    });
}

#[test]
fn the_close_is_announced_on_the_last_of_the_requests_that_were_pipelined() {
    run(async {
        for reason in ["MaxAge", "Shutdown"] {
            let mut server = Server::with(app(), |serve| match reason {
                "MaxAge" => serve.max_age(Duration::from_secs(5)),
                _ => serve,
            })
            .await;
            let mut socket = server.connect().await;
            let slow = b"GET /sleep/10 HTTP/1.1\r\nhost: test\r\n\r\n";
            socket
                .write_all(&[slow, REQUEST, REQUEST].concat())
                .await
                .unwrap();
            server.assert_open_after(6).await;
            if reason == "Shutdown" {
                server.stop().await;
            }
            pass(4).await;
            let responses = until_closed(socket).await;
            let announces = |response: &str| response.contains("connection: close");
            let announced: Vec<_> = responses.split("200 OK").skip(1).map(announces).collect();
            assert_eq!(announced, [false, false, true]);
            assert_eq!(server.next_close().await, reason);
        }
    });
}

#[test]
fn an_old_http1_connection_waits_for_its_next_request_to_announce_the_close() {
    run(async {
        // With `half_close`, hyper does not read during a request, so a pipeline's end shows later.
        for (half_close, answers) in [(false, 2), (true, 3)] {
            let mut server = Server::with(app(), |serve| {
                serve
                    .max_age(Duration::from_secs(5))
                    .http(|builder| _ = builder.http1().half_close(half_close))
            })
            .await;
            let mut socket = server.connect().await;
            socket.write_all(REQUEST).await.unwrap();
            for _ in 1..answers {
                server.assert_open_after(IDLE - 1).await;
                socket.write_all(REQUEST).await.unwrap();
            }
            let responses = until_closed(socket).await;
            assert_eq!(responses.matches("hello").count(), answers);
            assert_eq!(responses.matches("connection: close").count(), 1);
            assert_eq!(server.next_close().await, "MaxAge");
        }
    });
}

#[test]
fn a_client_with_nothing_in_flight_holds_a_shutdown_up_for_less_than_two_seconds() {
    let ping = b"\0\0\x08\x06\0\0\0\0\0pingping";
    let clients: [(&[u8], &[u8]); 5] = [
        (b"", b""),
        (b"GET", b""),
        (REQUEST, b""),
        (HTTP2, b""),
        (HTTP2, ping),
    ];
    run(async {
        for (first, again) in clients {
            let mut server = Server::start().await;
            let mut socket = server.connect().await;
            socket.write_all(first).await.unwrap();
            settle().await;
            server.stop().await;
            for _ in 0..19 {
                _ = socket.write_all(again).await;
                tokio::time::advance(Duration::from_millis(100)).await;
                settle().await;
            }
            assert!(server.task.is_finished());
            assert_eq!(server.next_close().await, "Shutdown");
        }
    });
}

#[test]
fn a_make_service_that_has_failed_stops_the_server_with_its_error() {
    struct Broken;

    impl tower::Service<SocketAddr> for Broken {
        type Response = Router;
        type Error = &'static str;
        type Future = Ready<Result<Router, &'static str>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
            Poll::Ready(Err("no database"))
        }

        fn call(&mut self, _: SocketAddr) -> Self::Future {
            unreachable!("it is never ready")
        }
    }

    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let error = shardwheel_hyper::serve(listener, Broken).await.unwrap_err();
        assert_eq!(error.to_string(), "no database");
    });
}

#[test]
#[should_panic(expected = "timers are disabled")]
fn a_runtime_with_no_time_driver_is_refused_before_the_first_client() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build();
    runtime.unwrap().block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let serve = shardwheel_hyper::serve(listener, app().into_make_service());
        serve.with_graceful_shutdown(async {}).await.unwrap();
    });
}

#[test]
fn an_http_1_0_peer_is_not_told_to_keep_a_connection_that_is_closing() {
    for reason in ["MaxAge", "Shutdown"] {
        run(async {
            let age = Duration::from_secs(10);
            let mut server = Server::with(app(), |serve| serve.max_age(age)).await;
            let mut socket = server.connect().await;
            let request = b"GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n";
            socket.write_all(request).await.unwrap();
            settle().await;
            match reason {
                "MaxAge" => pass(11).await,
                _ => server.stop().await,
            }
            socket.write_all(request).await.unwrap();
            let responses = until_closed(socket).await;
            let (_, last) = responses.split_once("hello").unwrap();
            assert!(
                last.ends_with("hello") && !last.contains("keep-alive"),
                "{last}"
            );
            assert_eq!(server.next_close().await, reason);
        });
    }
}
