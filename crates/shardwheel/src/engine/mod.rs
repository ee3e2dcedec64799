//! Engines: their settings, threads and shutdown.

mod builder;
mod global;
mod launch;
mod manual;
#[cfg(shardwheel_loom)]
pub mod model;
mod placement;
mod report;
mod threaded;
mod warnings;
mod worker;

pub use builder::Builder;
#[allow(unused_imports, reason = "for ports that start no thread")]
pub(crate) use global::global_without_threads;
pub use global::{
    SetGlobalError, global, idle_timeout, interval, interval_at, set_global, sleep, sleep_until,
    timeout, timeout_at,
};
pub use manual::ManualEngine;
pub use placement::Pinning;
pub use report::{ShutdownReport, Unfired};
pub use threaded::Engine;
