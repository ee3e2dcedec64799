//! When a slot is worth sorting.
//!
//! Expiry never needs a slot in order, so only `peek` pays for disorder, by searching. A program
//! that peeks at every step would search the same long slot over and over. `peek` cannot sort it
//! through a shared reference, so it counts its work here, and the wheel's next change sorts the
//! slot once the searches have cost about as much as that will.

use super::rings::SlotId;
use crate::sync::{Gauge, Relaxed};

/// A search of this many nodes is too short to count.
const SHORT: u32 = if cfg!(test) { 2 } else { 32 };

/// Sorting a list costs about as much as reading it this many times.
const SORT_COST: u64 = 4;

/// The fields are atomic only to keep the wheel `Sync`. A lost update delays a sort, and no more.
#[derive(Default)]
pub(super) struct Searches {
    /// Nodes read since the last sort.
    steps: Gauge,
    /// One more than the id of the slot to sort, or zero.
    wanted: Gauge,
}

impl Searches {
    /// Notes a search of `steps` nodes in a slot of `len`.
    pub(super) fn note(&self, slot: SlotId, steps: u32, len: u32) {
        if steps > SHORT {
            let total = self.steps.load(Relaxed) + u64::from(steps);
            self.steps.store(total, Relaxed);
            if total >= SORT_COST * u64::from(len) {
                self.wanted.store(u64::from(slot.0) + 1, Relaxed);
            }
        }
    }

    /// The slot that should be sorted now, if any.
    #[inline(always)]
    pub(super) fn take_wanted(&mut self) -> Option<SlotId> {
        let id = self.wanted.get_mut().checked_sub(1)?;
        *self = Self::default();
        Some(SlotId(id as u32))
    }
}
