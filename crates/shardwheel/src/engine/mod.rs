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
mod watchdog;
mod worker;

pub use builder::Builder;
pub(crate) use global::global_without_threads;
pub use global::{SetGlobalError, global, set_global};
pub use manual::ManualEngine;
pub use placement::Pinning;
pub use report::ShutdownReport;
pub use threaded::Engine;
