//! A socket's options, and what the kernel knows of its peer.

#[cfg(any(target_os = "android", target_os = "linux"))]
mod linux;

use std::any::Any;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::wire::Failure;
#[cfg(any(target_os = "android", target_os = "linux"))]
pub(super) use linux::Probe;

/// A vanished peer is found within the write timeout, or within this if that is longer or off.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(3600);

/// The bytes that have been written to a socket, and that the peer has not taken.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(any(target_os = "android", target_os = "linux")), allow(dead_code))]
pub(super) enum Queue {
    Empty,
    /// They have been sent, and it is too soon to miss their acknowledgement.
    InFlight,
    /// They wait for the peer to make room. As far as the kernel knows, it is alive.
    Held,
    /// The peer's host does not answer.
    Unanswered,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) queue: Queue,
    /// Changes when the peer takes bytes.
    pub(super) taken: u64,
    /// Why the kernel has ended the connection, if it has and no read or write has been told.
    pub(super) failure: Option<Failure>,
    /// Nothing more can pass in either direction, though bytes that have come may be unread.
    pub(super) is_over: bool,
}

impl Sample {
    /// What writes alone tell, where the kernel cannot be asked.
    pub(super) fn from_writes(bytes_written: u64, is_blocked: bool) -> Self {
        Self {
            queue: if is_blocked {
                Queue::Held
            } else {
                Queue::Empty
            },
            taken: bytes_written,
            failure: None,
            is_over: false,
        }
    }
}

/// Only Linux is asked about a socket.
#[cfg(not(any(target_os = "android", target_os = "linux")))]
pub(super) enum Probe {}

#[cfg(not(any(target_os = "android", target_os = "linux")))]
impl Probe {
    pub(super) fn new(_: &dyn Any) -> Option<Self> {
        None
    }

    pub(super) fn refine(&self, _: Sample) -> Option<Sample> {
        match *self {}
    }

    pub(super) fn has_unread(&self) -> bool {
        match *self {}
    }
}

/// Sets the options of `socket`, if it is a TCP socket. None of them is needed to serve, so a refusal
/// is no reason to turn the client away.
///
/// `TCP_NOTSENT_LOWAT` would save the kernel memory on slow readers. But a client that sends all of a
/// request before it reads needs the whole send buffer to hold a streamed response, or both block.
pub(super) fn configure(socket: &dyn Any, write_timeout: Duration) {
    let Some(socket) = socket.downcast_ref::<TcpStream>() else {
        return;
    };
    let socket = SockRef::from(socket);
    _ = socket.set_tcp_nodelay(true);
    _ = socket.set_tcp_keepalive(&keep_alive(write_timeout.min(MAX_SILENCE)));
}

/// Probes that give up on a silent peer after `limit`. The kernel counts in whole seconds.
fn keep_alive(limit: Duration) -> TcpKeepalive {
    let second = Duration::from_secs(1);
    let probes = TcpKeepalive::new().with_time(second.max(limit / 2));
    #[cfg(any(
        target_os = "android",
        target_os = "freebsd",
        target_os = "linux",
        target_vendor = "apple",
        windows
    ))]
    let probes = probes.with_interval(second.max(limit / 6)).with_retries(3);
    probes
}
