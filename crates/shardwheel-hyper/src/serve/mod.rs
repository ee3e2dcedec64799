//! An accept loop with limits on its connections.

mod close;
mod connection;
mod head;

use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use shardwheel_tokio::io::TimeoutStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::select;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use crate::timer::with_default_timer;
use close::BoxError;
pub use close::CloseReason;
use connection::{Limits, Settings, Stream};

/// The wait after a failed `accept`. A connection that ends, and so frees a descriptor, cuts it short.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves HTTP/1 and HTTP/2 on `listener`, and closes connections that are slow, stalled or idle.
///
/// It takes the place of `axum::serve`. `make_service` is any tower service that turns the peer's
/// address into that connection's service, such as axum's `into_make_service()` or
/// `into_make_service_with_connect_info::<SocketAddr>()`.
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
///
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// # let stop = async {};
/// let app = Router::new().route("/", get(async || "hello"));
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// shardwheel_hyper::serve(listener, app.into_make_service())
///     .header_timeout(Duration::from_secs(10))
///     .on_close(|peer, reason| println!("{peer}: {reason:?}"))
///     .with_graceful_shutdown(stop)
///     .await
/// # }
/// ```
///
/// [`Duration::MAX`] turns a limit off. Handlers and the bodies of requests are not limited here:
/// `shardwheel-tower` has layers for those. An upgraded connection belongs to the service, and keeps
/// only the write timeout. Sockets have `TCP_NODELAY` set.
///
/// A failed `accept`, as when descriptors run out, is logged through `tracing` and tried again.
/// Dropping the future closes the listener, and every connection that has not been upgraded.
///
/// # Errors
/// Only if `make_service` fails in `poll_ready`. The server then stops, gracefully.
///
/// # Panics
/// The future panics in a tokio runtime that has no time driver.
pub fn serve<M: Service<SocketAddr>>(listener: TcpListener, make_service: M) -> Serve<M> {
    let limits = Limits {
        header: Duration::from_secs(30),
        idle: Duration::from_secs(75),
        write: Duration::from_secs(60),
        age: Duration::MAX,
        drain: Duration::from_secs(30),
    };
    Serve {
        listener,
        make_service,
        signal: pending().boxed(),
        settings: Settings {
            limits,
            handshake: None,
            on_close: Box::new(|_, _| ()),
        },
    }
}

/// A server that runs when it is awaited, from [`serve`].
#[must_use = "a server does nothing unless you `.await` it"]
pub struct Serve<M> {
    listener: TcpListener,
    make_service: M,
    signal: BoxFuture<'static, ()>,
    settings: Settings,
}

impl<M> Serve<M> {
    /// Limits the [handshake](Self::handshake), and then each HTTP/1 request's head. 30 s by default.
    ///
    /// A connection's first head, or its HTTP/2 preface, is timed from the start, and a later head
    /// from its first byte. An HTTP/2 head falls under the [idle timeout](Self::idle_timeout).
    pub fn header_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.header = limit;
        self
    }

    /// Closes a connection, gracefully, once it has had no request in flight for `limit`. 75 s by
    /// default.
    ///
    /// A peer that ignores that is dropped after as long again.
    /// [`IdleShutdown`](crate::IdleShutdown) has the details.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.idle = limit;
        self
    }

    /// Closes a connection whose peer has bytes waiting for it, and takes none for `limit`. 60 s by
    /// default.
    ///
    /// That includes an HTTP/2 peer that holds up all its responses by flow control. A reader shows
    /// progress only when it opens its window, so the limit must cover the time between two updates.
    pub fn write_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.write = limit;
        self
    }

    /// Shuts a connection down, gracefully, once it is `limit` old. There is no limit by default.
    ///
    /// Each gets up to a tenth more at random, so that clients do not all reconnect at once.
    pub fn max_age(mut self, limit: Duration) -> Self {
        self.settings.limits.age = limit;
        self
    }

    /// Once `signal` completes, stops listening, lets the requests in flight finish, and returns.
    pub fn with_graceful_shutdown(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.signal = signal.boxed();
        self
    }

    /// Closes the connections that are left `limit` after the shutdown signal. 30 s by default.
    pub fn drain_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.drain = limit;
        self
    }

    /// Turns each accepted socket into the stream that carries HTTP, as a TLS handshake does.
    ///
    /// It runs in the connection's own task, under the header timeout. The socket has the write
    /// timeout already.
    ///
    /// ```
    /// use tokio_rustls::TlsAcceptor;
    ///
    /// async fn run(listener: tokio::net::TcpListener, app: axum::Router, tls: TlsAcceptor) -> std::io::Result<()> {
    ///     shardwheel_hyper::serve(listener, app.into_make_service())
    ///         .handshake(move |socket| tls.accept(socket))
    ///         .await
    /// }
    /// ```
    pub fn handshake<F, T>(
        mut self,
        handshake: impl Fn(TimeoutStream<TcpStream>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
        T: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let erase = |stream| Box::new(stream) as Box<dyn Stream>;
        self.settings.handshake = Some(Box::new(move |socket| {
            handshake(socket).map_ok(erase).boxed()
        }));
        self
    }

    /// Calls `report` as each connection ends, in its own task, with the peer's address and the reason.
    pub fn on_close(
        mut self,
        report: impl Fn(SocketAddr, CloseReason) + Send + Sync + 'static,
    ) -> Self {
        self.settings.on_close = Box::new(report);
        self
    }

    /// The address that it listens on.
    ///
    /// # Errors
    /// As [`TcpListener::local_addr`].
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl<M, S, B> IntoFuture for Serve<M>
where
    M: Service<SocketAddr, Response = S, Error: Into<BoxError>> + Send + 'static,
    M::Future: Send,
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Output = io::Result<()>;
    type IntoFuture = BoxFuture<'static, io::Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            listener,
            mut make_service,
            mut signal,
            settings,
        } = self;
        Box::pin(async move {
            // With no time driver, this panics now, and not in every connection.
            drop(tokio::time::sleep(Duration::ZERO));
            let (settings, stop) = (Arc::new(settings), CancellationToken::new());
            let mut tasks = JoinSet::new();
            let outcome = loop {
                let (socket, peer) = select! {
                    biased;
                    () = &mut signal => break Ok(()),
                    Some(_) = tasks.join_next() => continue,
                    next = accept(&listener, &mut make_service) => match next {
                        Ok(accepted) => accepted,
                        Err(error) => break Err(error),
                    },
                };
                let service = make_service.call(peer).map_err(Into::into);
                // Polling a token takes its lock, so each connection has its own.
                let (settings, stop) = (Arc::clone(&settings), stop.child_token());
                tasks.spawn(connection::task(socket, peer, service, settings, stop));
            };
            drop(listener);
            stop.cancel();
            while tasks.join_next().await.is_some() {}
            outcome
        })
    }
}

/// The next client, once `make_service` is ready for it.
async fn accept<M>(
    listener: &TcpListener,
    make_service: &mut M,
) -> io::Result<(TcpStream, SocketAddr)>
where
    M: Service<SocketAddr, Error: Into<BoxError>>,
{
    use io::ErrorKind::{ConnectionAborted, ConnectionReset};

    poll_fn(|cx| make_service.poll_ready(cx).map_err(io::Error::other)).await?;
    loop {
        match listener.accept().await {
            Ok(accepted) => return Ok(accepted),
            // That client has gone, and the next may be waiting.
            Err(error) if matches!(error.kind(), ConnectionAborted | ConnectionReset) => {}
            Err(error) => {
                tracing::error!(%error, "could not accept a connection");
                with_default_timer(|timer| timer.sleep(ACCEPT_PAUSE)).await;
            }
        }
    }
}

impl<M> fmt::Debug for Serve<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve")
            .field("listener", &self.listener)
            .field("limits", &self.settings.limits)
            .finish_non_exhaustive()
    }
}
