//! Benchmarks of shardwheel beside other timers.
//!
//! The [`runner`] gives each [`job`] to a fresh process: a [`child`] for Rust subjects, and a
//! program in `java/` for the others. It reads that process from outside, so both languages are
//! measured by the same code.

pub mod catalog;
pub mod child;
pub mod contention;
pub mod figure;
pub mod job;
mod meter;
pub mod plan;
pub mod publish;
pub mod render;
pub mod report;
pub mod results;
pub mod runner;
mod timers;
mod tool;

/// The number of cores that this process may use.
fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
