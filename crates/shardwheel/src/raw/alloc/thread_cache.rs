//! Where a thread gets entries, and where it puts those whose timers have ended.
//!
//! An ended entry goes to a small cache, still linked in its wheel. The next timer re-arms it in
//! place, which is one compare-and-swap and usually no message to the worker. A full cache
//! goes to the shard's depot, and an empty one is filled from there before the slab is asked.

use super::ThreadContext;
use crate::os;
use crate::raw::BIN;
use crate::raw::LocalFreeList;
use crate::raw::{EntryRef, Shared};
use crate::raw::{Kind, Payload, Tag};
use crate::sync::MODEL;

/// A cache is full at this size, and then gives up a bin. What stays keeps a thread that is on the
/// edge from going to the depot for every timer.
const CACHE: usize = if MODEL { BIN } else { BIN + BIN / 2 };

/// After taking this many entries from the slab, a thread checks that the worker is keeping up.
const STRIDE: u32 = 1000;

pub(super) struct ThreadCache {
    /// Reusable entries, on each of which the cache holds `HELD`.
    cache: Vec<EntryRef>,
    room: usize,
    run: Option<LocalFreeList<Shared>>,
    run_shard: usize,
    taken_since_check: u32,
}

impl ThreadCache {
    /// An forked engine gets no cache, so that every new timer comes to the check in `allocate`.
    pub(super) fn new(forked: bool) -> Self {
        Self {
            cache: Vec::with_capacity(CACHE),
            room: if forked { 1 } else { CACHE },
            run: None,
            run_shard: 0,
            taken_since_check: 0,
        }
    }
}

impl ThreadContext {
    /// Arms a timer, and returns its entry with `HELD`. `None` if the engine has stopped, and then
    /// the payload is still the caller's.
    ///
    /// # Safety
    /// The caller owns `payload`, which is of this `kind`.
    #[inline(always)]
    pub(crate) unsafe fn arm(
        &mut self,
        kind: Kind,
        payload: Payload,
        tick: u64,
    ) -> Option<EntryRef> {
        let entry = self.supply.cache.pop().or_else(|| self.allocate())?;
        // SAFETY: entry rule 2: it is fresh from the slab, or was reusable when it was cached.
        unsafe { entry.payload.set(payload) };
        // SAFETY: the entry is this shared's, and each outcome is that of the transition beside it.
        unsafe {
            let Some(notice) = entry.state.arm(kind, tick) else {
                self.let_go(entry);
                return None;
            };
            self.shared.notify(&entry, notice);
        }
        Some(entry)
    }

    #[inline(never)]
    fn allocate(&mut self) -> Option<EntryRef> {
        if self.forked {
            return None;
        }
        let home = self.home();
        let (shard, supply) = (&self.shared.shards[home], &mut self.supply);
        let restocked = shard.depot.take(|key| {
            // SAFETY: the depot held `HELD` on it, which passes to the cache.
            let entry = unsafe { shard.slab.entry(key) };
            os::prefetch(entry.as_ptr());
            supply.cache.push(entry);
        });
        if restocked {
            return supply.cache.pop();
        }
        let run = supply.run.as_mut().filter(|_| supply.run_shard == home);
        run.and_then(LocalFreeList::pop)
            .or_else(|| self.refill(home))
    }

    #[cold]
    fn refill(&mut self, home: usize) -> Option<EntryRef> {
        self.return_run();
        let shard = &self.shared.shards[home];
        if self.supply.taken_since_check >= STRIDE {
            self.supply.taken_since_check = 0;
            if let Some(pause) = shard.pause().filter(|_| !self.shared.clock.is_manual()) {
                std::thread::sleep(pause);
            }
        }
        let tag = Tag::new(self.shared.number, home);
        let run = shard
            .slab
            .take()
            .or_else(|| shard.slab.grow(&self.shared, tag))?;
        self.supply.taken_since_check += run.len();
        self.supply.run_shard = home;
        self.supply.run.insert(run).pop()
    }

    pub(super) fn return_run(&mut self) {
        let shard = &self.shared.shards[self.supply.run_shard];
        let Some(run) = self.supply.run.take() else {
            return;
        };
        // SAFETY: the run came from this shard's slab.
        if unsafe { shard.slab.give_back(run) } {
            shard.report_slack();
        }
    }

    /// Takes over `HELD` from a handle or sleep that is being dropped.
    ///
    /// # Safety
    /// The entry is this shared's, and the caller holds `HELD`.
    #[inline(always)]
    pub(crate) unsafe fn retire(&mut self, entry: EntryRef) {
        if !entry.state.load().is_reusable() {
            // SAFETY: the caller's promise.
            return unsafe { self.let_go(entry) };
        }
        self.supply.cache.push(entry);
        if self.supply.cache.len() >= self.supply.room {
            self.spill();
        }
    }

    /// # Safety
    /// The entry is this shared's, and the caller holds `HELD` or took it from the slab.
    #[inline(never)]
    unsafe fn let_go(&self, entry: EntryRef) {
        let rest = entry.state.let_go();
        // SAFETY: the caller's promise, and `rest` is from the line above.
        unsafe { self.shared.settle(entry, rest) };
    }

    pub(super) fn empty_cache(&mut self) {
        while !self.supply.cache.is_empty() {
            self.spill();
        }
    }

    /// Deposits the oldest entry, and up to a bin of those of the same shard.
    #[inline(never)]
    fn spill(&mut self) {
        let cache = &mut self.supply.cache;
        let shard = cache[0].tag.shard();
        let leaving = cache.extract_if(.., |entry| entry.tag.shard() == shard);
        let keys = leaving.take(BIN).map(|entry| entry.key.get());
        // SAFETY: the cache held `HELD` on each, and they were reusable when it took them.
        unsafe { self.shared.deposit(&self.shared.shards[shard], keys) };
    }
}
