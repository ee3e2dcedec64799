//! The timer's time in one word, which is half the size of an `Instant`.

use std::time::{Duration, Instant};

use shardwheel::Timer;

/// Nanoseconds since the map was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub(crate) const START: Self = Self(0);

    /// Just over 100 years, which means never to a wheel and to a timer. No time is later.
    pub(crate) const NEVER: Self = Self(36_526 * 86_400 * 1_000_000_000);

    #[inline]
    pub(crate) fn plus(self, duration: Duration) -> Self {
        let nanos = u128::from(self.0) + duration.as_nanos();
        Self(nanos.min(Self::NEVER.0.into()) as u64)
    }

    /// A time that rounds up to the tick after the one in progress at `self`.
    pub(crate) fn next_tick(self) -> Self {
        self.plus(Duration::from_nanos(1))
    }
}

/// Reads a timer's clock, and converts between its instants and [`Time`].
pub(crate) struct Clock {
    pub(crate) timer: Timer,
    start: Instant,
}

impl Clock {
    pub(crate) fn new(timer: &Timer) -> Self {
        Self {
            timer: timer.clone(),
            start: timer.now(),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        self.time_of(self.timer.now())
    }

    #[inline]
    pub(crate) fn time_of(&self, instant: Instant) -> Time {
        Time::START.plus(instant.saturating_duration_since(self.start))
    }

    #[inline]
    pub(crate) fn instant(&self, time: Time) -> Instant {
        self.start + Duration::from_nanos(time.0)
    }
}
