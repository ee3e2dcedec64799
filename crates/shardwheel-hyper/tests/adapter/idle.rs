//! Closing idle connections, of both versions. The pipes are in memory and the clock is manual, so
//! once the tasks have settled, all that will happen has happened.

use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::future::{self, Either};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use shardwheel::ManualEngine;
use shardwheel_hyper::IdleShutdown;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;

use crate::http2::PREFACE;
use crate::support::{SECOND, manual, run, settle};

const LIMIT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(1);

/// The test answers each request itself.
type Call = (Request<Incoming>, oneshot::Sender<Response<Body>>);

struct Server {
    engine: ManualEngine,
    calls: mpsc::UnboundedReceiver<Call>,
    stop: Option<oneshot::Sender<()>>,
    /// Gives whether the connection timed out.
    task: JoinHandle<bool>,
}

impl Server {
    fn start(limit: Duration) -> (Self, DuplexStream) {
        let (engine, (client, socket)) = (manual().0, tokio::io::duplex(4096));
        let ((call, calls), (stop, stopped)) = (mpsc::unbounded(), oneshot::channel());
        let service = service_fn(move |request| {
            let (answer, response) = oneshot::channel();
            call.unbounded_send((request, answer)).unwrap();
            response
        });
        let idle = IdleShutdown::new(&engine.timer(), limit);
        let task = tokio::spawn(async move {
            let http = auto::Builder::new(TokioExecutor::new());
            let connection = http.serve_connection(TokioIo::new(socket), idle.track(service));
            let mut connection = pin!(idle.watch(connection, |it| it.graceful_shutdown()));
            if let Either::Right(_) = future::select(connection.as_mut(), stopped).await {
                connection.as_mut().graceful_shutdown();
                connection.as_mut().await.unwrap();
            }
            connection.timed_out()
        });
        let stop = Some(stop);
        let server = Self {
            engine,
            calls,
            stop,
            task,
        };
        (server, client)
    }

    /// Lets `time` pass, and says whether the connection is still there.
    async fn is_open_after(&mut self, time: Duration) -> bool {
        for step in [time, Duration::ZERO] {
            // More turns than any exchange here has messages.
            for _ in 0..20 {
                settle().await;
            }
            self.engine.advance(step);
        }
        !self.task.is_finished()
    }

    async fn assert_times_out_after(mut self, time: Duration) {
        assert!(self.is_open_after(time - TICK).await);
        assert!(!self.is_open_after(TICK).await);
        assert!(self.task.await.unwrap());
    }

    async fn answer(&mut self, body: impl Into<Body>) {
        let (_, answer) = self.calls.next().await.unwrap();
        answer.send(Response::new(body.into())).unwrap();
    }
}

enum Client {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

impl Client {
    async fn one(socket: DuplexStream) -> Self {
        let (sender, connection) = http1::handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        Self::One(sender)
    }

    async fn two(socket: DuplexStream) -> Self {
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self::Two(sender)
    }

    /// Sends a request now, and gives a task that reads the whole response.
    fn get(&mut self) -> JoinHandle<Bytes> {
        let request = Request::get("http://test/").body(Body::empty()).unwrap();
        let response = match self {
            Self::One(sender) => Either::Left(sender.send_request(request)),
            Self::Two(sender) => Either::Right(sender.send_request(request)),
        };
        tokio::spawn(async { response.await.unwrap().collect().await.unwrap().to_bytes() })
    }
}

fn on_both_versions(test: impl AsyncFn(Server, Client)) {
    run(async {
        let (server, socket) = Server::start(LIMIT);
        test(server, Client::one(socket).await).await;
        let (server, socket) = Server::start(LIMIT);
        test(server, Client::two(socket).await).await;
    });
}

#[test]
fn a_connection_with_no_request_is_closed_at_the_limit() {
    on_both_versions(async |server, _client| server.assert_times_out_after(LIMIT).await);
}

#[test]
fn the_limit_counts_from_the_last_response() {
    on_both_versions(async |mut server, mut client| {
        for _ in 0..5 {
            assert!(server.is_open_after(LIMIT - SECOND).await);
            let response = client.get();
            server.answer("hello").await;
            assert_eq!(response.await.unwrap(), "hello");
        }
        server.assert_times_out_after(LIMIT).await;
    });
}

#[test]
fn a_slow_request_and_a_long_stream_leave_the_connection_fit_for_more() {
    on_both_versions(async |mut server, mut client| {
        let response = client.get();
        assert!(server.is_open_after(10 * LIMIT).await);
        let (frames, stream) = mpsc::unbounded::<std::io::Result<&str>>();
        server.answer(Body::from_stream(stream)).await;
        for _ in 0..3 {
            assert!(server.is_open_after(5 * LIMIT / 2).await);
            frames.unbounded_send(Ok("x")).unwrap();
        }
        drop(frames);
        assert_eq!(response.await.unwrap(), "xxx");

        assert!(server.is_open_after(LIMIT - TICK).await);
        let response = client.get();
        server.answer("more").await;
        assert_eq!(response.await.unwrap(), "more");
        server.assert_times_out_after(LIMIT).await;
    });
}

#[test]
fn a_shutdown_that_was_asked_for_finishes_the_request_and_is_no_timeout() {
    on_both_versions(async |mut server, mut client| {
        let response = client.get();
        assert!(server.is_open_after(SECOND).await);
        server.stop = None;
        assert!(server.is_open_after(10 * LIMIT).await);
        server.answer("hello").await;
        assert_eq!(response.await.unwrap(), "hello");
        assert!(!server.task.await.unwrap());
    });
}

#[test]
fn an_http2_connection_is_idle_only_once_its_last_request_has_been_answered_or_cancelled() {
    run(async {
        let (mut server, socket) = Server::start(LIMIT);
        let mut client = Client::two(socket).await;
        let (_answered, cancelled) = (client.get(), client.get());
        server.answer("hello").await;
        assert!(server.is_open_after(5 * LIMIT / 2).await);
        cancelled.abort();
        server.assert_times_out_after(LIMIT).await;
    });
}

#[test]
fn a_dead_http2_peer_is_told_to_go_away_and_is_dropped_a_limit_later() {
    run(async {
        let (mut server, mut socket) = Server::start(LIMIT);
        socket.write_all(PREFACE).await.unwrap();
        assert!(server.is_open_after(LIMIT).await);
        server.assert_times_out_after(LIMIT).await;
        let mut sent = Vec::new();
        socket.read_to_end(&mut sent).await.unwrap();
        assert!(sent.windows(5).any(|head| head == [0, 0, 8, 7, 0]));
    });
}

#[test]
fn a_slow_reader_gets_all_of_a_response_that_hyper_took_long_ago() {
    run(async {
        let (mut server, mut socket) = Server::start(LIMIT);
        socket.write_all(crate::http1::REQUEST).await.unwrap();
        server.answer(vec![0; 100_000]).await;
        let (mut zeros, mut buffer) = (0, [0; 4096]);
        while let length @ 1.. = socket.read(&mut buffer).await.unwrap() {
            zeros += buffer[..length].iter().filter(|byte| **byte == 0).count();
            server.is_open_after(LIMIT / 2).await;
        }
        assert_eq!(zeros, 100_000);
    });
}

#[test]
fn a_quiet_http2_tunnel_stays_open() {
    run(async {
        let (mut server, socket) = Server::start(LIMIT);
        let Client::Two(mut sender) = Client::two(socket).await else {
            unreachable!()
        };
        let connect = Request::connect("test:1").body(Body::empty()).unwrap();
        let response = sender.send_request(connect);
        let (request, answer) = server.calls.next().await.unwrap();
        answer.send(Response::default()).unwrap();
        let near = hyper::upgrade::on(response.await.unwrap()).await.unwrap();
        let far = hyper::upgrade::on(request).await.unwrap();
        for _ in 0..4 {
            assert!(server.is_open_after(LIMIT).await);
        }
        let (mut near, mut far) = (TokioIo::new(near), TokioIo::new(far));
        near.write_u8(7).await.unwrap();
        assert_eq!(far.read_u8().await.unwrap(), 7);
    });
}

#[test]
fn a_limit_of_zero_serves_the_request_that_is_there_and_the_longest_limit_means_never() {
    run(async {
        let (mut server, mut socket) = Server::start(Duration::ZERO);
        socket.write_all(crate::http1::REQUEST).await.unwrap();
        assert!(server.is_open_after(SECOND).await);
        server.answer("hello").await;
        assert!(!server.is_open_after(TICK).await);
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.ends_with("hello"));

        let (mut server, _socket) = Server::start(Duration::MAX);
        assert!(server.is_open_after(1_000_000 * LIMIT).await);
    });
}
