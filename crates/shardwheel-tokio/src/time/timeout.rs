//! A deadline on another future.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::error::Elapsed;
use super::{Duration, Instant};
use crate::runtime::{deadline_after, deadline_at};

/// Gives `future` until `duration` from now to finish. More than 100 years means no limit.
///
/// ```
/// use shardwheel_tokio::time::{Duration, timeout};
///
/// # #[tokio::main] async fn main() {
/// let (_sender, reply) = tokio::sync::oneshot::channel::<u32>();
/// assert!(timeout(Duration::from_millis(5), reply).await.is_err());
/// assert_eq!(timeout(Duration::ZERO, async { 7 }).await, Ok(7));
/// # }
/// ```
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
// Inlined in a debug build, each call would leave copies of its future on the caller's stack.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    let sleep = deadline_after(duration).into_timeout_sleep(duration.is_zero());
    Timeout {
        timeout: shardwheel::Timeout::new(sleep, future),
    }
}

/// Gives `future` until `deadline` to finish.
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
#[cfg_attr(not(debug_assertions), inline(always))]
#[track_caller]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    let deadline = deadline_at(deadline.into_std());
    let has_come = deadline.has_come();
    let sleep = deadline.into_timeout_sleep(has_come);
    Timeout {
        timeout: shardwheel::Timeout::new(sleep, future),
    }
}

pin_project_lite::pin_project! {
    /// A future with a deadline, from [`timeout`] or [`timeout_at`].
    ///
    /// The inner future is polled first, so one that is ready wins even after the deadline, and one
    /// that is ready at once arms no timer. If the runtime has stalled past the deadline, the
    /// timeout waits once more, for about 4 ms, so that a reply which lay unread still wins.
    ///
    /// # Errors
    /// Its output is [`Elapsed`] if the deadline comes first.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct Timeout<T> {
        #[pin]
        timeout: shardwheel::Timeout<T>,
    }
}

impl<T> Timeout<T> {
    /// The inner future.
    pub fn get_ref(&self) -> &T {
        self.timeout.get_ref()
    }

    /// The inner future.
    pub fn get_mut(&mut self) -> &mut T {
        self.timeout.get_mut()
    }

    /// Drops the deadline, and returns the inner future.
    pub fn into_inner(self) -> T {
        self.timeout.into_inner()
    }
}

impl<T: Future> Future for Timeout<T> {
    type Output = Result<T::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.project().timeout.poll(cx));
        Poll::Ready(outcome.map_err(|_| Elapsed(())))
    }
}

/// [`timeout`] and [`timeout_at`] as methods of every future.
///
/// ```
/// use shardwheel_tokio::time::{Duration, FutureExt};
///
/// # #[tokio::main] async fn main() {
/// let never = std::future::pending::<()>();
/// assert!(never.timeout(Duration::from_millis(5)).await.is_err());
/// # }
/// ```
pub trait FutureExt: Future {
    /// Gives this future until `duration` from now to finish.
    ///
    /// # Panics
    /// As [`timeout`] does.
    #[track_caller]
    fn timeout(self, duration: Duration) -> Timeout<Self>
    where
        Self: Sized,
    {
        timeout(duration, self)
    }

    /// Gives this future until `deadline` to finish.
    ///
    /// # Panics
    /// As [`timeout_at`] does.
    #[track_caller]
    fn timeout_at(self, deadline: Instant) -> Timeout<Self>
    where
        Self: Sized,
    {
        timeout_at(deadline, self)
    }
}

impl<T: Future + ?Sized> FutureExt for T {}
