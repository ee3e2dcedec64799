//! Where full caches leave ended entries, for the next thread on this shard that needs some.
//!
//! The entries keep `HELD` and stay linked, so a burst of cancels, or cancels on another thread,
//! still end in re-arming in place and cost the worker nothing. What nobody has taken by the next
//! housekeeping round, the worker unlinks and frees.

use crate::raw::IndexStack;
use crate::sync::Directory;
use crate::sync::{AtomicU32, MODEL, Plain, Relaxed};

/// The most keys in one bin.
pub(crate) const BIN: usize = if MODEL { 2 } else { 16 };
/// The most bins. They are never freed, and come to 72 KiB.
pub(crate) const BINS: u32 = if MODEL { 1 } else { 1024 };

/// Its contents belong to whoever took it off a stack, and are ordered by the stacks.
struct Magazine {
    keys: [Plain; BIN],
    len: Plain,
    below: AtomicU32,
}

impl Default for Magazine {
    fn default() -> Self {
        Self {
            keys: std::array::from_fn(|_| Plain::new(0)),
            len: Plain::new(0),
            below: AtomicU32::new(0),
        }
    }
}

#[derive(Default)]
pub(crate) struct ShardCache {
    full: IndexStack,
    empty: IndexStack,
    made: AtomicU32,
    bins: Directory<Magazine>,
}

impl ShardCache {
    fn bin(&self, index: u32) -> &Magazine {
        self.bins.ensure(index as usize)
    }

    /// Stores the first [`BIN`] of `keys`, and says whether the depot was empty. `None` if it is
    /// full, and then `keys` is untouched.
    pub(crate) fn put(&self, keys: impl Iterator<Item = u32>) -> Option<bool> {
        let another = |made| (made < BINS).then_some(made + 1);
        let index = (self.empty.pop(|index| &self.bin(index).below))
            .or_else(|| self.made.fetch_update(Relaxed, Relaxed, another).ok())?;
        let bin = self.bin(index);
        let len = bin
            .keys
            .iter()
            .zip(keys)
            .map(|(place, key)| place.set(key))
            .count();
        bin.len.set(len as u32);
        Some(self.full.push(index, &bin.below))
    }

    /// Gives `each` the keys of one bin, last first. False if there is none.
    #[inline]
    pub(crate) fn take(&self, mut each: impl FnMut(u32)) -> bool {
        let Some(index) = self.full.pop(|index| &self.bin(index).below) else {
            return false;
        };
        let bin = self.bin(index);
        bin.keys[..bin.len.get() as usize]
            .iter()
            .rev()
            .for_each(|key| each(key.get()));
        self.empty.push(index, &bin.below);
        true
    }
}
