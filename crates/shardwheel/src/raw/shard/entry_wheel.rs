//! A shard's wheel: the safe `Levels`, holding entries by their keys.

use arrayvec::ArrayVec;

use super::PREFETCH_GROUP;
use crate::clock::Tick;
use crate::raw::Shared;
use crate::raw::alloc::slab::Slab;
use crate::raw::entry::{Action, EntryKey, Linked, MAX_OFFSET, Ref, Source};
use crate::sync::Arc;
use crate::wheel::{Levels, SlotId};

/// The wheel owns `LINKED` on each entry whose key it holds. It also keeps each entry's `place` up
/// to date, which is where the entry's key is in `levels`.
pub(super) struct EntryWheel {
    levels: Levels,
    shared: Arc<Shared>,
    shard: usize,
}

/// The outcome of [`EntryWheel::review`].
pub(super) struct Reviewed {
    /// How many entries were taken from the slot.
    pub(super) count: u32,
    /// Some entry that was filed again is due already.
    pub(super) has_due: bool,
}

impl EntryWheel {
    pub(super) fn new(shared: &Arc<Shared>, shard: usize, size: usize) -> Self {
        Self {
            levels: Levels::new(size.next_power_of_two(), shared.clock.ticks.length().0),
            shared: Arc::clone(shared),
            shard,
        }
    }

    #[inline]
    fn slab(&self) -> &Slab {
        &self.shared.shards[self.shard].slab
    }

    /// Read-only, since a key that is added or removed must take its reference along.
    pub(super) fn levels(&self) -> &Levels {
        &self.levels
    }

    pub(super) fn cursor(&self) -> Tick {
        Tick(self.levels.rings().cursor())
    }

    /// Moves the cursor to the first occupied slot that starts by `now`, or else to `now`.
    pub(super) fn advance(&mut self, now: Tick) -> Option<SlotId> {
        self.levels.advance(now.0)
    }

    pub(super) fn rewind(&mut self, cursor: Tick) {
        self.levels.rewind(cursor.0);
    }

    /// Frees a little unused memory. False if there was none.
    pub(super) fn trim(&mut self) -> bool {
        self.levels.trim()
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, entry: Ref<Linked>, tick: Tick) {
        entry.assert_home(self.slab().home);
        entry.set_place(self.levels.insert(entry.key().0, tick.0));
    }

    /// Takes out the entry with this key.
    ///
    /// # Safety
    /// It is in this wheel, at `place`.
    #[inline]
    pub(super) unsafe fn remove(&mut self, key: EntryKey, place: u32) -> Ref<Linked> {
        let moved = self.levels.remove(place);
        // SAFETY: the wheel owned a reference for both keys. It has given up the one for `key`. The
        // entry that was moved into the gap stays in the wheel, and its reference is only borrowed.
        unsafe {
            if let Some(moved) = moved {
                let moved: Ref<Linked> = self.slab().redeem(EntryKey(moved));
                moved.set_place(place);
            }
            self.slab().redeem(key)
        }
    }

    /// Reviews up to `max` of a slot's first entries. Those that still wait are filed again, and
    /// the action for every other one goes to `each`.
    #[inline(always)]
    pub(super) fn review(
        &mut self,
        slot: SlotId,
        max: u32,
        source: Source,
        mut each: impl FnMut(&Shared, Action),
    ) -> Reviewed {
        let cursor = self.cursor();
        let mut count = 0;
        let mut has_due = false;
        let mut keys = [0; PREFETCH_GROUP];
        loop {
            let room = &mut keys[..PREFETCH_GROUP.min((max - count) as usize)];
            let keys = self.levels.pop_many(slot, room);
            if keys.is_empty() {
                return Reviewed { count, has_due };
            }
            count += keys.len() as u32;
            for (entry, &key) in self.redeem_all(keys).drain(..).zip(keys) {
                match entry.review(source, cursor) {
                    // Asking the entry for its key would be a second cache miss.
                    Action::File(entry, tick) => {
                        entry.set_place(self.levels.insert(key, tick.0));
                        has_due |= tick <= cursor;
                    }
                    action => each(&self.shared, action),
                }
            }
        }
    }

    /// Turns `keys`, which have just been taken out of the levels, back into references, and
    /// prefetches their entries.
    #[inline(always)]
    fn redeem_all(&self, keys: &[u32]) -> ArrayVec<Ref<Linked>, PREFETCH_GROUP> {
        let slab = self.slab();
        // SAFETY: `insert` gave up a reference for each key, and the levels give each back once.
        let entries = keys
            .iter()
            .map(|&key| unsafe { slab.redeem(EntryKey(key)) });
        let entries = ArrayVec::from_iter(entries);
        entries.iter().for_each(Ref::prefetch);
        entries
    }

    /// Empties the wheel into `each`, page by page. In the wheel's own order, each of millions of
    /// entries would be a cache miss.
    pub(super) fn drain(&mut self, mut each: impl FnMut(Ref<Linked>)) {
        const WORDS_PER_PAGE: usize = (MAX_OFFSET as usize + 1) / 64;
        // A bitmap for each page, of its entries that were in the wheel.
        let mut pages: Vec<[u64; WORDS_PER_PAGE]> = Vec::new();
        while let Some(slot) = self.advance(Tick::NEVER) {
            while let Some(key) = self.levels.pop(slot).map(EntryKey) {
                let page = key.page() as usize;
                let offset = key.offset() as usize;
                pages.resize(pages.len().max(page + 1), [0; WORDS_PER_PAGE]);
                pages[page][offset / 64] |= 1 << (offset % 64);
            }
        }
        // A key is its page followed by its offset, so these are the bits of all keys in order.
        for (index, &word) in pages.as_flattened().iter().enumerate() {
            let bits = (0..64).filter(|bit| word >> bit & 1 != 0);
            let keys = ArrayVec::<_, 64>::from_iter(bits.map(|bit| index as u32 * 64 + bit));
            for group in keys.chunks(PREFETCH_GROUP) {
                self.redeem_all(group).into_iter().for_each(&mut each);
            }
        }
    }
}
