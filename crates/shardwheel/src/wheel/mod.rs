//! The hierarchical timing wheel. It has no threads, clock or unsafe code.
//!
//! `rings` decides which slot a tick belongs in, and when a slot is due or must move down. There
//! are two wheels on it, which differ in what a slot holds:
//!
//! - [`Levels`] is the shards'. A slot is a `queue` of 32-bit keys, in no particular order.
//! - [`Wheel`] owns its values, in `nodes`. A slot is a `list` through them, which keeps ties in
//!   order, and values whose tick has no slot wait in `heap`. `hints` prefetches along a list.
//!
//! # Soundness
//!
//! The unsafe code in `raw` relies on this safe code. A key in [`Levels`] stands for an owned
//! reference to an entry, and `raw` turns each key that comes out back into that reference. So the
//! wheel must yield only keys that were inserted, **never yield one twice**, and report each key's
//! place truly. A logic error here can be a use after free there.

mod bitmap;
mod deadline;
mod heap;
mod hints;
mod keyed;
mod levels;
mod list;
mod nodes;
mod queue;
mod rings;
#[cfg(test)]
mod steps;

pub(crate) use deadline::Deadline;
pub use keyed::Wheel;
pub(crate) use levels::Levels;
pub use nodes::Key;
pub(crate) use rings::{CASCADE_BATCH, SlotId};
