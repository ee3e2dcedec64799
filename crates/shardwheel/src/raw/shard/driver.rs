//! The private half of a shard: its wheel, and everything that only its worker may do.
//!
//! A driver has no thread, so real workers, the manual clock and loom all run this same code. It
//! runs no user code: what comes due is put in a [`Fired`], for the caller to deliver.

use super::entry_wheel::EntryWheel;
use super::inbox::Mail;
use super::wakeup::{Park, ParkPlanner};
use super::{INBOX_BATCH, Shard};
use crate::clock::{Nanos, Tick};
use crate::metrics::Event;
use crate::raw::alloc::reclaim::{MAINTENANCE_PERIOD, Reclaimer};
use crate::raw::entry::{Action, Linked, Queued, Ref, Released, Reviewer, Spare, Waking};
use crate::raw::send::Keeper;
use crate::raw::{DueTask, Panic, Shared, ThreadContext, sleep};
use crate::sync::{Arc, Relaxed};
use crate::wheel::{CASCADE_STEP, SlotId};

/// The most entries filed, and the most expired, before the worker looks at the clock again. Each
/// step takes some tens of microseconds.
const MAIL_STEP: u32 = 2 * INBOX_BATCH;
const EXPIRY_STEP: u32 = 1024;

/// How much one pass does.
#[derive(Clone, Copy)]
pub(crate) enum Pass {
    /// A bounded step of each kind of work, up to the clock's present time.
    Step,
    /// All the mail, and then the first timers that are due by this tick. A manual clock is moved
    /// to their tick.
    NextDueBy(Tick),
}

/// What has come due. [`Self::wake`] must be called before the driver's next pass.
#[derive(Default)]
pub(crate) struct Fired {
    pub(crate) jobs: Vec<DueTask>,
    wakes: Vec<Ref<Waking>>,
    /// Those that have been sent entries, and are yet to be alerted.
    keepers: Vec<Keeper>,
}

impl Fired {
    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.wakes.is_empty() && self.keepers.is_empty()
    }

    /// Wakes the sleeps that have expired, and the owners of ports that have been handed timers.
    pub(crate) fn wake(&mut self, shared: &Arc<Shared>, report: &mut impl FnMut(Panic)) {
        if !self.wakes.is_empty() {
            let context = ThreadContext::enter(shared);
            context.count_many(Event::SleepFired, self.wakes.len());
        }
        for waking in self.wakes.drain(..) {
            sleep::wake(shared, waking, report);
        }
        for keeper in self.keepers.drain(..) {
            crate::raw::contain(shared, report, || shared.alert_now(keeper));
        }
    }
}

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
    // Scratch space, kept to save allocating it.
    queued: Vec<Ref<Queued>>,
    linked: Vec<Ref<Linked>>,
    spares: Vec<Ref<Spare>>,
}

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
            queued: Vec::new(),
            linked: Vec::new(),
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

    #[inline]
    fn reviewer(&self) -> Reviewer {
        Reviewer::Worker {
            cursor: self.wheel.cursor(),
            lead: self.shared.ports.lead,
        }
    }

    /// Files mail and expires timers. True if another pass should follow at once.
    ///
    /// No mail is filed while timers are overdue. Otherwise a flood could be filed faster than it
    /// fires, and every timer would be ever later. This way the excess stays in the inbox, where
    /// back-pressure sees it.
    pub(crate) fn pass(&mut self, pass: Pass, fired: &mut Fired) -> bool {
        let mut budget = match pass {
            Pass::Step => EXPIRY_STEP,
            Pass::NextDueBy(_) => u32::MAX,
        };
        let until = self.behind.take().unwrap_or_else(|| self.take_mail(pass));
        while let Some(slot) = self.wheel.advance(until) {
            self.empty(slot, &mut budget, fired);
            if budget == 0 {
                self.behind = Some(until);
                return true;
            }
            if matches!(pass, Pass::NextDueBy(_)) && !fired.is_empty() {
                return true;
            }
        }
        !self.mail.is_empty()
    }

    /// Files mail, first taking the inbox unless some is left. Returns the tick to expire up to.
    fn take_mail(&mut self, pass: Pass) -> Tick {
        if self.mail.is_empty() {
            self.shard().wakeup.begin_pass();
            self.mail = self.shard().inbox.take(None);
        }
        let had_mail = !self.mail.is_empty();
        if let Pass::NextDueBy(tick) = pass {
            self.file_mail(u32::MAX);
            return tick;
        }
        self.file_mail(MAIL_STEP);
        let now = self.shared.clock.now();
        if had_mail {
            self.planner.had_mail(now);
        }
        self.shared.clock.ticks.floor(now)
    }

    fn file_mail(&mut self, most: u32) {
        let slab = &self.shared.shards[self.index].slab;
        self.mail.take(slab, most, &mut self.queued);
        while let Some(entry) = self.queued.pop() {
            self.file(entry);
        }
        self.queued.shrink_to(MAIL_STEP as usize);
    }

    /// Files an entry by its present deadline, or unlinks it if its timer has ended.
    #[inline(always)]
    fn file(&mut self, entry: Ref<Queued>) {
        // A port's entry may be linked too, but in another wheel.
        assert!(!entry.word().is_at_port());
        // SAFETY: only this worker links an entry of its shard that is not at a port. And none is
        // out of the wheel in `self.linked`, which `empty` leaves empty.
        let action = entry.review(self.reviewer(), |key, place| unsafe {
            self.wheel.remove(key, place)
        });
        match action {
            Action::File(entry, tick) => self.wheel.insert(entry, tick),
            Action::Leave(released) => self.shared.dispose(released),
            _ => unreachable!("nothing fires straight from the inbox"),
        }
    }

    /// Moves some entries down a level ahead of need. False if none should move yet.
    pub(crate) fn cascade(&mut self, fired: &mut Fired) -> bool {
        let slot = self.wheel.levels().cascade();
        slot.map(|(slot, _)| self.empty(slot, &mut { CASCADE_STEP }, fired))
            .is_some()
    }

    /// Reviews a slot's entries, until it is empty or the budget is spent.
    fn empty(&mut self, slot: SlotId, budget: &mut u32, fired: &mut Fired) {
        let (reviewer, cursor) = (self.reviewer(), self.wheel.cursor());
        let (shared, before) = (&self.shared, fired.jobs.len() + fired.wakes.len());
        let time = shared.clock.ticks.start(cursor);
        loop {
            self.wheel.pop_group(slot, *budget, &mut self.linked);
            if self.linked.is_empty() {
                break;
            }
            *budget -= self.linked.len() as u32;
            for entry in self.linked.drain(..) {
                match entry.review(reviewer, || shared.clock.advance_to(time)) {
                    Action::File(entry, tick) => self.wheel.insert(entry, tick),
                    Action::Dispatch(job) => fired.jobs.push(DueTask::new(job)),
                    Action::Wake(waking) => fired.wakes.push(waking),
                    Action::Forward(entry) => shared.forward(entry, &mut fired.keepers),
                    Action::Leave(released) => shared.dispose(released),
                }
            }
        }
        let count = fired.jobs.len() + fired.wakes.len() - before;
        shared.lateness[self.index].dispatched(&shared.clock, cursor, count);
    }

    /// Sets an empty wheel back to `tick`, after a manual pass that found nothing ever due.
    pub(crate) fn rewind(&mut self, tick: Tick) {
        self.wheel.rewind(tick);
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

        let gauges = &self.shard().gauges;
        gauges
            .linked
            .store(self.wheel.levels().len() as u64, Relaxed);
        gauges.in_hand.store(self.mail.len().into(), Relaxed);
        gauges
            .is_behind
            .store(self.behind.is_some().into(), Relaxed);
        more || self.is_trimming
    }

    fn next_round(&self) -> Option<Nanos> {
        (self.reclaimer.wants_round() || self.wheel.levels().has_slack()).then_some(self.next_round)
    }

    /// Announces that the worker is about to park. `None` if there is no time to.
    pub(crate) fn plan_park(&self) -> Option<Park> {
        let clock = &self.shared.clock;
        self.planner.plan(
            &self.shard().wakeup,
            &clock.ticks,
            clock.now(),
            self.wheel.levels().next_wakeup().map(Tick),
            self.next_round(),
        )
    }

    pub(crate) fn park(&self, park: Park) {
        let until = park.until.map(|at| self.shared.clock.ticks.instant(at));
        self.shard().wakeup.parker.park(park.token, until);
        self.shard().gauges.wakeups.fetch_add(1, Relaxed);
    }

    /// Lets go of every entry, once shutdown has swept them.
    pub(crate) fn close(mut self) {
        self.shared.release_spares_at_close(self.shard());
        self.file_mail(u32::MAX);
        self.mail = self.shard().inbox.close();
        self.file_mail(u32::MAX);
        let reviewer = self.reviewer();
        self.wheel
            .drain(|entry| match entry.review(reviewer, || {}) {
                Action::Leave(released) => self.shared.dispose(released),
                _ => unreachable!("every entry is dead"),
            });
        self.shard().gauges.linked.store(0, Relaxed);
    }
}

#[cfg(shardwheel_loom)]
impl Park {
    /// Whether a park of the first shard's worker would end at once.
    pub(crate) fn is_unparked(&self, shared: &Shared) -> bool {
        shared.shards[0].wakeup.parker.is_unparked(self.token)
    }
}
