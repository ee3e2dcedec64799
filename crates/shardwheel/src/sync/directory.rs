//! An array that any thread can grow without a lock, and whose items never move.
//!
//! The items are in segments, which are allocated on demand and freed only with the array. Two
//! threads may race to make the same segment. One compare-and-swap publishes it, and the loser
//! frees its own copy and uses the winner's.

use std::marker::PhantomData;
use std::ptr;

use crate::sync::{AcqRel, Acquire, AtomicPtr, IS_LOOM, Relaxed};

/// The length of the first segment. Each later one is twice as long as the last.
const FIRST_LEN: usize = if IS_LOOM { 1 } else { 16 };
const SEGMENTS: usize = if IS_LOOM { 4 } else { 20 };

pub(crate) struct Directory<T> {
    segments: [AtomicPtr<T>; SEGMENTS],
    /// Items are made by one thread, shared, and dropped by another.
    items: PhantomData<std::sync::Arc<T>>,
}

/// The segment that holds `index`, and the offset there.
#[inline]
fn locate(index: usize) -> (usize, usize) {
    let segment = (index / FIRST_LEN + 1).ilog2();
    (segment as usize, index + FIRST_LEN - (FIRST_LEN << segment))
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self {
            segments: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
            items: PhantomData,
        }
    }
}

impl<T> Directory<T> {
    /// The item at `index`, if its segment has been made.
    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        let (segment, offset) = locate(index);
        // Pairs with the publication in `make`.
        let items = self.segments.get(segment)?.load(Acquire);
        if items.is_null() {
            return None;
        }
        // SAFETY: a published segment is longer than `offset`, and lives as long as `self`.
        Some(unsafe { &*items.add(offset) })
    }

    /// The item at `index`, which is made if need be.
    #[inline]
    pub(crate) fn ensure(&self, index: usize) -> &T
    where
        T: Default,
    {
        self.get(index).unwrap_or_else(|| self.make(index))
    }

    #[cold]
    fn make(&self, index: usize) -> &T
    where
        T: Default,
    {
        let (segment, offset) = locate(index);
        let fresh = Box::<[T]>::into_raw((0..FIRST_LEN << segment).map(|_| T::default()).collect());
        // The winner releases its items, and a loser acquires them.
        let published =
            self.segments[segment].compare_exchange(ptr::null_mut(), fresh.cast(), AcqRel, Acquire);
        let items = match published {
            Ok(_) => fresh.cast(),
            Err(winner) => {
                // SAFETY: `fresh` came from a box, and was never shared.
                drop(unsafe { Box::from_raw(fresh) });
                winner
            }
        };
        // SAFETY: as in `get`.
        unsafe { &*items.add(offset) }
    }

    /// Every item up to the first segment that has not been made.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..).map_while(|index| self.get(index))
    }
}

impl<T> Drop for Directory<T> {
    fn drop(&mut self) {
        for (segment, items) in self.segments.iter().enumerate() {
            let items = items.load(Relaxed);
            if !items.is_null() {
                let items = ptr::slice_from_raw_parts_mut(items, FIRST_LEN << segment);
                // SAFETY: `make` made this from a box of that length, and nothing borrows it now.
                drop(unsafe { Box::from_raw(items) });
            }
        }
    }
}
