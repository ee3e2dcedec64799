//! A stalled runtime makes no false timeout, on the real clock and on both of tokio's runtimes.
//!
//! In each test every thread of the server's runtime blocks, the client then sends what the server
//! waits for, and the threads go on only after the deadline. The client has a runtime of its own.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use shardwheel_hyper::{HyperTimer, IdleShutdown};
use shardwheel_tower::TimeoutLayer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tower::{Layer, Service};

use crate::http1::REQUEST;
use crate::http2::{PING, PONG, PREFACE, SETTINGS, receive, round_trip, send};
use crate::support::{connect, hello, run};

/// Long enough for the client to act first, even on a busy machine.
const LIMIT: Duration = Duration::from_millis(500);
const CLIENTS: usize = 10;

struct Server {
    runtime: Handle,
    threads: usize,
}

impl Server {
    /// Runs `serve` on the server's end of a new connection, and returns once it has begun.
    async fn connect<F>(
        &self,
        serve: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) -> (TcpStream, JoinHandle<F::Output>)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (client, socket) = connect().await;
        let socket = socket.into_inner().into_std().unwrap();
        let (begun, has_begun) = oneshot::channel();
        let task = self.runtime.spawn(async move {
            let serving = serve(TcpStream::from_std(socket).unwrap());
            futures::join!(serving, async { begun.send(()).unwrap() }).0
        });
        has_begun.await.unwrap();
        (client, task)
    }

    /// Blocks every thread of the runtime during `client`, and until all deadlines have passed.
    async fn stall(&self, client: impl Future<Output = ()>) {
        let barrier = Arc::new(Barrier::new(self.threads + 1));
        for _ in 0..self.threads {
            let (barrier, (blocked, has_blocked)) = (Arc::clone(&barrier), oneshot::channel());
            self.runtime.spawn(async move {
                blocked.send(()).unwrap();
                barrier.wait();
            });
            has_blocked.await.unwrap();
        }
        // A timeout gets its extension only if it is polled over 2 ms after its tick.
        let end = Instant::now() + LIMIT + Duration::from_millis(5);
        client.await;
        shardwheel::sleep_until(end).await;
        barrier.wait();
    }
}

fn on_both_runtimes(test: impl AsyncFn(Server)) {
    for (mut builder, threads) in [
        (Builder::new_current_thread(), 1),
        (Builder::new_multi_thread(), 2),
    ] {
        let runtime = builder
            .worker_threads(threads)
            .enable_all()
            .build()
            .unwrap();
        let server = Server {
            runtime: runtime.handle().clone(),
            threads,
        };
        let (stop, stopped) = oneshot::channel::<()>();
        let driver = thread::spawn(move || runtime.block_on(stopped));
        run(test(server));
        drop(stop);
        driver.join().unwrap().unwrap_err();
    }
}

#[test]
fn a_header_that_came_during_a_stall_is_answered_and_a_silent_client_is_dropped() {
    on_both_runtimes(async |server| {
        let serve = |socket| {
            let mut http = http1::Builder::new();
            http.timer(HyperTimer::default()).header_read_timeout(LIMIT);
            http.serve_connection(TokioIo::new(socket), service_fn(hello))
        };
        let (_silent, dropped) = server.connect(serve).await;
        let mut clients = Vec::new();
        for _ in 0..CLIENTS {
            clients.push(server.connect(serve).await.0);
        }
        let requests = async {
            for client in &mut clients {
                client.write_all(REQUEST).await.unwrap();
            }
        };
        server.stall(requests).await;
        for client in &mut clients {
            let mut status = [0; 12];
            client.read_exact(&mut status).await.unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
        }
        assert!(dropped.await.unwrap().unwrap_err().is_timeout());
    });
}

#[test]
fn a_ping_that_was_answered_during_a_stall_keeps_its_connection() {
    on_both_runtimes(async |server| {
        let serve = |socket| {
            let mut http = http2::Builder::new(TokioExecutor::new());
            http.timer(HyperTimer::default())
                .keep_alive_interval(LIMIT / 10)
                .keep_alive_timeout(LIMIT);
            http.serve_connection(TokioIo::new(socket), service_fn(hello))
        };
        let (mut client, _) = server.connect(serve).await;
        client.write_all(PREFACE).await.unwrap();
        send(&mut client, SETTINGS, &[]).await;
        let ping = receive(&mut client, PING).await;
        server.stall(send(&mut client, PONG, &ping)).await;
        // Only a server that has accepted the answer sends another ping.
        receive(&mut client, PING).await;
        round_trip(&mut client).await;
    });
}

#[test]
fn a_reply_that_came_during_a_stall_passes_the_tower_layer_and_a_hung_call_does_not() {
    on_both_runtimes(async |server| {
        let call = |socket| {
            let read = tower::service_fn(async |mut socket: TcpStream| socket.read_u8().await);
            TimeoutLayer::new(LIMIT).layer(read).call(socket)
        };
        let (_silent, hung) = server.connect(call).await;
        let mut calls = Vec::new();
        for _ in 0..CLIENTS {
            calls.push(server.connect(call).await);
        }
        let replies = async {
            for (peer, _) in &mut calls {
                peer.write_u8(7).await.unwrap();
            }
        };
        server.stall(replies).await;
        for (_peer, call) in calls {
            assert_eq!(call.await.unwrap().unwrap(), 7);
        }
        let error = hung.await.unwrap().unwrap_err();
        assert!(error.is::<tower::timeout::error::Elapsed>());
    });
}

#[test]
fn a_request_that_came_during_a_stall_keeps_an_idle_connection() {
    on_both_runtimes(async |server| {
        let serve = |socket| {
            let idle = IdleShutdown::new(&shardwheel_tokio::timer(), LIMIT);
            let service = idle.track(service_fn(hello));
            let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
            idle.watch(connection, |http| http.graceful_shutdown())
        };
        let (mut client, _) = server.connect(serve).await;
        let request = async { client.write_all(REQUEST).await.unwrap() };
        server.stall(request).await;
        let mut response = String::new();
        client.read_to_string(&mut response).await.unwrap();
        assert!(response.ends_with("hello") && !response.contains("connection: close"));
    });
}
