//! Clients' connections, from accepting them to draining them.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use shardwheel_hyper::{HyperTimer, IdleShutdown};
use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::{time, timer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, debug, info_span, warn};

use crate::causes::find;
use crate::config::Limits;
use crate::metrics::Metrics;

#[derive(Debug)]
pub struct Server {
    http: auto::Builder<TokioExecutor>,
    limits: Limits,
    metrics: Arc<Metrics>,
    stopping: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub fn new(limits: Limits, metrics: Arc<Metrics>) -> Arc<Self> {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(HyperTimer::new(timer()))
            .header_read_timeout(limits.header);
        Arc::new(Self {
            http,
            limits,
            metrics,
            stopping: CancellationToken::new(),
            connections: TaskTracker::new(),
        })
    }

    /// Serves `app` to each client of `listener`, until this future is dropped.
    pub async fn accept(self: &Arc<Self>, listener: TcpListener, app: Router) -> Infallible {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    // This fails only if the client has gone, which the first read will find.
                    let _ = socket.set_nodelay(true);
                    info_span!("connection", %peer).in_scope(|| self.spawn(socket, app.clone()));
                }
                Err(error) => {
                    // Most likely the process is out of files. Timeouts will free some.
                    warn!(%error, "could not accept a connection");
                    time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    pub fn spawn(
        self: &Arc<Self>,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        app: Router,
    ) {
        let serving = Arc::clone(self).serve(socket, app);
        self.connections.spawn(serving.in_current_span());
    }

    async fn serve(
        self: Arc<Self>,
        socket: impl AsyncRead + AsyncWrite + Unpin + 'static,
        app: Router,
    ) {
        // An HTTP/2 client can hold a response up by flow control, and then no write is waiting.
        // That ends when the socket has been silent for longer than any other limit allows.
        let limits = self.limits;
        let silence = limits.write + (2 * limits.idle).max(limits.request + limits.frame);
        let socket = TimeoutStream::new(socket)
            .write_timeout(limits.write)
            .idle(silence);

        let idle = IdleShutdown::new(&timer(), limits.idle);
        let service = idle.track(TowerToHyperService::new(app));
        let connection = self.http.serve_connection(TokioIo::new(socket), service);
        let mut connection = pin!(idle.watch(connection, |it| it.graceful_shutdown()));
        let outcome = tokio::select! {
            outcome = connection.as_mut() => outcome,
            () = self.stopping.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.as_mut().await
            }
        };
        match outcome {
            _ if connection.timed_out() => self.metrics.timed_out("idle"),
            Err(error) => self.report(&*error),
            Ok(()) => {}
        }
    }

    fn report(&self, error: &(dyn Error + 'static)) {
        if find(error).is_some_and(hyper::Error::is_timeout) {
            self.metrics.timed_out("header");
        } else if find(error).is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::TimedOut) {
            self.metrics.timed_out("write");
        } else {
            debug!(error, "a connection failed");
        }
    }

    /// Closes each connection once its requests have finished, and waits for that up to a limit.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.connections.close();
        let drained = time::timeout(self.limits.drain, self.connections.wait());
        if drained.await.is_err() {
            warn!(connections = self.connections.len(), "cutting off");
        }
    }
}
