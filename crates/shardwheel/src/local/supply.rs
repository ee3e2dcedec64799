//! Where a thread gets entries, and where it puts those whose timers have ended.
//!
//! An ended entry goes to a small cache, still linked in its wheel. The next timer re-arms it in
//! place, which is one compare-and-swap and usually no message to the worker.

use super::Local;
use crate::entry::{Kind, Payload, Rest};
use crate::hub::{EntryRef, Hub};
use crate::shard::PILE;
use crate::slab::Run;
use crate::sync::{MODEL, yield_now};

const CACHE: usize = if MODEL { 1 } else { 16 };

pub(super) struct Supply {
    /// Reusable entries, on each of which the cache holds `HELD`.
    cache: Vec<EntryRef>,
    room: usize,
    run: Option<Run<Hub>>,
    run_shard: usize,
}

impl Supply {
    /// An inherited engine gets no cache, so that every new timer comes to the check in `refill`.
    pub(super) fn new(inherited: bool) -> Self {
        Self {
            cache: Vec::with_capacity(CACHE + 1),
            room: if inherited { 0 } else { CACHE },
            run: None,
            run_shard: 0,
        }
    }
}

impl Local {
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
        // SAFETY: the entry is this hub's, and each outcome is that of the transition beside it.
        unsafe {
            let Some(notice) = entry.state.arm(kind, tick) else {
                self.let_go(entry);
                return None;
            };
            self.hub.notify(&entry, notice);
        }
        Some(entry)
    }

    #[inline(never)]
    fn allocate(&mut self) -> Option<EntryRef> {
        let home = self.home();
        let run = self
            .supply
            .run
            .as_mut()
            .filter(|_| self.supply.run_shard == home);
        run.and_then(Run::pop).or_else(|| self.refill(home))
    }

    #[cold]
    fn refill(&mut self, home: usize) -> Option<EntryRef> {
        if self.inherited {
            return None;
        }
        self.return_run();
        let shard = &self.hub.shards[home];
        let run = shard.slab.take().or_else(|| {
            if shard.inbox.len() >= 8 * PILE && !self.hub.clock.is_manual() {
                // The worker shares this core, and is not getting enough of it to keep up.
                yield_now();
            }
            shard.slab.grow(&self.hub, home)
        })?;
        self.supply.run_shard = home;
        self.supply.run.insert(run).pop()
    }

    pub(super) fn return_run(&mut self) {
        let shard = &self.hub.shards[self.supply.run_shard];
        let Some(run) = self.supply.run.take() else {
            return;
        };
        // SAFETY: the run came from this shard's slab.
        if unsafe { shard.slab.give_back(run) } {
            shard.page_emptied();
        }
    }

    /// Takes over `HELD` from a handle or sleep that is being dropped.
    ///
    /// # Safety
    /// The entry is this hub's, and the caller holds `HELD`.
    #[inline(always)]
    pub(crate) unsafe fn retire(&mut self, entry: EntryRef) {
        if !entry.state.load().is_reusable() {
            // SAFETY: the caller's promise.
            return unsafe { self.let_go(entry) };
        }
        self.supply.cache.push(entry);
        if self.supply.cache.len() > self.supply.room {
            self.empty_cache();
        }
    }

    /// # Safety
    /// The entry is this hub's, and the caller holds `HELD` or took it from the slab.
    #[inline(never)]
    unsafe fn let_go(&self, entry: EntryRef) {
        let rest = entry.state.let_go();
        // SAFETY: the caller's promise, and `rest` is from the line above.
        unsafe { self.hub.settle(entry, rest) };
    }

    #[inline(never)]
    pub(super) fn empty_cache(&mut self) {
        self.supply.cache.retain(|entry| {
            let rest = entry.state.let_go();
            if rest == Rest::Free {
                // SAFETY: that was the last reference, and the original is being removed.
                unsafe { self.hub.free(entry.copy()) };
            }
            rest == Rest::Enqueue
        });
        // SAFETY: those that remain had `QUEUED` set just now, and are cleared next.
        unsafe { self.hub.enqueue_ended(&self.supply.cache) };
        self.supply.cache.clear();
    }
}
