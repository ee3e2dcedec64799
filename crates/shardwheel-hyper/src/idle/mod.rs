//! Closing a server's connection once it has had no request in flight for a while.
//!
//! A limit on the socket cannot do this: it would also end a connection whose one request is slow.
//! So the service counts the requests, and the connection's task looks at the count.

mod activity;
mod connection;
mod countdown;
mod service;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use shardwheel::Timer;

use activity::Activity;
pub use connection::IdleConnection;
pub use service::{IdleService, InFlight};

/// Shuts one connection down, gracefully, once it has had no request in flight for a while.
///
/// Make one for each connection, give hyper the service from [`track`](Self::track), and await
/// the future from [`watch`](Self::watch). It works for HTTP/1 and HTTP/2, with hyper's builders
/// and hyper-util's.
///
/// ```
/// use std::convert::Infallible;
/// use std::time::Duration;
/// use hyper::server::conn::http1;
/// use hyper::service::service_fn;
/// use hyper_util::rt::TokioIo;
/// use shardwheel_hyper::IdleShutdown;
///
/// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
/// # let (_silent_client, socket) = tokio::io::duplex(64);
/// let hello = service_fn(async |_| Ok::<_, Infallible>(hyper::Response::new(String::new())));
///
/// let idle = IdleShutdown::new(shardwheel::global(), Duration::from_millis(20));
/// let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), idle.track(hello));
/// idle.watch(connection, |connection| connection.graceful_shutdown()).await?;
/// # Ok::<(), hyper::Error>(())
/// # }).unwrap();
/// ```
///
/// A request is in flight from when hyper has read its head until the last byte of its response has
/// been handed to the socket, or it is cancelled. So a slow request, a long stream and a slow reader
/// are left alone, and a peer that never reads needs a limit on writes. Nothing else counts as
/// activity: neither HTTP/2 pings nor parts of a head.
///
/// A peer can hold a graceful shutdown up, by ignoring HTTP/2's ping or by never finishing its first
/// head. If the limit passes a second time with no request in flight, the future ends without it.
/// That is never done after a 2xx answer to `CONNECT`, whose tunnel may still be open.
#[derive(Debug)]
#[must_use = "it does nothing unless it watches a connection"]
pub struct IdleShutdown {
    activity: Arc<Activity>,
}

impl IdleShutdown {
    /// For a connection that begins now, and may be idle for `limit`.
    pub fn new(timer: &Timer, limit: Duration) -> Self {
        Self {
            activity: Arc::new(Activity::new(timer, limit)),
        }
    }

    /// Wraps the connection's service, to count its requests.
    pub fn track<S>(&self, service: S) -> IdleService<S> {
        IdleService::new(service, Arc::clone(&self.activity))
    }

    /// Completes once an HTTP/2 peer has taken no byte of any waiting response for `limit`. It can
    /// do that by flow control, and then no write waits on the socket.
    #[cfg(feature = "serve")]
    pub(crate) fn stalled(
        &self,
        timer: &Timer,
        limit: Duration,
    ) -> impl Future<Output = ()> + Unpin + use<> {
        Arc::clone(&self.activity).stalled(timer, limit)
    }

    /// Wraps the connection, to call `graceful_shutdown` on it when it has been idle for the limit.
    ///
    /// hyper's connections share no trait for that, so pass `|it| it.graceful_shutdown()`.
    pub fn watch<C>(self, connection: C, graceful_shutdown: fn(Pin<&mut C>)) -> IdleConnection<C> {
        IdleConnection::new(connection, graceful_shutdown, self.activity)
    }
}
