//! Finds a shard's entries by hash.
//!
//! One hash table would rehash every key in one call as it grew, under the shard's lock. So the index
//! is many small tables, and grows by splitting one of them at a time. This is linear hashing: the
//! low bits of a hash choose its table, and the tables take turns to split on the next bit.

use std::{hint, mem};

use hashbrown::HashTable;

/// A table is added when the tables have more than this many keys on average.
const SPLIT_ABOVE: usize = if cfg!(test) { 16 } else { 1024 };

/// A table is taken away when they have fewer than this many.
const MERGE_BELOW: usize = SPLIT_ABOVE / 8;

/// The last table left keeps room for this many keys, so that small bursts allocate nothing.
const KEEP: usize = 32;

/// How many slots [`Index::remove_later`] gathers.
const REMOVAL_BATCH: usize = 16;

/// The hash is kept here so that resizing reads no entry, and runs no code of the user's.
#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    /// The entry's index in the wheel.
    place: u32,
}

impl Slot {
    #[inline]
    fn table_hash(&self) -> u64 {
        table_hash(self.hash)
    }
}

/// The hashes in one table share their low bits. This mixes the other bits into both ends of a word,
/// which are what hashbrown uses.
#[inline]
fn table_hash(hash: u32) -> u64 {
    let mixed = u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mixed.rotate_left(32)
}

/// The bit that tells the hashes of table `number` from those of the table that it was split from.
fn split_bit(number: usize) -> usize {
    1 << number.ilog2()
}

pub(crate) struct Index {
    /// There is always at least one.
    tables: Vec<HashTable<Slot>>,
    len: usize,
    /// Slots that are still in the tables, though their entries have gone.
    stale: Vec<Slot>,
}

impl Index {
    pub(crate) fn new() -> Self {
        Self {
            tables: vec![HashTable::new()],
            len: 0,
            stale: Vec::new(),
        }
    }

    #[inline]
    fn table_of(&self, hash: u32) -> usize {
        let count = self.tables.len();
        let mask = usize::MAX >> count.leading_zeros();
        let number = hash as usize & mask;
        if number < count {
            number
        } else {
            // That table has not been split off yet.
            number & (mask >> 1)
        }
    }

    /// The place that is filed under `hash`, and that `matches`. It may be asked about a place that
    /// has no entry.
    #[inline]
    pub(crate) fn find(&self, hash: u32, matches: impl Fn(u32) -> bool) -> Option<u32> {
        let table = &self.tables[self.table_of(hash)];
        // A lone table stays in the cache, so a prefetch would only add a branch that is hard to predict.
        if self.tables.len() > 1 {
            prefetch(table, hash);
        }
        let is_wanted = |slot: &Slot| slot.hash == hash && matches(slot.place);
        Some(table.find(table_hash(hash), is_wanted)?.place)
    }

    #[inline]
    pub(crate) fn insert(&mut self, hash: u32, place: u32) {
        // The new entry may have the place of one that has gone.
        if !self.stale.is_empty() {
            self.remove_stale();
        }
        let number = self.table_of(hash);
        add(&mut self.tables[number], Slot { hash, place });
        self.len += 1;
        if self.len > self.tables.len() * SPLIT_ABOVE {
            self.split();
        }
    }

    /// Takes out what [`Self::find`] would give.
    #[inline]
    pub(crate) fn remove(&mut self, hash: u32, matches: impl Fn(u32) -> bool) -> Option<u32> {
        let number = self.table_of(hash);
        let is_wanted = |slot: &Slot| slot.hash == hash && matches(slot.place);
        let found = self.tables[number].find_entry(table_hash(hash), is_wanted);
        let (slot, _) = found.ok()?.remove();
        self.len -= 1;
        if let [only] = &mut self.tables[..] {
            if only.capacity() > 8 * self.len.max(KEEP) {
                only.shrink_to(2 * self.len.max(KEEP), Slot::table_hash);
            }
        } else if self.len < self.tables.len() * MERGE_BELOW {
            self.merge();
        }
        Some(slot.place)
    }

    /// Takes out the slot, if there is one, of an entry that has left the wheel.
    ///
    /// Finding a slot takes two cache misses. Those of a batch overlap, which they cannot do with an
    /// unlock and a callback between them.
    pub(crate) fn remove_later(&mut self, hash: u32, place: u32) {
        self.stale.push(Slot { hash, place });
        if self.stale.len() == REMOVAL_BATCH {
            self.remove_stale();
        }
    }

    fn remove_stale(&mut self) {
        while let Some(Slot { hash, place }) = self.stale.pop() {
            self.remove(hash, |found| found == place);
        }
    }

    #[cold]
    fn split(&mut self) {
        let bit = split_bit(self.tables.len());
        let source = self.tables.len() - bit;
        let slots = mem::take(&mut self.tables[source]);
        let mut halves = [(); 2].map(|()| HashTable::with_capacity(slots.len() / 2));
        for slot in slots {
            add(
                &mut halves[usize::from(slot.hash as usize & bit != 0)],
                slot,
            );
        }
        let [without_bit, with_bit] = halves;
        self.tables[source] = without_bit;
        self.tables.push(with_bit);
    }

    /// Undoes the last split.
    #[cold]
    fn merge(&mut self) {
        let slots = self.tables.pop().expect("there are several tables");
        let count = self.tables.len();
        for slot in slots {
            add(&mut self.tables[count - split_bit(count)], slot);
        }
        if count < self.tables.capacity() / 4 {
            self.tables.shrink_to(2 * count);
        }
    }
}

/// Starts loading the slot where a search for `hash` will most likely end.
///
/// A search reads the table's tags and then a slot, which in a large map is two cache misses in a row.
/// This makes them overlap. If hashbrown placed slots otherwise, it would only waste a load.
#[inline]
fn prefetch(table: &HashTable<Slot>, hash: u32) {
    let first_choice = table_hash(hash) as usize & (table.num_buckets() - 1);
    if let Some(slot) = table.get_bucket(first_choice) {
        hint::black_box(slot.hash);
    }
}

#[inline]
fn add(table: &mut HashTable<Slot>, slot: Slot) {
    table.insert_unique(slot.table_hash(), slot, Slot::table_hash);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_found_and_no_table_is_long_as_the_index_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut index = Index::new();
        let mut filed = Vec::new();
        for _ in 0..2_500 {
            // Each hash is shared by two keys.
            let hash = random.u32(..);
            for _ in 0..2 {
                let place = filed.len() as u32;
                index.insert(hash, place);
                filed.push(Slot { hash, place });
            }
            assert!(
                index
                    .tables
                    .iter()
                    .all(|table| table.len() < 5 * SPLIT_ABOVE)
            );
            let Slot { hash, place } = filed[random.usize(..filed.len())];
            assert_eq!(index.find(hash, |found| found == place), Some(place));
        }
        random.shuffle(&mut filed);
        for Slot { hash, place } in filed {
            assert_eq!(index.remove(hash, |found| found == place), Some(place));
            assert_eq!(index.find(hash, |found| found == place), None);
        }
        assert_eq!((index.len, index.tables.len()), (0, 1));
    }
}
