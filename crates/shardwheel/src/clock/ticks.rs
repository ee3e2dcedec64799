//! Conversions between instants, times and ticks. None needs a division, and none can overflow.

use std::time::{Duration, Instant};

use super::{Nanos, Tick};

/// A grid of equal ticks that starts at an instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticks {
    origin: Instant,
    /// The length of one tick, in nanoseconds.
    length: u64,
    /// `u64::MAX / length`. Multiplying by it takes a fraction of the time of a division.
    reciprocal: u64,
    /// The start of the last tick inside the horizon.
    end: Nanos,
}

impl Ticks {
    /// `length` must not be zero.
    pub(crate) fn new(origin: Instant, length: Duration) -> Self {
        let Nanos(length) = Nanos::of(length);
        let Nanos(horizon) = Nanos::HORIZON;
        Self {
            origin,
            length,
            reciprocal: u64::MAX / length,
            end: Nanos(horizon - horizon % length),
        }
    }

    /// The length of one tick.
    #[inline]
    pub(crate) fn length(&self) -> Nanos {
        Nanos(self.length)
    }

    pub(crate) fn origin(&self) -> Instant {
        self.origin
    }

    /// The tick in progress at time `at`.
    #[inline]
    pub(crate) fn floor(&self, Nanos(at): Nanos) -> Tick {
        // `reciprocal` was rounded down, so `guess` is the true quotient or one less. In the second
        // case, the remainder is a whole tick or more.
        let guess = ((u128::from(at) * u128::from(self.reciprocal)) >> 64) as u64;
        Tick(guess + u64::from(at - guess * self.length >= self.length))
    }

    /// The first tick that starts at or after time `at`, or [`Tick::NEVER`].
    #[inline]
    pub(crate) fn ceil(&self, at: Nanos) -> Tick {
        if at > self.end {
            return Tick::NEVER;
        }
        self.floor(at + Nanos(self.length - 1))
    }

    /// The time at which `tick` starts. For [`Tick::NEVER`], a time past the horizon.
    #[inline]
    pub(crate) fn start(&self, tick: Tick) -> Nanos {
        Nanos(tick.0.saturating_mul(self.length)).min(self.end + self.length())
    }

    /// The time of `instant`: zero if it precedes the origin.
    #[inline]
    pub(crate) fn time_of(&self, instant: Instant) -> Nanos {
        Nanos::of(instant.saturating_duration_since(self.origin))
    }

    /// As [`Self::time_of`], but negative before the origin, so that no instant is lost.
    #[inline]
    pub(crate) fn offset_of(&self, instant: Instant) -> i64 {
        match instant.checked_duration_since(self.origin) {
            Some(after) => Nanos::of(after).0 as i64,
            None => -(Nanos::of(self.origin - instant).0 as i64),
        }
    }

    /// Undoes [`Self::offset_of`].
    #[inline]
    pub(crate) fn instant_of_offset(&self, offset: i64) -> Instant {
        let distance = Duration::from_nanos(offset.unsigned_abs());
        if offset < 0 {
            self.origin - distance
        } else {
            self.origin + distance
        }
    }

    /// The instant of time `at`.
    #[inline]
    pub(crate) fn instant(&self, at: Nanos) -> Instant {
        self.origin + at.duration()
    }

    /// The instant at which `tick` starts.
    pub(crate) fn instant_of_tick(&self, tick: Tick) -> Instant {
        self.instant(self.start(tick))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HORIZON: u64 = Nanos::HORIZON.0;

    fn grid(length: u64) -> Ticks {
        Ticks::new(Instant::now(), Duration::from_nanos(length))
    }

    proptest! {
        #[test]
        fn rounding_agrees_with_division(
            length in (0..42u32, any::<u64>()).prop_map(|(bits, n)| 1 + n % (1 << bits)),
            at in 0..HORIZON / 2,
        ) {
            let ticks = grid(length);
            let boundary = at - at % length;
            for at in [at, boundary, boundary + 1, boundary.saturating_sub(1)] {
                prop_assert_eq!(ticks.floor(Nanos(at)), Tick(at / length));
                prop_assert_eq!(ticks.ceil(Nanos(at)), Tick(at.div_ceil(length)));
                prop_assert_eq!(ticks.start(Tick(at / length)), Nanos(at - at % length));
            }
        }
    }

    #[test]
    fn the_horizon_is_a_hundred_years() {
        assert_eq!(HORIZON, 3_155_760_000_000_000_000);
        let ticks = grid(1_000);
        assert_eq!(ticks.ceil(Nanos::HORIZON), Tick(HORIZON / 1_000));
        assert_eq!(ticks.ceil(Nanos(HORIZON + 1)), Tick::NEVER);
        assert_eq!(ticks.start(Tick::NEVER), Nanos(HORIZON + 1_000));
        let far = Nanos::HORIZON + Nanos::of(Duration::MAX);
        assert_eq!(ticks.ceil(far), Tick::NEVER);
    }

    #[test]
    fn a_tick_that_starts_past_the_horizon_is_never() {
        let ticks = grid(1_000_003);
        let last = HORIZON / 1_000_003;
        assert_eq!(ticks.ceil(Nanos(last * 1_000_003)), Tick(last));
        assert_eq!(ticks.ceil(Nanos(last * 1_000_003 + 1)), Tick::NEVER);
    }

    #[test]
    fn instants_convert_both_ways() {
        let ticks = grid(7);
        let time = Nanos(3_000_000_004);
        assert_eq!(ticks.length(), Nanos(7));
        assert_eq!(ticks.instant_of_tick(Tick(3)), ticks.instant(Nanos(21)));
        assert_eq!(ticks.time_of(ticks.instant(time)), time);
        let before = ticks.origin() - Duration::from_nanos(1);
        assert_eq!(ticks.time_of(before), Nanos::ZERO);
        let longest = Nanos((1 << 32) * 1_000_000_000 + 999_999_999);
        assert_eq!(Nanos::of(Duration::MAX), longest);
    }
}
