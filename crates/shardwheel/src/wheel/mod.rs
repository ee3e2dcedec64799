//! The hierarchical timing wheel. It has no threads, atomics, clock or unsafe code.
//!
//! [`Levels`] files 32-bit keys by tick, and serves both the workers and the public [`Wheel`].

mod bitmap;
mod keyed;
mod levels;
mod queue;

pub use keyed::{Key, Wheel};
pub(crate) use levels::{CASCADE_STEP, Levels, SlotId};
