//! Where threads leave spare entries for each other, 16 at a time, in *magazines*.
//!
//! The entries keep `HELD` and stay in the wheel. So a burst of cancels, or cancels on another
//! thread than the one that arms, still ends in re-arming in place and costs the driver nothing.
//! The cache grows to any size, so however fast callers end timers, they get those entries back
//! without waiting for the driver. During maintenance the driver frees whatever is left.
//!
//! A magazine is on one of two lock-free stacks, loaded or unloaded, or else belongs to the one
//! thread that has popped it. A pop may read the link of a magazine that another thread has just
//! taken, so magazines can never be freed. They are therefore tiny: a magazine names only its first
//! entry, and the keys of the others are in the entries' own unused payloads. The keys form a tree,
//! laid out as a heap is, with four children each (two on 32 bits). The cache misses of reading a
//! tree can overlap, whereas those of a chain could not.

use super::slab::Slab;
use super::stack::{IndexStack, MAX_INDEX};
use crate::raw::entry::{EntryKey, Home, KEYS_PER_SPARE, Ref, Spare};
use crate::sync::{AtomicU32, Directory, IS_LOOM, Plain, Relaxed};

/// The most entries in one magazine.
pub(super) const MAGAZINE: usize = if IS_LOOM { 2 } else { 16 };
/// Enough for 134 million spares.
const MAX_MAGAZINES: u32 = if IS_LOOM { 2 } else { MAX_INDEX };

/// `first` and `len` belong to the thread that has popped the magazine. The stacks order them.
struct Magazine {
    first: Plain,
    len: Plain,
    /// The link for whichever stack the magazine is on.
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
    /// The cache took the entries, and was empty before. The caller must announce the spares.
    First,
    Added,
    /// The cache has no magazine left, and took nothing.
    Full,
}

pub(in crate::raw) struct ShardCache {
    home: Home,
    loaded: IndexStack,
    unloaded: IndexStack,
    /// How many magazines exist.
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

    /// The most magazines that the cache has held at once.
    pub(in crate::raw) fn max_held(&self) -> u32 {
        self.made.load(Relaxed)
    }

    /// The index of an unloaded magazine, which is made if need be. `None` at the limit.
    #[inline]
    fn unloaded_magazine(&self) -> Option<u32> {
        if let Some(index) = self.unloaded.pop(|index| &self.magazine(index).below) {
            return Some(index);
        }
        let add_one = |made| {
            if made < MAX_MAGAZINES {
                Some(made + 1)
            } else {
                None
            }
        };
        self.made.fetch_update(Relaxed, Relaxed, add_one).ok()
    }

    /// Takes the first `len` of `entries`, which is from 1 to [`MAGAZINE`].
    pub(in crate::raw) fn put(
        &self,
        slab: &Slab,
        entries: &mut Vec<Ref<Spare>>,
        len: usize,
    ) -> Put {
        assert!(slab.home == self.home && (1..=MAGAZINE.min(entries.len())).contains(&len));
        let Some(index) = self.unloaded_magazine() else {
            return Put::Full;
        };
        let mut keys = [EntryKey::default(); MAGAZINE + KEYS_PER_SPARE];
        // Backwards, so that each entry's children have their keys by the time that it stows them.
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
        let magazine = self.magazine(index);
        let start = entries.len();
        let first = EntryKey(magazine.first.get());
        let len = magazine.len.get() as usize;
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
