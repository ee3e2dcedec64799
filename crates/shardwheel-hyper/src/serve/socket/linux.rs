//! Asking Linux what has become of the bytes that were written to a socket.
//!
//! Writes cannot tell. Small ones never wait, even for a peer that has vanished, and one that waits is
//! woken only once much of the buffer is free, which takes a slow reader a long time. `TCP_USER_TIMEOUT`
//! would cover both, but it also closes a live peer whose upload is moving, or whose handler is working.
#![allow(unsafe_code)]

use std::any::Any;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use libc::c_int;
use tokio::net::{TcpStream, UnixStream};

use super::{Queue, Sample};
use crate::serve::wire::Failure;

/// `TCP_CLOSE`, the state of a connection that was reset or has timed out.
const CLOSED: u8 = 7;
/// libc names this for only some of Linux's targets.
const SO_COOKIE: c_int = if cfg!(target_arch = "sparc64") {
    0x3b
} else {
    57
};

/// The start of the kernel's `struct tcp_info`, as of Linux 4.6. libc's ends sooner on some targets.
#[derive(Default)]
#[repr(C)]
struct TcpInfo {
    state: u8,
    _ca_state: u8,
    /// How often the oldest segment has timed out.
    retransmits: u8,
    /// How many probes of a closed window have had no answer.
    probes: u8,
    _backoff_to_max_pacing_rate: [u32; 29],
    bytes_acked: u64,
    _bytes_received_to_segs_in: [u32; 4],
    notsent_bytes: u32,
}

/// A type of which any bytes are a value, so that the kernel may write it.
trait Integers: Default {}

impl Integers for c_int {}
impl Integers for u64 {}
impl Integers for TcpInfo {}

enum Direction {
    /// What has come, and has not been read.
    Inbound,
    /// What the peer has not acknowledged.
    Outbound,
}

/// A way to ask about a socket that a handshake may have hidden inside its own stream.
pub(in crate::serve) struct Probe {
    descriptor: RawFd,
    /// Unique to the socket. A handshake may drop its socket, and the descriptor is then another's.
    cookie: Option<u64>,
    is_tcp: bool,
}

impl Probe {
    /// `None` unless `socket` is one of tokio's.
    pub(in crate::serve) fn new(socket: &dyn Any) -> Option<Self> {
        let descriptor = match socket.downcast_ref::<TcpStream>() {
            Some(socket) => socket.as_raw_fd(),
            None => socket.downcast_ref::<UnixStream>()?.as_raw_fd(),
        };
        Some(Self {
            descriptor,
            cookie: option(descriptor, libc::SOL_SOCKET, SO_COOKIE),
            is_tcp: socket.is::<TcpStream>(),
        })
    }

    /// Improves on what the writes have told. `None` if the kernel does not say.
    pub(in crate::serve) fn refine(&self, writes: Sample) -> Option<Sample> {
        if !self.is_same_socket() {
            return None;
        }
        let queued = self.queued(Direction::Outbound)?;
        if !self.is_tcp {
            // A Unix socket's queue is the peer's own buffer, so only a write that waits is held up.
            return Some(Sample {
                queue: if queued > 0 {
                    writes.queue
                } else {
                    Queue::Empty
                },
                taken: writes.taken.wrapping_sub(queued),
                failure: None,
                is_over: self.has_hung_up(),
            });
        }

        let info: TcpInfo = option(self.descriptor, libc::IPPROTO_TCP, libc::TCP_INFO)?;
        // One probe may be on its way. A live peer also drops, and has sent again, what overruns its buffer.
        let is_unanswered = info.probes > 1 || info.retransmits > 0;
        let queue = if queued == 0 {
            Queue::Empty
        } else if is_unanswered || info.state == CLOSED {
            Queue::Unanswered
        } else if info.notsent_bytes > 0 {
            Queue::Held
        } else {
            Queue::InFlight
        };
        Some(Sample {
            queue,
            taken: info.bytes_acked,
            failure: if info.state == CLOSED {
                self.take_failure()
            } else {
                None
            },
            is_over: info.state == CLOSED,
        })
    }

    /// Whether the peer has sent bytes that nobody has read.
    pub(in crate::serve) fn has_unread(&self) -> bool {
        self.is_same_socket()
            && self
                .queued(Direction::Inbound)
                .is_some_and(|count| count > 0)
    }

    fn is_same_socket(&self) -> bool {
        option(self.descriptor, libc::SOL_SOCKET, SO_COOKIE) == self.cookie
    }

    /// Whether both directions have ended. A Unix socket has no keep-alive to find that out.
    fn has_hung_up(&self) -> bool {
        let mut entry = libc::pollfd {
            fd: self.descriptor,
            events: 0,
            revents: 0,
        };
        // SAFETY: the kernel reads and writes one `pollfd`, and `entry` is valid for that.
        let ready = unsafe { libc::poll(&raw mut entry, 1, 0) };
        ready == 1 && entry.revents & libc::POLLHUP != 0
    }

    fn take_failure(&self) -> Option<Failure> {
        match option(self.descriptor, libc::SOL_SOCKET, libc::SO_ERROR)? {
            0 => None,
            code => Some(Failure::of(&io::Error::from_raw_os_error(code))),
        }
    }

    /// How much a queue holds. That outlasts the end of the connection.
    fn queued(&self, direction: Direction) -> Option<u64> {
        let request = match direction {
            Direction::Inbound => libc::FIONREAD,
            Direction::Outbound => libc::TIOCOUTQ,
        };
        let mut queued: c_int = 0;
        // SAFETY: either request writes one `int`, and `queued` is valid for that.
        let result = unsafe { libc::ioctl(self.descriptor, request, &raw mut queued) };
        if result != 0 {
            return None;
        }
        queued.try_into().ok()
    }
}

/// What an older kernel does not write stays zero.
fn option<T: Integers>(descriptor: RawFd, level: c_int, name: c_int) -> Option<T> {
    let mut value = T::default();
    let mut size = size_of::<T>() as libc::socklen_t;
    let place = (&raw mut value).cast();
    // SAFETY: the kernel writes at most `size` bytes to `value`, and any bytes are a valid `T`.
    let result = unsafe { libc::getsockopt(descriptor, level, name, place, &raw mut size) };
    (result == 0).then_some(value)
}
