//! The word that lets a `TimerId` reach an entry, and keeps a stale one from reaching its next use.
//!
//! An id holds no reference. Comparing its serial number with the entry's and then swapping the
//! state word would not do: in between, the entry could be re-armed with the very same state word
//! (the ABA problem), and a stranger's timer would be cancelled.
//!
//! So the word holds a count of *visitors* beside the serial, much as `Weak::upgrade` uses a
//! count. A visitor adds itself with a compare-and-swap that also checks the serial. Whoever is
//! about to reuse or free the entry first *revokes* the id, which clears the serial, so no new
//! visitor can come. If there are visitors at that moment it does not wait for them. It leaves the
//! entry behind, and the last of them to leave inherits it.
//!
//! A visitor that ends the timer and keeps the entry puts in a new serial as it revokes the old
//! one. Whoever cancels by id is likely to want the next timer's id too, which then costs no atomic
//! write. Until someone asks for that id, no visitor can know the new serial.

use crate::sync::{AcqRel, AtomicU64, Relaxed, yield_now};

/// The serial has the other 56 bits: 22 years of a hundred million ids a second.
const VISITOR_BITS: u32 = 8;
const VISITORS: u64 = (1 << VISITOR_BITS) - 1;

/// Zero while the entry has no serial.
#[derive(Default)]
pub(super) struct IdWord(AtomicU64);

impl IdWord {
    /// The serial, which is taken from `fresh` if there is none yet. The caller has a reference.
    #[inline]
    pub(super) fn serial(&self, fresh: impl FnOnce() -> u64) -> u64 {
        // Whoever uses an id got it from here through the user's own synchronisation.
        let word = match self.0.load(Relaxed) {
            0 => {
                let new = fresh() << VISITOR_BITS;
                match self.0.compare_exchange(0, new, Relaxed, Relaxed) {
                    Ok(_) => new,
                    Err(winner) => winner,
                }
            }
            word => word,
        };
        word >> VISITOR_BITS
    }

    /// Counts the caller as a visitor, if the entry still has this serial.
    #[inline]
    pub(super) fn visit(&self, serial: u64) -> bool {
        let add_visitor = |word: u64| {
            if word >> VISITOR_BITS != serial || word & VISITORS == VISITORS {
                return None;
            }
            Some(word + 1)
        };
        loop {
            match self.0.fetch_update(Relaxed, Relaxed, add_visitor) {
                // The count is full: 255 threads are cancelling this one id. Wait for one to leave.
                Err(word) if word >> VISITOR_BITS == serial => yield_now(),
                outcome => return outcome.is_ok(),
            }
        }
    }

    /// Ends a visit. True if the caller inherits the entry.
    #[inline]
    pub(super) fn leave(&self) -> bool {
        // A word of 1 is one visitor and no serial: the id was revoked, and this visitor is last.
        self.change(|word| word - 1) == 1
    }

    /// Clears any serial. False if there are visitors, who then inherit the entry.
    ///
    /// The caller is the only one left who could ask for the serial.
    #[inline]
    pub(super) fn revoke(&self) -> bool {
        if self.0.load(Relaxed) == 0 {
            return true;
        }
        let before = self.change(|word| word & VISITORS);
        before & VISITORS == 0
    }

    /// [`Self::leave`] and [`Self::revoke`] in one write, for a visitor that has ended the timer.
    /// True if it was the only visitor, and the entry then has `next_serial` for its next timer.
    #[inline]
    pub(super) fn leave_and_renew(&self, next_serial: u64) -> bool {
        let before = self.change(|word| match word & VISITORS {
            1 => next_serial << VISITOR_BITS,
            visitors => visitors - 1,
        });
        before & VISITORS == 1
    }

    /// Changes the word, and returns its old value.
    ///
    /// Whoever ends up with the entry must come after everyone else's use of it, and may be either
    /// a visitor or the revoker. So every change both releases and acquires.
    #[inline]
    fn change(&self, new_word: impl Fn(u64) -> u64) -> u64 {
        let (Ok(old) | Err(old)) = self
            .0
            .fetch_update(AcqRel, Relaxed, |old| Some(new_word(old)));
        old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_serial(serial: u64) -> IdWord {
        let word = IdWord::default();
        assert_eq!(word.serial(|| serial), serial);
        word
    }

    #[test]
    fn only_the_present_serial_is_admitted() {
        let word = with_serial(7);
        assert!(!word.visit(6) && word.visit(7));
        assert_eq!(word.serial(|| 8), 7);
        assert!(!word.leave() && word.revoke() && !word.visit(7));
        assert_eq!(word.serial(|| 8), 8);
    }

    #[test]
    fn the_last_visitor_inherits_a_revoked_entry() {
        let word = with_serial(7);
        assert!(word.visit(7) && word.visit(7));
        assert!(!word.revoke() && !word.visit(7));
        assert_eq!([word.leave(), word.leave()], [false, true]);
        assert!(word.revoke());

        let word = with_serial(7);
        assert!(word.visit(7) && word.visit(7));
        assert!(!word.leave_and_renew(8) && !word.visit(7) && word.leave());
        assert_eq!(word.serial(|| 9), 9);
    }

    #[test]
    fn a_lone_visitor_leaves_the_next_serial() {
        let word = with_serial(7);
        assert!(word.visit(7) && word.leave_and_renew(8) && !word.visit(7));
        assert_eq!(word.serial(|| 9), 8);
        assert!(word.revoke() && !word.visit(8));
    }
}
