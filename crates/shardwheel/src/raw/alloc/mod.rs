//! Where entries come from, and where they go.
//!
//! There are three tiers, as in Bonwick's magazine allocator:
//!
//! | tier | holds | shared by |
//! |---|---|---|
//! | `thread_cache` | a few spare entries, and part of one page's free list | nobody |
//! | `shard_cache` | any number of spare entries, in magazines of 16 | a shard's callers and driver |
//! | `slab` | the pages, each with a list of its free entries | the same, and the pool |
//!
//! A *spare* entry's timer has ended, but the entry may still be in the driver's wheel. Arming it
//! again is no more than a reset, so callers recycle entries with no help from the driver. A *free*
//! entry is in no wheel. `shard::reclaim` is the driver's part: it turns spares that nobody has
//! wanted into free entries, and frees the pages that then stay empty.
//!
//! `boxes` recycles the one other thing that a timer may need: the box of a repeat.

pub(super) mod boxes;
pub(super) mod grace;
mod local_free_list;
mod page_state;
pub(super) mod shard_cache;
pub(super) mod slab;
mod stack;
pub(super) mod thread_cache;
