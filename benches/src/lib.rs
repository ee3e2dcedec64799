//! Benchmarks of shardwheel beside other timers.
//!
//! For [`compare`] and [`latency`] alike, the [`runner`] gives each [`job`] to a fresh process: a
//! [`child`] for Rust subjects, and a program in `java/` for the others. It reads that process from
//! outside, so both languages are measured by the same code.

mod arguments;
pub mod catalog;
pub mod child;
pub mod compare;
pub mod contention;
pub mod figure;
pub mod job;
pub mod latency;
pub mod lateness;
mod meter;
pub mod plan;
pub mod publish;
pub mod render;
pub mod report;
pub mod results;
pub mod runner;
pub mod saved;
pub mod setting;
mod timers;
mod tool;

/// The number of cores that this process may use.
fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
