//! The private half of a shard: its wheel, and everything that only its runner may do.
//!
//! A driver has no thread, so workers, ports, the manual clock and loom all run this same code. It
//! runs no user code: what comes due is put in a [`Fired`], for the caller to deliver.

use std::mem;

use super::entry_wheel::EntryWheel;
use super::inbox::Mail;
use super::reclaim::Reclaimer;
use super::wakeup::{MAINTENANCE_PERIOD, Park, ParkPlanner};
use super::{INBOX_BATCH, Shard};
use crate::clock::{Nanos, Tick};
use crate::raw::entry::{Action, Queued, Ref, Released, Source, Spare};
use crate::raw::{Fired, Shared};
use crate::sync::{Arc, Relaxed};
use crate::wheel::{CASCADE_STEP, SlotId};

/// The most entries filed, and the most expired, before the runner looks at the clock again. Each
/// step takes some tens of microseconds.
pub(in crate::raw) const MAIL_STEP: u32 = 2 * INBOX_BATCH;
pub(in crate::raw) const EXPIRY_STEP: u32 = 1024;

pub(crate) struct Driver {
    shared: Arc<Shared>,
    index: usize,
    wheel: EntryWheel,
    /// Taken from the inbox and not yet looked at.
    mail: Mail,
    /// The tick that the last pass did not finish expiring up to.
    behind: Option<Tick>,
    planner: ParkPlanner,
    reclaimer: Reclaimer,
    next_round: Nanos,
    is_trimming: bool,
    /// This driver's part of the `linked` gauge.
    published: u64,
    // Scratch space, kept to save allocating it.
    queued: Vec<Ref<Queued>>,
    spares: Vec<Ref<Spare>>,
}

/// The steps of which every runner's work is made.
impl Driver {
    /// Shares `shared`, and makes the one driver of each of its shards.
    pub(crate) fn for_each_shard(shared: Shared) -> (Arc<Shared>, Vec<Self>) {
        let shared = Arc::new(shared);
        let driver = |index| Self {
            shared: Arc::clone(&shared),
            index,
            wheel: EntryWheel::new(&shared, index, shared.wheel_size),
            mail: shared.shards[index].inbox.no_mail(),
            behind: None,
            planner: ParkPlanner::default(),
            reclaimer: Reclaimer::new(&shared, index),
            next_round: Nanos::ZERO,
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

    /// Files up to `most` entries, first taking the inbox unless some are left from last time.
    /// False if there were none.
    pub(in crate::raw) fn file_mail(&mut self, most: u32) -> bool {
        if self.mail.is_empty() {
            self.mail = self.shard().inbox.take();
        }
        let (had_mail, slab) = (self.has_mail(), &self.shared.shards[self.index].slab);
        self.mail.take(slab, most, &mut self.queued);
        while let Some(entry) = self.queued.pop() {
            self.file(entry);
        }
        self.queued.shrink_to(MAIL_STEP as usize);
        had_mail
    }

    /// Files all that was sent before this call.
    pub(crate) fn file_all_mail(&mut self) -> bool {
        let had_rest = self.has_mail() && self.file_mail(u32::MAX);
        self.file_mail(u32::MAX) || had_rest
    }

    pub(in crate::raw) fn has_mail(&self) -> bool {
        !self.mail.is_empty()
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

    /// Files again up to `most` of a slot's entries. True if one of them is due.
    fn refile_slot(&mut self, slot: SlotId, most: u32) -> bool {
        self.wheel.review(slot, most, Source::Early, leave).1
    }

    /// Moves some entries down a level ahead of need. False if none should move yet.
    pub(crate) fn cascade(&mut self) -> bool {
        let slot = self.wheel.levels().rings().cascade();
        (slot.map(|(slot, _)| self.refile_slot(slot, CASCADE_STEP))).is_some()
    }

    /// The first tick on which [`Self::expire`] would have an entry to look at.
    pub(crate) fn next_slot(&self) -> Option<Tick> {
        self.wheel.levels().rings().next_slot().map(Tick)
    }

    /// Fires the timers that are due by `until`, in tick order. Each entry that is looked at costs
    /// one of the `budget`.
    pub(crate) fn expire(&mut self, until: Tick, budget: &mut u32, fired: &mut Fired) {
        while let Some(slot) = (*budget != 0).then(|| self.wheel.advance(until)).flatten() {
            let (cursor, before) = (self.wheel.cursor(), fired.len());
            // A port advances it once for a whole turn.
            if self.shared.port().is_none() {
                (self.shard().fired_up_to).advance(self.shared.clock.ticks.start(cursor));
            }
            let fire = |shared: &Shared, action| match action {
                Action::Dispatch(job) => fired.add_job(job),
                Action::Wake(waking) => fired.add_wake(waking),
                action => leave(shared, action),
            };
            *budget -= self.wheel.review(slot, *budget, Source::Due, fire).0;
            let shared = &self.shared;
            (shared.lateness(self.index)).dispatched(&shared.clock, cursor, fired.len() - before);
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

    /// Gives some memory back at time `now`, and publishes the gauges. True if there is more to
    /// give at once.
    pub(crate) fn maintain(&mut self, now: Nanos) -> bool {
        self.reclaimer.take_request();
        if self.next_round().is_some_and(|at| at <= now) {
            self.next_round = now + MAINTENANCE_PERIOD;
            self.reclaimer.begin_round();
            self.is_trimming = true;
        }
        let more = self.reclaimer.step(&mut self.spares);
        while let Some(spare) = self.spares.pop() {
            match spare.release() {
                // The cache holds only this shard's entries, so there is no need for the inbox.
                Released::Unlink(entry) => self.file(entry),
                released => self.shared.dispose(released),
            }
        }
        self.is_trimming = self.is_trimming && self.wheel.trim();
        self.publish();
        more || self.is_trimming
    }

    fn publish(&mut self) {
        let linked = self.len() as u64;
        let change = linked.wrapping_sub(mem::replace(&mut self.published, linked));
        let Shard { slab, backlog, .. } = self.shard();
        if change != 0 {
            slab.gauges.linked.fetch_add(change, Relaxed);
        }
        backlog.in_hand.store(self.mail.len().into(), Relaxed);
        (backlog.is_behind).store(self.behind.is_some().into(), Relaxed);
    }

    fn next_round(&self) -> Option<Nanos> {
        (self.reclaimer.wants_round() || self.wheel.levels().has_slack()).then_some(self.next_round)
    }

    /// The next tick with work to do, and the time of the next round of maintenance.
    pub(in crate::raw) fn next_work(&self) -> (Option<Tick>, Option<Nanos>) {
        (
            self.wheel.levels().rings().next_wakeup().map(Tick),
            self.next_round(),
        )
    }

    /// Lets go of every entry, once a sweep has ended them all.
    pub(crate) fn close(mut self) {
        self.shared.release_spares_at_close(self.index);
        self.file_all_mail();
        self.mail = self.shard().inbox.close();
        self.file_mail(u32::MAX);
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
    /// Does a bounded step of filing mail and expiring timers, up to the clock's present time. True
    /// if another pass should follow at once.
    ///
    /// No mail is filed while timers are overdue. Otherwise a flood could be filed faster than it
    /// fires, and every timer would be ever later. This way the excess stays in the inbox, where
    /// back-pressure sees it.
    pub(crate) fn pass(&mut self, fired: &mut Fired) -> bool {
        let until = self.behind.take().unwrap_or_else(|| {
            if !self.has_mail() {
                self.shard().wakeup.begin_pass();
            }
            let (had_mail, now) = (self.file_mail(MAIL_STEP), self.shared.clock.now());
            if had_mail {
                self.planner.had_mail(now);
            }
            self.shared.clock.ticks.floor(now)
        });
        let mut budget = EXPIRY_STEP;
        self.expire(until, &mut budget, fired);
        self.behind = (budget == 0).then_some(until);
        budget == 0 || self.has_mail()
    }

    /// Announces that the worker is about to park, until time `latest` at the most. `None` if there
    /// is no time to.
    pub(crate) fn plan_park(&self, latest: Option<Nanos>) -> Option<Park> {
        let (clock, wakeup) = (&self.shared.clock, &self.shard().wakeup);
        let now = clock.now();
        let park = (self.planner).plan(wakeup, &clock.ticks, now, self.next_work(), true);
        let until = park.until.into_iter().chain(latest).min();
        (until.is_none_or(|until| now < until)).then_some(Park { until, ..park })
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
