//! One connection, from its socket to its close.
//!
//! Every graceful end takes one path: announce the close, let the requests finish, send FIN, and read
//! on briefly. Only a peer that is stalled, lost or out of time is cut.

use std::future::poll_fn;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use hyper::body::Body;
use hyper::service::{Service as _, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use shardwheel_tokio::io::TimeoutStream;
use tokio::task::yield_now;
use tower_service::Service;

use super::body::RequestBody;
use super::close::{BoxError, CloseReason};
use super::monitor::{Monitor, Order, Stage};
use super::socket::{self, Probe};
use super::source::Arriving;
use super::stop::Stop;
use super::wire::{Release, Stream, Versions, Wire};
use crate::IdleService;
use crate::state::{Activity, Limits};

pub(super) type Handshake<Io> =
    Box<dyn Fn(TimeoutStream<Io>) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync>;

/// What all of a server's connections share.
pub(super) struct Settings<Io> {
    pub(super) limits: Limits,
    pub(super) http: auto::Builder<TokioExecutor>,
    pub(super) handshake: Option<Handshake<Io>>,
}

/// A connection's service. This only gives the bounds one name.
pub(super) trait HttpService:
    Service<
        Request<RequestBody>,
        Response = Response<Self::Body>,
        Error: Into<BoxError>,
        Future: Send,
    > + Clone
    + Send
    + 'static
{
    type Body: Body<Data: Send, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> HttpService for S
where
    S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

/// Why a stage was left before its work was done.
enum Interrupt {
    /// The connection is over, with this outcome, and lingers.
    End(Result<(), BoxError>),
    Cut(CloseReason),
}

impl From<Order> for Interrupt {
    fn from(order: Order) -> Self {
        match order {
            Order::Rest | Order::GoAway | Order::Close | Order::End => Self::End(Ok(())),
            Order::Cut(reason) => Self::Cut(reason),
        }
    }
}

/// Why hyper's connection was dropped with no fault.
enum HyperEnd {
    Finished,
    MayRest,
}

/// Serves one accepted socket until it has been closed, and says why it was.
pub(super) async fn run<Io: Stream + 'static>(
    socket: Io,
    service: impl Future<Output = Result<impl HttpService, BoxError>>,
    settings: &Settings<Io>,
    stop: &Stop,
) -> CloseReason {
    socket::configure(&socket, settings.limits.write);
    let activity = Arc::new(Activity::default());
    let wire = Wire::new(Versions {
        http1: settings.http.is_http1_available(),
        http2: settings.http.is_http2_available(),
    });
    let arriving = Arriving::default();
    let raised = pin!(stop.raised());
    let stop = stop.watch(raised);
    let probe = Probe::new(&socket);
    let mut monitor = Monitor::new(settings.limits, &activity, &wire, &arriving, probe, stop);

    let serving = serve(socket, service, settings, &mut monitor);
    let ending = match AssertUnwindSafe(serving).catch_unwind().await {
        Ok(Ok(())) => Interrupt::End(Ok(())),
        Ok(Err(interrupt)) => interrupt,
        Err(_) => Interrupt::End(Err("the service panicked".into())),
    };
    let reason = match ending {
        Interrupt::End(outcome) => {
            let reason = monitor.reason(outcome);
            linger(reason, &wire, &mut monitor).await
        }
        Interrupt::Cut(reason) => reason,
    };
    if monitor.is_upgraded() {
        // tokio reads only what it has heard of, so let it poll its sockets before the last read.
        yield_now().await;
    }
    wire.close(&reason, monitor.has_peer_finished());
    reason
}

/// Takes the connection through the stages in which it has work to do.
async fn serve<Io: Stream + 'static>(
    socket: Io,
    service: impl Future<Output = Result<impl HttpService, BoxError>>,
    settings: &Settings<Io>,
    monitor: &mut Monitor<'_>,
) -> Result<(), Interrupt> {
    let Monitor {
        activity,
        wire,
        arriving,
        ..
    } = *monitor;
    let service = finish(pin!(service), monitor).await?;
    let stream = match &settings.handshake {
        Some(handshake) => {
            monitor.enter(Stage::Handshake);
            finish(handshake(TimeoutStream::new(socket)).as_mut(), monitor).await?
        }
        None => Box::new(socket),
    };

    wire.open(stream);
    monitor.enter(Stage::Http);
    // A rest drops hyper's connection, and the next bytes make a new one.
    loop {
        let has_bytes = poll_fn(|cx| monitor.poll(cx, |cx| wire.poll_read_ahead(cx))).await?;
        if !has_bytes {
            return Ok(());
        }
        let service = TowerToHyperService::new(service.clone());
        let service = IdleService::new(service, Arc::clone(activity));
        let limit = settings.limits.body;
        let service = service_fn(move |request| {
            service.call(RequestBody::wrap(request, limit, activity, wire, arriving))
        });
        let stream = TokioIo::new(wire.lend());
        // Boxed, so that a connection at rest does not keep the room for it.
        let http = Box::pin(
            settings
                .http
                .serve_connection_with_upgrades(stream, service),
        );
        match run_hyper(http, |http| http.graceful_shutdown(), monitor).await? {
            HyperEnd::MayRest => wire.rest(),
            HyperEnd::Finished => break,
        }
    }

    // hyper has dropped the stream, unless it has passed it on to the app.
    if wire.look().release == Some(Release::Dropped) {
        return Ok(());
    }
    monitor.enter(Stage::Upgraded);
    let outcome = poll_fn(|cx| monitor.poll_upgraded(cx)).await?;
    outcome.map_err(|error| Interrupt::End(Err(error)))
}

/// Runs hyper's connection until it has finished or may rest, and drops it.
async fn run_hyper<C: Future<Output = Result<(), BoxError>>>(
    mut http: Pin<Box<C>>,
    graceful_shutdown: fn(Pin<&mut C>),
    monitor: &mut Monitor<'_>,
) -> Result<HyperEnd, Interrupt> {
    loop {
        match poll_fn(|cx| monitor.poll(cx, |cx| http.as_mut().poll(cx))).await {
            Ok(Ok(())) => return Ok(HyperEnd::Finished),
            Ok(Err(error)) => return Err(Interrupt::End(Err(error))),
            Err(Order::Rest) => return Ok(HyperEnd::MayRest),
            Err(Order::GoAway) => monitor.wire.go_away(),
            Err(Order::Close) => graceful_shutdown(http.as_mut()),
            Err(order) => return Err(order.into()),
        }
    }
}

/// Awaits `work` under the connection's limits.
async fn finish<T>(
    mut work: Pin<&mut (impl Future<Output = Result<T, impl Into<BoxError>>> + ?Sized)>,
    monitor: &mut Monitor<'_>,
) -> Result<T, Interrupt> {
    let outcome = poll_fn(|cx| monitor.poll(cx, |cx| work.as_mut().poll(cx))).await?;
    outcome.map_err(|error| Interrupt::End(Err(error.into())))
}

/// Lets the last response reach the peer. If it has to be cut off, a graceful end gets a new reason.
async fn linger(reason: CloseReason, wire: &Wire, monitor: &mut Monitor<'_>) -> CloseReason {
    use CloseReason::{BodyTimeout, DrainTimeout, Error, HeaderTimeout, WriteTimeout};

    monitor.enter(Stage::Lingering(monitor.linger(&reason)));
    let ending = poll_fn(|cx| monitor.poll(cx, |cx| wire.poll_hang_up(cx))).await;
    match (reason, ending) {
        (fault @ (HeaderTimeout | BodyTimeout | Error(_)), _) => fault,
        (_, Err(Order::Cut(cut @ (WriteTimeout | DrainTimeout)))) => cut,
        (reason, _) => reason,
    }
}
