//! Listeners, the cap on connections, and hyper's own settings.

use std::future::ready;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio_tungstenite::client_async;

use crate::support::*;

#[cfg(unix)]
#[test]
fn a_unix_socket_serves_both_versions_under_the_same_limits() {
    use tokio::net::{UnixListener, UnixStream, unix::SocketAddr};

    run(async {
        let path = std::env::temp_dir().join(format!("shardwheel-serve-{}", std::process::id()));
        let (closed, mut closes) = mpsc::unbounded_channel();
        let listener = UnixListener::bind(&path).unwrap();
        let serve = shardwheel_hyper::serve(listener, app().into_make_service())
            .on_close(move |_: SocketAddr, reason| _ = closed.send(reason.as_str()));
        assert_eq!(serve.local_addr().unwrap().as_pathname(), Some(&*path));
        let server = tokio::spawn(serve.into_future());
        for version in BOTH {
            let socket = UnixStream::connect(&path).await.unwrap();
            let mut client = Client::new(version, socket).await;
            assert_eq!(client.get("/").await, "hello");
            let _unread = client.body("/large").await;
            for _ in 0..*STALLED.end() {
                pass(1).await;
            }
            assert_eq!(closes.try_recv(), Ok("write_timeout"));
        }
        std::fs::remove_file(path).unwrap();
        server.abort();
    });
}

/// Pipes in memory, whose address is their number.
struct Pipes {
    incoming: mpsc::UnboundedReceiver<DuplexStream>,
    count: u32,
}

impl shardwheel_hyper::Listener for Pipes {
    type Io = DuplexStream;
    type Addr = u32;

    async fn accept(&mut self) -> io::Result<(DuplexStream, u32)> {
        let pipe = self
            .incoming
            .recv()
            .await
            .ok_or(io::ErrorKind::BrokenPipe)?;
        self.count += 1;
        Ok((pipe, self.count))
    }

    fn local_addr(&self) -> io::Result<u32> {
        Ok(0)
    }
}

#[test]
fn a_listener_of_the_users_own_has_the_limits_and_its_own_addresses() {
    run(async {
        let (connect, incoming) = mpsc::unbounded_channel();
        let (closed, mut closes) = mpsc::unbounded_channel();
        let serve =
            shardwheel_hyper::serve(Pipes { incoming, count: 0 }, app().into_make_service())
                .on_close(move |peer, reason| _ = closed.send((peer, reason.as_str())));
        let server = tokio::spawn(serve.into_future());
        let mut clients = Vec::new();
        for request in [&b"GET"[..], b"GET /large HTTP/1.1\r\n\r\n", REQUEST] {
            let (mut client, pipe) = tokio::io::duplex(4096);
            connect.send(pipe).unwrap();
            client.write_all(request).await.unwrap();
            clients.push(client);
        }
        for _ in 0..=IDLE {
            pass(1).await;
        }
        for close in [
            (1, "header_timeout"),
            (2, "write_timeout"),
            (3, "idle_timeout"),
        ] {
            assert_eq!(closes.try_recv(), Ok(close));
        }
        server.abort();
    });
}

#[test]
fn a_client_beyond_the_cap_waits_until_a_connection_ends_and_a_websocket_counts() {
    run(async {
        let mut server = Server::with(app(), |serve| serve.max_connections(2)).await;
        let websocket = client_async("ws://localhost/ws", server.connect().await).await;
        let mut second = server.client(Version::One).await;
        assert_eq!(second.get("/").await, "hello");
        let mut third = server.client(Version::One).await;
        let response = third.begin("/").await;
        server.assert_open_after(2 * HEADER).await;
        assert!(!response.is_finished());
        drop(websocket.unwrap());
        assert_eq!(response.await.unwrap().unwrap().status(), 200);
    });
}

#[test]
fn hypers_settings_apply_but_turn_no_limit_off() {
    run(async {
        let mut server = Server::with(app(), |serve| {
            serve
                .http(|builder| _ = builder.http2().max_concurrent_streams(None))
                .http(|builder| _ = builder.http1().header_read_timeout(None))
        })
        .await;
        let _silent = server.connect().await;
        let mut client = server.client(Version::Two).await;
        client.get("/").await;
        let mut calls = Vec::new();
        for _ in 0..250 {
            calls.push(client.begin("/hang").await);
        }
        assert_eq!(client.get("/").await, "hello");
        server.assert_closes_after(HEADER, "HeaderTimeout").await;
    });
}

#[test]
fn hypers_keep_alive_has_a_timer_and_finds_a_lost_peer() {
    run(async {
        let interval = Duration::from_secs(10);
        let mut server = Server::with(app(), |serve| {
            serve.http(|builder| {
                _ = builder
                    .http2()
                    .keep_alive_interval(interval)
                    .keep_alive_timeout(interval)
            })
        })
        .await;
        let mut socket = server.connect().await;
        socket.write_all(HTTP2).await.unwrap();
        server.assert_closes_within(20..=21, "PeerLost").await;
    });
}

#[test]
fn a_version_that_is_turned_off_is_refused() {
    run(async {
        let mut server = Server::with(app(), |serve| {
            serve.http(|builder| *builder = builder.clone().http2_only())
        })
        .await;
        let mut socket = server.connect().await;
        socket.write_all(REQUEST).await.unwrap();
        assert_eq!(until_closed(socket).await, "");
        assert!(
            server
                .next_close()
                .await
                .contains("HTTP/1, which is turned off")
        );
        assert_eq!(server.client(Version::Two).await.get("/").await, "hello");
    });
}

#[test]
#[should_panic(expected = "do both steps in one call")]
fn a_second_handshake_is_refused() {
    let plain = |socket| ready(Ok(socket));
    run(async {
        Server::with(app(), |serve| serve.handshake(plain).handshake(plain)).await;
    });
}

#[test]
#[should_panic(expected = "would serve no client")]
fn a_cap_of_zero_is_refused() {
    run(async {
        Server::with(app(), |serve| serve.max_connections(0)).await;
    });
}

#[test]
fn a_panic_in_make_service_ends_only_its_own_connection() {
    use tokio::net::{TcpListener, TcpStream};

    run(async {
        let mut is_first = true;
        let make_service = tower::service_fn(move |_| {
            assert!(!std::mem::take(&mut is_first), "on purpose");
            ready(io::Result::Ok(
                axum::Router::new().fallback(async || "hello"),
            ))
        });
        let (closed, mut closes) = mpsc::unbounded_channel();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let serve = shardwheel_hyper::serve(listener, make_service)
            .on_close(move |_, reason| _ = closed.send(format!("{reason:?}")));
        let address = serve.local_addr().unwrap();
        let server = tokio::spawn(serve.into_future());

        let first = TcpStream::connect(address).await.unwrap();
        assert_eq!(until_closed(first).await, "");
        assert!(closes.recv().await.unwrap().contains("panicked"));
        let second = TcpStream::connect(address).await.unwrap();
        let mut client = Client::new(Version::One, second).await;
        assert_eq!(client.get("/").await, "hello");
        server.abort();
    });
}
