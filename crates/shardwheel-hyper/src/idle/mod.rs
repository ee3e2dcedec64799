//! Closing a server's connection once it has had no request in flight for a while.
//!
//! A limit on the socket cannot do this: it would also end a connection whose one request is slow.
//! So the service counts the requests, and the connection's task looks at the count.

mod connection;
mod service;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use shardwheel::Timer;

use crate::state::{Activity, Alarm, Limits, State, Wait};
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
/// are left alone, and a peer that never reads needs a limit on writes. An HTTP/1 head that has begun
/// has the whole limit from its first byte. HTTP/2 pings and parts of a head are not activity.
///
/// A peer can hold a graceful shutdown up, by ignoring HTTP/2's ping or by never finishing its first
/// head. If the limit passes a second time with no request in flight, the future ends without it.
///
/// It sees the service and not the socket, so it errs towards keeping three kinds of HTTP/2 connection.
/// `serve` sees both, and can tell more exactly.
///
/// - A peer may still be reading. Once it has been sent 16 KiB, it has that second limit even when the
///   shutdown was asked for, where others have one second.
/// - An upload may outlast its response. After one, that second limit counts from the last byte.
/// - A tunnel, such as a WebSocket, may still be open. After one, the first limit counts from the last
///   byte, and there is no second. hyper's `keep_alive_interval` finds such a peer if it has died.
#[derive(Debug)]
#[must_use = "it does nothing unless it watches a connection"]
pub struct IdleShutdown {
    activity: Arc<Activity>,
    alarm: Alarm,
    state: State,
}

impl IdleShutdown {
    /// For a connection that begins now, and may be idle for `limit`.
    pub fn new(timer: &Timer, limit: Duration) -> Self {
        let limits = Limits {
            header: limit,
            idle: limit,
            ..Limits::NONE
        };
        Self {
            activity: Arc::default(),
            alarm: Alarm::new(timer),
            state: State::new(limits, Wait::Request, timer.now()),
        }
    }

    /// Wraps the connection's service, to count its requests.
    pub fn track<S>(&self, service: S) -> IdleService<S> {
        IdleService::new(service, Arc::clone(&self.activity))
    }

    /// Wraps the connection, to call `graceful_shutdown` on it when it has been idle for the limit.
    ///
    /// hyper's connections share no trait for that, so pass a closure that calls it.
    pub fn watch<C>(self, connection: C, graceful_shutdown: fn(Pin<&mut C>)) -> IdleConnection<C> {
        IdleConnection::new(connection, graceful_shutdown, self)
    }
}
