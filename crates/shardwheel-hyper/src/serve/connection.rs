//! One connection, from its socket to its close.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use shardwheel::TimeoutSleep;
use shardwheel_tokio::io::TimeoutStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::select;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::close::{BoxError, CloseReason};
use super::head::HeadTimer;
use crate::IdleShutdown;
use crate::timer::with_default_timer;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Handshake = Box<
    dyn Fn(TimeoutStream<TcpStream>) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>
        + Send
        + Sync,
>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) header: Duration,
    pub(super) idle: Duration,
    pub(super) write: Duration,
    pub(super) age: Duration,
    pub(super) drain: Duration,
}

pub(super) struct Settings {
    pub(super) limits: Limits,
    pub(super) handshake: Option<Handshake>,
    pub(super) on_close: Box<dyn Fn(SocketAddr, CloseReason) + Send + Sync>,
}

/// Serves one accepted socket, and reports how that ended.
pub(super) async fn task<S, B>(
    socket: TcpStream,
    peer: SocketAddr,
    service: impl Future<Output = Result<S, BoxError>>,
    settings: Arc<Settings>,
    stop: CancellationToken,
) where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let opening = async {
        let service = service.await.map_err(CloseReason::Error)?;
        Ok((open(socket, &settings).await?, service))
    };
    let serving = async {
        match stop.run_until_cancelled(opening).await {
            Some(Ok((stream, service))) => run(stream, service, settings.limits, &stop).await,
            Some(Err(reason)) => reason,
            None => CloseReason::Shutdown,
        }
    };
    let reason = AssertUnwindSafe(serving).catch_unwind().await;
    let panicked = |_| CloseReason::Error("the connection's task panicked".into());
    (settings.on_close)(peer, reason.unwrap_or_else(panicked));
}

/// Turns an accepted socket into the stream that carries HTTP.
async fn open(socket: TcpStream, settings: &Settings) -> Result<Box<dyn Stream>, CloseReason> {
    let limits = settings.limits;
    // Neither option is needed to serve, so a refusal is no reason to turn the client away.
    _ = socket.set_nodelay(true);
    // Linux wakes a writer only once a third of the send buffer is free, and that grows to 4 MB.
    // A slow reader would seem to take nothing for minutes. This keeps the unsent part small.
    #[cfg(any(target_os = "android", target_os = "linux"))]
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(128 << 10);

    let socket = TimeoutStream::new(socket).write_timeout(limits.write);
    let Some(handshake) = &settings.handshake else {
        return Ok(Box::new(socket));
    };
    let deadline = with_default_timer(|timer| TimeoutSleep::after(timer, limits.header));
    select! {
        biased;
        stream = handshake(socket) => stream.map_err(|error| CloseReason::Error(error.into())),
        () = deadline => Err(CloseReason::HeaderTimeout),
    }
}

/// Serves HTTP on `stream` until the peer, a limit or `stop` ends it.
async fn run<S, B>(
    stream: Box<dyn Stream>,
    service: S,
    limits: Limits,
    stop: &CancellationToken,
) -> CloseReason
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let head = HeadTimer::new(limits.header);
    let mut http = auto::Builder::new(TokioExecutor::new());
    // Any length turns hyper's header timeout on. `head` ignores it, and has the real limit.
    let any = Duration::ZERO;
    http.http1().timer(head.clone()).header_read_timeout(any);
    // WebSockets over HTTP/2 need it.
    http.http2().enable_connect_protocol();
    let stream = TokioIo::new(InspectReader::new(stream, move |_: &[u8]| {
        head.count_read()
    }));

    let (idle, mut stalled, aged) = with_default_timer(|timer| {
        let idle = IdleShutdown::new(timer, limits.idle);
        let stalled = idle.stalled(timer, limits.write);
        (idle, stalled, timer.sleep(jittered(limits.age)))
    });
    let service = idle.track(TowerToHyperService::new(service));
    let connection = http.serve_connection_with_upgrades(stream, service);
    let mut connection = pin!(idle.watch(connection, |it| it.graceful_shutdown()));

    let ended = |outcome, was_idle: bool, closing| {
        CloseReason::new(
            outcome,
            was_idle.then_some(CloseReason::IdleTimeout).or(closing),
        )
    };
    // The connection is polled first, so that it sees what has come before any limit is judged.
    let cause = select! {
        biased;
        outcome = &mut connection => {
            return ended(outcome, connection.timed_out(), None);
        }
        () = &mut stalled => return CloseReason::WriteTimeout,
        () = stop.cancelled() => CloseReason::Shutdown,
        () = aged => CloseReason::MaxAge,
    };
    connection.as_mut().graceful_shutdown();
    let drain_timeout = async {
        stop.cancelled().await;
        with_default_timer(|timer| TimeoutSleep::after(timer, limits.drain)).await;
    };
    select! {
        biased;
        outcome = &mut connection => ended(outcome, connection.timed_out(), Some(cause)),
        () = stalled => CloseReason::WriteTimeout,
        () = drain_timeout => CloseReason::DrainTimeout,
    }
}

/// Up to a tenth longer, so that clients that connected together do not come back together.
fn jittered(age: Duration) -> Duration {
    let thousandths = (RandomState::new().hash_one(()) % 1000) as u32;
    age.saturating_add(age / 10_000 * thousandths)
}
