//! The private half of a port: its wheel, and everything that only its owner may do.

use std::task::Waker;

use super::{Mailbox, PortId};
use crate::clock::{Nanos, Tick};
use crate::metrics::Event;
use crate::raw::entry::{Action, Linked, Queued, Ref, Reviewer};
use crate::raw::send::Keeper;
use crate::raw::shard::inbox::{Inbox, Mail};
use crate::raw::shard::wakeup::Promise;
use crate::raw::{DueTask, Panic, Phase, Shared, ThreadContext, contain, discard, sleep};
use crate::sync::Arc;
use crate::wheel::Wheel;

/// Slots in each level of the wheel. The first level then spans two batches of the default tick.
const WHEEL_SIZE: usize = 64;

pub(crate) struct PortKeeper {
    shared: Arc<Shared>,
    id: PortId,
    /// Each entry's place is its index here.
    wheel: Wheel<Ref<Linked>>,
    /// A copy of the mailbox's, to compare with.
    waker: Option<Waker>,
    /// Workers that have been sent entries, and are yet to be alerted.
    to_alert: Vec<Keeper>,
    /// Scratch space, kept to save allocating it.
    queued: Vec<Ref<Queued>>,
}

impl PortKeeper {
    pub(crate) fn open(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            id: shared.ports.open(shared),
            wheel: Wheel::with_grid(shared.clock.ticks, WHEEL_SIZE),
            waker: None,
            to_alert: Vec::new(),
            queued: Vec::new(),
        }
    }

    pub(crate) fn id(&self) -> PortId {
        self.id
    }

    fn mailbox(shared: &Shared, id: PortId) -> &Mailbox {
        let mailbox = shared.ports.mailbox(id);
        mailbox.expect("a port has its mailbox until it is dropped")
    }

    /// The tick by which [`Self::run_due`] must be called, unless `waker` is woken first.
    pub(crate) fn next_due(&mut self, waker: &Waker) -> Option<Tick> {
        if self.shared.is_forked() {
            return None;
        }
        let is_registered = self.register(waker);
        let now = self.begin_pass();
        let next = self.next_tick(now);
        self.alert_workers();
        let retry = (!is_registered).then_some(Tick(now.0 + 1));
        let plan = Promise {
            tick: next.into_iter().chain(retry).min(),
            // A port has no maintenance, so it promises that, and is never woken for it.
            maintenance: true,
        };
        let wakeup = &Self::mailbox(&self.shared, self.id).wakeup;
        wakeup.promise(plan).0.tick
    }

    /// Makes `waker` the one to wake. False if a producer is still waking the old one.
    fn register(&mut self, waker: &Waker) -> bool {
        if self.waker.as_ref().is_some_and(|it| it.will_wake(waker)) {
            return true;
        }
        let new = Some(waker.clone());
        let Ok(mut slot) = Self::mailbox(&self.shared, self.id).waker.try_write() else {
            return false;
        };
        let _old = std::mem::replace(&mut *slot, new);
        drop(slot);
        self.waker = Some(waker.clone());
        true
    }

    /// Runs or wakes up to `most` timers that are due, and returns how many.
    ///
    /// The inboxes are taken only once, so what a task schedules waits for the next call.
    pub(crate) fn run_due(&mut self, most: usize, report: &mut impl FnMut(Panic)) -> usize {
        if self.shared.is_forked() {
            return 0;
        }
        let (now, mut count) = (self.begin_pass(), 0);
        let reviewer = self.reviewer(now);
        // One at a time, so that a task can still cancel or reset any that comes after it.
        while count < most {
            let Some(entry) = self.wheel.pop_tick(now) else {
                break;
            };
            let shared = &self.shared;
            let (recorder, tick) = (&shared.lateness[entry.shard()], entry.word().tick());
            let has_fired = match entry.review(reviewer, || {}) {
                Action::Dispatch(job) => {
                    recorder.dispatched(&shared.clock, tick, 1);
                    DueTask::new(job).run_at_port(shared, report)
                }
                Action::Wake(waking) => {
                    recorder.dispatched(&shared.clock, tick, 1);
                    ThreadContext::enter(shared).count(Event::SleepFired);
                    sleep::wake(shared, waking, report);
                    true
                }
                action => {
                    self.carry_out(action);
                    false
                }
            };
            count += usize::from(has_fired);
        }
        self.alert_workers();
        count
    }

    fn reviewer(&self, now: Tick) -> Reviewer {
        let lead = self.shared.ports.lead;
        Reviewer::Port { now, lead }
    }

    /// Withdraws the promise, files the mail, and returns the present tick.
    fn begin_pass(&mut self) -> Tick {
        Self::mailbox(&self.shared, self.id).wakeup.begin_pass();
        self.take_mail(Inbox::take);
        // Read after the mail is taken, so that whatever its sender found near is near here too.
        let clock = &self.shared.clock;
        let now = clock.ticks.floor(clock.now());
        self.file_mail(self.reviewer(now));
        if self.shared.has_reached(Phase::Swept) {
            self.return_all();
        }
        now
    }

    fn take_mail(&mut self, take: fn(&Inbox) -> Mail) {
        let inboxes = &Self::mailbox(&self.shared, self.id).inboxes;
        for (inbox, shard) in inboxes.iter().zip(&self.shared.shards) {
            take(inbox).take(&shard.slab, u32::MAX, &mut self.queued);
        }
    }

    fn file_mail(&mut self, reviewer: Reviewer) {
        /// A burst may leave the scratch space far larger than any usual batch.
        const KEPT: usize = 16 << 10;
        while let Some(entry) = self.queued.pop() {
            // A push that raced with the drop of the slot's last port can land here.
            let is_ours = entry.port() == Some(self.id);
            let reviewer = if is_ours {
                reviewer
            } else {
                Reviewer::DroppedPort
            };
            let action = entry.review(reviewer, |place| {
                let linked = self.wheel.remove_index(place);
                linked.expect("an entry that is linked at a port is in its wheel")
            });
            self.carry_out(action);
        }
        self.queued.shrink_to(KEPT);
    }

    /// The next tick on which the wheel has work.
    fn next_tick(&mut self, now: Tick) -> Option<Tick> {
        if !self.shared.clock.is_following() {
            return self.wheel.next_tick();
        }
        // The clock may jump to the answer, so it must be the deadline of a timer that is pending.
        loop {
            let key = self.wheel.peek()?;
            if let Some(tick) = self.wheel.get(key)?.filed_deadline() {
                return Some(tick);
            }
            let action = self.wheel.remove(key)?.refile(self.reviewer(now));
            self.carry_out(action);
        }
    }

    /// Does what a review asks for, other than firing.
    fn carry_out(&mut self, action: Action) {
        match action {
            Action::File(entry, tick) => {
                let key = self.wheel.insert_tick(entry, tick);
                if let Some(entry) = self.wheel.get(key) {
                    entry.set_place(key.index());
                }
            }
            Action::Forward(entry) => self.shared.forward(entry, &mut self.to_alert),
            Action::Leave(released) => self.shared.dispose(released),
            Action::Dispatch(_) | Action::Wake(_) => unreachable!("only `run_due` fires timers"),
        }
    }

    /// Empties the wheel: ended timers are let go of, and the others become ordinary ones.
    fn return_all(&mut self) {
        let last = self.shared.clock.ticks.floor(Nanos::HORIZON);
        while let Some(entry) = self.wheel.pop_tick(last) {
            self.carry_out(entry.review(Reviewer::DroppedPort, || {}));
        }
    }

    fn alert_workers(&mut self) {
        for worker in self.to_alert.drain(..) {
            self.shared.alert_now(worker);
        }
    }
}

impl Drop for PortKeeper {
    fn drop(&mut self) {
        if self.shared.is_forked() {
            // The timers are the parent's.
            return;
        }
        // The wheel comes first, so that whoever finds an inbox closed finds its entry unlinked.
        self.return_all();
        self.take_mail(Inbox::close);
        self.file_mail(Reviewer::DroppedPort);
        self.alert_workers();
        // If a producer is waking the waker just now, it stays until the slot's next port.
        let slot = Self::mailbox(&self.shared, self.id).waker.try_write();
        let waker = slot.ok().and_then(|mut slot| slot.take());
        self.shared.ports.vacate(self.id);
        contain(&self.shared, &mut discard, || drop(waker));
    }
}
