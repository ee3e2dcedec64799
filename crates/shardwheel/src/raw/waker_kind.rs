//! A waker's vtable, named in one byte, so that a sleep fits in five words.
//!
//! A process has a handful of vtables. Each gets a slot of a table, which is written once and holds
//! nothing but the vtable's address. So the table orders no other memory, and two threads that race
//! for a slot need only agree on who won it.

use std::ptr;
use std::task::{RawWakerVTable, Waker};

use crate::sync::{Gauge, Relaxed};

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
            first.search(address)
        }
    }

    /// Finds or claims a slot for `address`, starting from this one.
    #[cold]
    fn search(self, address: u64) -> Self {
        for distance in 0..=u8::MAX {
            let kind = Self(self.0.wrapping_add(distance));
            if kind == Self::UNKNOWN {
                continue;
            }
            let mut holder = kind.slot().load(Relaxed);
            if holder == EMPTY {
                let claimed = kind
                    .slot()
                    .compare_exchange(EMPTY, address, Relaxed, Relaxed);
                holder = match claimed {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_that_want_one_slot_get_different_kinds_and_keep_them() {
        // No vtable is at an odd address.
        let kinds = [1, 3, 1, 3].map(|address| WakerKind(255).search(address));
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
