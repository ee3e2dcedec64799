//! A timeout that activity puts off.
//!
//! Activity is far more common than expiry, so a touch only notes the time and leaves the sleep
//! where it is. When the sleep completes, the poll compares it with the real deadline and sets it
//! again if that has moved on. The sleep is thus never later than the deadline, and is moved at
//! most once per limit.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::timeout_sleep::{Grace, panic_on_shutdown};
use super::{Sleep, WakerId};
use crate::clock::Nanos;
use crate::error::ShutDown;
use crate::raw::{EngineRef, Phase, ThreadContext};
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
/// Polling it panics if the engine shut down before it completed. [`Self::poll_elapsed`] returns
/// an error instead.
#[must_use = "futures do nothing unless you `.await` or poll them"]
// Keeps the two fields that a touch uses side by side, on one cache line.
#[repr(C, align(16))]
pub struct IdleTimeout {
    /// The sleep knows its engine too, but only by way of its entry, which is another cache miss.
    engine: EngineRef,
    /// A time that is not before the last touch.
    touched: Nanos,
    limit: Nanos,
    /// The time that `sleep` is set for.
    alarm: Nanos,
    /// The waker that `sleep` is armed with, if the last poll was pending.
    waiting: WakerId,
    sleep: Sleep,
    grace: Grace,
}

impl Timer {
    /// A future that completes once `limit` has passed since it was made or last touched.
    pub fn idle_timeout(&self, limit: Duration) -> IdleTimeout {
        let mut context = ThreadContext::enter(&self.shared);
        let (engine, touched) = (context.engine_ref(), context.upper_bound());
        drop(context);
        let limit = Nanos::of(limit);
        let alarm = deadline(touched, limit);
        IdleTimeout {
            engine,
            touched,
            limit,
            alarm,
            waiting: WakerId::default(),
            sleep: self.sleep_until(self.shared.clock.ticks.instant(alarm)),
            grace: Grace::new(limit.duration()),
        }
    }
}

/// All deadlines that mean never are the same one, as they are for a [`Sleep`].
fn deadline(touched: Nanos, limit: Nanos) -> Nanos {
    (touched + limit).min(Nanos::HORIZON + Nanos(1))
}

impl IdleTimeout {
    /// Notes activity, so that the limit counts from now.
    ///
    /// A timeout that has completed becomes pending again. Poll it, as any future, to be woken.
    #[inline]
    pub fn touch(&mut self) {
        self.touched = ThreadContext::enter(self.engine.shared()).upper_bound();
    }

    /// Changes the limit. It counts from the last touch, not from now.
    ///
    /// A task that is waiting is woken by the new deadline, at once if that has passed.
    pub fn set_limit(&mut self, limit: Duration) {
        self.limit = Nanos::of(limit);
        let deadline = deadline(self.touched, self.limit);
        if deadline < self.alarm {
            self.alarm = deadline;
            self.sleep.reset(self.deadline());
            self.grace = self.grace.sooner(limit);
        }
    }

    /// When it will complete unless it is touched, rounded as [`Sleep::deadline`] is.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        let ticks = &self.engine.shared().clock.ticks;
        ticks.instant(deadline(self.touched, self.limit))
    }

    /// Polls the timeout, and gives an error where polling it as a future would panic.
    ///
    /// # Errors
    /// If the engine shut down before the timeout completed.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        if self.waiting.will_wake(cx.waker()) && self.is_surely_pending() {
            return Poll::Pending;
        }
        self.waiting = WakerId::default();
        let poll = self.poll_sleep(cx);
        if poll.is_pending() {
            self.waiting = self.sleep.waker_id(cx.waker());
        }
        poll
    }

    /// Whether the sleep can have neither fired nor been ended. Asking the sleep itself reads its
    /// entry, which among many connections is a cache miss for every message.
    ///
    /// A shutdown enters its phase before it wakes anyone, so the poll that it causes sees that.
    #[inline]
    fn is_surely_pending(&self) -> bool {
        let shared = self.engine.shared();
        ThreadContext::enter(shared).is_surely_far(self.alarm, None)
            && !shared.has_reached(Phase::Closing)
            && !shared.is_forked()
    }

    fn poll_sleep(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        let mut outcome = ready!(self.sleep.poll_elapsed(cx));
        if self.catch_up() {
            outcome = ready!(self.sleep.poll_elapsed(cx));
        }
        self.grace.poll(&mut self.sleep, outcome, cx)
    }

    /// Moves a sleep that has completed to the real deadline. False if it was there already.
    fn catch_up(&mut self) -> bool {
        let deadline = deadline(self.touched, self.limit);
        let has_moved = deadline > self.alarm;
        if has_moved {
            self.alarm = deadline;
            self.sleep.reset_idle(self.deadline());
            self.grace = Grace::new(self.limit.duration());
        }
        has_moved
    }
}

impl Future for IdleTimeout {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let outcome = ready!(self.poll_elapsed(cx));
        panic_on_shutdown(outcome, &mut self.sleep, cx)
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
