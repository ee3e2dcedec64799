//! A runtime, sockets and a service for the tests.

use std::convert::Infallible;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use shardwheel::{Engine, ManualEngine};
use shardwheel_hyper::HyperTimer;
use tokio::net::{TcpListener, TcpStream};

pub const SECOND: Duration = Duration::from_secs(1);

/// Runs a test for at most a minute, with no time driver. On one thread, a server is never polled
/// while the clock moves.
pub fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .unwrap();
    runtime
        .block_on(shardwheel::timeout(60 * SECOND, test))
        .expect("the test hung");
}

/// A manual engine whose clock is far from the system's, so that mixing the two shows.
pub fn manual() -> (ManualEngine, HyperTimer) {
    let mut engine = Engine::builder().build_manual().unwrap();
    engine.advance(3600 * SECOND);
    let timer = HyperTimer::new(engine.timer());
    (engine, timer)
}

/// The client's and the server's end of a connection.
pub async fn connect() -> (TcpStream, TokioIo<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    client.set_nodelay(true).unwrap();
    (client, TokioIo::new(listener.accept().await.unwrap().0))
}

pub async fn hello(_: Request<Incoming>) -> Result<Response<String>, Infallible> {
    Ok(Response::new("hello".to_owned()))
}

/// Lets the server's task run, if anything has woken it.
pub async fn settle() {
    tokio::spawn(tokio::task::yield_now()).await.unwrap();
}
