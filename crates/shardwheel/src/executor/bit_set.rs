//! A set of small numbers that threads add to and take from without a lock.

use std::ops::Range;

use crate::sync::{Acquire, AtomicU64, Directory, Relaxed, Release};

/// Whoever removes a number sees what was done before it was inserted.
#[derive(Default)]
pub(super) struct BitSet {
    first: AtomicU64,
    rest: Directory<AtomicU64>,
}

impl BitSet {
    fn word(&self, number: usize) -> &AtomicU64 {
        ((number / 64).checked_sub(1)).map_or(&self.first, |it| self.rest.ensure(it))
    }

    pub(super) fn insert(&self, number: usize) {
        self.word(number).fetch_or(1 << (number % 64), Release);
    }

    /// False if it was not there, or another thread removed it first.
    pub(super) fn remove(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.word(number).fetch_and(!bit, Acquire) & bit != 0
    }

    /// The lowest member in `range`.
    pub(super) fn first(&self, range: Range<usize>) -> Option<usize> {
        let mut from = range.start;
        while from < range.end {
            match self.word(from).load(Relaxed) >> (from % 64) {
                0 => from += 64 - from % 64,
                bits => {
                    return Some(from + bits.trailing_zeros() as usize)
                        .filter(|&it| it < range.end);
                }
            }
        }
        None
    }

    /// Removes the lowest member in `range`.
    pub(super) fn take(&self, range: Range<usize>) -> Option<usize> {
        std::iter::from_fn(|| self.first(range.clone())).find(|&it| self.remove(it))
    }
}

#[cfg(test)]
mod tests {
    use super::BitSet;

    #[test]
    fn members_come_out_lowest_first_and_only_from_the_range() {
        let set = BitSet::default();
        for number in [0, 5, 63, 64, 200, 5000] {
            set.insert(number);
        }
        let taken = Vec::from_iter(std::iter::from_fn(|| set.take(5..5000)));
        assert_eq!(taken, [5, 63, 64, 200]);
        assert_eq!([set.first(0..0), set.first(1..9000)], [None, Some(5000)]);
        assert!(set.remove(0) && !set.remove(0));
    }
}
