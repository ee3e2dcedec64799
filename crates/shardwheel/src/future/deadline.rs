//! A deadline on one timer, from which a sleep or a timeout is made.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Sleep, TimeoutSleep};
use crate::clock::Nanos;
use crate::raw::{SetRef, ThreadContext};
use crate::timer::Timer;

/// A deadline on one timer, which an adapter turns into a [`Sleep`] or a [`TimeoutSleep`].
///
/// It fits in two registers, so the caller can build its future in the final place. Copying a future
/// that has just been written stalls the processor for longer than making it takes.
pub struct Deadline {
    set: SetRef,
    /// An offset on the set's clock.
    time: i64,
}

impl Deadline {
    /// The deadline of [`Timer::sleep`].
    #[must_use]
    pub fn after(timer: &Timer, delay: Duration) -> Self {
        Self::after_in(&mut ThreadContext::enter(&timer.shared), delay)
    }

    /// The deadline of [`Timer::sleep_until`].
    #[must_use]
    pub fn at(timer: &Timer, instant: Instant) -> Self {
        Self::at_in(&mut ThreadContext::enter(&timer.shared), instant)
    }

    #[inline(always)]
    pub(crate) fn after_in(context: &mut ThreadContext, delay: Duration) -> Self {
        let time = Self::offset(context.time_after(delay));
        let set = context.set_ref();
        Self { set, time }
    }

    #[inline(always)]
    pub(crate) fn at_in(context: &mut ThreadContext, instant: Instant) -> Self {
        let time = context.shared().clock.ticks.offset_of(instant);
        let set = context.set_ref();
        Self { set, time }
    }

    /// `time` as an offset. All times that mean never give the same one.
    #[inline(always)]
    pub(super) fn offset(time: Nanos) -> i64 {
        time.min(Nanos::NEVER).0 as i64
    }

    /// Whether the timer's clock has reached it.
    #[must_use]
    pub fn has_come(&self) -> bool {
        ThreadContext::enter(self.set.shared()).has_come(Nanos(self.time.max(0) as u64))
    }

    /// A sleep until this deadline.
    #[inline(always)]
    pub fn into_sleep(self) -> Sleep {
        Sleep::new(self.set, self.time)
    }

    /// A timeout's sleep until this deadline. If the deadline `has_come` already, no stall can have
    /// hidden a result, and so the timeout gets no extension.
    #[inline(always)]
    pub fn into_timeout_sleep(self, has_come: bool) -> TimeoutSleep {
        TimeoutSleep::new(self.into_sleep(), has_come)
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instant = self.set.shared().clock.ticks.instant_of_offset(self.time);
        f.debug_tuple("Deadline").field(&instant).finish()
    }
}
