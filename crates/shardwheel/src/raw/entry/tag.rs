//! The numbers that say where an entry is.

const OFFSET_BITS: u32 = 7;
const SHARD_BITS: u32 = 10;
const SET_SHIFT: u32 = OFFSET_BITS + SHARD_BITS;

pub(in crate::raw) const MAX_OFFSET: u32 = (1 << OFFSET_BITS) - 1;
pub(crate) const MAX_SHARDS: usize = 1 << SHARD_BITS;

/// Names an entry within its shard: a page's index in the slab, and the entry's offset there.
///
/// Inboxes and wheels store keys because they are half the size of pointers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::raw) struct EntryKey(pub(in crate::raw) u32);

impl EntryKey {
    #[inline]
    pub(in crate::raw) fn new(page: u32, offset: u32) -> Self {
        Self(page << OFFSET_BITS | offset)
    }

    #[inline]
    pub(in crate::raw) fn page(self) -> u32 {
        self.0 >> OFFSET_BITS
    }

    #[inline]
    pub(in crate::raw) fn offset(self) -> u32 {
        self.0 & MAX_OFFSET
    }
}

/// Names one shard of one set. A key means something only together with its home.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::raw) struct Home {
    /// The set's number, which is never zero.
    pub(in crate::raw) set: u64,
    pub(in crate::raw) shard: usize,
}

/// An entry's set, shard and offset in its page, which never change. The set and the shard are here
/// so that a cancel or a reset need not read the page's header, which would be a second cache miss.
#[derive(Clone, Copy)]
pub(in crate::raw) struct Tag(u32);

impl Tag {
    #[inline]
    pub(in crate::raw) fn new(Home { set, shard }: Home, offset: u32) -> Self {
        assert!(shard < MAX_SHARDS && offset <= MAX_OFFSET);
        let fits = set < 1 << (u32::BITS - SET_SHIFT);
        let set = if fits { set as u32 } else { 0 };
        Self(set << SET_SHIFT | (shard as u32) << OFFSET_BITS | offset)
    }

    /// Whether the tag names this set. A tag has room for the numbers of a process's first 32,767
    /// sets. For later sets this is always false, and the caller must compare with the page's
    /// header.
    #[inline]
    pub(super) fn names(self, set: u64) -> bool {
        u64::from(self.0 >> SET_SHIFT) == set
    }

    #[inline]
    pub(super) fn shard(self) -> usize {
        (self.0 >> OFFSET_BITS) as usize % MAX_SHARDS
    }

    #[inline]
    pub(super) fn offset(self) -> u32 {
        self.0 & MAX_OFFSET
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_that_does_not_fit_is_never_taken_for_another() {
        const LAST: u64 = 32_767;
        let sets = [1, 2, LAST, LAST + 1, LAST + 2, (1 << 32) + 1];
        let places = [(0, MAX_OFFSET), (1023, 0)].into_iter().cycle();
        for (set, (shard, offset)) in sets.into_iter().zip(places) {
            let tag = Tag::new(Home { set, shard }, offset);
            assert_eq!((tag.shard(), tag.offset()), (shard, offset));
            for other in sets {
                assert_eq!(tag.names(other), other == set && set <= LAST);
            }
        }
    }
}
