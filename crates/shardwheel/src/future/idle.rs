//! A timeout that activity postpones.
//!
//! Activity is far more common than expiry, so a touch only notes the time and leaves the sleep
//! where it is. When the sleep fires, the poll compares it with the real deadline and sets it
//! again if that has moved on. The sleep is thus never later than the deadline, and is moved at
//! most once per limit.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::timeout_sleep::BeforePoll;
use super::{Sleep, TimeoutSleep};
use crate::clock::Nanos;
use crate::error::ShutDown;
use crate::raw::{SetRef, ThreadContext};
use crate::timer::Timer;

/// A future that completes once nothing has touched it for a while, from [`Timer::idle_timeout`].
///
/// It is the cheapest way to time out a connection that has gone quiet: [`Self::touch`] writes
/// only this value's own memory. In exchange, the task may be woken once per limit for nothing.
///
/// After a stall it waits once more, as a [`Timeout`](crate::Timeout) does, so that bytes which
/// came in time are read first.
///
/// ```
/// use std::time::Duration;
/// use futures::FutureExt;
///
/// let mut engine = shardwheel::Engine::builder().build_manual()?;
/// let mut idle = engine.timer().idle_timeout(Duration::from_secs(30));
///
/// engine.advance(Duration::from_secs(20));
/// idle.touch(); // on every read or write
/// engine.advance(Duration::from_secs(29));
/// assert!((&mut idle).now_or_never().is_none());
/// engine.advance(Duration::from_secs(1));
/// assert!((&mut idle).now_or_never().is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Panics
/// As [`Sleep`] does.
#[must_use = "futures do nothing unless you `.await` or poll them"]
// Keeps the two fields that a touch uses side by side, on one cache line.
#[repr(C, align(16))]
pub struct IdleTimeout {
    /// Whose clock the times are on. The sleep may move to another set.
    set: SetRef,
    /// A time that is not before the last touch.
    touched: Nanos,
    limit: Nanos,
    /// The time that `timeout`'s sleep is set for.
    set_for: Nanos,
    timeout: TimeoutSleep,
}

impl Timer {
    /// A future that completes once `limit` has passed since it was made or last touched.
    pub fn idle_timeout(&self, limit: Duration) -> IdleTimeout {
        let mut context = ThreadContext::enter(&self.shared);
        let set = context.set_ref();
        let touched = context.upper_bound();
        let limit = Nanos::of(limit);
        let set_for = deadline(touched, limit);
        let sleep = Sleep::new(context.set_ref(), set_for.0 as i64);
        let timeout = TimeoutSleep::new(sleep, limit == Nanos::ZERO);
        IdleTimeout {
            set,
            touched,
            limit,
            set_for,
            timeout,
        }
    }
}

/// All deadlines that mean never are the same one, as they are for a `Sleep`.
fn deadline(touched: Nanos, limit: Nanos) -> Nanos {
    (touched + limit).min(Nanos::NEVER)
}

impl IdleTimeout {
    /// Notes activity, so that the limit counts from now.
    ///
    /// A timeout that has completed becomes pending again. Poll it, as any future, to be woken.
    #[inline]
    pub fn touch(&mut self) {
        self.touched = ThreadContext::enter(self.set.shared()).upper_bound();
    }

    /// Changes the limit. It counts from the last touch, not from now.
    ///
    /// A task that is waiting is woken by the new deadline, at once if that has passed.
    pub fn set_limit(&mut self, limit: Duration) {
        self.limit = Nanos::of(limit);
        let deadline = deadline(self.touched, self.limit);
        if deadline < self.set_for {
            self.move_sleep_to(deadline);
        } else if limit.is_zero() {
            self.timeout.restart(true);
        }
    }

    /// How long it waits after a touch. More than 136 years counts as that.
    #[must_use]
    pub fn limit(&self) -> Duration {
        self.limit.duration()
    }

    /// When it will complete unless it is touched, rounded as [`Sleep::deadline`] is.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        let ticks = &self.set.shared().clock.ticks;
        ticks.instant(deadline(self.touched, self.limit))
    }

    /// Polls the timeout, and gives an error if its engine has stopped.
    ///
    /// # Errors
    /// If the engine shut down before the timeout completed.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        // A sleep that no task waits for may be set for a time long past, and must not be armed for it.
        if !self.timeout.sleep.is_waiting() {
            self.catch_up();
        }
        if self.timeout.try_fast_poll(cx.waker()) {
            return Poll::Pending;
        }
        self.catch_up();
        self.timeout.poll_in_full(BeforePoll::Unknown, cx)
    }

    /// Moves the sleep to the real deadline, if a touch has made that later.
    #[inline]
    fn catch_up(&mut self) {
        let deadline = deadline(self.touched, self.limit);
        if deadline > self.set_for {
            self.move_sleep_to(deadline);
        }
    }

    #[inline(never)]
    fn move_sleep_to(&mut self, deadline: Nanos) {
        self.set_for = deadline;
        let instant = self.deadline();
        self.timeout.sleep.reset(instant);
        // This deadline may have come during a stall, so it keeps the right to an extension.
        self.timeout.restart(self.limit == Nanos::ZERO);
    }
}

impl Future for IdleTimeout {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        while let Err(cause) = ready!(self.poll_elapsed(cx)) {
            self.timeout.sleep.move_to_global(cause);
        }
        Poll::Ready(())
    }
}

impl fmt::Debug for IdleTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdleTimeout")
            .field("limit", &self.limit.duration())
            .field("deadline", &self.deadline())
            .finish_non_exhaustive()
    }
}
