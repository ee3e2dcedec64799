//! An idle HTTP/1 connection gives up hyper's state, and no peer can tell.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::routing::post;
use http_body_util::BodyExt;
use hyper::Response;
use shardwheel_hyper::{RequestBody, serve};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower::service_fn;

use crate::support::*;

const SIZED: &[u8] = b"POST /echo HTTP/1.1\r\ncontent-length: 7\r\n\r\nab\r\n\r\nG";
const CHUNKED: &[u8] =
    b"POST /echo HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n7\r\nab\r\n\r\nG\r\n0\r\n\r\n";

#[test]
fn a_connection_rests_at_once_and_then_once_a_second() {
    for request in [REQUEST, SIZED, CHUNKED] {
        run(async {
            // hyper holds a clone of the service, so the clones show whether hyper is there.
            let clones = Arc::new(());
            let counted = Arc::clone(&clones);
            let service = service_fn(move |request: Request<RequestBody>| {
                let _ = &counted;
                async {
                    request.into_body().collect().await.unwrap();
                    Ok::<_, Infallible>(Response::new(String::new()))
                }
            });
            let make =
                service_fn(move |_| std::future::ready(Ok::<_, Infallible>(service.clone())));
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let server = tokio::spawn(serve(listener, make).into_future());
            let mut socket = TcpStream::connect(address).await.unwrap();
            settle().await;
            let at_rest = Arc::strong_count(&clones);

            for has_just_rested in [false, true, true] {
                socket.write_all(request).await.unwrap();
                assert_ne!(socket.read(&mut [0; 1024]).await.unwrap(), 0);
                settle().await;
                let expected = at_rest + usize::from(has_just_rested);
                assert_eq!(Arc::strong_count(&clones), expected);
            }
            pass(1).await;
            assert_eq!(Arc::strong_count(&clones), at_rest);
            server.abort();
        });
    }
}

#[test]
fn pipelined_requests_are_answered_wherever_the_peer_pauses() {
    let requests = [REQUEST, SIZED, REQUEST, CHUNKED, SIZED, b"\r\n", REQUEST].concat();
    run(async {
        let mut server = Server::start().await;
        for split in 1..requests.len() {
            let mut socket = server.connect().await;
            for piece in [&requests[..split], &requests[split..]] {
                socket.write_all(piece).await.unwrap();
                pass(2).await;
            }
            socket.shutdown().await.unwrap();
            let responses = until_closed(socket).await;
            let counts =
                ["200 OK", "hello", "ab\r\n\r\nG"].map(|text| responses.matches(text).count());
            assert_eq!(counts, [6, 3, 3], "with a pause after {split} bytes");
            assert_eq!(server.next_close().await, "Finished");
        }
    });
}

#[test]
fn the_rest_of_a_dropped_body_is_never_taken_for_a_request() {
    run(async {
        let app = app().route("/drop", post(async |_: Body| ()));
        let server = Server::with(app, |serve| serve).await;
        let mut socket = server.connect().await;
        let length = REQUEST.len();
        let head = format!("POST /drop HTTP/1.1\r\ncontent-length: {length}\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        pass(1).await;
        socket.write_all(REQUEST).await.unwrap();
        settle().await;
        assert_eq!(until_closed(socket).await.matches("200 OK").count(), 1);
    });
}

#[test]
fn http2_cannot_begin_after_a_rest() {
    for empty_line in ["", "\r\n"] {
        run(async {
            let mut server = Server::start().await;
            let mut socket = server.connect().await;
            socket.write_all(REQUEST).await.unwrap();
            pass(2).await;
            let preface = [empty_line.as_bytes(), HTTP2].concat();
            socket.write_all(&preface).await.unwrap();
            assert!(until_closed(socket).await.ends_with("hello"));
            assert!(server.next_close().await.contains("follows HTTP/1"));
        });
    }
}
