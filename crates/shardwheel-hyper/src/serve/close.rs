//! Why a connection ended, and telling `on_close`.

use std::error::Error;
use std::io;
use std::iter::successors;
use std::sync::Arc;

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// Why a connection ended, as [`Serve::on_close`](super::Serve::on_close) is told.
#[derive(Debug)]
#[non_exhaustive]
pub enum CloseReason {
    /// The peer or the service ended it in the ordinary way.
    Finished,
    /// The handshake, or an HTTP/1 request's head, took too long.
    HeaderTimeout,
    /// The service waited too long for more of a request's body.
    BodyTimeout,
    /// It had no request in flight for too long.
    IdleTimeout,
    /// The peer had bytes waiting for it, and took none for too long.
    WriteTimeout,
    /// The peer had no bytes waiting for it, and stopped answering keep-alive probes.
    PeerLost,
    /// It reached its maximum age.
    MaxAge,
    /// The server stopped, and no request was cut off.
    Shutdown,
    /// The server stopped, and the connection was still busy at the drain timeout.
    DrainTimeout,
    /// The runtime shut down while it was open.
    Aborted,
    /// The socket, the handshake, the protocol or the service failed, or the service panicked.
    ///
    /// On HTTP/2 a failure of the service ends only its stream, and is reported when the connection ends.
    Error(BoxError),
}

impl CloseReason {
    /// A label for metrics: the variant's name in snake case, such as `idle_timeout`.
    #[must_use]
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::HeaderTimeout => "header_timeout",
            Self::BodyTimeout => "body_timeout",
            Self::IdleTimeout => "idle_timeout",
            Self::WriteTimeout => "write_timeout",
            Self::PeerLost => "peer_lost",
            Self::MaxAge => "max_age",
            Self::Shutdown => "shutdown",
            Self::DrainTimeout => "drain_timeout",
            Self::Aborted => "aborted",
            Self::Error(_) => "error",
        }
    }

    /// The reason for a connection that ended with `outcome`. `closing` is why the server had begun
    /// to close it, if it had.
    pub(super) fn new(outcome: Result<(), BoxError>, closing: Option<Self>) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};

        let Err(error) = outcome else {
            return closing.unwrap_or(Self::Finished);
        };
        // hyper's only timeout here is that of HTTP/2's keep-alive, if the user has turned it on.
        if error.downcast_ref().is_some_and(hyper::Error::is_timeout) {
            return Self::PeerLost;
        }
        match (socket_error(&*error), closing) {
            // A peer that is told to go away may hang up before the server's last frames.
            (Some(BrokenPipe | ConnectionReset | NotConnected), Some(reason)) => reason,
            _ => Self::Error(error),
        }
    }
}

/// How the socket failed, if that is what caused `error`.
fn socket_error(error: &(dyn Error + 'static)) -> Option<io::ErrorKind> {
    // A response's body may fail with an I/O error too, which is not the peer's doing.
    if error.downcast_ref().is_some_and(hyper::Error::is_user) {
        return None;
    }
    let mut causes = successors(Some(error), |&error| error.source());
    causes.find_map(|cause| cause.downcast_ref().map(io::Error::kind))
}

pub(super) type OnClose<Addr> = Arc<dyn Fn(Addr, CloseReason) + Send + Sync>;

/// Tells `on_close` of one connection, exactly once, even if the connection's task is dropped.
pub(super) struct Report<Addr> {
    on_close: OnClose<Addr>,
    /// `None` once it has been told.
    peer: Option<Addr>,
}

impl<Addr> Report<Addr> {
    pub(super) fn new(on_close: &OnClose<Addr>, peer: Addr) -> Self {
        Self {
            on_close: Arc::clone(on_close),
            peer: Some(peer),
        }
    }

    pub(super) fn send(&mut self, reason: CloseReason) {
        if let Some(peer) = self.peer.take() {
            (self.on_close)(peer, reason);
        }
    }
}

impl<Addr> Drop for Report<Addr> {
    fn drop(&mut self) {
        self.send(CloseReason::Aborted);
    }
}
