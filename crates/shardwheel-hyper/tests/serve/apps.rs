//! What an application needs of a server: addresses, WebSockets, TLS and gRPC.

use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::ws::{self, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::routing::get;
use bytes::{Buf, BufMut};
use futures::future::BoxFuture;
use futures::{SinkExt, StreamExt, stream};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::ext::Protocol;
use hyper_util::rt::TokioIo;
use shardwheel_tower::http::TimeoutLayer;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::{Message, protocol::Role};
use tokio_tungstenite::{WebSocketStream, client_async};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tower::service_fn;

use crate::support::*;

#[test]
fn a_handler_sees_its_peers_address() {
    run(async {
        let server = Server::start().await;
        for version in BOTH {
            let socket = server.connect().await;
            let address = socket.local_addr().unwrap().to_string();
            assert_eq!(
                Client::new(version, socket).await.get("/peer").await,
                address
            );
        }
    });
}

#[test]
fn a_panic_ends_only_its_own_request_and_is_reported() {
    let body = || {
        Body::from_stream(stream::poll_fn(|_| -> Poll<Option<io::Result<Bytes>>> {
            panic!("on purpose")
        }))
    };
    run(async {
        let app = app()
            .route("/handler", get(async || -> () { panic!("on purpose") }))
            .route("/body", get(async move || body()));
        let mut server = Server::with(app, |serve| serve).await;
        for version in BOTH {
            for path in ["/handler", "/body"] {
                let mut client = server.client(version).await;
                if let Ok(response) = client.begin(path).await.await.unwrap() {
                    assert!(response.collect().await.is_err());
                }
                drop(client);
                assert!(server.next_close().await.contains("panicked"));
            }
        }
        assert_eq!(server.client(Version::One).await.get("/").await, "hello");
    });
}

#[test]
fn a_websocket_outlasts_every_limit_but_the_drain_timeout() {
    run(async {
        let mut server = Server::with(app(), |serve| serve.max_age(Duration::from_secs(20))).await;
        let connecting = client_async("ws://localhost/ws", server.connect().await);
        let (mut socket, _) = connecting.await.unwrap();
        for turn in 0..3 {
            server.assert_open_after(2 * IDLE).await;
            if turn == 2 {
                server.stop().await;
            }
            socket.send("hello".into()).await.unwrap();
            assert_eq!(
                socket.next().await.unwrap().unwrap(),
                Message::from("hello")
            );
        }
        server.assert_closes_after(DRAIN, "DrainTimeout").await;
        assert!(socket.next().await.unwrap().is_err());
        server.task.await.unwrap().unwrap();
    });
}

#[test]
fn a_websocket_keeps_the_write_timeout() {
    run(async {
        let (failed, mut failures) = tokio::sync::mpsc::unbounded_channel();
        let flood = async move |mut socket: ws::WebSocket| {
            let message = ws::Message::Binary(vec![0; LARGE].into());
            failed.send(socket.send(message).await).unwrap();
        };
        let app = app().route(
            "/flood",
            get(async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(flood)),
        );
        let mut server = Server::with(app, |serve| serve).await;
        let _unread = client_async("ws://localhost/flood", server.connect().await)
            .await
            .unwrap();
        fill_buffers().await;
        server.assert_closes_within(STALLED, "WriteTimeout").await;
        let error = failures.recv().await.unwrap().unwrap_err();
        assert!(error.to_string().contains("write timeout"), "{error}");
    });
}

#[test]
fn an_http2_connection_is_idle_only_once_its_websocket_has_ended() {
    run(async {
        let mut server = Server::start().await;
        let mut client = server.client(Version::Two).await;
        // The server's settings must come first, to allow the extended CONNECT.
        client.get("/").await;
        let request = Request::connect("http://localhost/ws")
            .extension(Protocol::from_static("websocket"))
            .header("sec-websocket-version", "13");
        let response = client.send(request.body(Body::empty()).unwrap()).await;
        let tunnel = hyper::upgrade::on(response.await.unwrap().unwrap())
            .await
            .unwrap();
        let mut socket =
            WebSocketStream::from_raw_socket(TokioIo::new(tunnel), Role::Client, None).await;
        for _ in 0..3 {
            server.assert_open_after(2 * IDLE).await;
            socket.send("hello".into()).await.unwrap();
            assert_eq!(
                socket.next().await.unwrap().unwrap(),
                Message::from("hello")
            );
        }
        assert_eq!(client.get("/").await, "hello");
        drop(socket);
        server.assert_closes_after(IDLE, "IdleTimeout").await;
    });
}

#[test]
fn tls_serves_both_versions_while_another_handshake_stalls_until_the_header_timeout() {
    run(async {
        let (mut server, tls) = Server::with_tls().await;
        let mut stalled = server.connect().await;
        // The start of a TLS record.
        stalled.write_all(&[22, 3, 1]).await.unwrap();
        let mut clients = Vec::new();
        for version in BOTH {
            let name = "localhost".try_into().unwrap();
            let stream = tls.connect(name, server.connect().await).await.unwrap();
            let mut client = Client::new(version, stream).await;
            assert_eq!(client.get("/").await, "hello");
            clients.push(client);
        }
        server.assert_closes_after(HEADER, "HeaderTimeout").await;
        assert_eq!(until_closed(stalled).await, "");
    });
}

#[test]
fn a_tls_client_that_stops_reading_is_closed_at_the_write_timeout() {
    run(async {
        for version in BOTH {
            let (mut server, tls) = Server::with_tls().await;
            let name = "localhost".try_into().unwrap();
            let stream = tls.connect(name, server.connect().await).await.unwrap();
            let mut client = Client::new(version, stream).await;
            let _unread = client.body("/large").await;
            fill_buffers().await;
            server.assert_closes_within(STALLED, "WriteTimeout").await;
        }
    });
}

#[test]
fn a_failed_handshake_is_reported() {
    run(async {
        let (mut server, _) = Server::with_tls().await;
        let mut plain = server.connect().await;
        plain.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        assert!(server.next_close().await.starts_with("Error("));
    });
}

/// Messages that are plain bytes, so that the test needs no protobuf.
#[derive(Clone, Copy)]
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

/// What tonic generates for a service with one method. It sends its argument back three times, slowly.
#[derive(Clone)]
struct Repeater;

impl tonic::server::NamedService for Repeater {
    const NAME: &str = "test.Repeater";
}

impl tower::Service<Request<tonic::body::Body>> for Repeater {
    type Response = hyper::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<tonic::body::Body>) -> Self::Future {
        let repeat = service_fn(|request: tonic::Request<Bytes>| {
            let messages = stream::repeat(request.into_inner())
                .take(3)
                .then(async |message| {
                    tokio::time::sleep(Duration::from_secs(2 * IDLE)).await;
                    Ok::<_, Status>(message)
                });
            ready(Ok::<_, Status>(tonic::Response::new(messages.boxed())))
        });
        Box::pin(async move {
            Ok(tonic::server::Grpc::new(Raw)
                .server_streaming(repeat, request)
                .await)
        })
    }
}

#[test]
fn a_tonic_stream_outlasts_the_idle_timeout_and_ends_with_its_trailers() {
    run(async {
        let app = tonic::service::Routes::new(Repeater).into_axum_router();
        let mut server = Server::with(app, |serve| serve).await;
        let Client::Two(mut sender) = server.client(Version::Two).await else {
            unreachable!()
        };
        let channel = service_fn(|request: Request<_>| sender.send_request(request.map(Body::new)));
        let mut client =
            tonic::client::Grpc::with_origin(channel, "http://localhost".parse().unwrap());
        let (request, path) = (
            tonic::Request::new("hello".into()),
            "/test.Repeater/Repeat".parse().unwrap(),
        );
        let mut messages = client
            .server_streaming(request, path, Raw)
            .await
            .unwrap()
            .into_inner();
        for _ in 0..3 {
            server.assert_open_after(2 * IDLE).await;
            assert_eq!(messages.message().await.unwrap().unwrap(), "hello");
        }
        assert_eq!(messages.message().await.unwrap(), None);
        server.assert_closes_after(IDLE, "IdleTimeout").await;
    });
}

/// A test as a user would write it, with a clock that jumps by itself.
#[tokio::test(start_paused = true)]
async fn a_request_timeout_follows_a_paused_clock() {
    let limit =
        TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_secs(30));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    tokio::spawn(
        shardwheel_hyper::serve(listener, app().layer(limit).into_make_service()).into_future(),
    );
    socket
        .write_all(b"GET /sleep/60 HTTP/1.1\r\nhost: test\r\n\r\n")
        .await
        .unwrap();
    assert!(until_closed(socket).await.starts_with("HTTP/1.1 504"));
}
