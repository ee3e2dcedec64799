//! Prefetching along a slot's list, and along the list of vacant nodes.
//!
//! In a large wheel, following links is one cache miss after another. So each node also names the
//! node that should leave its list [`DISTANCE`] places later, and that one is prefetched, which
//! makes the misses overlap. Removals do not repair hints: a wrong hint only wastes a prefetch.

use std::mem;

use super::rings::SlotId;

/// How many places ahead a hint points.
const DISTANCE: usize = 8;

/// The index of a node to prefetch. It is cut to three bytes, to fit in a node's padding.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Hint([u8; 3]);

impl Hint {
    #[inline]
    pub(super) fn new(index: u32) -> Self {
        let [low, middle, high, _] = index.to_le_bytes();
        Self([low, middle, high])
    }

    #[inline]
    pub(super) fn index(self) -> u32 {
        let Self([low, middle, high]) = self;
        u32::from_le_bytes([low, middle, high, 0])
    }
}

/// The last few nodes that joined a list.
#[derive(Clone, Copy, Default)]
pub(super) struct Recent {
    indices: [u32; DISTANCE],
    count: u8,
}

impl Recent {
    /// Records that the node at `index` has joined. Returns the node that joined [`DISTANCE`]
    /// arrivals before it, which may have left since.
    #[inline(always)]
    pub(super) fn record(&mut self, index: u32) -> u32 {
        self.count = self.count.wrapping_add(1);
        mem::replace(&mut self.indices[usize::from(self.count) % DISTANCE], index)
    }
}

/// A [`Recent`] for each slot. A small wheel records nothing, and so has no table.
#[derive(Default)]
pub(super) struct Arrivals(Vec<Recent>);

impl Arrivals {
    #[inline(always)]
    pub(super) fn record(&mut self, slot: SlotId, index: u32) -> u32 {
        if slot.index() >= self.0.len() {
            self.grow_to(slot);
        }
        self.0[slot.index()].record(index)
    }

    #[cold]
    fn grow_to(&mut self, slot: SlotId) {
        self.0.resize(slot.index() + 1, Recent::default());
    }
}
