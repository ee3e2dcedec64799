//! Where one thread gets entries, and where it puts those whose timers have ended.
//!
//! An ended timer's entry becomes a spare here, still linked in its wheel. The thread's next timer
//! re-arms it in place, which is one compare-and-swap and usually no message to the driver. When
//! there are too many spares, a magazine of them goes to the shard's cache. When there are none,
//! one comes from there, and only then is the slab asked.

use super::local_free_list::LocalFreeList;
use super::shard_cache::{MAGAZINE, Put};
use crate::raw::Shared;
use crate::raw::entry::{BlockCursor, MAX_OFFSET, Ref, Spare};
use crate::raw::shard::Shard;
use crate::sync::{Arc, IS_LOOM};

/// At this many spares, a magazine is given up. Keeping some back stops a thread that hovers at
/// the limit from going to the shard's cache for every timer.
const MAX_SPARES: usize = if IS_LOOM { MAGAZINE } else { MAGAZINE * 3 / 2 };

/// The capacity of the first page that a thread adds. With its header it is 1 KiB, so thousands of
/// threads with a timer each cost little. Each refill doubles it, up to the maximum.
const FIRST_CAPACITY: u32 = if IS_LOOM { 2 } else { 15 };
const MAX_CAPACITY: u32 = if IS_LOOM { 2 } else { MAX_OFFSET };

/// A thread that has found its shard's cache empty this many times in a row is in a burst.
const MISSES_IN_A_BURST: u32 = 256;

pub(in crate::raw) struct ThreadCache {
    /// A stack: the spare that is used next is at the end.
    spares: Vec<Ref<Spare>>,
    free: Option<FreeEntries>,
    /// The capacity of the next page that this thread adds.
    next_capacity: u32,
    /// How many times in a row the shard's cache has been empty.
    misses: u32,
    blocks: BlockCursor,
    /// How many entries this thread has taken from slabs. Back-pressure resets it.
    pub(in crate::raw) taken: u32,
}

/// Free entries that this thread has taken from a slab.
struct FreeEntries {
    list: LocalFreeList,
    shard: usize,
}

impl Default for ThreadCache {
    fn default() -> Self {
        Self {
            spares: Vec::with_capacity(MAX_SPARES),
            free: None,
            next_capacity: FIRST_CAPACITY,
            misses: 0,
            blocks: BlockCursor::default(),
            taken: 0,
        }
    }
}

/// Getting entries. `shard` is always the one that the calling thread is routed to, and a method
/// that takes it returns `None` only if the set has stopped.
impl ThreadCache {
    #[inline(always)]
    pub(in crate::raw) fn pop_spare(&mut self) -> Option<Ref<Spare>> {
        self.spares.pop()
    }

    #[inline(always)]
    pub(in crate::raw) fn peek_spare(&self) -> Option<&Ref<Spare>> {
        self.spares.last()
    }

    /// As [`Self::pop_spare`], but `None` if the next spare is in a wheel.
    pub(in crate::raw) fn pop_unlinked(&mut self) -> Option<Ref<Spare>> {
        if self.spares.last()?.word().is_linked() {
            return None;
        }
        self.spares.pop()
    }

    /// Gets an entry when this thread has no spare: from the shard's cache, or else from the slab.
    #[inline]
    pub(in crate::raw) fn restock(
        &mut self,
        shared: &Arc<Shared>,
        shard: usize,
    ) -> Option<Ref<Spare>> {
        let Shard { cache, slab, .. } = &shared.shards[shard];
        if cache.take(slab, &mut self.spares) {
            self.misses = 0;
            return self.spares.pop();
        }
        self.misses = self.misses.saturating_add(1);
        self.allocate(shared, shard)
    }

    /// In a burst, turns more of the free entries at hand into spares, so that the next timers need
    /// not look up their shard and its cache. Returns how many.
    #[inline]
    pub(in crate::raw) fn stock_up(&mut self) -> usize {
        if self.misses < MISSES_IN_A_BURST || !self.spares.is_empty() {
            return 0;
        }
        let Some(FreeEntries { list, .. }) = &mut self.free else {
            return 0;
        };
        let entries = (1..MAGAZINE).map_while(|_| list.pop());
        self.spares.extend(entries.map(Ref::into_spare));
        // Spares are used from the end, and the processor prefetches best in address order.
        self.spares.reverse();
        self.spares.len()
    }

    /// An entry that is in no wheel.
    #[inline]
    pub(in crate::raw) fn allocate(
        &mut self,
        shared: &Arc<Shared>,
        shard: usize,
    ) -> Option<Ref<Spare>> {
        let at_hand = match &mut self.free {
            Some(free) if free.shard == shard => free.list.pop(),
            _ => None,
        };
        let entry = match at_hand {
            Some(entry) => entry,
            None => self.refill(shared, shard)?.pop()?,
        };
        Some(entry.into_spare())
    }

    /// Replaces this thread's free entries with those of a page of `shard`, which is added if need
    /// be.
    #[cold]
    fn refill(&mut self, shared: &Arc<Shared>, shard: usize) -> Option<&mut LocalFreeList> {
        self.return_free(shared);
        let slab = &shared.shards[shard].slab;
        let capacity = self.next_capacity;
        let list = match slab.take() {
            Some(list) => list,
            None => slab.grow(shared, capacity, &mut self.blocks)?,
        };
        self.next_capacity = MAX_CAPACITY.min(2 * capacity + 1);
        self.taken = self.taken.saturating_add(list.len());
        Some(&mut self.free.insert(FreeEntries { list, shard }).list)
    }
}

/// Giving entries back.
impl ThreadCache {
    #[inline(always)]
    pub(in crate::raw) fn recycle(&mut self, shared: &Shared, entry: Ref<Spare>) {
        self.spares.push(entry);
        if self.spares.len() >= MAX_SPARES {
            self.spill(shared);
        }
    }

    /// Moves the oldest spare to its shard's cache, with as many others of that shard as fit in a
    /// magazine.
    #[inline(never)]
    fn spill(&mut self, shared: &Shared) {
        let shard = self.spares[0].shard();
        // Gather the magazine's entries at the front.
        let mut len = 0;
        for at in 0..self.spares.len() {
            if len < MAGAZINE && self.spares[at].shard() == shard {
                self.spares.swap(at, len);
                len += 1;
            }
        }
        let Shard { cache, slab, .. } = &shared.shards[shard];
        match cache.put(slab, &mut self.spares, len) {
            Put::First => shared.announce_spares(shard),
            Put::Added => {}
            Put::Full => {
                for entry in self.spares.drain(..len) {
                    shared.dispose(entry.release());
                }
            }
        }
    }

    fn return_free(&mut self, shared: &Shared) {
        if let Some(FreeEntries { list, shard }) = self.free.take() {
            if shared.shards[shard].slab.give_back(list) {
                shared.request_maintenance(shard);
            }
        }
    }

    /// Gives everything back, as the thread ends.
    pub(in crate::raw) fn empty(&mut self, shared: &Shared) {
        while !self.spares.is_empty() {
            self.spill(shared);
        }
        self.return_free(shared);
    }
}
