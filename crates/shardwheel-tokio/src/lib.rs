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
//! Each runtime keeps and runs its own timers, so they start no thread. They come due just after it
//! has read its sockets, and after a stall a timeout waits 4 ms more for a reply that lay unread.
//! The runtime needs its time driver, as it does for tokio's own timers.
//!
//! | to | use |
//! |---|---|
//! | sleep, time out, tick, or queue values by deadline | [`time`] |
//! | close a connection that is idle or stuck | [`io::TimeoutStream`] |
//! | run a closure later | [`timer`] |
//!
//! # Features
//!
//! - `test-util`: turns on tokio's feature of that name. Everything here follows a paused clock,
//!   whichever crate turns that on.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

pub mod io;
mod runtime;
pub mod time;

/// The current tokio runtime's timer. Its statistics and limit are the global engine's.
///
/// Its closures run in a task of that runtime, so they can call `tokio::spawn`, and must not block.
/// It follows the runtime's clock, paused or not. When the runtime shuts down, its pending closures
/// are cancelled and later ones are refused. For a closure that must outlive the runtime, use
/// [`shardwheel::global`].
///
/// Each call writes a cache line that the runtime's workers share, so keep the timer.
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

/// Lends `make` a timer to make a sleep on, or gives `None` outside a tokio runtime.
///
/// It is for libraries that make a sleep for each request, and is far cheaper than [`timer`]. That
/// is because it may lend the timer of the multi-thread runtime that this thread served last. A
/// sleep still completes there, and moves if need be. A closure does not, so schedule that on
/// [`timer`].
///
/// # Panics
/// In a runtime that has no time driver.
#[inline]
#[track_caller]
pub fn with_timer<T>(make: impl FnOnce(&shardwheel::Timer) -> T) -> Option<T> {
    runtime::try_with_timer(make)
}

/// Lends `make` the timer that the adapters use when they are given none: the one that this thread
/// has [entered](shardwheel::Timer::enter), or else that of [`with_timer`], or else the global one.
///
/// # Panics
/// In a runtime that has no time driver.
#[inline]
#[track_caller]
pub fn with_default_timer<T>(make: impl Fn(&shardwheel::Timer) -> T) -> T {
    if !shardwheel::Timer::is_entered() {
        if let Some(made) = with_timer(&make) {
            return made;
        }
    }
    shardwheel::Timer::with_current(make)
}
