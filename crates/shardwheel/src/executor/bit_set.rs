//! A set of small numbers that threads add to and take from without a lock.

use std::ops::Range;

use crate::sync::{Acquire, AtomicU64, Directory, Relaxed, Release};

/// An insert releases and a remove acquires, so the thread that removes a number sees everything
/// that was done before the number was inserted. If several threads remove it, exactly one
/// succeeds.
#[derive(Default)]
pub(super) struct BitSet {
    /// The numbers below 64, which is all that most pools need.
    first: AtomicU64,
    /// The words for higher numbers, which are allocated on first use.
    rest: Directory<AtomicU64>,
}

impl BitSet {
    fn word(&self, number: usize) -> &AtomicU64 {
        match number / 64 {
            0 => &self.first,
            index => self.rest.ensure(index - 1),
        }
    }

    pub(super) fn insert(&self, number: usize) {
        self.word(number).fetch_or(1 << (number % 64), Release);
    }

    /// False if `number` was not in the set, or another thread removed it first.
    pub(super) fn remove(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.word(number).fetch_and(!bit, Acquire) & bit != 0
    }

    /// The lowest member in `range`.
    pub(super) fn first(&self, range: Range<usize>) -> Option<usize> {
        let mut from = range.start;
        while from < range.end {
            let bits = self.word(from).load(Relaxed) >> (from % 64);
            if bits != 0 {
                let member = from + bits.trailing_zeros() as usize;
                return if member < range.end {
                    Some(member)
                } else {
                    None
                };
            }
            // Go on from the start of the next word.
            from += 64 - from % 64;
        }
        None
    }

    /// Removes the lowest member in `range`.
    pub(super) fn take(&self, range: Range<usize>) -> Option<usize> {
        loop {
            let lowest = self.first(range.clone())?;
            if self.remove(lowest) {
                return Some(lowest);
            }
        }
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
