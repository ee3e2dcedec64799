//! Timers that come due on an event loop of the user's.

use std::fmt;
use std::task::Waker;
use std::time::Instant;

use super::Timer;
use crate::raw::PortKeeper;

/// Makes timers come due on your own event loop, from [`Timer::port`].
///
/// Any thread may use [`Self::timer`]. Its tasks run, and its sleeps complete, only inside
/// [`Self::run_due`], on the thread that calls that. So a loop that looks at its sockets first
/// never times out a reply that came in time. A task must still be `Send`, but it can reach the
/// loop's own state with no lock, through a thread-local.
///
/// The engine's workers still keep the timers, and hand them over in batches shortly before they
/// are due. When the port is dropped, its timers go on as ordinary ones.
///
/// ```
/// use std::sync::{Arc, mpsc};
/// use std::task::{Wake, Waker};
/// use std::thread::{self, Thread};
/// use std::time::{Duration, Instant};
///
/// // An event loop would wake its poller here, as with `mio::Waker`.
/// struct Unpark(Thread);
/// impl Wake for Unpark {
///     fn wake(self: Arc<Self>) {
///         self.0.unpark();
///     }
/// }
/// let waker = Waker::from(Arc::new(Unpark(thread::current())));
///
/// let mut port = shardwheel::global().port();
/// let (sender, ran_on) = mpsc::channel();
/// let task = move || sender.send(thread::current().id()).unwrap();
/// port.timer().schedule(Duration::from_millis(5), task)?;
///
/// while port.run_due(64) == 0 {
///     match port.next_due(&waker) {
///         Some(due) => thread::park_timeout(due.saturating_duration_since(Instant::now())),
///         None => thread::park(),
///     }
/// }
/// assert_eq!(ran_on.try_recv(), Ok(thread::current().id()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the timers of a port that is dropped are ordinary ones"]
pub struct Port {
    timer: Timer,
    keeper: PortKeeper,
}

impl Timer {
    /// A new port on this timer's engine. Make one for each event loop.
    ///
    /// # Panics
    /// If the engine has 65,535 ports already.
    pub fn port(&self) -> Port {
        let keeper = PortKeeper::open(&self.shared);
        let timer = Self {
            shared: self.shared.clone(),
            port: Some(keeper.id()),
        };
        Port { timer, keeper }
    }
}

impl Port {
    /// An ordinary timer, whose tasks and sleeps come due on this port. Clone it to share it.
    ///
    /// As on any timer, a sleep whose deadline has come by its first poll is ready at once.
    #[must_use]
    #[inline]
    pub fn timer(&self) -> &Timer {
        &self.timer
    }

    /// When to call [`Self::run_due`] next, unless `waker` is woken first. `None` means only then.
    ///
    /// Call this each time before the loop waits. The instant may have passed, and there may turn
    /// out to be nothing to run. `waker` replaces any earlier one. It is woken from any thread,
    /// and must not block.
    #[must_use = "the loop must not wait past this instant"]
    pub fn next_due(&mut self, waker: &Waker) -> Option<Instant> {
        let tick = self.keeper.next_due(waker)?;
        Some(self.timer.shared.clock.ticks.instant_of_tick(tick))
    }

    /// Runs the tasks and wakes the sleeps that are due, in tick order, and returns how many.
    ///
    /// It stops after `most`, and [`Self::next_due`] then says that more are due. A task can still
    /// cancel or reset a later one, and what it schedules for right now waits for the next call.
    /// A timer that is *reset* to right now may have to come from a worker first, which under
    /// manual time takes an `advance`.
    ///
    /// This does not unwind: a panic goes to [`Builder::on_panic`](crate::Builder::on_panic).
    pub fn run_due(&mut self, most: usize) -> usize {
        let shared = &self.timer.shared;
        self.keeper.run_due(most, &mut |panic| shared.report(panic))
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port")
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
