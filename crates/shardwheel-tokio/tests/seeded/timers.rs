//! The two sets of timers, behind one trait. They differ only in the import.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::Instant;

pub trait Timers: 'static {
    const NAME: &str;
    /// Whether a timer still completes after its runtime has shut down. tokio's panic.
    const OUTLIVE_THEIR_RUNTIME: bool;

    /// The same timers, made by other lines. A line that makes timers for a worker's own runtime
    /// and also under `Handle::enter` is a known difference from tokio.
    type ForFacade: Timers;
    type Sleep: Future<Output = ()> + Send + 'static;
    type Interval: Send + 'static;

    fn sleep(delay: Duration) -> Self::Sleep;
    fn sleep_until(deadline: Instant) -> Self::Sleep;
    fn reset(sleep: Pin<&mut Self::Sleep>, deadline: Instant);
    fn is_elapsed(sleep: &Self::Sleep) -> bool;
    fn interval_at(start: Instant, period: Duration) -> Self::Interval;
    fn tick(interval: &mut Self::Interval) -> impl Future<Output = Instant> + Send;

    fn timeout<F: Future + Send>(
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Result<F::Output, impl Sized>> + Send;

    fn timeout_at<F: Future + Send>(
        deadline: Instant,
        future: F,
    ) -> impl Future<Output = Result<F::Output, impl Sized>> + Send;
}

macro_rules! timers {
    ($name:ident, $facade:ident, $krate:ident, outlive_their_runtime: $outlive:literal) => {
        pub struct $name;

        impl Timers for $name {
            const NAME: &str = stringify!($krate);
            const OUTLIVE_THEIR_RUNTIME: bool = $outlive;

            type ForFacade = $facade;
            type Sleep = $krate::time::Sleep;
            type Interval = $krate::time::Interval;

            fn sleep(delay: Duration) -> Self::Sleep {
                $krate::time::sleep(delay)
            }

            fn sleep_until(deadline: Instant) -> Self::Sleep {
                $krate::time::sleep_until(deadline)
            }

            fn reset(sleep: Pin<&mut Self::Sleep>, deadline: Instant) {
                sleep.reset(deadline);
            }

            fn is_elapsed(sleep: &Self::Sleep) -> bool {
                sleep.is_elapsed()
            }

            fn interval_at(start: Instant, period: Duration) -> Self::Interval {
                $krate::time::interval_at(start, period)
            }

            fn tick(interval: &mut Self::Interval) -> impl Future<Output = Instant> + Send {
                interval.tick()
            }

            fn timeout<F: Future + Send>(
                limit: Duration,
                future: F,
            ) -> impl Future<Output = Result<F::Output, impl Sized>> + Send {
                $krate::time::timeout(limit, future)
            }

            fn timeout_at<F: Future + Send>(
                deadline: Instant,
                future: F,
            ) -> impl Future<Output = Result<F::Output, impl Sized>> + Send {
                $krate::time::timeout_at(deadline, future)
            }
        }
    };
}

timers!(Tokios, Tokios, tokio, outlive_their_runtime: false);
timers!(Ours, OurFacade, shardwheel_tokio, outlive_their_runtime: true);
timers!(OurFacade, OurFacade, shardwheel_tokio, outlive_their_runtime: true);
