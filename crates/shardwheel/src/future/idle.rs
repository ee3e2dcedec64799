//! A timeout that activity postpones.
//!
//! Activity is far more common than expiry, so a touch only notes the time and leaves the sleep
//! where it is. When the sleep completes, the poll compares it with the real deadline and sets it
//! again if that has moved on. The sleep is thus never later than the deadline, and is moved at
//! most once per limit.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::TimeoutSleep;
use crate::clock::Nanos;
use crate::error::ShutDown;
use crate::raw::{SetRef, ThreadContext};
use crate::timer::Timer;

/// A future that completes once nothing has touched it for a while, from [`Timer::idle_timeout`].
///
/// It is the cheapest way to time out a connection that has gone quiet: [`Self::touch`] writes
/// only this value's own memory. In exchange, the task may be woken once per limit for nothing.
///
/// On a real clock it lets a stalled executor catch up before it completes, as a
/// [`Timeout`](crate::Timeout) does, so bytes that came in time are read first.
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
/// As [`Sleep`](crate::Sleep) does.
#[must_use = "futures do nothing unless you `.await` or poll them"]
// Keeps the two fields that a touch uses side by side, on one cache line.
#[repr(C, align(16))]
pub struct IdleTimeout {
    /// Whose clock the times are on. The sleep may move to another set.
    set: SetRef,
    /// A time that is not before the last touch.
    touched: Nanos,
    limit: Nanos,
    /// The time that `sleep` is set for.
    alarm: Nanos,
    sleep: TimeoutSleep,
}

impl Timer {
    /// A future that completes once `limit` has passed since it was made or last touched.
    pub fn idle_timeout(&self, limit: Duration) -> IdleTimeout {
        let mut context = ThreadContext::enter(&self.shared);
        let (set, touched) = (context.set_ref(), context.upper_bound());
        drop(context);
        let limit = Nanos::of(limit);
        let alarm = deadline(touched, limit);
        let mut sleep = TimeoutSleep::at(self, self.shared.clock.ticks.instant(alarm));
        if limit == Nanos::ZERO {
            sleep.skip_checks();
        }
        IdleTimeout {
            set,
            touched,
            limit,
            alarm,
            sleep,
        }
    }
}

/// All deadlines that mean never are the same one, as they are for a `Sleep`.
fn deadline(touched: Nanos, limit: Nanos) -> Nanos {
    (touched + limit).min(Nanos::HORIZON + Nanos(1))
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
        if deadline < self.alarm {
            self.alarm = deadline;
            self.sleep.hasten(self.deadline());
        }
        if limit.is_zero() {
            self.sleep.skip_checks();
        }
    }

    /// How long it waits after a touch. More than 136 years counts as that.
    #[must_use]
    pub fn limit(&self) -> Duration {
        self.limit.duration()
    }

    /// When it will complete unless it is touched, rounded as [`Sleep::deadline`](crate::Sleep::deadline) is.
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
        let mut outcome = ready!(self.sleep.sleep.poll_elapsed(cx));
        if self.catch_up() {
            outcome = ready!(self.sleep.sleep.poll_elapsed(cx));
        }
        self.sleep.check(outcome, cx)
    }

    /// Moves a sleep that has completed to the real deadline. False if it was there already.
    fn catch_up(&mut self) -> bool {
        let deadline = deadline(self.touched, self.limit);
        let has_moved = deadline > self.alarm;
        if has_moved {
            self.alarm = deadline;
            self.sleep.reset(self.deadline());
            if self.limit == Nanos::ZERO {
                self.sleep.skip_checks();
            }
        }
        has_moved
    }
}

impl Future for IdleTimeout {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        while let Err(cause) = ready!(self.poll_elapsed(cx)) {
            self.sleep.sleep.go_global(cause);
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
