//! Where one thread gets entries, and where it puts those whose timers have ended.
//!
//! An ended timer's entry becomes a spare here, still linked in its wheel. The thread's next timer
//! re-arms it in place, which is one compare-and-swap and usually no message to the driver. When
//! there are too many spares, a magazine of them goes to the shard's cache. When there are none,
//! one comes from there, and only then is the slab asked.

use super::local_free_list::LocalFreeList;
use super::shard_cache::{MAGAZINE, Put};
use crate::raw::Shared;
use crate::raw::entry::{Cutter, MAX_OFFSET, Ref, Spare};
use crate::raw::shard::Shard;
use crate::sync::{Arc, MODEL};

/// At this many spares, a magazine is given up. Keeping some back stops a thread that hovers at
/// the limit from going to the shard's cache for every timer.
const MOST_SPARES: usize = if MODEL { MAGAZINE } else { MAGAZINE * 3 / 2 };

/// The capacity of the first page that a thread adds. With its header it is 1 KiB, so thousands of
/// threads with a timer each cost little. Each refill doubles it, up to the last.
const FIRST_CAPACITY: u32 = if MODEL { 2 } else { 15 };
const LAST_CAPACITY: u32 = if MODEL { 2 } else { MAX_OFFSET };

/// A thread that has found its shard's cache empty this many times in a row is in a burst.
const BURST: u32 = 256;

pub(in crate::raw) struct ThreadCache {
    /// The next to be used is last.
    spares: Vec<Ref<Spare>>,
    /// Free entries, and their shard.
    free: Option<(LocalFreeList, usize)>,
    next_capacity: u32,
    /// How many times in a row the shard's cache has been empty.
    misses: u32,
    cutter: Cutter,
    /// How many entries this thread has taken from slabs. Back-pressure resets it.
    pub(in crate::raw) taken: u32,
}

impl Default for ThreadCache {
    fn default() -> Self {
        Self {
            spares: Vec::with_capacity(MOST_SPARES),
            free: None,
            next_capacity: FIRST_CAPACITY,
            misses: 0,
            cutter: Cutter::default(),
            taken: 0,
        }
    }
}

/// Getting entries. A method that is given a `shard`, that of the caller's core, returns `None` only
/// if the set has stopped.
impl ThreadCache {
    #[inline(always)]
    pub(in crate::raw) fn pop_spare(&mut self) -> Option<Ref<Spare>> {
        self.spares.pop()
    }

    #[inline(always)]
    pub(in crate::raw) fn peek_spare(&self) -> Option<&Ref<Spare>> {
        self.spares.last()
    }

    /// As [`Self::pop_spare`], unless that one is in a wheel.
    pub(in crate::raw) fn pop_unlinked(&mut self) -> Option<Ref<Spare>> {
        if self.spares.last()?.word().is_linked() {
            return None;
        }
        self.spares.pop()
    }

    /// An entry, when there is no spare at hand.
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
        if self.misses < BURST || !self.spares.is_empty() {
            return 0;
        }
        let Some((list, _)) = &mut self.free else {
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
            Some((list, its_shard)) if *its_shard == shard => list.pop(),
            _ => None,
        };
        let entry = at_hand.or_else(|| self.refill(shared, shard)?.pop());
        entry.map(Ref::into_spare)
    }

    #[cold]
    fn refill(&mut self, shared: &Arc<Shared>, shard: usize) -> Option<&mut LocalFreeList> {
        self.return_free(shared);
        let (slab, capacity) = (&shared.shards[shard].slab, self.next_capacity);
        let list = (slab.take()).or_else(|| slab.grow(shared, capacity, &mut self.cutter))?;
        self.next_capacity = LAST_CAPACITY.min(2 * capacity + 1);
        self.taken = self.taken.saturating_add(list.len());
        Some(&mut self.free.insert((list, shard)).0)
    }
}

/// Giving entries back.
impl ThreadCache {
    #[inline(always)]
    pub(in crate::raw) fn recycle(&mut self, shared: &Shared, entry: Ref<Spare>) {
        self.spares.push(entry);
        if self.spares.len() >= MOST_SPARES {
            self.spill(shared);
        }
    }

    /// Gives up the oldest spare, and up to a magazine of those of the same shard.
    #[inline(never)]
    fn spill(&mut self, shared: &Shared) {
        let (shard, mut len) = (self.spares[0].shard(), 0);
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
        if let Some((list, shard)) = self.free.take() {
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
