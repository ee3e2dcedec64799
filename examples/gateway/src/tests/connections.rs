//! The limits on a connection, and draining.

use std::future::{pending, ready};

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::*;
use crate::server::serve;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: site\r\n\r\n";

impl Gateway {
    /// A server that runs until `stop`, and a client of it.
    ///
    /// A paused clock jumps while a task waits for a socket, so the handshake puts a pipe in its place.
    async fn connect_until(
        &self,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> (JoinHandle<std::io::Result<()>>, DuplexStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _socket = TcpStream::connect(listener.local_addr().unwrap()).await;
        let (sender, mut clients) = mpsc::unbounded_channel();
        let (app, metrics) = (self.app.clone(), Arc::clone(&self.metrics));
        let server = serve(listener, app, &self.config.limits, metrics)
            .with_graceful_shutdown(stop)
            .handshake(move |_| {
                let (client, pipe) = tokio::io::duplex(4096);
                sender.send(client).unwrap();
                ready(Ok(pipe))
            });
        let server = tokio::spawn(server.into_future());
        (server, clients.recv().await.unwrap())
    }

    async fn connect(&self) -> DuplexStream {
        self.connect_until(pending()).await.1
    }

    /// A response over HTTP/2, its sender, and a task that ends when the connection does.
    async fn get_by_http2(&self) -> (Response, impl Sized, JoinHandle<hyper::Result<()>>) {
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(self.connect().await));
        let (mut sender, connection) = handshake.await.unwrap();
        let connection = tokio::spawn(connection);
        let request = Request::get("http://site/").body(Body::empty()).unwrap();
        let response = sender.send_request(request).await.unwrap();
        (response.map(Body::new), sender, connection)
    }
}

async fn until_closed(mut client: impl AsyncReadExt + Unpin) -> String {
    let mut received = String::new();
    client.read_to_string(&mut received).await.unwrap();
    received
}

async fn endless(_: Sent) -> Answer {
    let frames = stream::repeat_with(|| std::io::Result::Ok("x".repeat(10_000)));
    Ok(Body::from_stream(frames).into_response())
}

#[tokio::test(start_paused = true)]
async fn a_silent_client_is_closed_at_the_header_timeout() {
    let gateway = Gateway::new(hello);
    let client = gateway.connect().await;
    assert_eq!(taking(seconds(10), until_closed(client)).await, "");
    assert_eq!(gateway.timeouts(), ["header 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_trickled_header_is_closed_at_the_header_timeout() {
    let gateway = Gateway::new(hello);
    let (reader, mut writer) = tokio::io::split(gateway.connect().await);
    tokio::spawn(async move {
        for byte in REQUEST {
            writer.write_u8(*byte).await?;
            sleep(seconds(3)).await;
        }
        std::io::Result::Ok(())
    });
    assert_eq!(taking(seconds(10), until_closed(reader)).await, "");
    assert_eq!(gateway.timeouts(), ["header 1"]);
}

#[tokio::test(start_paused = true)]
async fn an_http2_client_that_never_opens_its_window_is_closed_at_the_write_timeout() {
    let gateway = Gateway::new(endless);
    let (_unread, _sender, connection) = gateway.get_by_http2().await;
    let _ = taking(seconds(30), connection).await;
    assert_eq!(gateway.timeouts(), ["write 1"]);
}

#[tokio::test(start_paused = true)]
async fn an_http2_connection_outlasts_a_long_stream_by_the_idle_timeout() {
    let gateway =
        Gateway::new(async |_| Ok(Body::from_stream(trickle(seconds(9)).take(50)).into_response()));
    let (response, _sender, connection) = gateway.get_by_http2().await;
    assert_eq!(text(response).await.len(), 50);
    taking(seconds(60), connection).await.unwrap().unwrap();
    sleep(seconds(1)).await;
    assert_eq!(gateway.timeouts(), ["idle 1"]);
}

#[tokio::test(start_paused = true)]
async fn draining_waits_for_a_request_in_flight_but_only_up_to_its_limit() {
    for (answer_after, drained_after) in [(6, 5), (29, 20)] {
        let gateway = Gateway::new(move |request| async move {
            sleep(seconds(answer_after)).await;
            hello(request).await
        });
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let (server, mut client) = gateway.connect_until(async { _ = stopped.await }).await;
        client.write_all(REQUEST).await.unwrap();
        sleep(seconds(1)).await;
        drop(stop);
        let response = taking(seconds(drained_after), until_closed(client)).await;
        taking(Duration::ZERO, server).await.unwrap().unwrap();
        assert_eq!(gateway.timeouts() == ["drain 1"], answer_after > 20);
        let is_answered = response.contains("connection: close") && response.ends_with("hello");
        assert_eq!(is_answered, answer_after < 20, "{response}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_connection_is_told_to_close_on_its_next_response() {
    let mut gateway = Gateway::new(hello);
    gateway.config.limits.age = Some(seconds(5));
    let mut client = gateway.connect().await;
    sleep(seconds(6)).await;
    client.write_all(REQUEST).await.unwrap();
    let response = taking(Duration::ZERO, until_closed(client)).await;
    assert!(response.contains("connection: close") && response.ends_with("hello"));
}
