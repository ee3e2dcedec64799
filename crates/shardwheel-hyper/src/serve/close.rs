//! Why a connection ended.

use std::error::Error;
use std::io;
use std::iter::successors;

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// Why a connection ended, as [`Serve::on_close`](super::Serve::on_close) is told.
#[derive(Debug)]
#[non_exhaustive]
pub enum CloseReason {
    /// The peer or the service ended it in the ordinary way, or an HTTP/1 upgrade took it over.
    Finished,
    /// The handshake, or an HTTP/1 request's head, took too long.
    HeaderTimeout,
    /// It had no request in flight for too long.
    IdleTimeout,
    /// The peer took no byte for too long.
    WriteTimeout,
    /// It reached its maximum age.
    MaxAge,
    /// The server stopped, and no request was cut off.
    Shutdown,
    /// The server stopped, and the connection was still open at the drain timeout.
    DrainTimeout,
    /// The socket, the handshake, the protocol or the service failed, or the service panicked.
    Error(BoxError),
}

impl CloseReason {
    /// The reason for a connection that ended with `outcome`. `closing` is why the server had begun
    /// to shut it down, if it had.
    pub(super) fn new(outcome: Result<(), BoxError>, closing: Option<Self>) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, TimedOut};

        let Err(error) = outcome else {
            return closing.unwrap_or(Self::Finished);
        };
        if error.downcast_ref().is_some_and(hyper::Error::is_timeout) {
            return Self::HeaderTimeout;
        }
        match (socket_error(&*error), closing) {
            // The socket has no limit on reads, so it times out only in a write.
            (Some(TimedOut), _) => Self::WriteTimeout,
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
