//! The runtime that quinn is given.

use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use quinn::{AsyncTimer, AsyncUdpSocket, Runtime};
use shardwheel::Timer;

use crate::catch_up::CatchUp;
use crate::clock::Clock;
use crate::timer::QuinnTimer;

/// A [`quinn::Runtime`] with another runtime's tasks and sockets, and a shardwheel engine's timers
/// and clock.
///
/// quinn reads all its time here, so it follows a manual clock:
///
/// ```
/// use std::sync::Arc;
/// use std::time::Duration;
/// use quinn::{Runtime, TokioRuntime};
/// use shardwheel_quinn::QuinnRuntime;
///
/// let mut engine = shardwheel::Engine::builder().build_manual()?;
/// let runtime = QuinnRuntime::new(Arc::new(TokioRuntime), engine.timer());
/// let start = runtime.now();
/// engine.advance(Duration::from_secs(3600));
/// assert_eq!(runtime.now() - start, Duration::from_secs(3600));
/// # Ok::<(), shardwheel::BuildError>(())
/// ```
///
/// # After a stall
/// If the executor stalls past a connection's idle timeout, the packets that came in the meantime
/// are read first, so a live connection stays open. For that, a timer that was set 50 ms or more
/// ago and is polled late waits once more, for about 4 ms, as a [`shardwheel::Timeout`] does. A packet
/// that takes longer than that to reach its connection is late. Pacing is not delayed.
///
/// # After shutdown
/// If the engine shuts down, its timers move to the [global](shardwheel::global) engine with their
/// deadlines unchanged, which starts that engine if need be. A manual clock goes on in real time
/// from where it stopped. So connections neither hang nor time out falsely.
///
/// # Panics
/// Polling a timer panics only if its engine has shut down, and the system then refuses the global
/// engine a thread.
#[derive(Clone, Debug)]
pub struct QuinnRuntime {
    inner: Arc<dyn Runtime>,
    clock: Arc<Clock>,
}

impl QuinnRuntime {
    /// Replaces `inner`'s timers and clock with `timer`'s. It does not keep that engine running.
    #[must_use]
    pub fn new(inner: Arc<dyn Runtime>, timer: Timer) -> Self {
        Self {
            inner,
            clock: Arc::new(Clock::new(timer)),
        }
    }
}

impl Runtime for QuinnRuntime {
    fn new_timer(&self, deadline: Instant) -> Pin<Box<dyn AsyncTimer>> {
        Box::pin(QuinnTimer::new(Arc::clone(&self.clock), deadline))
    }

    fn spawn(&self, future: Pin<Box<dyn Future<Output = ()> + Send>>) {
        let task = CatchUp::new(Arc::clone(&self.clock), future);
        self.inner.spawn(Box::pin(task));
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        self.inner.wrap_udp_socket(socket)
    }

    fn now(&self) -> Instant {
        self.clock.now()
    }
}
