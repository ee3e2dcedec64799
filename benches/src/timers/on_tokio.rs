//! `tokio::time` and `shardwheel_tokio::time`, called by the same code.

use std::pin::Pin;
use std::time::{Duration, Instant};

use super::{Sleeper, Timeouts};

macro_rules! subject {
    ($name:ident, $library:ident) => {
        #[derive(Clone, Debug)]
        pub struct $name;

        impl Sleeper for $name {
            type Sleep = $library::time::Sleep;

            #[inline]
            fn after(&self, delay: Duration) -> Self::Sleep {
                $library::time::sleep(delay)
            }

            #[inline]
            fn at(&self, deadline: Instant) -> Self::Sleep {
                $library::time::sleep_until(deadline.into())
            }

            #[inline]
            fn reset(&self, sleep: Pin<&mut Self::Sleep>, delay: Duration) {
                sleep.reset($library::time::Instant::now() + delay);
            }
        }

        impl Timeouts for $name {
            type Outcome<T> = Result<T, $library::time::error::Elapsed>;

            #[inline]
            fn timeout<F: Future + Send>(
                &self,
                limit: Duration,
                future: F,
            ) -> impl Future<Output = Self::Outcome<F::Output>> + Send {
                $library::time::timeout(limit, future)
            }

            #[inline]
            fn timeout_at<F: Future + Send>(
                &self,
                deadline: Instant,
                future: F,
            ) -> impl Future<Output = Self::Outcome<F::Output>> + Send {
                $library::time::timeout_at(deadline.into(), future)
            }

            #[inline]
            fn in_time<T>(outcome: Self::Outcome<T>) -> Option<T> {
                outcome.ok()
            }
        }
    };
}

subject!(Tokio, tokio);
subject!(ShardwheelTokio, shardwheel_tokio);
