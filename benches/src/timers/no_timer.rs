//! The program without timers: every call is there, and does nothing.

use std::future::{Pending, pending};
use std::time::{Duration, Instant};

use super::{Sleeper, Slot, Timeouts, Timers};

#[derive(Clone, Debug)]
pub struct NoTimer;

impl Timers for NoTimer {
    type Handle = ();

    #[inline]
    fn arm(&mut self, _slot: Slot<'_, ()>, _delay: Duration) {}

    #[inline]
    fn cancel(&mut self, _slot: Slot<'_, ()>) {}
}

impl Sleeper for NoTimer {
    type Sleep = Pending<()>;

    #[inline]
    fn after(&self, _delay: Duration) -> Pending<()> {
        pending()
    }
}

impl Timeouts for NoTimer {
    type Outcome<T> = T;

    #[inline]
    fn timeout<F: Future + Send>(
        &self,
        _limit: Duration,
        future: F,
    ) -> impl Future<Output = F::Output> + Send {
        future
    }

    fn timeout_at<F: Future + Send>(
        &self,
        _deadline: Instant,
        future: F,
    ) -> impl Future<Output = F::Output> + Send {
        future
    }

    #[inline]
    fn in_time<T>(outcome: T) -> Option<T> {
        Some(outcome)
    }
}
