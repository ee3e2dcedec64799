//! A sharded timer engine, for millions of connection timeouts, request deadlines and
//! heartbeats. It runs closures later, and has sleeps and timeouts for any async runtime or none.
//!
//! **On tokio, start with the `shardwheel-tokio` crate**, which is a drop-in for `tokio::time`.
//! Anywhere else, start here. There is nothing to set up:
//!
//! ```
//! use std::time::Duration;
//!
//! let timer = shardwheel::global();
//! let idle = timer.schedule(Duration::from_secs(30), || println!("closing an idle connection"))?;
//! idle.reset(Duration::from_secs(30)); // on every read
//! idle.cancel(); // when the peer hangs up
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! In async code:
//!
//! ```
//! use std::time::Duration;
//!
//! # futures::executor::block_on(async {
//! let reply = std::future::pending::<String>(); // a peer that never answers
//! assert!(shardwheel::timeout(Duration::from_millis(5), reply).await.is_err());
//! # });
//! ```
//!
//! # Where to start
//!
//! | to | use |
//! |---|---|
//! | run a closure later, or repeatedly | [`global`], [`Timer::schedule`], [`Timer::repeat`] |
//! | wait or time out in async code | [`sleep`], [`timeout`], [`idle_timeout`], [`interval`], [`DelayQueue`] |
//! | change settings, or shut down | [`Engine`], [`Builder`], [`set_global`] |
//! | test without waiting | [`ManualEngine`] |
//! | have timers come due on your own event loop | [`Port`] |
//! | keep timers on that loop with no engine at all | [`Wheel`] |
//!
//! # Guarantees
//!
//! - **Never early.** A timer is due on the first tick at or after its deadline. A tick is 1 ms by
//!   default.
//! - **Exactly one ending.** A task, which is a scheduled closure, runs once, is cancelled, or is
//!   returned by shutdown. Cancel and reset win until it starts.
//! - **No waiting.** Schedule, cancel, reset and poll take no lock, and in steady state do not
//!   allocate. On tokio, a call now and then resets one of tokio's own timers.
//! - **Every deadline is enforced.** After a stall a timeout waits once more, for about 4 ms, so
//!   that a reply which lay unread still wins.
//! - **A slow task delays no tick of an engine.** Its tasks run on a pool that grows, and panics are
//!   contained. On tokio or a [`Port`], a slow task holds up the thread that runs it.
//! - **Memory follows live timers**, and an idle engine wakes no thread.
//! - **Any duration is safe.** More than 100 years means never.
//!
//! # Features
//!
//! Both are off by default.
//!
//! - `futures-core`: `Stream` for [`Interval`] and [`DelayQueue`].
//! - `hdrhistogram`: `Timer::lateness`, live histograms of how late timers are.
//!
//! # Writing an adapter
//!
//! Applications need none of this. [`host`] runs timers inside another async runtime, and
//! [`TimeoutSleep`] gives a library's own future the rule that [`timeout`] follows.

#![deny(unsafe_code)]
#![warn(missing_docs, unreachable_pub, unused_crate_dependencies)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]
#![cfg_attr(not(test), warn(clippy::disallowed_types))]
#![cfg_attr(any(test, miri, shardwheel_loom), allow(unused_crate_dependencies))]

// Only `raw`, `os` and `sync` may use unsafe code.
mod clock;
mod current;
mod engine;
mod error;
mod executor;
mod future;
pub mod host;
mod metrics;
#[allow(unsafe_code)]
mod os;
#[allow(unsafe_code)]
mod raw;
mod repeat;
#[allow(unsafe_code)]
mod sync;
mod timer;
mod wheel;

#[cfg(doctest)]
mod must_not_compile;

pub use current::{
    Entered, idle_timeout, interval, interval_at, sleep, sleep_until, timeout, timeout_at,
};
#[cfg(shardwheel_loom)]
#[doc(hidden)]
pub use engine::model;
pub use engine::{
    Builder, Engine, ManualEngine, Pinning, SetGlobalError, ShutdownReport, global, set_global,
};
pub use error::{BuildError, Elapsed, ScheduleError, ScheduleErrorKind, ShutDown};
pub use executor::Job;
pub use future::{DelayQueue, Expired, IdleTimeout, Interval, Sleep, Timeout, TimeoutSleep};
pub use raw::{TimerId, Unfired};
pub use repeat::{MissedTickBehavior, Repeat};
#[cfg(feature = "hdrhistogram")]
pub use timer::Lateness;
pub use timer::{Port, ShardStats, Stats, Timer, TimerGuard, TimerHandle};
pub use wheel::{Key, Wheel};
