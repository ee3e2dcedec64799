//! A shard's wheel: the safe `Levels`, holding entries by their keys.

use arrayvec::ArrayVec;

use super::PREFETCH_GROUP;
use crate::clock::Tick;
use crate::raw::Shared;
use crate::raw::alloc::slab::Slab;
use crate::raw::entry::{Action, EntryKey, Linked, MAX_OFFSET, Ref, Source};
use crate::sync::Arc;
use crate::wheel::{Levels, SlotId};

/// It owns `LINKED` on the entry of each key, and keeps each entry's place up to date.
pub(super) struct EntryWheel {
    levels: Levels,
    shared: Arc<Shared>,
    shard: usize,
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

    /// For what needs no change of the keys.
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
        // SAFETY: the wheel owned both. It has given up `key`'s, and only lends the other.
        unsafe {
            if let Some(moved) = moved {
                let moved: Ref<Linked> = self.slab().redeem(EntryKey(moved));
                moved.set_place(place);
            }
            self.slab().redeem(key)
        }
    }

    /// Reviews up to `most` of a slot's first entries, files again those that still wait, and gives
    /// `each` the rest. Returns how many it reviewed, and whether it filed one that is due.
    #[inline(always)]
    pub(super) fn review(
        &mut self,
        slot: SlotId,
        most: u32,
        source: Source,
        mut each: impl FnMut(&Shared, Action),
    ) -> (u32, bool) {
        let (cursor, mut done, mut is_due) = (self.cursor(), 0, false);
        let mut keys = [0; PREFETCH_GROUP];
        loop {
            let room = &mut keys[..PREFETCH_GROUP.min((most - done) as usize)];
            let keys = self.levels.pop_many(slot, room);
            if keys.is_empty() {
                return (done, is_due);
            }
            done += keys.len() as u32;
            for (entry, &key) in self.redeem_all(keys).drain(..).zip(keys) {
                match entry.review(source, cursor) {
                    // Asking the entry for its key would be a second cache miss.
                    Action::File(entry, tick) => {
                        entry.set_place(self.levels.insert(key, tick.0));
                        is_due |= tick <= cursor;
                    }
                    action => each(&self.shared, action),
                }
            }
        }
    }

    /// Starts loading the entries of `keys`, which have just been taken out of the levels.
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
        let mut pages: Vec<[u64; WORDS_PER_PAGE]> = Vec::new();
        while let Some(slot) = self.advance(Tick::NEVER) {
            while let Some(key) = self.levels.pop(slot).map(EntryKey) {
                let (page, offset) = (key.page() as usize, key.offset() as usize);
                pages.resize(pages.len().max(page + 1), [0; WORDS_PER_PAGE]);
                pages[page][offset / 64] |= 1 << (offset % 64);
            }
        }
        // A key is its page followed by its offset, so these are the bits of all keys in order.
        for (index, &word) in pages.as_flattened().iter().enumerate() {
            let bits = (0..64).filter(|bit| word >> bit & 1 != 0);
            let keys = ArrayVec::<_, 64>::from_iter(bits.map(|bit| index as u32 * 64 + bit));
            let groups = keys.chunks(PREFETCH_GROUP).map(|it| self.redeem_all(it));
            groups.flatten().for_each(&mut each);
        }
    }
}
