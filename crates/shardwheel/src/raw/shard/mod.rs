//! A shard: the part that any thread may touch, and in `driver` the part private to its runner.

mod backpressure;
pub(super) mod driver;
mod entry_wheel;
mod fired_up_to;
pub(super) mod inbox;
mod reclaim;
pub(super) mod wakeup;

use crossbeam_utils::CachePadded;

use super::alloc::shard_cache::ShardCache;
use super::alloc::slab::Slab;
use super::entry::Home;
use crate::metrics::ShardGauges;
use backpressure::Backlog;
pub(crate) use fired_up_to::FiredUpTo;
use inbox::Inbox;
use wakeup::Wakeup;

/// The runner is woken once this many entries wait in an inbox. They take 128 KiB, so the driver
/// can file them while they are still in the processor's cache.
pub(super) const INBOX_BATCH: u32 = 2048;

/// How many entries are prefetched together. Only prefetches that are issued back to back overlap
/// their walks of the page tables.
pub(super) const PREFETCH_GROUP: usize = 32;

/// Different threads write different fields, so each has cache lines of its own.
pub(super) struct Shard {
    pub(in crate::raw) inbox: Inbox,
    pub(super) wakeup: CachePadded<Wakeup>,
    pub(super) fired_up_to: CachePadded<FiredUpTo>,
    pub(super) slab: CachePadded<Slab>,
    pub(super) cache: CachePadded<ShardCache>,
    pub(super) backlog: CachePadded<Backlog>,
}

impl Shard {
    pub(super) fn new(home: Home, gauges: std::sync::Arc<CachePadded<ShardGauges>>) -> Self {
        Self {
            inbox: Inbox::new(home),
            wakeup: CachePadded::default(),
            fired_up_to: CachePadded::default(),
            slab: Slab::new(home, gauges).into(),
            cache: ShardCache::new(home).into(),
            backlog: CachePadded::default(),
        }
    }
}
