//! Benchmarks of shardwheel beside other timers.
//!
//! The [`runner`] gives each [`job`] to a fresh process: a [`child`] for Rust subjects, a program
//! in `drivers/` for the others. It reads that process from outside with one [`meter`], so every
//! language is measured by the same code.

pub mod catalog;
pub mod child;
pub mod cli;
pub mod histogram;
pub mod job;
pub mod meter;
pub mod plan;
pub mod report;
pub mod results;
pub mod runner;
pub mod timers;

/// The number of cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
