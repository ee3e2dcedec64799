//! A small set of places in the program's source, for one thread.

use std::cell::Cell;
use std::panic::Location;
use std::ptr;

const SLOTS: usize = 128;

/// It may forget a place when it is crowded, but never claims one that it was not given.
///
/// A place is known by the address of its `Location`, and may be in either of two slots.
pub(super) struct Sites([Cell<usize>; SLOTS]);

#[inline(always)]
fn address(site: &Location<'_>) -> usize {
    ptr::from_ref(site).addr()
}

#[inline(always)]
fn first_slot(address: usize) -> usize {
    address / align_of::<Location<'_>>() % SLOTS
}

impl Sites {
    pub(super) const fn new() -> Self {
        Self([const { Cell::new(0) }; SLOTS])
    }

    #[inline(always)]
    pub(super) fn contains(&self, site: &Location<'_>) -> bool {
        let address = address(site);
        let slot = first_slot(address);
        self.0[slot].get() == address || self.0[slot ^ 1].get() == address
    }

    pub(super) fn insert(&self, site: &Location<'_>) {
        let address = address(site);
        let slot = first_slot(address);
        if self.0[slot].get() == 0 {
            self.0[slot].set(address);
        } else {
            self.0[slot ^ 1].set(address);
        }
    }

    pub(super) fn clear(&self) {
        for slot in &self.0 {
            slot.set(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_only_what_it_was_given_even_when_two_places_want_one_slot() {
        let places = [*Location::caller(); 2 * SLOTS + 1];
        let rivals = [&places[0], &places[SLOTS], &places[2 * SLOTS]];
        let sites = Sites::new();
        sites.insert(rivals[0]);
        sites.insert(rivals[1]);
        assert_eq!(rivals.map(|site| sites.contains(site)), [true, true, false]);
        sites.clear();
        assert!(!places.iter().any(|site| sites.contains(site)));
    }
}
