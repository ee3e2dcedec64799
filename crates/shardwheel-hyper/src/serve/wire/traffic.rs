//! What the wire tells the connection's task.

use std::io;

use super::streams::StreamCounts;

/// What the connection's task sees of the wire. The counts only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::serve) struct Traffic {
    pub(in crate::serve) bytes_read: u64,
    pub(in crate::serve) bytes_written: u64,
    /// Grows with each read of more than empty lines, which may come between HTTP/1 requests and
    /// begin none (RFC 9112, 2.2).
    pub(in crate::serve) text_reads: u64,
    /// Grows with requests' bodies, and on HTTP/1 with any byte read.
    pub(in crate::serve) received: u64,
    /// Grows with responses, and not with HTTP/2's control frames.
    pub(in crate::serve) sent: u64,
    /// How many bytes of responses an HTTP/2 peer has not given window back for.
    pub(in crate::serve) unreturned: u64,
    /// `None` unless the connection speaks HTTP/2.
    pub(in crate::serve) streams: Option<StreamCounts>,
    /// The last write or flush had to wait.
    pub(in crate::serve) is_blocked: bool,
    /// The last read had to wait, so hyper has no whole request buffered.
    pub(in crate::serve) is_drained: bool,
    /// If hyper has finished an HTTP/1 request, it has no part of the next one either.
    pub(in crate::serve) is_between_requests: bool,
    /// If hyper has finished an HTTP/1 request, it surely has a part of the next one.
    pub(in crate::serve) has_pipelined_head: bool,
    /// A read has come to the end of what the peer sends.
    pub(in crate::serve) has_read_end: bool,
    /// How the socket first failed.
    pub(in crate::serve) failure: Option<Failure>,
    /// Why the peer's version of HTTP was refused. hyper takes a failed first read for a hang-up.
    pub(in crate::serve) refusal: Option<&'static str>,
    /// How the last handle was dropped. `None` while there is one.
    pub(in crate::serve) release: Option<Release>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::serve) enum Failure {
    /// The kernel has given up on a peer that does not answer.
    Unreachable,
    Other(io::ErrorKind),
}

impl Failure {
    pub(in crate::serve) fn of(error: &io::Error) -> Self {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};

        // A stream from a handshake may time out by itself, which says nothing of the peer's host.
        let is_kernels = error.raw_os_error().is_some();
        match error.kind() {
            HostUnreachable | NetworkUnreachable | TimedOut if is_kernels => Self::Unreachable,
            kind => Self::Other(kind),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::serve) enum Release {
    Dropped,
    Panicked,
}
