//! The library's promises, tested through its public API.
//!
//! Tests use the manual clock unless threads are the point. On the real clock they assert counts
//! and "never early" strictly, wait generously, and never assert speed. Cases that need a process
//! of their own are in `tests/process`.

#[path = "../support/mod.rs"]
mod support;

mod builder;
mod cancel;
mod classic_wheels;
mod deadlines;
mod delay_queue;
mod executors;
mod far_deadlines;
mod hosts;
mod idle;
mod idle_timeouts;
mod ids;
mod intervals;
mod io_errors;
mod jitter;
#[cfg(feature = "hdrhistogram")]
mod lateness;
mod limit;
mod manual;
mod panics;
mod pool;
mod ports;
mod races;
mod reentrancy;
mod repeats;
mod reset;
mod runtimes;
mod shutdown;
mod shutdown_within;
mod sleeps;
mod stalls;
mod stats;
mod thread_exit;
mod threads;
mod timeouts;
mod traits;
mod wheel;
