//! What a slab knows of one page, in one atomic word: its free list and its stage of life.
//!
//! A record outlives its pages, so a thread can take a free list without knowing that the page is
//! still there. Lists are only pushed on or taken whole, so a recurring value misleads nobody.
//!
//! ```text
//! vacant ──publish──► live ──retire──► retired ──vacate──► vacant
//! ```
//! Shutdown adds `SWEPT`, which stops all of these, and later `ORPHANED`, after which whoever
//! completes the free list frees the page.

use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed};

const FIELD_BITS: u32 = 12;
const FIELD: u64 = (1 << FIELD_BITS) - 1;
/// The first three fields are a `FreeList`. The fourth is the page's capacity.
const LIST: u64 = (1 << (3 * FIELD_BITS)) - 1;
const LIVE: u64 = 1 << 48;
const RETIRED: u64 = 1 << 49;
/// On the slab's stack of pages with free entries, or about to be.
const LISTED: u64 = 1 << 50;
/// The worker has seen the page empty, and nobody has used it since.
const IDLE: u64 = 1 << 51;
const SWEPT: u64 = 1 << 52;
const ORPHANED: u64 = 1 << 53;

/// Free entries of one page, by their offsets, chained through `Entry::next`.
#[derive(Clone, Copy, Default)]
pub(super) struct FreeList {
    pub(super) head: u32,
    pub(super) tail: u32,
    pub(super) len: u32,
}

fn field(word: u64, index: u32) -> u32 {
    ((word >> (index * FIELD_BITS)) & FIELD) as u32
}

impl FreeList {
    fn unpack(word: u64) -> Self {
        let [head, tail, len] = [0, 1, 2].map(|index| field(word, index));
        Self { head, tail, len }
    }

    fn pack(self) -> u64 {
        let [head, tail, len] = [self.head, self.tail, self.len].map(u64::from);
        head | tail << FIELD_BITS | len << (2 * FIELD_BITS)
    }
}

fn is_empty_page(word: u64) -> bool {
    word & LIVE != 0 && field(word, 2) == field(word, 3)
}

/// What follows from giving entries back.
pub(super) struct Given {
    /// The caller must put the page on the stack.
    pub(super) list: bool,
    /// No entry of the page is in use.
    pub(super) emptied: bool,
    /// Nobody else will free the page.
    pub(super) orphaned: bool,
}

/// What a thread found in a record that it popped from the stack.
pub(super) enum Taken {
    Entries(FreeList),
    /// The caller must put the record on the stack of vacant ones.
    Vacant,
    Nothing,
}

/// What the worker found on its rounds.
pub(super) enum Aged {
    InUse,
    Idle,
    /// The caller must free the page after a grace period.
    Retired,
}

#[derive(Default)]
pub(super) struct PageState(AtomicU64);

impl PageState {
    /// Every change may hand over entries or the page itself, so each releases and acquires.
    #[inline]
    fn update(&self, step: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64> {
        self.0.fetch_update(AcqRel, Relaxed, step)
    }

    /// Whether there is a page that a pinned thread may look into. Pairs with `publish`.
    pub(super) fn is_live(&self) -> bool {
        self.0.load(Acquire) & LIVE != 0
    }

    /// Makes a vacant record live, with every entry taken. False after shutdown.
    pub(super) fn publish(&self, capacity: u32) -> bool {
        let live = LIVE | u64::from(capacity) << (3 * FIELD_BITS);
        self.update(|old| (old & SWEPT == 0).then_some(live))
            .is_ok()
    }

    /// Puts `list` in front of the free list. `link` points its tail at the given offset.
    #[inline]
    pub(super) fn give(&self, list: FreeList, link: impl Fn(u32)) -> Given {
        let mut new = 0;
        let (Ok(old) | Err(old)) = self.update(|old| {
            let rest = FreeList::unpack(old);
            link(rest.head);
            let joined = FreeList {
                head: list.head,
                tail: if rest.len == 0 { list.tail } else { rest.tail },
                len: list.len + rest.len,
            };
            new = old & !LIST | joined.pack() | LISTED;
            Some(new)
        });
        Given {
            list: old & LISTED == 0,
            emptied: is_empty_page(new),
            orphaned: old & ORPHANED != 0,
        }
    }

    pub(super) fn take(&self) -> Taken {
        match self.update(|old| (old & SWEPT == 0).then_some(old & !(LIST | LISTED | IDLE))) {
            Ok(old) if old & LIVE != 0 => Taken::Entries(FreeList::unpack(old)),
            Ok(old) if old & RETIRED == 0 => Taken::Vacant,
            _ => Taken::Nothing,
        }
    }

    /// Retires the page if it was empty last time too, and has not been used between.
    pub(super) fn age(&self) -> Aged {
        let step = |old| {
            let new = if old & IDLE == 0 {
                old | IDLE
            } else {
                old & LISTED | RETIRED
            };
            (is_empty_page(old) && old & SWEPT == 0).then_some(new)
        };
        match self.update(step) {
            Ok(old) if old & IDLE == 0 => Aged::Idle,
            Ok(_) => Aged::Retired,
            Err(_) => Aged::InUse,
        }
    }

    /// Makes a retired record vacant, and says whether it is still on the stack. `None` after
    /// shutdown, when the page is not the caller's to free.
    pub(super) fn vacate(&self) -> Option<bool> {
        let old = self.update(|old| (old & SWEPT == 0).then_some(old & LISTED));
        old.ok().map(|old| old & LISTED != 0)
    }

    /// Freezes the record for shutdown. True if it has a live page.
    pub(super) fn sweep(&self) -> bool {
        self.update(|old| Some(old | SWEPT))
            .is_ok_and(|old| old & LIVE != 0)
    }

    /// Leaves the page to its last user. True if it has none, so the caller must free it.
    pub(super) fn orphan(&self) -> bool {
        self.update(|old| Some(old | ORPHANED))
            .is_ok_and(|old| old & RETIRED != 0 || is_empty_page(old))
    }
}
