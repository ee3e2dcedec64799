//! The accept loop, and its end.

use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use shardwheel::{Timeout, TimeoutSleep};
use tokio::select;
use tokio::task::{JoinSet, coop};

use tower_service::Service;

use super::close::{BoxError, CloseReason, OnClose, Report};
use super::connection::{self, HttpService, Settings};
use super::listener::Listener;
use super::stop::Stop;
use crate::default_timer::with_default_timer;

/// The wait after a failed `accept`. A connection that ends, and so frees a descriptor, cuts it short.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A sleep ends just after the runtime has polled its sockets, so even the shortest makes tokio aware
/// of every client that was waiting.
const SOCKET_POLL: Duration = Duration::from_millis(1);
/// More than a listener's queue usually holds. Without a bound, new clients could put a shutdown off.
const MAX_BACKLOG: usize = 1 << 16;

/// A connection that has been accepted, and has no task yet.
struct Client<L: Listener> {
    socket: L::Io,
    peer: L::Addr,
    report: Report<L::Addr>,
}

/// A running server, less its listener.
pub(super) struct Server<M, L: Listener> {
    pub(super) make_service: M,
    pub(super) settings: Arc<Settings<L::Io>>,
    pub(super) on_close: OnClose<L::Addr>,
    pub(super) max_connections: usize,
    pub(super) connections: Connections,
}

/// A task for each open connection. Dropping this lets them drain by themselves.
#[derive(Default)]
pub(super) struct Connections {
    tasks: JoinSet<()>,
    stop: Arc<Stop>,
}

impl Drop for Connections {
    fn drop(&mut self) {
        self.stop.raise();
        self.tasks.detach_all();
    }
}

impl<M, L> Server<M, L>
where
    L: Listener,
    M: Service<L::Addr, Response: HttpService, Error: Into<BoxError>> + 'static,
    M::Future: Send + 'static,
{
    pub(super) async fn run(
        mut self,
        mut listener: L,
        signal: BoxFuture<'static, ()>,
    ) -> io::Result<()> {
        let mut outcome = self.accept_until(&mut listener, signal).await;
        let mut backlog = Vec::new();
        if outcome.is_ok() {
            with_default_timer(|timer| TimeoutSleep::after(timer, SOCKET_POLL)).await;
            backlog = self.take_backlog(&mut listener);
        }
        drop(listener);
        self.connections.stop.raise();
        if outcome.is_ok() {
            outcome = self.serve_backlog(backlog).await;
        }
        while self.connections.tasks.join_next().await.is_some() {}
        outcome
    }

    async fn accept_until(
        &mut self,
        listener: &mut L,
        mut signal: BoxFuture<'static, ()>,
    ) -> io::Result<()> {
        loop {
            let has_room = self.connections.tasks.len() < self.max_connections;
            let (socket, peer) = select! {
                biased;
                () = &mut signal => return Ok(()),
                Some(_) = self.connections.tasks.join_next() => continue,
                next = accept(listener, &mut self.make_service), if has_room => next?,
            };
            self.spawn(self.client(socket, peer));
        }
    }

    /// The clients that are waiting to be accepted. They may have sent requests, and closing the
    /// listener would reset them, so the cap on connections does not apply.
    fn take_backlog(&self, listener: &mut L) -> Vec<Client<L>> {
        let mut backlog = Vec::new();
        for _ in 0..MAX_BACKLOG {
            match coop::unconstrained(listener.accept()).now_or_never() {
                Some(Ok((socket, peer))) => backlog.push(self.client(socket, peer)),
                Some(Err(error)) if is_clients_fault(&error) => {}
                Some(Err(error)) => {
                    tracing::error!(%error, "could not accept a connection");
                    break;
                }
                None => break,
            }
        }
        backlog
    }

    async fn serve_backlog(&mut self, backlog: Vec<Client<L>>) -> io::Result<()> {
        let drain = self.settings.limits.drain;
        let deadline = with_default_timer(|timer| TimeoutSleep::after(timer, drain));
        let mut backlog = backlog.into_iter();
        let serving = async {
            while backlog.len() > 0 {
                ready(&mut self.make_service).await?;
                self.spawn(backlog.next().expect("it is not empty"));
            }
            io::Result::Ok(())
        };
        let outcome = Timeout::new(deadline, serving).await;
        for mut client in backlog {
            client.report.send(match &outcome {
                Ok(Err(error)) => CloseReason::Error(error.to_string().into()),
                _ => CloseReason::DrainTimeout,
            });
        }
        outcome.unwrap_or(Ok(()))
    }

    fn client(&self, socket: L::Io, peer: L::Addr) -> Client<L> {
        let report = Report::new(&self.on_close, peer.clone());
        Client {
            socket,
            peer,
            report,
        }
    }

    fn spawn(&mut self, client: Client<L>) {
        let Client {
            socket,
            peer,
            mut report,
        } = client;
        let Ok(service) = catch_unwind(AssertUnwindSafe(|| self.make_service.call(peer))) else {
            drop(socket);
            // In a task, as for any connection, so that a panic in `on_close` stops nothing else.
            let reason = CloseReason::Error("the service panicked".into());
            self.connections
                .tasks
                .spawn(async move { report.send(reason) });
            return;
        };
        let service = service.map_err(Into::into);
        let settings = Arc::clone(&self.settings);
        let stop = Arc::clone(&self.connections.stop);
        self.connections.tasks.spawn(async move {
            report.send(connection::run(socket, service, &settings, &stop).await);
        });
    }
}

async fn ready<Addr>(
    make_service: &mut impl Service<Addr, Error: Into<BoxError>>,
) -> io::Result<()> {
    poll_fn(|cx| make_service.poll_ready(cx).map_err(io::Error::other)).await
}

/// The next client, once `make_service` is ready for it.
async fn accept<L: Listener>(
    listener: &mut L,
    make_service: &mut impl Service<L::Addr, Error: Into<BoxError>>,
) -> io::Result<(L::Io, L::Addr)> {
    ready(make_service).await?;
    loop {
        match listener.accept().await {
            Ok(accepted) => return Ok(accepted),
            Err(error) if is_clients_fault(&error) => continue,
            Err(error) => tracing::error!(%error, "could not accept a connection"),
        }
        with_default_timer(|timer| timer.sleep(ACCEPT_PAUSE)).await;
    }
}

/// Whether `accept` failed because that client has gone, so that the next may be waiting.
fn is_clients_fault(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, ConnectionReset};

    matches!(error.kind(), ConnectionAborted | ConnectionReset)
}
