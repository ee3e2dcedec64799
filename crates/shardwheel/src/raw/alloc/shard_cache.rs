//! Where threads leave spare entries for each other, 16 at a time, in *magazines*.
//!
//! The entries keep `HELD` and stay in the wheel. So a burst of cancels, or cancels on another
//! thread than the one that arms, still ends in re-arming in place and costs the driver nothing.
//! The cache grows to any size, so however fast callers end timers, they get those entries back
//! without waiting for the driver. What is left at a round of maintenance, the driver frees.
//!
//! A magazine's slot can never be freed, since the stacks read its link, so it is kept tiny: it
//! names only the first entry. The keys of the others are in the entries' own unused payloads.
//! They form a tree laid out as a heap is, with four children each (two on 32 bits), so that the cache misses of
//! reading them overlap, which those of a chain could not.

use super::slab::Slab;
use super::stack::{IndexStack, MAX_INDEX};
use crate::raw::entry::{EntryKey, Home, KEYS_PER_SPARE, Ref, Spare};
use crate::sync::{AtomicU32, Directory, MODEL, Plain, Relaxed};

/// The most entries in one magazine.
pub(super) const MAGAZINE: usize = if MODEL { 2 } else { 16 };
/// Enough for 134 million spares.
const MOST_MAGAZINES: u32 = if MODEL { 2 } else { MAX_INDEX };

/// `first` and `len` belong to whoever popped it, and are ordered by the stacks.
struct Magazine {
    first: Plain,
    len: Plain,
    below: AtomicU32,
}

impl Default for Magazine {
    fn default() -> Self {
        Self {
            first: Plain::new(0),
            len: Plain::new(0),
            below: AtomicU32::new(0),
        }
    }
}

/// What came of offering entries to the cache.
pub(in crate::raw) enum Put {
    /// It took them, and was empty before.
    First,
    Added,
    /// It took none.
    Full,
}

pub(in crate::raw) struct ShardCache {
    home: Home,
    loaded: IndexStack,
    unloaded: IndexStack,
    made: AtomicU32,
    magazines: Directory<Magazine>,
}

/// The indices of the entries whose keys entry `parent` holds, in a magazine of `len`.
fn children(parent: usize, len: usize) -> std::ops::Range<usize> {
    let first = KEYS_PER_SPARE * parent + 1;
    first..len.min(first + KEYS_PER_SPARE)
}

impl ShardCache {
    pub(in crate::raw) fn new(home: Home) -> Self {
        Self {
            home,
            loaded: IndexStack::default(),
            unloaded: IndexStack::default(),
            made: AtomicU32::new(0),
            magazines: Directory::default(),
        }
    }

    fn magazine(&self, index: u32) -> &Magazine {
        self.magazines.ensure(index as usize)
    }

    /// The most magazines that it has held at once.
    pub(in crate::raw) fn most_held(&self) -> u32 {
        self.made.load(Relaxed)
    }

    /// Takes the first `len` of `entries`, which is from 1 to [`MAGAZINE`].
    pub(in crate::raw) fn put(
        &self,
        slab: &Slab,
        entries: &mut Vec<Ref<Spare>>,
        len: usize,
    ) -> Put {
        assert!(slab.home == self.home && (1..=MAGAZINE.min(entries.len())).contains(&len));
        let another = |made| (made < MOST_MAGAZINES).then_some(made + 1);
        let index = (self.unloaded.pop(|index| &self.magazine(index).below))
            .or_else(|| self.made.fetch_update(Relaxed, Relaxed, another).ok());
        let Some(index) = index else {
            return Put::Full;
        };
        let mut keys = [EntryKey::default(); MAGAZINE + KEYS_PER_SPARE];
        for (at, mut entry) in entries.drain(..len).enumerate().rev() {
            let children = children(at, len);
            if !children.is_empty() {
                entry.stow_keys(std::array::from_fn(|child| keys[children.start + child]));
            }
            keys[at] = slab.store(entry);
        }
        let magazine = self.magazine(index);
        magazine.first.set(keys[0].0);
        magazine.len.set(len as u32);
        if self.loaded.push(index, &magazine.below) {
            Put::First
        } else {
            Put::Added
        }
    }

    /// Adds one magazine's entries to `entries`, oldest last. False if there is none.
    #[inline]
    pub(in crate::raw) fn take(&self, slab: &Slab, entries: &mut Vec<Ref<Spare>>) -> bool {
        let Some(index) = self.loaded.pop(|index| &self.magazine(index).below) else {
            return false;
        };
        assert!(slab.home == self.home);
        let (magazine, start) = (self.magazine(index), entries.len());
        let (first, len) = (EntryKey(magazine.first.get()), magazine.len.get() as usize);
        self.unloaded.push(index, &magazine.below);
        // SAFETY: `put` stored a spare of this slab for each key, and stowed keys in each entry
        // that has children. Popping the magazine made them ours.
        unsafe {
            entries.push(slab.redeem(first));
            for parent in (0..len).take_while(|&parent| !children(parent, len).is_empty()) {
                let keys = entries[start + parent].stowed_keys();
                for (key, _) in keys.into_iter().zip(children(parent, len)) {
                    let child = slab.redeem(key);
                    child.prefetch();
                    entries.push(child);
                }
            }
        }
        entries[start..].reverse();
        true
    }
}
