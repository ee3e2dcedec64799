//! [tokio]'s timers on a [shardwheel] engine, and timeouts for streams.
//!
//! To switch, replace `tokio::time` or `tokio_util::time` in a `use` line with [`time`].
//!
//! ```
//! use shardwheel_tokio::time::{Duration, sleep, timeout};
//!
//! # #[tokio::main] async fn main() {
//! let slow = sleep(Duration::from_secs(60));
//! assert!(timeout(Duration::from_millis(5), slow).await.is_err());
//! # }
//! ```
//!
//! The timers are kept by the [global](shardwheel::global) engine. They come due on the runtime
//! that made them, just after it has looked at its sockets, so a stall never turns a reply that came
//! in time into a timeout. The runtime needs its time driver, as it does for tokio's own timers.
//!
//! | to | use |
//! |---|---|
//! | sleep, time out, tick, or queue values by deadline | [`time`] |
//! | close a connection that is idle or stuck | [`io::TimeoutStream`] |
//! | run a closure later, or give a timer to hyper or tower | [`timer`] |
//!
//! # Features
//!
//! - `test-util`: everything here follows tokio's paused clock, and [`time`] has `pause`, `resume`
//!   and `advance`. tokio's feature of that name is not enough. It makes timers slower, so turn it
//!   on in `[dev-dependencies]` only.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

pub mod io;
mod last_look;
mod runtime;
pub mod time;

/// The global engine's timer, delivering on the current tokio runtime.
///
/// Its sleeps are woken, and its tasks run, by that runtime, just after it has looked at its
/// sockets. A task can therefore call `tokio::spawn`, and must not block. A zero delay waits for
/// the runtime's next millisecond. Once the runtime has shut down, the timers go on as those of
/// [`shardwheel::global`] do.
///
/// With the `test-util` feature it follows the runtime's clock, if that has been paused by the time
/// of this call.
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (done, finished) = tokio::sync::oneshot::channel();
/// shardwheel_tokio::timer().schedule(Duration::from_millis(5), move || {
///     tokio::spawn(async move { done.send("flushed") });
/// })?;
/// assert_eq!(finished.await?, "flushed");
/// # Ok(()) }
/// ```
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
#[must_use]
#[track_caller]
pub fn timer() -> shardwheel::Timer {
    runtime::timer()
}
