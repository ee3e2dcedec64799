//! A sharded, lock-free timer engine.

#![warn(missing_docs, unreachable_pub)]
#![cfg_attr(not(test), warn(clippy::missing_errors_doc))]

// From the API down. Each module imports only from those below it.
mod engine;

mod future;

mod timer;

mod executor;

mod ops;

mod local;

mod hub;

mod shard;

mod slab;

mod entry;

mod wheel;

mod plan;

mod clock;

mod error;

mod os;

mod sync;

#[cfg(shardwheel_loom)]
#[doc(hidden)]
pub use engine::model;
pub use engine::{
    Builder, Engine, ManualEngine, Pinning, SetGlobalError, ShutdownReport, Unfired, global,
    interval, interval_at, set_global, sleep, sleep_until, timeout, timeout_at,
};
pub use error::{BuildError, Elapsed, ScheduleError, ScheduleErrorKind, ShutDown};
pub use executor::Job;
pub use future::{DelayQueue, Interval, Sleep, Timeout};
pub use ops::TimerId;
pub use plan::{MissedTickBehavior, Repeat};
#[cfg(feature = "hdrhistogram")]
pub use timer::Lateness;
pub use timer::{ShardStats, Stats, Timer, TimerGuard, TimerHandle};
pub use wheel::{Key, Wheel};
