//! The peers whose timer is a future.

use std::pin::Pin;
use std::time::{Duration, Instant};

use super::{Sleeper, Timeouts};

/// Whichever timer the current tokio runtime was built with.
#[derive(Clone, Debug)]
pub struct Tokio {
    /// Whether that is the alternative timer, whose reset starts a new timer with no waker.
    pub alternative: bool,
}

impl Sleeper for Tokio {
    type Sleep = tokio::time::Sleep;

    #[inline]
    fn after(&self, delay: Duration) -> Self::Sleep {
        tokio::time::sleep(delay)
    }

    fn reset_keeps_waker(&self) -> bool {
        !self.alternative
    }

    #[inline]
    fn at(&self, deadline: Instant) -> Self::Sleep {
        tokio::time::sleep_until(deadline.into())
    }

    #[inline]
    fn reset(&self, sleep: Pin<&mut Self::Sleep>, delay: Duration) {
        sleep.reset(tokio::time::Instant::now() + delay);
    }
}

impl Timeouts for Tokio {
    type Outcome<T> = Result<T, tokio::time::error::Elapsed>;

    #[inline]
    fn timeout<F: Future + Send>(
        &self,
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Self::Outcome<F::Output>> + Send {
        tokio::time::timeout(limit, future)
    }

    #[inline]
    fn in_time<T>(outcome: Self::Outcome<T>) -> Option<T> {
        outcome.ok()
    }
}

#[derive(Debug)]
pub struct AsyncIo;

impl Sleeper for AsyncIo {
    type Sleep = async_io::Timer;

    #[inline]
    fn after(&self, delay: Duration) -> Self::Sleep {
        async_io::Timer::after(delay)
    }

    #[inline]
    fn at(&self, deadline: Instant) -> Self::Sleep {
        async_io::Timer::at(deadline)
    }

    #[inline]
    fn reset(&self, sleep: Pin<&mut Self::Sleep>, delay: Duration) {
        sleep.get_mut().set_after(delay);
    }
}

/// pingora's sleep is an `async fn`: its future has no name, no deadline form and no reset.
pub fn pingora() -> impl Sleeper {
    AsyncFunction(pingora_timeout::sleep)
}

struct AsyncFunction<F>(F);

impl<F, S> Sleeper for AsyncFunction<F>
where
    F: Fn(Duration) -> S + Send + 'static,
    S: Future + Send + 'static,
{
    type Sleep = S;

    #[inline]
    fn after(&self, delay: Duration) -> S {
        self.0(delay)
    }
}
