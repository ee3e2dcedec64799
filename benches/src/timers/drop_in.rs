//! `shardwheel_tokio::time`, called exactly as tokio's own is.

use std::pin::Pin;
use std::time::{Duration, Instant};

use shardwheel_tokio::time;

use super::{Sleeper, Timeouts};

#[derive(Clone, Debug)]
pub struct DropIn;

impl Sleeper for DropIn {
    type Sleep = time::Sleep;

    #[inline]
    fn after(&self, delay: Duration) -> Self::Sleep {
        time::sleep(delay)
    }

    fn reset_keeps_waker(&self) -> bool {
        true
    }

    #[inline]
    fn at(&self, deadline: Instant) -> Self::Sleep {
        time::sleep_until(deadline.into())
    }

    #[inline]
    fn reset(&self, sleep: Pin<&mut Self::Sleep>, delay: Duration) {
        sleep.reset(time::Instant::now() + delay);
    }
}

impl Timeouts for DropIn {
    type Outcome<T> = Result<T, time::error::Elapsed>;

    #[inline]
    fn timeout<F: Future + Send>(
        &self,
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Self::Outcome<F::Output>> + Send {
        time::timeout(limit, future)
    }

    #[inline]
    fn in_time<T>(outcome: Self::Outcome<T>) -> Option<T> {
        outcome.ok()
    }
}
