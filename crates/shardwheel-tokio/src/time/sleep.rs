//! A future that completes at a deadline.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Duration, FAR_FUTURE, Instant};
use crate::runtime::{deadline_after, deadline_at};

/// Waits until `duration` has passed. More than 30 years counts as 30.
///
/// ```
/// use shardwheel_tokio::time::{Duration, Instant, sleep};
///
/// # #[tokio::main] async fn main() {
/// let start = Instant::now();
/// sleep(Duration::from_millis(5)).await;
/// assert!(start.elapsed() >= Duration::from_millis(5));
/// # }
/// ```
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
#[inline(always)]
#[track_caller]
pub fn sleep(duration: Duration) -> Sleep {
    Sleep(deadline_after(duration.min(FAR_FUTURE)).into_sleep())
}

/// Waits until `deadline`.
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
#[inline(always)]
#[track_caller]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep(deadline_at(deadline.into_std()).into_sleep())
}

/// A future that completes once its deadline has come, from [`sleep`] or [`sleep_until`].
///
/// The first poll arms it, and dropping it cancels it. Unlike tokio's, it is `Unpin`.
///
/// ```
/// use shardwheel_tokio::time::{Duration, Instant, sleep};
///
/// # #[tokio::main] async fn main() {
/// let mut idle = std::pin::pin!(sleep(Duration::from_secs(60)));
/// idle.as_mut().reset(Instant::now() + Duration::from_millis(5));
/// idle.as_mut().await;
/// assert!(idle.is_elapsed());
/// # }
/// ```
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Sleep(shardwheel::Sleep);

impl Sleep {
    /// When it will complete. From [`sleep`], this may be up to 11 µs later than was asked, or a
    /// quarter of a tick for a delay of a second or more.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        self.0.deadline().into()
    }

    /// Whether it has completed. It is false until the sleep has been polled or reset.
    #[must_use]
    pub fn is_elapsed(&self) -> bool {
        self.0.is_elapsed()
    }

    /// Moves the deadline, whether or not the sleep has completed.
    ///
    /// After a move to later, the waiting task may be woken once, up to 4 s before the deadline. It
    /// then finds the sleep pending. As with tokio's, a sleep that has woken its task must be
    /// polled again to wake it again.
    #[inline]
    pub fn reset(mut self: Pin<&mut Self>, deadline: Instant) {
        self.0.reset(deadline.into_std());
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl std::fmt::Debug for Sleep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
