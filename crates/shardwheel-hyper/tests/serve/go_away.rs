//! The two steps in which an HTTP/2 connection is closed.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const HEADERS: u8 = 1;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const ANY_STREAM: u32 = u32::MAX >> 1;

#[derive(Debug, PartialEq)]
enum Seen {
    Response { stream: u32 },
    GoAway { last_stream: u32 },
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// `GET /`, whole, from HPACK's static table.
fn request(stream: u32) -> Vec<u8> {
    frame(HEADERS, 5, stream, b"\x82\x86\x84")
}

/// Reads the frames that have come, and answers each ping at once.
async fn receive(socket: &mut TcpStream) -> Vec<Seen> {
    let mut seen = Vec::new();
    let mut header = [0; 9];
    loop {
        settle().await;
        let Some(Ok(_)) = socket.read_exact(&mut header).now_or_never() else {
            return seen;
        };
        let mut payload = vec![0; u16::from_be_bytes([header[1], header[2]]).into()];
        socket.read_exact(&mut payload).await.unwrap();
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes[..4].try_into().unwrap());
        match header[3] {
            HEADERS => seen.push(Seen::Response {
                stream: number(&header[5..]),
            }),
            GOAWAY => seen.push(Seen::GoAway {
                last_stream: number(&payload),
            }),
            PING => socket
                .write_all(&frame(PING, 1, 0, &payload))
                .await
                .unwrap(),
            _ => {}
        }
    }
}

#[test]
fn a_request_that_was_queued_when_the_peer_was_told_is_answered() {
    for (reason, empty_line) in [("IdleTimeout", ""), ("MaxAge", "\r\n"), ("Shutdown", "")] {
        run(async {
            let age = Duration::from_secs(if reason == "MaxAge" { 10 } else { 1000 });
            let mut server = Server::with(app(), |serve| serve.max_age(age)).await;
            let mut socket = server.connect().await;
            let start = [empty_line.as_bytes(), HTTP2, &request(1)].concat();
            socket.write_all(&start).await.unwrap();
            assert_eq!(receive(&mut socket).await, [Seen::Response { stream: 1 }]);

            match reason {
                "IdleTimeout" => pass(IDLE).await,
                "MaxAge" => pass(11).await,
                _ => server.stop().await,
            }
            let warning = || Seen::GoAway {
                last_stream: ANY_STREAM,
            };
            assert_eq!(receive(&mut socket).await, [warning()], "{reason}");
            socket.write_all(&request(3)).await.unwrap();
            assert_eq!(receive(&mut socket).await, [Seen::Response { stream: 3 }]);

            tokio::time::advance(Duration::from_millis(500)).await;
            let refusal = Seen::GoAway { last_stream: 3 };
            assert_eq!(receive(&mut socket).await, [warning(), refusal]);
            drop(socket);
            assert_eq!(server.next_close().await, reason);
        });
    }
}

/// The peer's host has the whole response, so only its window updates show that it is still reading.
#[test]
fn a_shutdown_waits_for_a_peer_that_is_reading_a_response() {
    for is_answered_before_the_ping in [true, false] {
        run(async {
            let slow = async || {
                tokio::time::sleep(Duration::from_secs(5)).await;
                vec![0; 60_000]
            };
            let app = Router::new().route("/", get(slow));
            let drain = Duration::from_secs(1000);
            let mut server = Server::with(app, |serve| serve.drain_timeout(drain)).await;
            let mut socket = server.connect().await;
            let start = [HTTP2, &request(1)].concat();
            socket.write_all(&start).await.unwrap();
            if is_answered_before_the_ping {
                pass(5).await;
                server.stop().await;
            } else {
                server.stop().await;
                pass(1).await;
                receive(&mut socket).await;
                pass(5).await;
            }
            for _ in 0..2 {
                for _ in 0..WRITE / 2 {
                    server.assert_open_after(1).await;
                }
                let update = frame(WINDOW_UPDATE, 0, 0, &30_000_u32.to_be_bytes());
                socket.write_all(&update).await.unwrap();
            }
            server
                .assert_closes_within(WRITE..=WRITE + 2, "Shutdown")
                .await;
        });
    }
}
