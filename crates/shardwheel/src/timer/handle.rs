//! Controlling a task once it is scheduled.

use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use crate::raw::{Status, TaskRef, TimerId};

/// Cancels, moves or inspects one task. Dropping it leaves the timer running.
///
/// It is one word, can be used from any thread, and may outlive its engine.
///
/// ```
/// use std::time::Duration;
///
/// let idle = shardwheel::global().schedule(Duration::from_secs(30), || println!("idle"))?;
/// assert!(idle.reset(Duration::from_secs(30))); // on every read
/// assert!(idle.cancel()); // on close
/// assert!(idle.is_cancelled());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TimerHandle(pub(super) TaskRef);

impl TimerHandle {
    /// Stops the task, unless it has started or ended. It wins even against a task that is due
    /// and waiting in the executor.
    ///
    /// Exactly one caller gets true. By then the closure has been dropped, on this thread, and its
    /// permit under `max_pending` is free. A repeat can also be cancelled during a run: that run
    /// finishes, and the closure is dropped after it.
    #[inline]
    pub fn cancel(&self) -> bool {
        self.0.cancel()
    }

    /// Moves the deadline to `delay` from now. False if the task has started or been cancelled.
    ///
    /// For a repeat it moves the next run, also during a run, and a fixed rate goes on from that
    /// run. It adds no run to a repeat whose last run is in progress.
    #[inline]
    pub fn reset(&self, delay: Duration) -> bool {
        self.0.reset(|context| context.tick_after(delay))
    }

    /// As [`Self::reset`], to an instant.
    #[inline]
    pub fn reset_at(&self, deadline: Instant) -> bool {
        self.0.reset(|context| context.tick_of(deadline))
    }

    /// Whether the task is yet to start. A repeat is pending until its last run has returned.
    #[must_use]
    pub fn is_pending(&self) -> bool {
        self.0.status() == Status::Pending
    }

    /// Whether a one-shot has started, or a repeat has come to its own end.
    #[must_use]
    pub fn is_expired(&self) -> bool {
        self.0.status() == Status::Expired
    }

    /// Whether the task was cancelled, or returned by shutdown.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.0.status() == Status::Cancelled
    }

    /// The deadline, rounded up to its tick. If the deadline is so far off that it means never,
    /// this is an instant just over 100 years after the engine's start.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        self.0.shared().clock.ticks.instant_of_tick(self.0.tick())
    }

    /// A copyable name for the task, which can cancel it after the handle is gone.
    ///
    /// Cancelling by id takes a few more atomic operations than cancelling by handle.
    #[must_use]
    #[inline]
    pub fn id(&self) -> TimerId {
        self.0.id()
    }

    /// Turns the handle into one that cancels the task when dropped.
    pub fn cancel_on_drop(self) -> TimerGuard {
        TimerGuard(Some(self))
    }
}

impl fmt::Debug for TimerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.0.status() {
            Status::Pending => "pending",
            Status::Expired => "expired",
            Status::Cancelled => "cancelled",
        };
        f.debug_struct("TimerHandle")
            .field("state", &format_args!("{state}"))
            .field("deadline", &self.deadline())
            .finish()
    }
}

/// A [`TimerHandle`] that cancels its task when dropped.
///
/// ```
/// use std::time::Duration;
/// use shardwheel::Engine;
///
/// let engine = Engine::new()?;
/// let guard = engine.timer().schedule(Duration::from_secs(30), || ())?.cancel_on_drop();
/// assert!(guard.is_pending());
/// drop(guard);
/// assert_eq!(engine.timer().pending(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a guard cancels its task"]
pub struct TimerGuard(Option<TimerHandle>);

const HAS_HANDLE: &str = "a guard has its handle until it is consumed";

impl TimerGuard {
    /// Turns the guard back into a plain handle, and leaves the timer running.
    #[must_use]
    #[expect(clippy::missing_panics_doc, reason = "it cannot panic")]
    pub fn into_handle(mut self) -> TimerHandle {
        self.0.take().expect(HAS_HANDLE)
    }
}

impl Deref for TimerGuard {
    type Target = TimerHandle;

    #[inline]
    fn deref(&self) -> &TimerHandle {
        self.0.as_ref().expect(HAS_HANDLE)
    }
}

impl Drop for TimerGuard {
    #[inline]
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.cancel();
        }
    }
}

impl fmt::Debug for TimerGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TimerGuard").field(&**self).finish()
    }
}
