//! Subjects that put a time limit on a future.

use std::time::{Duration, Instant};

pub trait Timeouts: Clone + Send + Sync + 'static {
    /// What the subject's own future gives. Wrapping that future to convert this would add a cost
    /// that no real program has.
    type Outcome<T>;

    fn timeout<F: Future + Send>(
        &self,
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Self::Outcome<F::Output>> + Send;

    fn timeout_at<F: Future + Send>(
        &self,
        deadline: Instant,
        future: F,
    ) -> impl Future<Output = Self::Outcome<F::Output>> + Send;

    /// The future's output, or `None` if the limit came first.
    fn in_time<T>(outcome: Self::Outcome<T>) -> Option<T>;
}

impl Timeouts for shardwheel::Timer {
    type Outcome<T> = Result<T, shardwheel::Elapsed>;

    #[inline]
    fn timeout<F: Future + Send>(
        &self,
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Self::Outcome<F::Output>> + Send {
        Self::timeout(self, limit, future)
    }

    #[inline]
    fn timeout_at<F: Future + Send>(
        &self,
        deadline: Instant,
        future: F,
    ) -> impl Future<Output = Self::Outcome<F::Output>> + Send {
        Self::timeout_at(self, deadline, future)
    }

    #[inline]
    fn in_time<T>(outcome: Self::Outcome<T>) -> Option<T> {
        outcome.ok()
    }
}
