//! The other peers whose timer is a future.

use std::pin::Pin;
use std::time::{Duration, Instant};

use super::Sleeper;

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

    /// pingora drops the fraction of a millisecond before it rounds up, and so could fire early.
    fn at(&self, deadline: Instant) -> S {
        self.0((deadline + Duration::from_millis(1)).saturating_duration_since(Instant::now()))
    }
}
