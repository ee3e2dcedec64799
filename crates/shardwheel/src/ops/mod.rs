//! Each party's hold on an entry, as a safe type whose methods are that party's moves.
//!
//! | type | flag | party |
//! |---|---|---|
//! | [`Held`] | `HELD` | a task's handle |
//! | [`Sleeper`] | `HELD` | an armed sleep |
//! | [`Driver`] | `QUEUED`, `LINKED` | a shard's worker |
//! | [`Due`] | `JOB` | the executor |
//! | `Waking` | `BUSY` | the worker, about to wake a sleep |
//! | [`TimerId`] | none: it pins the epoch | anyone |
//!
//! Nothing above this module sees an entry.

mod batch;
mod driver;
mod due;
mod held;
mod named;
mod owned;
mod panic;
mod reclaim;
mod sleeper;
mod sweep;

pub(crate) use batch::Batch;
pub(crate) use driver::{Driver, Fired};
pub(crate) use due::Due;
pub(crate) use held::Held;
pub use named::TimerId;
pub(crate) use owned::Owned;
pub(crate) use panic::{Panic, contain, discard};
pub(crate) use reclaim::HOUSEKEEPING;
pub(crate) use sleeper::{SleepState, Sleeper};
#[cfg(shardwheel_loom)]
pub(crate) use sweep::SweptPages;
pub(crate) use sweep::{Leftover, release_pages, sweep};
