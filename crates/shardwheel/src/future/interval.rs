//! Ticks at a fixed rate.
//!
//! Here a *tick* is one of the interval's own. The unit of the clock is called an *engine tick*.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Sleep;
use crate::clock::Nanos;
use crate::repeat::MissedTickBehavior;
use crate::timer::Timer;

/// How many ticks in a row may be ready before an interval yields. A short backlog passes with no
/// yield. The number is small because a timeout around the caller's loop is polled only at a yield.
const MAX_IN_A_ROW: u8 = 8;

/// Ticks one period apart, on a grid that never drifts, from [`Timer::interval`].
///
/// With the `futures-core` feature it is also an endless `Stream` of its ticks.
///
/// An interval that is behind always has a tick ready, so a loop around it would never let its
/// thread do anything else. On a real clock it therefore yields now and then: it wakes its task and
/// returns `Pending` once.
///
/// ```
/// use std::time::Duration;
///
/// futures::executor::block_on(async {
///     let mut interval = shardwheel::interval(Duration::from_millis(5));
///     let first = interval.tick().await; // at once
///     assert_eq!(interval.tick().await, first + Duration::from_millis(5));
/// });
/// ```
#[derive(Debug)]
#[must_use = "an interval does nothing unless you await its ticks"]
pub struct Interval {
    sleep: Sleep,
    period: Duration,
    missed: MissedTickBehavior,
    /// Ticks taken since the last poll that was pending.
    in_a_row: u8,
}

impl Timer {
    /// Ticks now, and then every `period`.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn interval(&self, period: Duration) -> Interval {
        self.interval_at(self.now(), period)
    }

    /// Ticks at `start`, and then every `period`.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn interval_at(&self, start: Instant, period: Duration) -> Interval {
        assert!(!period.is_zero(), "an interval's `period` must be non-zero");
        let missed = MissedTickBehavior::default();
        Interval {
            sleep: self.sleep_until(start),
            period,
            missed,
            in_a_row: 0,
        }
    }
}

impl Interval {
    /// Waits for the next tick, and returns the instant that it was scheduled for.
    ///
    /// It is cancel-safe: dropping this future loses no tick.
    ///
    /// # Panics
    /// As [`Sleep`] does.
    pub async fn tick(&mut self) -> Instant {
        std::future::poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick, as [`Self::tick`] awaits it.
    ///
    /// # Panics
    /// As [`Sleep`] does.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        let in_a_row = mem::take(&mut self.in_a_row);
        ready!(Pin::new(&mut self.sleep).poll(cx));
        if in_a_row == MAX_IN_A_ROW {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let due = self.sleep.deadline();
        let clock = &self.sleep.shared().clock;
        // On a clock that a test moves, a ready tick is always given, so that the test is
        // repeatable. `is_system` comes first only because it is the cheaper question.
        if clock.is_system() || !clock.is_exact() {
            self.in_a_row = in_a_row + 1;
        }
        let next = self.next_deadline(due);
        self.sleep.reset(next);
        Poll::Ready(due)
    }

    /// The deadline of the tick that follows the one that was `due`.
    #[inline]
    fn next_deadline(&self, due: Instant) -> Instant {
        let clock = &self.sleep.shared().clock;
        let ticks = &clock.ticks;
        let now = clock.instant();
        // A sleep completes on the first engine tick at or after its deadline, and only the time
        // since then counts as lateness. A deadline before the engine's start has no such tick.
        let rounded_due = match ticks.time_of(due) {
            Nanos::ZERO => due,
            time => ticks.instant_of_tick(ticks.ceil(time)),
        };
        let behind = Nanos::of(now.saturating_duration_since(due));
        let late = Nanos::of(now.saturating_duration_since(rounded_due));
        let period = Nanos::of(self.period);
        let stride = self.missed.stride(period, behind, late).duration();
        // `Nanos::of` cuts a huge period short. It must still mean never, so it is measured from
        // now: from a `due` long ago, it could end within the horizon.
        let is_cut = period > Nanos::HORIZON && period.duration() < self.period;
        if is_cut { now + stride } else { due + stride }
    }

    /// Makes the next tick one period from now.
    pub fn reset(&mut self) {
        self.reset_after(self.period);
    }

    /// Makes the next tick come `delay` from now. Later ones follow a period apart.
    pub fn reset_after(&mut self, delay: Duration) {
        let now = self.sleep.shared().clock.instant();
        self.reset_at(now + Nanos::of(delay).duration());
    }

    /// Makes the next tick come at once. Later ones follow a period apart.
    pub fn reset_immediately(&mut self) {
        self.reset_after(Duration::ZERO);
    }

    /// Makes the next tick come at `deadline`. Later ones follow a period apart.
    pub fn reset_at(&mut self, deadline: Instant) {
        self.sleep.reset(deadline);
    }

    /// The instant that the next tick is scheduled for. It is in the past if that tick is ready.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        self.sleep.deadline()
    }

    /// The time between ticks.
    #[must_use]
    pub fn period(&self) -> Duration {
        self.period
    }

    /// What the interval does after falling behind.
    #[must_use]
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.missed
    }

    /// Sets what the interval does after falling behind. The default is `Burst`.
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.missed = behavior;
    }
}

#[cfg(feature = "futures-core")]
impl futures_core::Stream for Interval {
    type Item = Instant;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Instant>> {
        self.get_mut().poll_tick(cx).map(Some)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}
