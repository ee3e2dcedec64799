//! Acting on the outcome of a transition: telling an entry's shard, or freeing the entry.
//!
//! Freeing an entry can free its page, and with it a reference to the hub. So every method here
//! must be called through a reference that does not come from the entry's own page.

use super::{EntryRef, Hub, Shard};
use crate::clock::NEVER;
use crate::entry::{Notice, Rest};
use crate::shard::Chain;
use crate::sync::fence_after_rmw;

impl Hub {
    #[inline]
    fn shard_of(&self, entry: &EntryRef) -> &Shard {
        debug_assert!(std::ptr::eq(self, &raw const *entry.header().owner));
        &self.shards[entry.header().shard]
    }

    /// Tells the shard of a new deadline.
    ///
    /// # Safety
    /// The entry is this hub's, and `notice` came from the caller's last transition of it.
    #[inline(always)]
    pub(crate) unsafe fn notify(&self, entry: &EntryRef, notice: Notice) {
        match notice {
            Notice::Nothing => {}
            Notice::Alert => self.alert(entry),
            Notice::Push => self.push(entry),
        }
    }

    #[inline(never)]
    fn alert(&self, entry: &EntryRef) {
        self.shard_of(entry).alarm.alert(entry.state.load().tick());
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
            debug_assert_eq!(rest, Rest::Shared, "the caller has a reference");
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
    /// The entry is this hub's, and `rest` came from the caller's last transition of it.
    #[inline]
    pub(crate) unsafe fn settle(&self, entry: EntryRef, rest: Rest) {
        match rest {
            Rest::Shared => {}
            // SAFETY: the transition gave the caller `QUEUED`.
            Rest::Enqueue => unsafe { self.enqueue_ended(&[entry]) },
            // SAFETY: the transition cleared the last reference.
            Rest::Free => unsafe { self.free(entry) },
        }
    }

    /// # Safety
    /// The entry is this hub's, and nobody else refers to it.
    #[inline]
    pub(crate) unsafe fn free(&self, entry: EntryRef) {
        let shard = self.shard_of(&entry);
        // SAFETY: the caller's promise.
        if unsafe { shard.slab.free(entry) } {
            shard.page_emptied();
        }
    }

    /// Sends ended entries to their workers, with one push for each stretch of the same shard.
    ///
    /// # Safety
    /// The entries are this hub's. The caller set `QUEUED` on each, and does not use them again.
    pub(crate) unsafe fn enqueue_ended(&self, mut entries: &[EntryRef]) {
        while let Some(first) = entries.first() {
            let same_shard = |entry: &&EntryRef| entry.header().shard == first.header().shard;
            let stretch;
            (stretch, entries) = entries.split_at(entries.iter().take_while(same_shard).count());
            for pair in stretch.windows(2) {
                pair[0].next.set(pair[1].key.get());
            }
            let shard = self.shard_of(first);
            let chain = Chain {
                first: first.key.get(),
                len: stretch.len() as u32,
            };
            match shard.inbox.push(chain, &stretch[stretch.len() - 1].next) {
                Some(len) => shard.pushed(len, NEVER),
                None => stretch.iter().for_each(|entry| {
                    // SAFETY: `QUEUED` is still the caller's. The inbox closes only once every
                    // entry is dead, and a dead entry is never enqueued again.
                    unsafe { self.settle(entry.copy(), entry.state.unqueue()) }
                }),
            }
        }
    }
}
