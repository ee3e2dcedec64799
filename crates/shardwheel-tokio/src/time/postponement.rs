//! Putting a sleep off without telling the engine.
//!
//! A connection's loop resets its sleep on every message, and polls it again. The sleep is in the
//! task, and so in the cache. Its entry in the engine is not, and fetching that costs more than all
//! the rest. So a deadline that is only a little later is noted here, and the timer stays armed
//! for the earlier one. If the timer fires, the poll that it causes arms it for the later one. So all
//! that can come of this is one needless wake.

use std::task::Waker;
use std::time::{Duration, Instant};

use shardwheel::WakerId;

/// The longest postponement, whose nanoseconds fit in 32 bits.
const MOST_MILLIS: u16 = 4000;

/// How far an armed sleep's deadline is past its timer's. The default allows no postponement.
///
/// Every sleep has one, and most are never reset. So it is small, and has nothing to drop.
#[derive(Default)]
#[repr(Rust, packed(2))]
pub(super) struct Postponement {
    nanos: u32,
    /// It is always less than this.
    limit_millis: u16,
    /// The timer's, once it has been polled since it was moved.
    waker: WakerId,
}

impl Postponement {
    /// For a timer that has just been moved to `wait` from now.
    ///
    /// A needless wake costs as much as tens of resets save. With a limit of a third of the wait,
    /// it comes only to a connection that has been quiet for the other two.
    pub(super) fn within(wait: Duration) -> Self {
        Self {
            limit_millis: (wait.as_millis() / 3).min(MOST_MILLIS.into()) as u16,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn is_allowed(&self) -> bool {
        self.limit_millis != 0
    }

    #[inline]
    pub(super) fn length(&self) -> Duration {
        Duration::from_nanos(self.nanos.into())
    }

    /// Takes a new deadline, unless the timer must be moved for it from `armed`.
    #[inline]
    pub(super) fn try_reset(&mut self, armed: Instant, deadline: Instant) -> bool {
        let limit = Duration::from_millis(self.limit_millis.into());
        let length = deadline.checked_duration_since(armed);
        let Some(length) = length.filter(|&it| it < limit) else {
            return false;
        };
        self.nanos = length.as_nanos() as u32;
        true
    }

    pub(super) fn with_waker(self, waker: WakerId) -> Self {
        Self { waker, ..self }
    }

    /// Whether a timer for `armed` cannot have fired yet, and will wake `waker` when it does.
    #[inline]
    pub(super) fn is_waiting(&self, armed: Instant, waker: &Waker) -> bool {
        self.waker.will_wake(waker) && Instant::now() < armed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_under_a_third_of_the_wait_and_under_four_seconds() {
        let (armed, ms) = (Instant::now(), Duration::from_millis);
        for (wait, limit) in [
            (ms(3), ms(1)),
            (ms(900), ms(300)),
            (Duration::MAX, ms(4000)),
        ] {
            let mut postponement = Postponement::within(wait);
            let longest = limit - Duration::from_nanos(1);
            assert!(postponement.try_reset(armed, armed + longest));
            assert!(!postponement.try_reset(armed, armed + limit));
            assert!(!postponement.try_reset(armed + ms(1), armed));
            assert_eq!(postponement.length(), longest);
        }
        assert!(!Postponement::default().try_reset(armed, armed));
    }
}
