//! An accept loop with limits on its connections.
//!
//! | module | job |
//! |---|---|
//! | `accept`, `listener`, `stop` | accepting clients, up to the cap, and the shutdown |
//! | `connection` | one connection's stages, from its socket to its close |
//! | `monitor` | keeping its [state](crate::state), and taking the steps that fall due |
//! | `wire`, `socket` | what passes on its stream, and what the kernel knows of its peer |
//! | `body`, `source`, `delivery` | the waits for a request's body, and for the peer to take bytes |
//! | `rest` | when an idle HTTP/1 connection gives up hyper's buffers |
//! | `close` | why it ended |

mod accept;
mod body;
mod close;
mod connection;
mod delivery;
mod listener;
mod monitor;
mod rest;
mod socket;
mod source;
mod stop;
mod wire;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use hyper::body::Body;
use hyper::{Request, Response};
use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto;
use shardwheel_tokio::io::TimeoutStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tower_service::Service;

use crate::HyperTimer;
use crate::state::Limits;
use accept::{Connections, Server};
pub use body::RequestBody;
pub use close::CloseReason;
use close::{BoxError, OnClose};
use connection::Settings;
pub use listener::Listener;
use wire::Stream;

/// Serves HTTP/1 and HTTP/2 on `listener`, and closes connections that are slow, stalled, idle or dead.
///
/// It takes the place of `axum::serve`. `listener` is tokio's `TcpListener` or `UnixListener`, or any
/// [`Listener`]. `make_service` is any tower service that turns the peer's address into that
/// connection's service, such as axum's `into_make_service()` or
/// `into_make_service_with_connect_info::<SocketAddr>()`. A request's body is a [`RequestBody`].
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
/// Each limit is on a wait for the peer, and [`Duration::MAX`] turns it off. A handler, a stream or a
/// WebSocket may take any time: `shardwheel-tower` has layers to limit those. TCP sockets have
/// `TCP_NODELAY` and keep-alive set.
///
/// A failed `accept`, as when descriptors run out, is logged through `tracing` and tried again.
/// Dropping the future closes the listener, and the connections drain for as long as the runtime runs.
///
/// # Errors
/// Only if `make_service` fails in `poll_ready`. The server then stops, gracefully.
///
/// # Panics
/// The future panics in a tokio runtime that has no time driver.
pub fn serve<M: Service<L::Addr>, L: Listener>(listener: L, make_service: M) -> Serve<M, L> {
    let limits = Limits {
        header: Duration::from_secs(30),
        body: Duration::from_secs(60),
        idle: Duration::from_secs(75),
        write: Duration::from_secs(60),
        age: Duration::MAX,
        drain: Duration::from_secs(30),
    };
    let mut http = auto::Builder::new(TokioExecutor::new());
    // WebSockets over HTTP/2 need it.
    http.http2().enable_connect_protocol();
    Serve {
        listener,
        make_service,
        signal: pending().boxed(),
        on_close: Arc::new(|_, _| ()),
        max_connections: usize::MAX,
        settings: Settings {
            limits,
            http,
            handshake: None,
        },
    }
}

/// A server that runs when it is awaited, from [`serve`].
#[must_use = "a server does nothing unless you `.await` it"]
pub struct Serve<M, L: Listener = TcpListener> {
    listener: L,
    make_service: M,
    signal: BoxFuture<'static, ()>,
    on_close: OnClose<L::Addr>,
    max_connections: usize,
    settings: Settings<L::Io>,
}

impl<M, L: Listener> Serve<M, L> {
    /// Limits the [handshake](Self::handshake), and then each HTTP/1 request's head. 30 s by default.
    ///
    /// A connection's first head, or its HTTP/2 preface, is timed from the start, and a later head
    /// from its first byte, or from the response before if it was pipelined. An HTTP/2 head falls
    /// under the [idle timeout](Self::idle_timeout).
    pub fn header_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.header = limit;
        self
    }

    /// Limits each wait by the service for more of a request's body. 60 s by default.
    ///
    /// The [body](RequestBody) then fails, and the connection closes once it has nothing else in
    /// flight. On HTTP/2 it applies only if the request declared a length, so a quiet gRPC stream is
    /// left alone, and only while no other upload on the connection is moving.
    pub fn body_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.body = limit;
        self
    }

    /// Closes a connection, gracefully, once it has had nothing in flight for `limit`. 75 s by default.
    ///
    /// A request, a response, an upload and a WebSocket are in flight, however quiet. Pings are not.
    /// An HTTP/2 peer that ignores the close is dropped after as long again.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.idle = limit;
        self
    }

    /// Closes a connection whose peer has bytes waiting for it, and takes none for `limit`. 60 s by
    /// default. It may take an eighth longer to notice.
    ///
    /// That includes an HTTP/2 peer that holds up all its responses by flow control. A live peer is
    /// not closed while an upload is moving or a handler is working. A reader shows progress only when
    /// it opens its window, so the limit must cover the time between two updates.
    ///
    /// TCP keep-alive gives up on a vanished peer after the same time, but at least four seconds and
    /// at most an hour. Outside Linux, bytes count as waiting only once a write has had to wait.
    pub fn write_timeout(mut self, limit: Duration) -> Self {
        self.settings.limits.write = limit;
        self
    }

    /// Closes a connection, gracefully, once it is `limit` old. There is no limit by default.
    ///
    /// HTTP/2 says so at once, and HTTP/1 on its next response. Each connection gets up to a tenth
    /// more at random, so that clients do not all reconnect at once.
    pub fn max_age(mut self, limit: Duration) -> Self {
        self.settings.limits.age = limit;
        self
    }

    /// Accepts no client while `count` connections are open, upgraded ones included. There is no cap
    /// by default.
    ///
    /// More clients wait in the listener's queue. A shutdown accepts and answers them all.
    ///
    /// # Panics
    /// If `count` is zero.
    #[track_caller]
    pub fn max_connections(mut self, count: usize) -> Self {
        assert!(count > 0, "`max_connections(0)` would serve no client");
        self.max_connections = count;
        self
    }

    /// Changes hyper's settings.
    ///
    /// The timers and HTTP/1's `header_read_timeout` are set afterwards, so that no limit is turned off
    /// by accident. Use [`header_timeout`](Self::header_timeout) for that one.
    ///
    /// ```
    /// async fn run(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
    ///     shardwheel_hyper::serve(listener, app.into_make_service())
    ///         .http(|builder| {
    ///             builder.http2().max_concurrent_streams(None);
    ///         })
    ///         .await
    /// }
    /// ```
    pub fn http(mut self, configure: impl FnOnce(&mut auto::Builder<TokioExecutor>)) -> Self {
        configure(&mut self.settings.http);
        self
    }

    /// Once `signal` completes, stops listening, lets what is in flight finish, and returns.
    ///
    /// Every request that had reached the host is answered. A connection with nothing in flight has a
    /// second to send one more, and is gone within two. A WebSocket is in flight until it ends, so end
    /// yours on the same signal. So is a large HTTP/2 response that the peer may still be reading, until
    /// the peer hangs up or has shown no progress for the [write timeout](Self::write_timeout).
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
    /// It runs in the connection's own task, under the header timeout. The socket has no limit of its
    /// own, and needs none: the server's apply to the stream that this returns.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};
    ///
    /// async fn run(listener: tokio::net::TcpListener, app: axum::Router, mut tls: ServerConfig) -> std::io::Result<()> {
    ///     // Without ALPN, clients fall back to HTTP/1.1.
    ///     tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    ///     let acceptor = TlsAcceptor::from(Arc::new(tls));
    ///     shardwheel_hyper::serve(listener, app.into_make_service())
    ///         .handshake(move |socket| acceptor.accept(socket))
    ///         .await
    /// }
    /// ```
    ///
    /// # Panics
    /// If it has been called before. Do both steps in one call.
    #[track_caller]
    pub fn handshake<F, T>(
        mut self,
        handshake: impl Fn(TimeoutStream<L::Io>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
        T: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        assert!(
            self.settings.handshake.is_none(),
            "`handshake` was called twice, and the second would replace the first: do both steps in one call"
        );
        let erase = |stream| Box::new(stream) as Box<dyn Stream>;
        self.settings.handshake = Some(Box::new(move |socket| {
            handshake(socket).map_ok(erase).boxed()
        }));
        self
    }

    /// Calls `report` once for each connection, with the peer's address and the reason.
    ///
    /// It runs in the connection's own task, once the socket is closed. For an upgraded connection,
    /// that is when the WebSocket or tunnel ends, or its peer is found gone. The app can still read what
    /// had come.
    pub fn on_close(
        mut self,
        report: impl Fn(L::Addr, CloseReason) + Send + Sync + 'static,
    ) -> Self {
        self.on_close = Arc::new(report);
        self
    }

    /// The address that it listens on.
    ///
    /// # Errors
    /// As [`Listener::local_addr`].
    pub fn local_addr(&self) -> io::Result<L::Addr> {
        self.listener.local_addr()
    }
}

impl<M, L, S, B> IntoFuture for Serve<M, L>
where
    L: Listener,
    M: Service<L::Addr, Response = S, Error: Into<BoxError>> + Send + 'static,
    M::Future: Send,
    S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Output = io::Result<()>;
    type IntoFuture = BoxFuture<'static, io::Result<()>>;

    fn into_future(mut self) -> Self::IntoFuture {
        let http = &mut self.settings.http;
        // hyper's limit starts at the end of the response before, so it would close idle connections.
        http.http1().header_read_timeout(None);
        http.http2().timer(HyperTimer::default());
        let server = Server {
            make_service: self.make_service,
            settings: Arc::new(self.settings),
            on_close: self.on_close,
            max_connections: self.max_connections,
            connections: Connections::default(),
        };
        Box::pin(async move {
            // With no time driver, this panics now, and not in every connection.
            drop(tokio::time::sleep(Duration::ZERO));
            server.run(self.listener, self.signal).await
        })
    }
}

impl<M, L: Listener + fmt::Debug> fmt::Debug for Serve<M, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve")
            .field("listener", &self.listener)
            .field("limits", &self.settings.limits)
            .field("max_connections", &self.max_connections)
            .finish_non_exhaustive()
    }
}
