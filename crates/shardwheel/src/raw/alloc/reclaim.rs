//! A worker's housekeeping: named entries and empty pages wait out a grace period, then are freed.

use std::mem;

use crate::raw::BINS;
use crate::raw::ThreadContext;
use crate::raw::{EntryRef, Grace, Shared};
use crate::sync::{Arc, Relaxed};
use crate::wheel::Levels;

/// The time between rounds, in nanoseconds. An ended timer's page is freed within five.
pub(crate) const MAINTENANCE_PERIOD: u64 = 100_000_000;

/// This many named entries start a grace period without waiting for a round.
const ENTRY_BATCH: usize = 256;
/// The most entries freed in one step. A step also frees at most one page and one wheel block.
const ENTRY_STEP: usize = 2048;
const BIN_STEP: u32 = 64;

#[derive(Default)]
struct Garbage {
    /// Holds `QUEUED`, the only reference, on each.
    entries: Vec<EntryRef>,
    pages: Vec<u32>,
}

impl Garbage {
    fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.pages.is_empty()
    }
}

#[derive(Default)]
pub(in crate::raw) struct Reclaimer {
    fresh: Garbage,
    ripening: Option<(Garbage, Grace)>,
    ripening_since: u64,
    ripe: Garbage,
    /// A page may be empty, or the depot may not be.
    has_slack: bool,
    /// How many more of the depot's bins this round may clear.
    bins_to_clear: u32,
    trimming: bool,
    next_round: u64,
}

impl Reclaimer {
    /// # Safety
    /// The caller hands over `QUEUED`, which is the entry's only reference.
    pub(in crate::raw) unsafe fn hold(&mut self, entry: EntryRef) {
        // The fence that starts the grace period orders this before every later pin.
        entry.serial.store(0, Relaxed);
        self.fresh.entries.push(entry);
    }

    /// How many entries it has to work through. Those that a frozen thread holds up do not count,
    /// since callers are slowed for these.
    pub(in crate::raw) fn entries(&self, now: u64) -> usize {
        let unripe = match &self.ripening {
            Some(_) if now > self.ripening_since + MAINTENANCE_PERIOD => 0,
            Some((garbage, _)) => garbage.entries.len() + self.fresh.entries.len(),
            None => self.fresh.entries.len(),
        };
        unripe + self.ripe.entries.len()
    }

    pub(in crate::raw) fn next_round(&self, wheel: &Levels) -> Option<u64> {
        let waiting = !self.fresh.is_empty() || self.ripening.is_some();
        (waiting || self.has_slack || wheel.has_slack()).then_some(self.next_round)
    }

    /// Does one step. True if another should follow at once.
    pub(in crate::raw) fn maintain(
        &mut self,
        shared: &Arc<Shared>,
        shard: usize,
        wheel: &mut Levels,
        now: u64,
    ) -> bool {
        let shard = &shared.shards[shard];
        self.has_slack |= shard.take_slack_report();
        let round = self.next_round(wheel).is_some_and(|at| at <= now);
        if round {
            self.next_round = now + MAINTENANCE_PERIOD;
            if self.has_slack {
                self.has_slack = shard.slab.age(&mut self.fresh.pages);
                self.bins_to_clear = BINS + 1;
            }
            self.trimming = true;
        }
        if (round || self.fresh.entries.len() >= ENTRY_BATCH) && self.ripe.is_empty() {
            self.ripen(shared, now);
        }

        for _ in 0..self.bins_to_clear.min(BIN_STEP) {
            self.bins_to_clear -= 1;
            if !shared.clear_bin(shard) {
                self.bins_to_clear = 0;
                break;
            }
            // Only a depot that has been empty reports itself again.
            self.has_slack |= self.bins_to_clear == 0;
        }
        self.trimming = self.trimming && wheel.trim();
        let keep = self.ripe.entries.len().saturating_sub(ENTRY_STEP);
        // SAFETY: a grace period has passed since each was put in `fresh`.
        unsafe {
            free_entries(shared, self.ripe.entries.drain(keep..));
            if let Some(page) = self.ripe.pages.pop() {
                shard.slab.vacate(page);
            }
        }
        if self.ripe.is_empty() {
            self.ripe = Garbage::default();
        }
        self.trimming || !self.ripe.is_empty() || self.bins_to_clear != 0
    }

    fn ripen(&mut self, shared: &Arc<Shared>, now: u64) {
        let mut context = ThreadContext::enter(shared);
        if self.ripening.is_none() && !self.fresh.is_empty() {
            self.ripening_since = now;
            self.ripening = Some((mem::take(&mut self.fresh), Grace::start(context.epoch())));
        }
        if let Some((ripe, _)) = self
            .ripening
            .take_if(|(_, grace)| grace.is_over(context.epoch()))
        {
            self.ripe = ripe;
        }
    }

    /// Frees the entries at once. Retired pages are left to shutdown.
    ///
    /// # Safety
    /// The entries are dead, so none will be reused, and a stale id finds it harmless.
    pub(in crate::raw) unsafe fn close(self, shared: &Shared) {
        let ripening = self
            .ripening
            .map(|(garbage, _)| garbage)
            .unwrap_or_default();
        for garbage in [self.fresh, ripening, self.ripe] {
            // SAFETY: the caller's promise.
            unsafe { free_entries(shared, garbage.entries) };
        }
    }
}

/// # Safety
/// The entries were given to [`Reclaimer::hold`], and no id can reach their next use.
unsafe fn free_entries(shared: &Shared, entries: impl IntoIterator<Item = EntryRef>) {
    for entry in entries {
        entry.state.unname();
        // SAFETY: that gave up the only reference.
        unsafe { shared.free(entry) };
    }
}
