//! A deadline on another future.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::TimeoutSleep;
use crate::error::Elapsed;
use crate::timer::Timer;

pin_project_lite::pin_project! {
    /// A future with a deadline, from [`Timer::timeout`].
    ///
    /// The inner future is polled first, so one that is ready wins even after the deadline, and
    /// one that is ready at once arms no timer.
    ///
    /// If it is polled late, the executor has stalled, and a reply may be lying unread. It then waits
    /// once more, for about 4 ms. A reply that needs longer than that to reach its task is late.
    /// There is no such extension for a zero limit, for a deadline that had come when the timeout was
    /// made, or on a manual or paused clock.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let never = std::future::pending::<()>();
    /// let outcome = futures::executor::block_on(shardwheel::timeout(Duration::from_millis(5), never));
    /// let error = std::io::Error::from(outcome.unwrap_err());
    /// assert_eq!(error.kind(), std::io::ErrorKind::TimedOut);
    /// ```
    ///
    /// # Panics
    /// As [`Sleep`](crate::Sleep) does, while the inner future is pending.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: TimeoutSleep,
    }
}

impl Timer {
    /// Gives `future` until `delay` from now to finish.
    #[inline]
    pub fn timeout<F: IntoFuture>(&self, delay: Duration, future: F) -> Timeout<F::IntoFuture> {
        Timeout::new(TimeoutSleep::after(self, delay), future)
    }

    /// Gives `future` until `deadline` to finish.
    #[inline]
    pub fn timeout_at<F: IntoFuture>(
        &self,
        deadline: Instant,
        future: F,
    ) -> Timeout<F::IntoFuture> {
        Timeout::new(TimeoutSleep::at(self, deadline), future)
    }
}

impl<F> Timeout<F> {
    /// Gives `future` until `sleep` completes to finish.
    // Inlined in a debug build, each call would leave copies of its future on the caller's stack.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn new(sleep: TimeoutSleep, future: impl IntoFuture<IntoFuture = F>) -> Self {
        let future = future.into_future();
        Self { future, sleep }
    }

    /// The inner future.
    pub fn get_ref(&self) -> &F {
        &self.future
    }

    /// The inner future.
    pub fn get_mut(&mut self) -> &mut F {
        &mut self.future
    }

    /// Drops the deadline, and returns the inner future.
    pub fn into_inner(self) -> F {
        self.future
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let before = this.sleep.before_poll();
        if let Poll::Ready(output) = this.future.poll(cx) {
            return Poll::Ready(Ok(output));
        }
        ready!(this.sleep.poll_after(before, cx));
        Poll::Ready(Err(Elapsed(())))
    }
}
