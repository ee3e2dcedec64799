//! The two units of time, as types, so that one is never taken for the other.

use std::ops::Add;
use std::time::Duration;

/// A length of time in nanoseconds, or a time: the length since a clock's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(pub(crate) u64);

impl Nanos {
    pub(crate) const ZERO: Self = Self(0);

    /// A hundred years. Deadlines later than this mean never.
    pub(crate) const HORIZON: Self = Self(36_525 * 86_400 * 1_000_000_000);

    /// The one time that stands for all deadlines beyond the horizon.
    pub(crate) const NEVER: Self = Self(Self::HORIZON.0 + 1);

    /// `duration`, cut to 136 years. That is past the horizon, and yet a sum of up to four such
    /// lengths cannot overflow.
    #[inline]
    pub(crate) const fn of(duration: Duration) -> Self {
        const MAX_SECONDS: u64 = 1 << 32;
        // `min` cannot be called in a `const fn`.
        let seconds = if duration.as_secs() < MAX_SECONDS {
            duration.as_secs()
        } else {
            MAX_SECONDS
        };
        Self(seconds * 1_000_000_000 + duration.subsec_nanos() as u64)
    }

    #[inline]
    pub(crate) const fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// How long after `earlier` this is, or zero if it is not.
    #[inline]
    pub(crate) const fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// The number of a tick, counted from a clock's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub(crate) u64);

impl Tick {
    /// The tick of a deadline beyond [`Nanos::HORIZON`]. It is later than every other.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// This tick, unless it is [`Self::NEVER`].
    #[inline]
    pub(crate) fn finite(self) -> Option<Self> {
        if self == Self::NEVER {
            None
        } else {
            Some(self)
        }
    }
}
