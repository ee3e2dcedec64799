//! Conversions between instants, nanoseconds since an origin, and ticks. None divides or wraps.

use std::time::{Duration, Instant};

/// A hundred years in nanoseconds. Later deadlines mean never.
pub(crate) const HORIZON: u64 = 36_525 * 86_400 * 1_000_000_000;

/// The tick of a deadline beyond the horizon.
pub(crate) const NEVER: u64 = u64::MAX;

/// `duration` in nanoseconds, cut to a length that is past the horizon yet safe to add to a time.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_secs().min(1 << 32) * 1_000_000_000 + u64::from(duration.subsec_nanos())
}

/// A grid of equal ticks that starts at an instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticks {
    origin: Instant,
    length: u64,
    /// `u64::MAX / length`.
    reciprocal: u64,
    /// The start of the last tick inside the horizon.
    end: u64,
}

impl Ticks {
    /// `length` must not be zero.
    pub(crate) fn new(origin: Instant, length: Duration) -> Self {
        let length = nanos(length);
        Self {
            origin,
            length,
            reciprocal: u64::MAX / length,
            end: HORIZON - HORIZON % length,
        }
    }

    /// One tick, in nanoseconds.
    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn origin(&self) -> Instant {
        self.origin
    }

    /// The tick in progress at time `at`.
    #[inline]
    pub(crate) fn floor(&self, at: u64) -> u64 {
        // The product falls short of the quotient by at most one.
        let guess = ((u128::from(at) * u128::from(self.reciprocal)) >> 64) as u64;
        guess + u64::from(at - guess * self.length >= self.length)
    }

    /// The first tick that starts at or after time `at`, or [`NEVER`].
    #[inline]
    pub(crate) fn ceil(&self, at: u64) -> u64 {
        if at > self.end {
            return NEVER;
        }
        self.floor(at + self.length - 1)
    }

    /// The time at which `tick` starts. For [`NEVER`], a time past the horizon.
    #[inline]
    pub(crate) fn start(&self, tick: u64) -> u64 {
        tick.saturating_mul(self.length).min(self.end + self.length)
    }

    /// The time of `instant`: zero if it precedes the origin.
    #[inline]
    pub(crate) fn time_of(&self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.origin))
    }

    /// The instant of time `at`.
    #[inline]
    pub(crate) fn instant(&self, at: u64) -> Instant {
        self.origin + Duration::from_nanos(at)
    }

    /// The instant at which `tick` starts.
    pub(crate) fn instant_of_tick(&self, tick: u64) -> Instant {
        self.instant(self.start(tick))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
                prop_assert_eq!(ticks.floor(at), at / length);
                prop_assert_eq!(ticks.ceil(at), at.div_ceil(length));
                prop_assert_eq!(ticks.start(at / length), at - at % length);
            }
        }
    }

    #[test]
    fn the_horizon_is_a_hundred_years() {
        assert_eq!(HORIZON, 3_155_760_000_000_000_000);
        let ticks = grid(1_000);
        assert_eq!(ticks.ceil(HORIZON), HORIZON / 1_000);
        assert_eq!(ticks.ceil(HORIZON + 1), NEVER);
        assert_eq!(ticks.start(NEVER), HORIZON + 1_000);
        assert_eq!(ticks.ceil(HORIZON + nanos(Duration::MAX)), NEVER);
    }

    #[test]
    fn a_tick_that_starts_past_the_horizon_is_never() {
        let ticks = grid(1_000_003);
        let last = HORIZON / 1_000_003;
        assert_eq!(ticks.ceil(last * 1_000_003), last);
        assert_eq!(ticks.ceil(last * 1_000_003 + 1), NEVER);
    }

    #[test]
    fn instants_convert_both_ways() {
        let ticks = grid(7);
        assert_eq!(ticks.length(), 7);
        assert_eq!(ticks.instant_of_tick(3), ticks.instant(21));
        assert_eq!(ticks.time_of(ticks.instant(3_000_000_004)), 3_000_000_004);
        assert_eq!(ticks.time_of(ticks.origin() - Duration::from_nanos(1)), 0);
        assert_eq!(
            nanos(Duration::MAX),
            (1 << 32) * 1_000_000_000 + 999_999_999
        );
    }
}
