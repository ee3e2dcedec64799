//! What a slab knows of one page, in one atomic word: its free list and its stage of life.
//!
//! The word is in the slab's slot and not in the page, so it outlives the page. A thread can
//! therefore try to take a free list without knowing that the page is still there. There is no ABA
//! problem, because a list is only ever added to or taken whole, and the word holds both its ends.
//!
//! ```text
//! vacant ──publish──► live ──age──► live and idle ──age──► retired ──vacate──► vacant
//!                      ▲                 │ take
//!                      └─────────────────┘
//! ```
//!
//! A sweep adds three more flags, in this order:
//!
//! 1. `CLOSED` stops `publish`. A dropped port that keeps its tasks goes no further for now.
//! 2. `SWEPT` stops every change in the diagram, so the page stays while the sweep walks it.
//! 3. `ORPHANED` leaves the page to be freed by whoever completes its free list.
//!
//! **The last entry against orphaning.** Both change this word. If the entry is given back first,
//! `orphan` finds the page empty. Otherwise `give` finds `ORPHANED`. So exactly one frees the page.

use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed};

const FIELD_BITS: u32 = 12;
const FIELD: u64 = (1 << FIELD_BITS) - 1;
/// The first three fields are a `FreeList`. The fourth is the page's capacity.
const LIST: u64 = (1 << (3 * FIELD_BITS)) - 1;
/// The slot has a page, whose entries can be taken.
const LIVE: u64 = 1 << 48;
/// The page is waiting out a grace period, and nobody can get an entry from it.
const RETIRED: u64 = 1 << 49;
/// The slot is on the slab's stack of pages with free entries, or about to be.
const LISTED: u64 = 1 << 50;
/// The driver has seen the page empty, and nobody has used it since.
const IDLE: u64 = 1 << 51;
/// Shutdown's sweep has reached the slot, so only shutdown may free the page.
const SWEPT: u64 = 1 << 52;
/// No driver is left, so whoever gives back the page's last entry frees the page.
const ORPHANED: u64 = 1 << 53;
/// The slot gets no new page.
const CLOSED: u64 = 1 << 54;

/// Free entries of one page, by their offsets. Each but the last is linked to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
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

fn capacity(word: u64) -> u32 {
    field(word, 3)
}

/// How many entries must be free before the page is offered to callers. A caller that took each
/// entry as soon as it was freed would trade the stack's cache line with the pool for every timer.
fn min_listed(word: u64) -> u32 {
    capacity(word) / 8
}

/// Whether there is a live page, none of whose entries is in use.
fn is_empty_page(word: u64) -> bool {
    word & LIVE != 0 && FreeList::unpack(word).len == capacity(word)
}

/// What follows from giving entries back.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Given {
    /// The caller must put the slot on the stack of pages with free entries.
    pub(super) must_list: bool,
    /// No entry of the page is in use.
    pub(super) emptied: bool,
    /// The engine has shut down, so no driver will free the page.
    pub(super) orphaned: bool,
}

/// What a thread found in a slot that it popped from the stack.
#[derive(Debug, PartialEq)]
pub(super) enum Taken {
    Entries {
        list: FreeList,
        capacity: u32,
    },
    /// The page has been freed. The caller must put the slot on the stack of vacant ones.
    Vacant,
    /// The page is retired, or shutdown has swept it.
    Nothing,
}

/// What the driver found during maintenance.
#[derive(Debug, PartialEq)]
pub(super) enum Aged {
    InUse,
    /// The page is empty, and will be retired next time unless it is used before then.
    Idle,
    /// The caller must free the page after a grace period.
    Retired,
}

/// What follows from vacating a slot.
#[derive(Debug, PartialEq)]
pub(super) enum Vacated {
    /// The caller frees the page, and puts the slot on the stack of vacant ones.
    Unlisted,
    /// The caller frees the page. The slot is still on the stack of pages with free entries, and
    /// whoever pops it from there moves it to the stack of vacant ones.
    Listed,
    /// Shutdown has begun, and will free the page itself.
    Swept,
}

#[derive(Default)]
pub(super) struct PageState(AtomicU64);

impl PageState {
    /// Every change may hand over entries or the page itself, so each releases and acquires.
    #[inline]
    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64> {
        self.0.fetch_update(AcqRel, Relaxed, change)
    }

    /// The capacity of the page, if there is one that a pinned thread may look into.
    #[inline]
    pub(super) fn live_capacity(&self) -> Option<u32> {
        // Acquires the page's address and contents from `publish`.
        let word = self.0.load(Acquire);
        if word & LIVE != 0 {
            Some(capacity(word))
        } else {
            None
        }
    }

    /// Makes a vacant slot live, with every entry taken. False once the slot is closed.
    pub(super) fn publish(&self, capacity: u32) -> bool {
        let live = LIVE | u64::from(capacity) << (3 * FIELD_BITS);
        let unless_closed = |old| if old & CLOSED == 0 { Some(live) } else { None };
        self.update(unless_closed).is_ok()
    }

    /// Puts `list` in front of the free list. `link` points its tail at the given offset.
    #[inline]
    pub(super) fn give(&self, list: FreeList, link: impl Fn(u32)) -> Given {
        let mut new = 0;
        let (Ok(old) | Err(old)) = self.update(|old| {
            let rest = FreeList::unpack(old);
            debug_assert!(old & LIVE != 0 && list.len + rest.len <= capacity(old));
            link(rest.head);
            let joined = FreeList {
                head: list.head,
                tail: if rest.len == 0 { list.tail } else { rest.tail },
                len: list.len + rest.len,
            };
            let listed = if joined.len >= min_listed(old) {
                LISTED
            } else {
                0
            };
            new = old & !LIST | joined.pack() | listed;
            Some(new)
        });
        Given {
            must_list: old & LISTED == 0 && new & LISTED != 0,
            emptied: is_empty_page(new),
            orphaned: old & ORPHANED != 0,
        }
    }

    /// Takes the whole free list of a slot that the caller has popped from the stack.
    pub(super) fn take(&self) -> Taken {
        let take_list = |old| {
            if old & SWEPT != 0 {
                return None;
            }
            Some(old & !(LIST | LISTED | IDLE))
        };
        match self.update(take_list) {
            Ok(old) if old & LIVE != 0 => Taken::Entries {
                list: FreeList::unpack(old),
                capacity: capacity(old),
            },
            Ok(old) if old & RETIRED == 0 => Taken::Vacant,
            _ => Taken::Nothing,
        }
    }

    /// Retires the page if it was empty last time too, and has not been used between.
    pub(super) fn age(&self) -> Aged {
        let aged = self.update(|old| {
            if !is_empty_page(old) || old & SWEPT != 0 {
                None
            } else if old & IDLE == 0 {
                Some(old | IDLE)
            } else {
                Some(old & (LISTED | CLOSED) | RETIRED)
            }
        });
        match aged {
            Ok(old) if old & IDLE == 0 => Aged::Idle,
            Ok(_) => Aged::Retired,
            Err(_) => Aged::InUse,
        }
    }

    /// Makes a retired slot vacant.
    pub(super) fn vacate(&self) -> Vacated {
        let vacate = |old| {
            if old & SWEPT != 0 {
                return None;
            }
            Some(old & (LISTED | CLOSED))
        };
        match self.update(vacate) {
            Ok(old) if old & LISTED == 0 => Vacated::Unlisted,
            Ok(_) => Vacated::Listed,
            Err(_) => Vacated::Swept,
        }
    }

    /// Closes the slot, and marks it `SWEPT` too if the sweep `is_final`. Returns the capacity of
    /// its page, if it has a live one.
    pub(super) fn sweep(&self, is_final: bool) -> Option<u32> {
        let flags = if is_final { CLOSED | SWEPT } else { CLOSED };
        let (Ok(old) | Err(old)) = self.update(|old| Some(old | flags));
        if old & LIVE != 0 {
            Some(capacity(old))
        } else {
            None
        }
    }

    /// Leaves the page to its last user. True if the page has no user, so the caller must free it.
    pub(super) fn orphan(&self) -> bool {
        self.update(|old| Some(old | ORPHANED))
            .is_ok_and(|old| old & RETIRED != 0 || is_empty_page(old))
    }
}

#[cfg(test)]
mod tests;
