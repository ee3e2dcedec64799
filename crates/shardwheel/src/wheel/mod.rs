//! The hierarchical timing wheel. It has no threads, clock or unsafe code.
//!
//! `rings` decides which slot a tick belongs in, and when a slot is due or must move down. There
//! are two wheels on it, which differ in what a slot holds:
//!
//! - [`Levels`] is the workers'. A slot is a `queue` of 32-bit keys, in no particular order.
//! - [`Wheel`] owns its values, in `nodes`. A slot is a `list` through them, which keeps ties in
//!   order, and values that are filed too late for any slot wait in `overdue`.

mod bitmap;
mod deadline;
mod keyed;
mod levels;
mod list;
mod nodes;
mod overdue;
mod queue;
mod rings;
mod searches;
#[cfg(test)]
mod steps;

pub(crate) use deadline::Deadline;
pub use keyed::Wheel;
pub(crate) use levels::Levels;
pub use nodes::Key;
pub(crate) use rings::{CASCADE_STEP, SlotId};
