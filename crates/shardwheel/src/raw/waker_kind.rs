//! A waker's vtable, named in one byte, so that a sleep fits in five words.
//!
//! A process has a handful of vtables. Each gets a slot of a table, which is written once and holds
//! nothing but the vtable's address. So the table orders no other memory, and two threads that race
//! for a slot need only agree on who won it.

use std::ptr;
use std::task::{RawWakerVTable, Waker};

use crate::sync::{Gauge, GaugeLike, Relaxed};

const EMPTY: u64 = 0;

static VTABLES: [Gauge; 256] = [const { Gauge::new(EMPTY) }; 256];

/// The slot of a vtable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WakerKind(u8);

#[inline(always)]
fn address(vtable: &'static RawWakerVTable) -> u64 {
    ptr::from_ref(vtable).addr() as u64
}

impl WakerKind {
    /// The kind for a vtable that found no room in the table. Its slot stays empty, so it matches
    /// no waker. A sleep with such a waker still works, but is armed afresh at each poll.
    pub(crate) const UNKNOWN: Self = Self(0);

    /// The kind of `vtable`, or [`Self::UNKNOWN`] if the table is full.
    #[inline]
    pub(crate) fn of(vtable: &'static RawWakerVTable) -> Self {
        let address = address(vtable);
        // Vtables often lie side by side. Dividing by their size gives neighbours different slots.
        let first = Self((address / size_of::<RawWakerVTable>() as u64) as u8);
        if first.slot().load(Relaxed) == address {
            first
        } else {
            first.search(&VTABLES, address)
        }
    }

    /// Finds or claims a slot for `address`, starting from this one.
    #[cold]
    fn search(self, table: &[impl GaugeLike; 256], address: u64) -> Self {
        for distance in 0..=u8::MAX {
            let kind = Self(self.0.wrapping_add(distance));
            if kind == Self::UNKNOWN {
                continue;
            }
            let slot = &table[usize::from(kind.0)];
            let mut holder = slot.load(Relaxed);
            if holder == EMPTY {
                holder = match slot.compare_exchange(EMPTY, address, Relaxed, Relaxed) {
                    Ok(_) => address,
                    Err(winner) => winner,
                };
            }
            if holder == address {
                return kind;
            }
        }
        Self::UNKNOWN
    }

    /// Whether `waker` is of this kind.
    #[inline(always)]
    pub(crate) fn matches(self, waker: &Waker) -> bool {
        self.slot().load(Relaxed) == address(waker.vtable())
    }

    #[inline(always)]
    fn slot(self) -> &'static Gauge {
        &VTABLES[usize::from(self.0)]
    }
}

/// A table of its own for a loom model, whose atomics cannot be in a static.
#[cfg(shardwheel_loom)]
#[allow(missing_docs, missing_debug_implementations)]
pub struct ModelVtables([crate::sync::AtomicU64; 256]);

#[cfg(shardwheel_loom)]
#[allow(missing_docs)]
impl ModelVtables {
    pub fn empty() -> Self {
        Self(std::array::from_fn(|_| crate::sync::AtomicU64::new(EMPTY)))
    }

    pub fn search(&self, first: u8, address: u64) -> u8 {
        WakerKind(first).search(&self.0, address).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_that_want_one_slot_get_different_kinds_and_keep_them() {
        // No vtable is at an odd address.
        let kinds = [1, 3, 1, 3].map(|address| WakerKind(255).search(&VTABLES, address));
        assert_ne!(kinds[0], kinds[1]);
        assert_eq!(kinds[..2], kinds[2..]);
        assert!(!kinds.contains(&WakerKind::UNKNOWN));
    }

    #[test]
    fn a_waker_matches_its_own_kind_and_never_the_unknown_one() {
        let waker = Waker::noop();
        assert!(WakerKind::of(waker.vtable()).matches(waker));
        assert!(!WakerKind::UNKNOWN.matches(waker));
    }
}
