//! The promises that concern a whole process: its threads, its affinity, its global engine.
//!
//! Each test runs this binary again, for that test alone, and makes its checks in the child.

#[allow(
    dead_code,
    unused_imports,
    reason = "the `promises` tests use the rest"
)]
#[path = "../support/mod.rs"]
mod support;

#[cfg(target_os = "linux")]
mod linux;
mod logger;

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod floods;
#[cfg(unix)]
mod fork;
mod global;
mod growth;
#[cfg(all(target_os = "linux", not(shardwheel_portable)))]
mod hogs;
mod many_engines;
#[cfg(target_os = "linux")]
mod placement;
#[cfg(all(target_os = "linux", not(shardwheel_portable)))]
mod priority;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod spawn_failure;
#[cfg(target_os = "linux")]
mod thread_counts;
