//! Acting on the outcome of a transition: telling an entry's shard, or freeing the entry.
//!
//! Freeing an entry can free its page, and with it a reference to the shared. So every method here
//! must be called through a reference that does not come from the entry's own page.

use crate::clock::NEVER;
use crate::raw::{BIN, Chain};
use crate::raw::{EntryRef, Phase, Shard, Shared};
use crate::raw::{Notify, Released};
use crate::sync::fence_after_rmw;

impl Shared {
    /// Whether `entry` is this engine's.
    #[inline]
    pub(crate) fn owns(&self, entry: &EntryRef) -> bool {
        entry.tag.names(self.number) || std::ptr::eq(self, &raw const *entry.header().owner)
    }

    #[inline]
    fn shard_of(&self, entry: &EntryRef) -> &Shard {
        debug_assert!(self.owns(entry));
        &self.shards[entry.tag.shard()]
    }

    /// Tells the shard of a new deadline.
    ///
    /// # Safety
    /// The entry is this shared's, and `notice` came from the caller's last transition of it.
    #[inline(always)]
    pub(crate) unsafe fn notify(&self, entry: &EntryRef, notice: Notify) {
        match notice {
            Notify::Nothing => {}
            Notify::Alert => self.alert(entry),
            Notify::Push => self.push(entry),
        }
    }

    #[inline(never)]
    fn alert(&self, entry: &EntryRef) {
        self.shard_of(entry).wakeup.alert(entry.state.load().tick());
    }

    #[inline(never)]
    fn push(&self, entry: &EntryRef) {
        let shard = self.shard_of(entry);
        let chain = Chain {
            first: entry.key.get(),
            len: 1,
        };
        let Some(len) = shard.inbox.push(chain, &entry.next) else {
            let rest = entry.state.unqueue();
            debug_assert_eq!(rest, Released::Shared, "the caller has a reference");
            return;
        };
        // Another thread may have moved the deadline, seen `QUEUED`, and alerted a worker that
        // then found nothing. This fence pairs with the one in its `alert`: either the push was
        // in time for that worker, or its deadline is read here.
        fence_after_rmw();
        shard.pushed(len, entry.state.load().tick());
    }

    /// Does what is left after giving up a reference.
    ///
    /// # Safety
    /// The entry is this shared's, and `rest` came from the caller's last transition of it.
    #[inline]
    pub(crate) unsafe fn settle(&self, entry: EntryRef, rest: Released) {
        match rest {
            Released::Shared => {}
            // SAFETY: the transition gave the caller `QUEUED`.
            Released::Enqueue => unsafe {
                self.enqueue_ended(
                    Chain {
                        first: entry.key.get(),
                        len: 1,
                    },
                    entry,
                )
            },
            // SAFETY: the transition cleared the last reference.
            Released::Free => unsafe { self.free(entry) },
        }
    }

    /// # Safety
    /// The entry is this shared's, and nobody else refers to it.
    #[inline]
    pub(crate) unsafe fn free(&self, entry: EntryRef) {
        let shard = self.shard_of(&entry);
        // SAFETY: the caller's promise.
        if unsafe { shard.slab.free(entry) } {
            shard.report_slack();
        }
    }

    /// Gives up `HELD` on some entries of one shard, with one push for those that need the worker.
    ///
    /// # Safety
    /// The entries are in this shard, and the caller holds `HELD` on each.
    pub(crate) unsafe fn let_go_all(&self, shard: &Shard, keys: impl Iterator<Item = u32>) {
        let (mut chain, mut tail) = (Chain::default(), None);
        for key in keys {
            // SAFETY: the caller's promise.
            let entry = unsafe { shard.slab.entry(key) };
            match entry.state.let_go() {
                Released::Enqueue => {
                    entry.next.set(chain.first);
                    chain = Chain {
                        first: key,
                        len: chain.len + 1,
                    };
                    tail.get_or_insert(entry);
                }
                // SAFETY: the outcome of the transition above.
                rest => unsafe { self.settle(entry, rest) },
            }
        }
        if let Some(tail) = tail {
            // SAFETY: we set `QUEUED` on each entry of the chain.
            unsafe { self.enqueue_ended(chain, tail) };
        }
    }

    /// Leaves ended entries of one shard, at most a bin of them, for another timer or the worker.
    ///
    /// # Safety
    /// As for [`Self::let_go_all`], and each entry is reusable.
    pub(crate) unsafe fn deposit(&self, shard: &Shard, mut keys: impl Iterator<Item = u32>) {
        match shard.depot.put(&mut keys) {
            // SAFETY: the caller's promise.
            None => return unsafe { self.let_go_all(shard, keys) },
            Some(true) => shard.report_slack(),
            Some(false) => {}
        }
        // Pairs with the fence in `Driver::close`: it finds the bin, or this finds the shutdown.
        // Loom cannot see it: with its one bin, the report above has always fenced already.
        fence_after_rmw();
        while self.has_reached(Phase::Swept) && self.clear_bin(shard) {}
    }

    /// Lets go of the entries in one of a shard's bins. False if there is none.
    pub(crate) fn clear_bin(&self, shard: &Shard) -> bool {
        let (mut keys, mut len) = ([0; BIN], 0);
        let found = shard.depot.take(|key| (keys[len], len) = (key, len + 1));
        // SAFETY: the depot held `HELD` on each, and had only this shard's entries.
        unsafe { self.let_go_all(shard, keys.into_iter().take(len)) };
        found
    }

    /// Sends a chain of ended entries, of which `tail` is the last, to their worker.
    ///
    /// # Safety
    /// The entries are this shared's, and the caller set `QUEUED` on each.
    unsafe fn enqueue_ended(&self, mut chain: Chain, tail: EntryRef) {
        let shard = self.shard_of(&tail);
        if let Some(len) = shard.inbox.push(chain, &tail.next) {
            return shard.pushed(len, NEVER);
        }
        for _ in 0..chain.len {
            // SAFETY: `QUEUED` is still the caller's. The inbox closes only once every entry is
            // dead, and a dead entry is never enqueued again.
            unsafe {
                let entry = shard.slab.entry(chain.first);
                chain.first = entry.next.get();
                let rest = entry.state.unqueue();
                self.settle(entry, rest);
            }
        }
    }
}
