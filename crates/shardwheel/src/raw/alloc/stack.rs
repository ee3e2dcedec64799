//! A Treiber stack of indices.
//!
//! A pop reads the top item's link while another thread may be popping that item. So the links
//! are kept in a `Directory`, whose items are never freed.

use crate::sync::{Acquire, AtomicU32, AtomicU64, Relaxed, Release};

const INDEX_BITS: u32 = 23;
/// Indices are below this.
pub(super) const MAX_INDEX: u32 = INDEX_MASK as u32;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;

/// The low bits are the top index plus one, or zero if the stack is empty. Above them is a 41-bit
/// count of changes, so a pop that read a stale link fails even if the same index is on top again
/// (the ABA problem).
#[derive(Default)]
pub(super) struct IndexStack(AtomicU64);

/// `word` with `top` in its low bits, and with one more change counted.
fn replace_top(word: u64, top: u32) -> u64 {
    (word | INDEX_MASK).wrapping_add(1) | u64::from(top)
}

impl IndexStack {
    /// Pushes `index`, which is on no stack, and whose link is `below`. True if the stack was
    /// empty.
    pub(super) fn push(&self, index: u32, below: &AtomicU32) -> bool {
        // Releases the link, and what the index stands for, to `pop`.
        let pushed = self.0.fetch_update(Release, Relaxed, |old| {
            below.store((old & INDEX_MASK) as u32, Relaxed);
            Some(replace_top(old, index + 1))
        });
        pushed.is_ok_and(|old| old & INDEX_MASK == 0)
    }

    /// Pops an index. `below` gives the link of any index.
    #[inline]
    pub(super) fn pop<'a>(&self, below: impl Fn(u32) -> &'a AtomicU32) -> Option<u32> {
        let top = |word| ((word & INDEX_MASK) as u32).checked_sub(1);
        let remove_top = |old| {
            let link = below(top(old)?);
            Some(replace_top(old, link.load(Relaxed)))
        };
        // Each reading acquires the link of the index that it finds.
        let before = self.0.fetch_update(Acquire, Acquire, remove_top).ok()?;
        top(before)
    }
}
