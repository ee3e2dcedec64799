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
    pub(super) fn from_error(error: BoxError) -> Self {
        if error.downcast_ref().is_some_and(hyper::Error::is_timeout) {
            Self::HeaderTimeout
        } else if is_write_timeout(&*error) {
            Self::WriteTimeout
        } else {
            Self::Error(error)
        }
    }
}

/// The socket has no limit on reads, so it times out only in a write.
fn is_write_timeout(error: &(dyn Error + 'static)) -> bool {
    // A response's body may fail with a timeout too, which is not the peer's doing.
    let is_the_services = error.downcast_ref().is_some_and(hyper::Error::is_user);
    let mut causes = successors(Some(error), |&error| error.source());
    let timed_out = |error: &io::Error| error.kind() == io::ErrorKind::TimedOut;
    !is_the_services && causes.any(|cause| cause.downcast_ref().is_some_and(timed_out))
}
