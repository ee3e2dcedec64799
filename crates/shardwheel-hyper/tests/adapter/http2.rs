//! Keep-alive pings. The client writes raw frames, so that it can stop answering.

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{SECOND, connect, hello, manual, run, settle};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

// A frame's type and flags.
pub const SETTINGS: [u8; 2] = [4, 0];
pub const PING: [u8; 2] = [6, 0];
pub const PONG: [u8; 2] = [6, 1];
const GOAWAY: [u8; 2] = [7, 0];

pub async fn send(client: &mut TcpStream, kind: [u8; 2], payload: &[u8]) {
    let frame = [&[0, 0, payload.len() as u8][..], &kind, &[0; 4], payload].concat();
    client.write_all(&frame).await.unwrap();
}

/// Skips to the next frame of this kind, and returns its payload.
pub async fn receive(client: &mut TcpStream, kind: [u8; 2]) -> Vec<u8> {
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head).await.unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        client.read_exact(&mut payload).await.unwrap();
        if head[3..5] == kind {
            return payload;
        }
    }
}

/// Returns once the server has dealt with all that was sent before.
pub async fn round_trip(client: &mut TcpStream) {
    send(client, PING, &[0; 8]).await;
    receive(client, PONG).await;
    settle().await;
}

#[test]
fn keep_alive_keeps_a_live_peer_and_detects_a_dead_one() {
    run(async {
        let (mut engine, timer) = manual();
        let (mut client, socket) = connect().await;
        let mut http = Builder::new(TokioExecutor::new());
        http.timer(timer)
            .keep_alive_interval(30 * SECOND)
            .keep_alive_timeout(10 * SECOND);
        let server = tokio::spawn(http.serve_connection(socket, service_fn(hello)));
        client.write_all(PREFACE).await.unwrap();
        send(&mut client, SETTINGS, &[]).await;

        for alive in [true, true, true, false] {
            round_trip(&mut client).await;
            engine.advance(30 * SECOND);
            let ping = receive(&mut client, PING).await;
            engine.advance(9 * SECOND);
            settle().await;
            assert!(!server.is_finished());
            if alive {
                send(&mut client, PONG, &ping).await;
            }
        }

        engine.advance(SECOND);
        receive(&mut client, GOAWAY).await;
        assert!(server.await.unwrap().unwrap_err().is_timeout());
        assert!(client.read_u8().await.is_err());
    });
}
