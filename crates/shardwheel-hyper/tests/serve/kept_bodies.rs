//! A request's body that the app keeps or drops, unread, at its response.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::routing::post;
use futures::FutureExt;
use http_body_util::{BodyExt, Collected};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

use crate::support::*;

const HEAD: &[u8] = b"POST /keep HTTP/1.1\r\nhost: test\r\ncontent-length: 3\r\n\r\n";
const TRAILED_HEAD: &str = "host: test\r\ntransfer-encoding: chunked\r\n\r\n";
const TRAILED_BODY: &str = "3\r\nabc\r\n0\r\nsum: 6\r\n\r\n";

/// A server that passes each body on to the test.
async fn start() -> (Server, UnboundedReceiver<Body>) {
    let (sender, bodies) = unbounded_channel();
    let keep = async move |body: Body| sender.send(body).unwrap();
    let server = Server::with(app().route("/keep", post(keep)), |serve| serve).await;
    (server, bodies)
}

/// Sends the head of a chunked request, and reads its body in a task.
async fn begin_chunked(
    socket: &mut TcpStream,
    bodies: &mut UnboundedReceiver<Body>,
) -> JoinHandle<Result<Collected<Bytes>, axum::Error>> {
    let head = format!("POST /keep HTTP/1.1\r\n{TRAILED_HEAD}");
    socket.write_all(head.as_bytes()).await.unwrap();
    tokio::spawn(bodies.recv().await.unwrap().collect())
}

async fn assert_whole(body: Body) {
    assert_eq!(body.size_hint().exact(), Some(3));
    assert!(!body.is_end_stream());
    assert_eq!(body.collect().await.unwrap().to_bytes(), "abc");
}

#[test]
fn bodies_that_have_come_leave_the_connection_idle_and_outlast_it() {
    run(async {
        for version in BOTH {
            let (mut server, mut bodies) = start().await;
            let mut client = server.client(version).await;
            for _ in 0..2 {
                let request = Request::post("http://localhost/keep").body(Body::from("abc"));
                client.send(request.unwrap()).await.await.unwrap().unwrap();
            }
            server.assert_closes_after(IDLE, "IdleTimeout").await;
            for _ in 0..2 {
                assert_whole(bodies.recv().await.unwrap()).await;
            }
        }
    });
}

#[test]
fn pipelined_bodies_that_have_come_do_not_excuse_a_slow_head() {
    run(async {
        let (mut server, _bodies) = start().await;
        let mut socket = server.connect().await;
        let requests = [HEAD, b"abc", HEAD, b"abc"].concat();
        socket.write_all(&requests).await.unwrap();
        server.assert_open_after(1).await;
        socket.write_all(&REQUEST[..5]).await.unwrap();
        server.assert_closes_after(HEADER, "HeaderTimeout").await;
    });
}

#[test]
fn a_shutdown_waits_for_a_body_only_until_it_has_come() {
    run(async {
        let (mut server, mut bodies) = start().await;
        let mut socket = server.connect().await;
        socket.write_all(HEAD).await.unwrap();
        let mut body = bodies.recv().await.unwrap();
        assert!(body.frame().now_or_never().is_none());
        server.stop().await;
        server.assert_open_after(DRAIN / 2).await;
        socket.write_all(b"abc").await.unwrap();
        server.assert_closes_within(1..=2, "Shutdown").await;
        assert_whole(body).await;
    });
}

#[test]
fn an_upload_that_waits_for_the_app_is_in_flight_until_its_end_has_come() {
    run(async {
        let (mut server, mut bodies) = start().await;
        let mut socket = server.connect().await;
        let head = b"POST /keep HTTP/1.1\r\nhost: test\r\ntransfer-encoding: chunked\r\n\r\n";
        socket.write_all(head).await.unwrap();
        let mut body = bodies.recv().await.unwrap();
        socket.write_all(b"3\r\nabc\r\n").await.unwrap();
        for _ in 0..3 {
            server.assert_open_after(IDLE).await;
        }
        let frame = body.frame().await.unwrap().unwrap();
        assert_eq!(frame.into_data().unwrap(), "abc");
        server.assert_open_after(IDLE).await;

        socket.write_all(b"0\r\n\r\n").await.unwrap();
        // This client does not hang up, so the server lingers.
        server
            .assert_closes_within(IDLE..=IDLE + 1, "IdleTimeout")
            .await;
        assert!(body.frame().await.is_none());
    });
}

#[test]
fn trailers_that_come_after_the_response_reach_the_app_whatever_follows_them() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Then {
        Silence,
        HangUp,
        Request,
        HalfARequest,
    }

    for then in [
        Then::Silence,
        Then::HangUp,
        Then::Request,
        Then::HalfARequest,
    ] {
        for piece_size in [1, 1000] {
            run(async {
                let (mut server, mut bodies) = start().await;
                let mut socket = server.connect().await;
                // A request before, so that the connection has just had its rest.
                socket.write_all(REQUEST).await.unwrap();
                settle().await;
                let reading = begin_chunked(&mut socket, &mut bodies).await;

                let (first, second) = REQUEST.split_at(match then {
                    Then::Silence | Then::HangUp => 0,
                    Then::Request => REQUEST.len(),
                    Then::HalfARequest => 5,
                });
                for piece in [TRAILED_BODY.as_bytes(), first].concat().chunks(piece_size) {
                    settle().await;
                    socket.write_all(piece).await.unwrap();
                }
                match then {
                    Then::HangUp => socket.shutdown().await.unwrap(),
                    Then::HalfARequest => socket.write_all(second).await.unwrap(),
                    Then::Silence | Then::Request => {}
                }
                // The clock stands still, so no limit helps.
                let body = reading.await.unwrap().unwrap();
                assert_eq!(body.trailers().unwrap()["sum"], "6", "{then:?}");
                assert_eq!(body.to_bytes(), "abc");

                if then == Then::Silence {
                    socket.write_all(REQUEST).await.unwrap();
                }
                settle().await;
                _ = socket.shutdown().await;
                let expected = if then == Then::HangUp { 2 } else { 3 };
                let responses = until_closed(socket).await;
                assert_eq!(responses.matches("200 OK").count(), expected, "{then:?}");
                assert_eq!(server.next_close().await, "Finished");
            });
        }
    }
}

#[test]
fn data_that_looks_like_the_end_of_a_body_is_not_taken_for_it() {
    const DATA: &str = "\r\n\r\n0\r\nsum: 1\r\n\r\n";
    let chunks = format!("11\r\n{DATA}\r\n2\r\n\r\n\r\n0\r\nsum: 6\r\n\r\n");
    for piece_size in 1..=chunks.len() {
        run(async {
            let (server, mut bodies) = start().await;
            let mut socket = server.connect().await;
            let reading = begin_chunked(&mut socket, &mut bodies).await;
            for piece in chunks.as_bytes().chunks(piece_size) {
                settle().await;
                socket.write_all(piece).await.unwrap();
            }
            let body = reading.await.unwrap().unwrap();
            assert_eq!(body.trailers().unwrap()["sum"], "6");
            assert_eq!(body.to_bytes(), format!("{DATA}\r\n"));
        });
    }
}

#[test]
fn a_chunked_body_that_is_cut_short_after_the_response_fails() {
    for length in 0..TRAILED_BODY.len() {
        run(async {
            let (server, mut bodies) = start().await;
            let mut socket = server.connect().await;
            let reading = begin_chunked(&mut socket, &mut bodies).await;
            settle().await;
            let start = &TRAILED_BODY.as_bytes()[..length];
            socket.write_all(start).await.unwrap();
            socket.shutdown().await.unwrap();
            assert!(reading.await.unwrap().is_err(), "after {length} bytes");
        });
    }
}

#[test]
fn trailers_that_are_read_before_the_response_keep_the_connection() {
    run(async {
        let mut server = Server::start().await;
        let mut socket = server.connect().await;
        let request = format!("POST /echo HTTP/1.1\r\n{TRAILED_HEAD}{TRAILED_BODY}");
        socket.write_all(request.as_bytes()).await.unwrap();
        server.assert_open_after(1).await;
        socket.write_all(REQUEST).await.unwrap();
        server.assert_open_after(1).await;
        socket.shutdown().await.unwrap();
        assert_eq!(until_closed(socket).await.matches("200 OK").count(), 2);
    });
}

#[test]
fn the_rest_of_a_dropped_body_is_no_head_but_what_follows_it_is() {
    // hyper's first read takes 8 KiB, so it skips the end of the longer body after the response.
    for length in [3, 10_000] {
        for has_next_head in [false, true] {
            run(async {
                let app = app().route("/drop", post(async || ()));
                let mut server = Server::with(app, |serve| serve).await;
                let mut socket = server.connect().await;
                let body = "x".repeat(length);
                let request =
                    format!("POST /drop HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}");
                socket.write_all(request.as_bytes()).await.unwrap();
                assert_ne!(socket.read(&mut [0; 1024]).await.unwrap(), 0);
                settle().await;
                if has_next_head {
                    socket.write_all(&REQUEST[..5]).await.unwrap();
                    server.assert_closes_after(HEADER, "HeaderTimeout").await;
                } else {
                    // This client does not hang up, so the server lingers.
                    let lingered = IDLE..=IDLE + BODY;
                    server.assert_closes_within(lingered, "IdleTimeout").await;
                }
            });
        }
    }
}

#[test]
fn a_body_can_be_read_on_a_runtime_that_has_no_timer() {
    run(async {
        let (server, mut bodies) = start().await;
        let mut socket = server.connect().await;
        socket.write_all(HEAD).await.unwrap();
        let mut body = bodies.recv().await.unwrap();
        let waiting = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().build();
            let first = async { body.frame().now_or_never() };
            assert!(runtime.unwrap().block_on(first).is_none());
            body
        });
        let body = waiting.await.unwrap();
        socket.write_all(b"abc").await.unwrap();
        assert_whole(body).await;
    });
}
