//! A value's deadline, in one word.

use std::time::Instant;

use crate::clock::{Nanos, Tick, Ticks};

/// The time that was asked for, and which way it rounds to a tick.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(u64);

/// Times are cut to just past the horizon, which leaves this bit free.
const ROUNDS_DOWN: u64 = 1 << 63;

impl Deadline {
    /// Due on the first tick that starts at or after `time`.
    #[inline]
    pub(crate) fn at(time: Nanos) -> Self {
        Self(time.0.min(Nanos::HORIZON.0 + 1))
    }

    /// Due on the tick in progress at time `now`, as a zero delay is.
    pub(crate) fn at_once(now: Nanos) -> Self {
        Self(Self::at(now).0 | ROUNDS_DOWN)
    }

    #[inline]
    fn time(self) -> Nanos {
        Nanos(self.0 & !ROUNDS_DOWN)
    }

    #[inline]
    pub(crate) fn tick(self, ticks: &Ticks) -> Tick {
        if self.0 & ROUNDS_DOWN == 0 {
            ticks.ceil(Nanos(self.0))
        } else {
            ticks.floor(self.time())
        }
    }

    #[inline]
    pub(crate) fn instant(self, ticks: &Ticks) -> Instant {
        ticks.instant(self.time())
    }
}
