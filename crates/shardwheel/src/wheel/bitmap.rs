//! Which slots of a level are occupied.

/// A set of small numbers, with a summary word per 4,096 so that the next member is found quickly.
pub(super) struct Bitmap {
    words: Box<[u64]>,
    /// Bit `n` is set when `words[n]` is not zero.
    summary: Box<[u64]>,
}

impl Bitmap {
    pub(super) fn new(len: usize) -> Self {
        Self {
            words: vec![0; len.div_ceil(64)].into(),
            summary: vec![0; len.div_ceil(64 * 64)].into(),
        }
    }

    pub(super) fn clear(&mut self) {
        self.words.fill(0);
        self.summary.fill(0);
    }

    #[inline]
    pub(super) fn insert(&mut self, index: usize) {
        let word = index / 64;
        self.words[word] |= 1 << (index % 64);
        self.summary[word / 64] |= 1 << (word % 64);
    }

    #[inline]
    pub(super) fn remove(&mut self, index: usize) {
        let word = index / 64;
        self.words[word] &= !(1 << (index % 64));
        if self.words[word] == 0 {
            self.summary[word / 64] &= !(1 << (word % 64));
        }
    }

    /// The first member at or after `from`, wrapping at the end.
    #[inline]
    pub(super) fn next_from(&self, from: usize) -> Option<usize> {
        let rest = self.words[from / 64] >> (from % 64);
        if rest != 0 {
            return Some(from + rest.trailing_zeros() as usize);
        }
        let word = match *self.summary {
            // A ring of up to 4,096 slots needs no loop.
            [0] => return None,
            [only] => {
                let after = (from / 64 + 1) as u32;
                (after + only.rotate_right(after).trailing_zeros()) as usize % 64
            }
            _ => first_set(&self.summary, from / 64 + 1).or_else(|| first_set(&self.summary, 0))?,
        };
        Some(word * 64 + self.words[word].trailing_zeros() as usize)
    }
}

fn first_set(words: &[u64], from: usize) -> Option<usize> {
    let mut mask = u64::MAX << (from % 64);
    for (index, word) in words.iter().enumerate().skip(from / 64) {
        if word & mask != 0 {
            return Some(index * 64 + (word & mask).trailing_zeros() as usize);
        }
        mask = u64::MAX;
    }
    None
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_sorted_set(
            bits in 2..=17u32,
            steps in prop::collection::vec((any::<bool>(), any::<usize>()), 1..100),
        ) {
            let len = 1 << bits;
            let mut bitmap = Bitmap::new(len);
            let mut set = BTreeSet::new();
            for (add, index) in steps {
                let index = index % len;
                let next = set.range(index..).next().or(set.first()).copied();
                prop_assert_eq!(bitmap.next_from(index), next);
                if add {
                    bitmap.insert(index);
                    set.insert(index);
                } else if let Some(next) = next {
                    bitmap.remove(next);
                    set.remove(&next);
                }
            }
        }
    }
}
