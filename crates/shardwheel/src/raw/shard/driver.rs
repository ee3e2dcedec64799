//! The private half of a shard: its wheel, and everything that only its runner may do.
//!
//! A driver has no thread, so workers, ports, the manual clock and loom all run this same code. It
//! runs no user code: what comes due is put in a [`Fired`], for the runner to deliver.
//!
//! To *review* an entry is to read its state word and decide whether to file it, fire it or let go
//! of it. `entry::state` makes that decision, and argues its races against resets and cancels.

use std::mem;

use super::entry_wheel::EntryWheel;
use super::inbox::InboxEntries;
use super::reclaim::Reclaimer;
use super::wakeup::{MAINTENANCE_PERIOD, NextWork, Park, ParkPlanner};
use super::{INBOX_BATCH, Shard};
use crate::clock::{Nanos, Tick};
use crate::raw::entry::{Action, Queued, Ref, Released, Source, Spare};
use crate::raw::{Fired, Shared};
use crate::sync::{Arc, Relaxed};
use crate::wheel::{CASCADE_BATCH, SlotId};

/// The most entries filed before the runner reads the clock again: some tens of microseconds.
pub(in crate::raw) const FILING_BATCH: u32 = 2 * INBOX_BATCH;
/// The most entries expired before the runner reads the clock again, which takes about as long.
pub(in crate::raw) const EXPIRY_BATCH: u32 = 1024;

pub(crate) struct Driver {
    shared: Arc<Shared>,
    index: usize,
    wheel: EntryWheel,
    /// Entries that were taken from the inbox, and have not been reviewed yet.
    unfiled: InboxEntries,
    /// If the last pass ran out of budget, the tick that it was expiring timers up to.
    behind_until: Option<Tick>,
    planner: ParkPlanner,
    reclaimer: Reclaimer,
    /// Maintenance does not begin again before this time.
    earliest_maintenance: Nanos,
    /// The present maintenance is still freeing the wheel's unused memory.
    is_trimming: bool,
    /// What this driver has added to the `linked` gauge, which ports share with their engine.
    published: u64,
    // Scratch space, kept to save allocating it.
    queued: Vec<Ref<Queued>>,
    spares: Vec<Ref<Spare>>,
}

/// The operations that every kind of runner uses.
impl Driver {
    /// Puts `shared` in an `Arc`, and makes the one driver of each of its shards.
    pub(crate) fn for_each_shard(shared: Shared) -> (Arc<Shared>, Vec<Self>) {
        let shared = Arc::new(shared);
        let driver = |index| Self {
            shared: Arc::clone(&shared),
            index,
            wheel: EntryWheel::new(&shared, index, shared.wheel_size),
            unfiled: shared.shards[index].inbox.no_entries(),
            behind_until: None,
            planner: ParkPlanner::default(),
            reclaimer: Reclaimer::new(&shared, index),
            earliest_maintenance: Nanos::ZERO,
            is_trimming: false,
            published: 0,
            queued: Vec::new(),
            spares: Vec::new(),
        };
        let drivers = (0..shared.shards.len()).map(driver).collect();
        (shared, drivers)
    }

    /// Which shard this is.
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    #[inline]
    fn shard(&self) -> &Shard {
        &self.shared.shards[self.index]
    }

    /// Files up to `max` entries. It takes the inbox first, unless entries are left from last time.
    /// False if there was nothing to file.
    pub(in crate::raw) fn file_inbox(&mut self, max: u32) -> bool {
        if self.unfiled.is_empty() {
            self.unfiled = self.shard().inbox.take();
        }
        let had_entries = self.has_unfiled();
        let slab = &self.shared.shards[self.index].slab;
        self.unfiled.take(slab, max, &mut self.queued);
        while let Some(entry) = self.queued.pop() {
            self.file(entry);
        }
        self.queued.shrink_to(FILING_BATCH as usize);
        had_entries
    }

    /// Files every entry that was pushed before this call. False if there was none.
    pub(crate) fn file_whole_inbox(&mut self) -> bool {
        let had_leftovers = self.has_unfiled();
        if had_leftovers {
            self.file_inbox(u32::MAX);
        }
        let had_new_entries = self.file_inbox(u32::MAX);
        had_leftovers || had_new_entries
    }

    /// Whether entries that were taken from the inbox are still waiting to be filed.
    pub(in crate::raw) fn has_unfiled(&self) -> bool {
        !self.unfiled.is_empty()
    }

    /// Files an entry by its present deadline, or unlinks it if its timer has ended.
    #[inline(always)]
    fn file(&mut self, entry: Ref<Queued>) {
        // SAFETY: only this driver links an entry of its shard, and between calls each that it has
        // linked is in the wheel.
        let action = entry.review(self.wheel.cursor(), |key, place| unsafe {
            self.wheel.remove(key, place)
        });
        self.refile(action);
    }

    /// Carries out a review that could not fire its entry.
    #[inline(always)]
    fn refile(&mut self, action: Action) {
        match action {
            Action::File(entry, tick) => self.wheel.insert(entry, tick),
            action => leave(&self.shared, action),
        }
    }

    /// Files again up to `max` of a slot's entries. True if any of them is due.
    fn refile_slot(&mut self, slot: SlotId, max: u32) -> bool {
        self.wheel.review(slot, max, Source::Early, leave).has_due
    }

    /// Moves some entries down a level ahead of need. False if none should move yet.
    pub(crate) fn cascade(&mut self) -> bool {
        let Some((slot, _)) = self.wheel.levels().rings().cascade() else {
            return false;
        };
        self.refile_slot(slot, CASCADE_BATCH);
        true
    }

    /// The first tick on which [`Self::expire`] would have an entry to review.
    pub(crate) fn next_slot(&self) -> Option<Tick> {
        self.wheel.levels().rings().next_slot().map(Tick)
    }

    /// Fires the timers that are due by `until`, in tick order. Each entry that is reviewed takes
    /// one from the `budget`.
    pub(crate) fn expire(&mut self, until: Tick, budget: &mut u32, fired: &mut Fired) {
        while *budget != 0 {
            let Some(slot) = self.wheel.advance(until) else {
                break;
            };
            let cursor = self.wheel.cursor();
            let fired_before = fired.len();
            // A port advances `fired_up_to` itself, once for a whole turn.
            if self.shared.port().is_none() {
                let time = self.shared.clock.ticks.start(cursor);
                self.shard().fired_up_to.advance(time);
            }
            let fire = |shared: &Shared, action| match action {
                Action::Dispatch(job) => fired.add_job(job),
                Action::Wake(waking) => fired.add_wake(waking),
                action => leave(shared, action),
            };
            *budget -= self.wheel.review(slot, *budget, Source::Due, fire).count;
            let lateness = self.shared.lateness(self.index);
            lateness.dispatched(&self.shared.clock, cursor, fired.len() - fired_before);
        }
    }

    /// Whether a pending timer is due by `tick`. None fires, so that a manual clock can be moved to
    /// that tick first.
    pub(crate) fn has_due(&mut self, tick: Tick) -> bool {
        while let Some(slot) = self.wheel.advance(tick) {
            if self.refile_slot(slot, self.wheel.levels().slot_len(slot)) {
                return true;
            }
        }
        false
    }

    /// Lets go of every entry whose timer has ended, and sets the wheel back to tick `cursor`.
    pub(crate) fn purge(&mut self, cursor: Tick) {
        self.refile_all(cursor, |_| ());
    }

    /// Moves the entries to a wheel that suits their number. A dropped port may wait for a few
    /// timers for hours, and a wheel of the usual size takes tens of KiB.
    pub(in crate::raw) fn shrink(&mut self) {
        let size = self.len().max(8).min(self.shared.wheel_size);
        let smaller = EntryWheel::new(&self.shared, self.index, size);
        self.refile_all(self.cursor(), |wheel| *wheel = smaller);
    }

    /// Empties the wheel, lends it to `change`, and files the pending timers from tick `cursor` on.
    fn refile_all(&mut self, cursor: Tick, change: impl FnOnce(&mut EntryWheel)) {
        let mut pending = Vec::new();
        self.wheel
            .drain(|entry| match entry.review(Source::Early, cursor) {
                Action::Leave(released) => self.shared.dispose(released),
                action => pending.push(action),
            });
        change(&mut self.wheel);
        self.wheel.rewind(cursor);
        for action in pending {
            self.refile(action);
        }
    }

    /// The tick that the wheel has got to.
    pub(crate) fn cursor(&self) -> Tick {
        self.wheel.cursor()
    }

    /// How many entries are in the wheel.
    pub(in crate::raw) fn len(&self) -> usize {
        self.wheel.levels().len()
    }

    /// Does one batch of maintenance, if any is due at time `now`, and publishes the gauges. True
    /// if another batch should follow at once.
    pub(crate) fn maintain(&mut self, now: Nanos) -> bool {
        self.reclaimer.take_request();
        if self.next_maintenance().is_some_and(|at| at <= now) {
            self.earliest_maintenance = now + MAINTENANCE_PERIOD;
            self.reclaimer.begin_maintenance();
            self.is_trimming = true;
        }
        let has_more = self.reclaimer.free_batch(&mut self.spares);
        while let Some(spare) = self.spares.pop() {
            match spare.release() {
                // The cache holds only this shard's entries, so this driver can unlink the entry
                // here, with no trip through the inbox.
                Released::Unlink(entry) => self.file(entry),
                released => self.shared.dispose(released),
            }
        }
        if self.is_trimming {
            self.is_trimming = self.wheel.trim();
        }
        self.publish();
        has_more || self.is_trimming
    }

    /// Updates the gauges that statistics, routing and back-pressure read.
    fn publish(&mut self) {
        let linked = self.len() as u64;
        let change = linked.wrapping_sub(mem::replace(&mut self.published, linked));
        let Shard { slab, backlog, .. } = self.shard();
        if change != 0 {
            slab.gauges.linked.fetch_add(change, Relaxed);
        }
        backlog.unfiled.store(self.unfiled.len().into(), Relaxed);
        backlog
            .is_behind
            .store(self.behind_until.is_some().into(), Relaxed);
    }

    /// When maintenance is next due. `None` if there is no memory to give back.
    fn next_maintenance(&self) -> Option<Nanos> {
        let has_work = self.reclaimer.wants_maintenance() || self.wheel.levels().has_slack();
        if has_work {
            Some(self.earliest_maintenance)
        } else {
            None
        }
    }

    pub(in crate::raw) fn next_work(&self) -> NextWork {
        NextWork {
            tick: self.wheel.levels().rings().next_wakeup().map(Tick),
            maintenance: self.next_maintenance(),
        }
    }

    /// Lets go of every entry, once a sweep has ended them all.
    pub(crate) fn close(mut self) {
        self.shared.release_spares_at_close(self.index);
        self.file_whole_inbox();
        self.unfiled = self.shard().inbox.close();
        self.file_inbox(u32::MAX);
        self.purge(Tick(0));
        assert_eq!(self.len(), 0, "every entry is dead");
        self.publish();
    }
}

/// Carries out a review that neither filed nor fired its entry.
#[inline(always)]
fn leave(shared: &Shared, action: Action) {
    let Action::Leave(released) = action else {
        unreachable!("only `expire` fires timers");
    };
    shared.dispose(released);
}

/// How a worker runs its shard.
impl Driver {
    /// Files one batch of entries and expires one batch of timers, up to the clock's present time.
    /// True if another pass should follow at once.
    ///
    /// Nothing is filed while timers are overdue. Otherwise a flood could be filed faster than it
    /// fires, and every timer would be ever later. This way the excess stays in the inbox, where
    /// back-pressure sees it.
    pub(crate) fn pass(&mut self, fired: &mut Fired) -> bool {
        let until = if let Some(until) = self.behind_until.take() {
            until
        } else {
            // A pass that files leftovers does not take the inbox, so it must not withdraw
            // what callers have asked for.
            if !self.has_unfiled() {
                self.shard().wakeup.begin_pass();
            }
            let had_entries = self.file_inbox(FILING_BATCH);
            let now = self.shared.clock.now();
            if had_entries {
                self.planner.note_arrivals(now);
            }
            self.shared.clock.ticks.floor(now)
        };
        let mut budget = EXPIRY_BATCH;
        self.expire(until, &mut budget, fired);
        self.behind_until = if budget == 0 { Some(until) } else { None };
        budget == 0 || self.has_unfiled()
    }

    /// Announces that the worker is about to park, until time `latest` at most. `None` if the next
    /// pass is due already.
    pub(crate) fn plan_park(&self, latest: Option<Nanos>) -> Option<Park> {
        let clock = &self.shared.clock;
        let wakeup = &self.shard().wakeup;
        let now = clock.now();
        let park = self
            .planner
            .plan(wakeup, &clock.ticks, now, self.next_work(), true);
        let until = park.until.into_iter().chain(latest).min();
        if until.is_some_and(|until| until <= now) {
            return None;
        }
        Some(Park { until, ..park })
    }

    pub(crate) fn park(&self, park: Park) {
        let until = park.until.map(|at| self.shared.clock.ticks.instant(at));
        self.shard().wakeup.parker.park(park.token, until);
        self.shard().slab.gauges.wakeups.fetch_add(1, Relaxed);
    }
}

impl Park {
    /// Whether the runner of the first shard has been unparked since it announced this wait.
    pub(crate) fn is_unparked(&self, shared: &Shared) -> bool {
        shared.shards[0].wakeup.parker.is_unparked(self.token)
    }
}
