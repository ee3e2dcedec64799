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
        Self::start_with(limit, true)
    }

    /// Without vectored writes, hyper copies an HTTP/1 response into a buffer of its own.
    fn start_with(limit: Duration, is_vectored: bool) -> (Self, DuplexStream) {
        let (engine, (client, socket)) = (manual().0, tokio::io::duplex(4096));
        let ((call, calls), (stop, stopped)) = (mpsc::unbounded(), oneshot::channel());
        let service = service_fn(move |request| {
            let (answer, response) = oneshot::channel();
            call.unbounded_send((request, answer)).unwrap();
            response
        });
        let idle = IdleShutdown::new(&engine.timer(), limit);
        let task = tokio::spawn(async move {
            let mut http = auto::Builder::new(TokioExecutor::new());
            http.http1().writev(is_vectored);
            let connection = http.serve_connection(TokioIo::new(socket), idle.track(service));
            let mut connection = pin!(idle.watch(connection, |http| http.graceful_shutdown()));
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

    /// Sends a request now, and gives its response's body.
    fn send(&mut self, method: &str, uri: &str) -> impl Future<Output = Incoming> + use<> {
        let request = Request::builder().method(method).uri(uri);
        let request = request.body(Body::empty()).unwrap();
        let response = match self {
            Self::One(sender) => Either::Left(sender.send_request(request)),
            Self::Two(sender) => Either::Right(sender.send_request(request)),
        };
        async { response.await.unwrap().into_body() }
    }

    /// Sends a request now, and gives a task that reads the whole response.
    fn get(&mut self) -> JoinHandle<Bytes> {
        let body = self.send("GET", "http://test/");
        tokio::spawn(async { body.await.collect().await.unwrap().to_bytes() })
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
fn an_http1_reader_that_pauses_gets_all_of_a_response_that_is_one_buffer() {
    run(async {
        for (is_vectored, is_stopping) in
            [(true, false), (true, true), (false, false), (false, true)]
        {
            let (mut server, mut socket) = Server::start_with(LIMIT, is_vectored);
            socket.write_all(crate::http1::REQUEST).await.unwrap();
            server.answer(vec![0; 30_000]).await;
            server.stop.take_if(|_| is_stopping);
            let (mut zeros, mut buffer) = (0, [0; 4096]);
            while let length @ 1.. = socket.read(&mut buffer).await.unwrap() {
                zeros += buffer[..length].iter().filter(|byte| **byte == 0).count();
                for _ in 0..3 {
                    server.is_open_after(LIMIT).await;
                }
            }
            assert_eq!(zeros, 30_000);
        }
    });
}

#[test]
fn the_limit_counts_from_the_last_byte_of_a_response_that_is_one_buffer() {
    // More than an HTTP/2 client's window.
    const SIZE: usize = 5 << 20;
    on_both_versions(async |mut server, mut client| {
        let response = tokio::spawn(client.send("GET", "http://test/"));
        server.answer(vec![0; SIZE]).await;
        let body = response.await.unwrap();
        for _ in 0..4 {
            assert!(server.is_open_after(LIMIT).await);
        }
        assert_eq!(body.collect().await.unwrap().to_bytes().len(), SIZE);
        server.assert_times_out_after(LIMIT).await;
    });
}

#[test]
fn pings_and_parts_of_a_head_put_off_neither_the_shutdown_nor_its_grace() {
    let http2 = [PREFACE, b"\0\0\0\x04\0\0\0\0\0"].concat();
    let http2_head = [&http2[..], b"\0\x10\0\x01\x05\0\0\0\x01"].concat();
    let ping = b"\0\0\x08\x06\0\0\0\0\0pingping";
    let clients: [(&[u8], &[u8]); 3] = [
        (b"GET / HTTP/1.1\r\nx: ", b"a"),
        (&http2_head, b"a"),
        (&http2, ping),
    ];
    run(async {
        for (first, drip) in clients {
            let (mut server, mut socket) = Server::start(LIMIT);
            socket.write_all(first).await.unwrap();
            for _ in 0..7 {
                assert!(server.is_open_after(LIMIT / 4).await);
                socket.write_all(drip).await.unwrap();
            }
            server.assert_times_out_after(LIMIT / 4).await;
        }
    });
}

#[test]
fn a_connect_that_was_refused_opens_no_tunnel() {
    run(async {
        for status in [302, 405, 502] {
            let (mut server, mut far) = Server::start(LIMIT);
            let (socket, mut near) = tokio::io::duplex(4096);
            let exchange = async {
                let mut client = Client::two(socket).await;
                let response = client.send("CONNECT", "test:1");
                let refusal = Response::builder().status(status).body(Body::empty());
                let (_, answer) = server.calls.next().await.unwrap();
                answer.send(refusal.unwrap()).unwrap();
                drop(response.await);
                client
            };
            // The link carries nothing after the exchange, so the client ignores the shutdown.
            let _client = {
                let link = pin!(tokio::io::copy_bidirectional(&mut near, &mut far));
                match future::select(pin!(exchange), link).await {
                    Either::Left((client, _)) => client,
                    Either::Right(_) => panic!("the link closed"),
                }
            };
            assert!(server.is_open_after(LIMIT).await);
            server.assert_times_out_after(LIMIT).await;
        }
    });
}

#[test]
fn a_busy_http2_tunnel_is_not_idle_and_a_quiet_one_stays_open() {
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
        let mut near = TokioIo::new(near);
        let mut far = TokioIo::new(far);
        for _ in 0..4 {
            assert!(server.is_open_after(LIMIT - SECOND).await);
            near.write_u8(1).await.unwrap();
            far.read_u8().await.unwrap();
        }
        let response = Client::Two(sender).get();
        server.answer("hello").await;
        assert_eq!(response.await.unwrap(), "hello");
        for _ in 0..4 {
            assert!(server.is_open_after(LIMIT).await);
        }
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

#[test]
fn an_http1_head_that_begins_just_before_the_limit_has_the_whole_limit() {
    run(async {
        let (mut server, mut socket) = Server::start(LIMIT);
        let (start, rest) = crate::http1::REQUEST.split_at(5);
        socket.write_all(crate::http1::REQUEST).await.unwrap();
        server.answer("hello").await;
        for part in [start, rest] {
            assert!(server.is_open_after(LIMIT - SECOND).await);
            socket.write_all(part).await.unwrap();
        }
        server.answer("hello").await;
        assert!(server.is_open_after(LIMIT - SECOND).await);
        socket.write_all(start).await.unwrap();
        assert!(server.is_open_after(LIMIT / 2).await);
        socket.write_all(&rest[..1]).await.unwrap();
        server.assert_times_out_after(LIMIT / 2).await;
    });
}

#[test]
fn a_shutdown_that_was_asked_for_answers_an_http1_request_that_was_on_its_way() {
    run(async {
        for has_request in [false, true] {
            let (mut server, mut socket) = Server::start(LIMIT);
            socket.write_all(crate::http1::REQUEST).await.unwrap();
            server.answer("hello").await;
            assert!(server.is_open_after(SECOND).await);
            server.stop = None;
            assert!(server.is_open_after(SECOND - TICK).await);
            if has_request {
                socket.write_all(crate::http1::REQUEST).await.unwrap();
                server.answer("hello").await;
            }
            assert!(!server.is_open_after(TICK).await);
            let mut responses = String::new();
            socket.read_to_string(&mut responses).await.unwrap();
            assert_eq!(responses.contains("connection: close"), has_request);
            assert!(!server.task.await.unwrap());
        }
    });
}

#[test]
fn an_http2_upload_that_outlasts_its_response_is_kept_while_it_moves() {
    run(async {
        let (mut server, socket) = Server::start(LIMIT);
        let Client::Two(mut sender) = Client::two(socket).await else {
            unreachable!()
        };
        let (chunks, body) = mpsc::unbounded::<std::io::Result<&str>>();
        let request = Request::post("http://test/").body(Body::from_stream(body));
        let response = sender.send_request(request.unwrap());
        let (request, answer) = server.calls.next().await.unwrap();
        answer.send(Response::default()).unwrap();
        let _response = response.await.unwrap();
        let upload = tokio::spawn(request.collect());
        for _ in 0..6 {
            assert!(server.is_open_after(LIMIT - SECOND).await);
            chunks.unbounded_send(Ok("x")).unwrap();
        }
        drop(chunks);
        assert_eq!(upload.await.unwrap().unwrap().to_bytes(), "xxxxxx");
    });
}

#[test]
fn a_shutdown_that_was_asked_for_waits_for_an_http2_peer_that_may_be_reading() {
    // `GET /`, from HPACK's static table.
    const REQUEST: &[u8] = b"\0\0\x03\x01\x05\0\0\0\x01\x82\x86\x84";
    run(async {
        for (size, wait) in [(100, SECOND), (20_000, LIMIT)] {
            let (mut server, socket) = Server::start(LIMIT);
            let (mut reader, mut writer) = tokio::io::split(socket);
            // As its host would, the peer takes every byte, but it answers no ping.
            tokio::spawn(async move { reader.read_to_end(&mut Vec::new()).await });
            writer
                .write_all(&[PREFACE, REQUEST].concat())
                .await
                .unwrap();
            server.answer(vec![0; size]).await;
            for _ in 0..20 {
                settle().await;
            }
            server.stop = None;
            assert!(server.is_open_after(wait - TICK).await);
            assert!(!server.is_open_after(TICK).await);
        }
    });
}
