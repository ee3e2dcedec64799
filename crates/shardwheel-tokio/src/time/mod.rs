//! A drop-in for `tokio::time` and `tokio_util::time`.
//!
//! The items have tokio's signatures and behaviour, and spend its cooperative budget as its own do.
//! [`Instant`], [`Duration`] and [`MissedTickBehavior`] are the very same types.
//!
//! ```
//! use shardwheel_tokio::time::{self, Duration, Instant};
//!
//! # #[tokio::main] async fn main() {
//! let start = Instant::now();
//! let mut interval = time::interval(Duration::from_millis(5));
//! for _ in 0..3 {
//!     interval.tick().await;
//! }
//! assert!(start.elapsed() >= Duration::from_millis(10));
//! # }
//! ```

pub mod delay_queue;
pub mod error;
mod interval;
mod sleep;
mod timeout;

#[doc(inline)]
pub use delay_queue::DelayQueue;
pub use interval::{Interval, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{FutureExt, Timeout, timeout, timeout_at};
// The rest of `tokio::time`, including `pause`, `resume` and `advance` if tokio has them.
#[doc(no_inline)]
pub use tokio::time::*;

/// Thirty years. Longer delays are cut to it, as tokio cuts those that would overflow an `Instant`.
const FAR_FUTURE: Duration = Duration::from_secs(30 * 365 * 86_400);

/// The instant that is `delay` from now, for any delay.
fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(FAR_FUTURE)
}
