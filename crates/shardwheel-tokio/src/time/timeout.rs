//! A deadline on another future.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

use super::error::Elapsed;
use super::{Duration, Instant, Sleep, sleep_until};
use crate::last_look::LastLook;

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
#[inline(always)]
#[track_caller]
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    let sleep = Sleep::new(|timer| timer.sleep_for_timeout(duration));
    Timeout::new(sleep, future)
}

/// Gives `future` until `deadline` to finish.
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
#[inline]
#[track_caller]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout::new(sleep_until(deadline), future)
}

pin_project_lite::pin_project! {
    /// A future with a deadline, from [`timeout`] or [`timeout_at`].
    ///
    /// The inner future is polled first, so one that is ready wins even after the deadline, and one
    /// that is ready at once arms no timer.
    ///
    /// # Errors
    /// Its output is [`Elapsed`] if the deadline comes first.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct Timeout<T> {
        #[pin]
        future: T,
        sleep: Sleep,
        last_look: LastLook,
    }
}

impl<T> Timeout<T> {
    #[inline(always)]
    fn new(sleep: Sleep, future: impl IntoFuture<IntoFuture = T>) -> Self {
        Self {
            future: future.into_future(),
            sleep,
            last_look: LastLook::default(),
        }
    }

    /// The inner future.
    pub fn get_ref(&self) -> &T {
        &self.future
    }

    /// The inner future.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.future
    }

    /// Drops the deadline, and returns the inner future.
    pub fn into_inner(self) -> T {
        self.future
    }
}

impl<T: Future> Future for Timeout<T> {
    type Output = Result<T::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let had_budget = coop::has_budget_remaining();
        if let Poll::Ready(output) = this.future.poll(cx) {
            return Poll::Ready(Ok(output));
        }
        ready!(this.sleep.poll_timer(cx));
        ready!(this.last_look.poll(cx, had_budget));
        Poll::Ready(Err(Elapsed(())))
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
