//! The private half of a port: its wheel, and everything that only its owner may do.

use std::task::Waker;

use super::PortId;
use crate::clock::{Nanos, Tick};
use crate::metrics::Event;
use crate::raw::entry::{Action, Linked, Queued, Ref, Reviewer};
use crate::raw::send::Keeper;
use crate::raw::shard::inbox::{Inbox, Mail};
use crate::raw::shard::wakeup::Promise;
use crate::raw::shard::{INBOX_BATCH, PREFETCH_GROUP};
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
    /// A copy of the endpoint's, to compare with.
    waker: Option<Waker>,
    /// Workers that have been sent entries, and are yet to be alerted.
    to_alert: Vec<Keeper>,
    /// Scratch space, kept to save allocating it.
    mail: Vec<(usize, Mail)>,
    queued: Vec<Ref<Queued>>,
    linked: Vec<Ref<Linked>>,
}

impl PortKeeper {
    pub(crate) fn open(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            id: shared.ports.open(shared),
            wheel: Wheel::with_grid(shared.clock.ticks, WHEEL_SIZE),
            waker: None,
            to_alert: Vec::new(),
            mail: Vec::new(),
            queued: Vec::new(),
            linked: Vec::new(),
        }
    }

    pub(crate) fn id(&self) -> PortId {
        self.id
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
            // Producers always ask for maintenance too. A port has none to do, so it grants that in
            // advance, and is never woken for it.
            maintenance: true,
        };
        let wakeup = &self.shared.ports.endpoint(self.id).wakeup;
        wakeup.promise(plan).0.tick
    }

    /// Makes `waker` the one to wake. False if a producer is still waking the old one.
    fn register(&mut self, waker: &Waker) -> bool {
        if self.waker.as_ref().is_some_and(|it| it.will_wake(waker)) {
            return true;
        }
        // Cloning is user code, so it comes before any change.
        let [new, copy] = [(); 2].map(|()| Some(waker.clone()));
        let Ok(mut slot) = self.shared.ports.endpoint(self.id).waker.try_write() else {
            return false;
        };
        let _old = std::mem::replace(&mut *slot, new);
        drop(slot);
        self.waker = copy;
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
        let mut group = std::mem::take(&mut self.linked);
        while count < most && self.pop_group(now, most - count, &mut group) {
            // Each is reviewed only when its turn comes, so an earlier task can still cancel it.
            for entry in group.drain(..) {
                count += usize::from(self.fire(entry, now, report));
            }
        }
        self.linked = group;
        self.alert_workers();
        count
    }

    /// Moves to `group` up to `most` entries of the first tick that is due, and starts loading them
    /// so that their cache misses overlap. False if none is due.
    fn pop_group(&mut self, mut until: Tick, most: usize, group: &mut Vec<Ref<Linked>>) -> bool {
        while group.len() < most.min(PREFETCH_GROUP) {
            let Some((_, deadline, entry)) = self.wheel.pop_entry(until) else {
                break;
            };
            // One of these may have been reset to a tick that comes before the rest of the wheel.
            until = deadline.tick(self.wheel.ticks());
            group.push(entry);
        }
        group.iter().for_each(Ref::prefetch);
        !group.is_empty()
    }

    /// Reviews an entry whose tick has come. True if that ran a task or woke a sleep.
    fn fire(&mut self, entry: Ref<Linked>, now: Tick, report: &mut impl FnMut(Panic)) -> bool {
        let shared = &self.shared;
        let (recorder, tick) = (&shared.lateness[entry.shard()], entry.word().tick());
        match entry.review(self.reviewer(now), || {}) {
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
        }
    }

    fn reviewer(&self, now: Tick) -> Reviewer {
        let lead = self.shared.ports.lead;
        Reviewer::Port { now, lead }
    }

    /// Withdraws the promise, files the mail, and returns the present tick.
    fn begin_pass(&mut self) -> Tick {
        self.shared.ports.endpoint(self.id).wakeup.begin_pass();
        let id = self.id;
        self.take_mail(|inbox| inbox.take(Some(id)));
        // Read after the mail is taken, so that whatever its sender found near is near here too.
        let clock = &self.shared.clock;
        let now = clock.ticks.floor(clock.now());
        self.file_mail(self.reviewer(now));
        if self.shared.has_reached(Phase::Swept) {
            self.return_all();
        }
        now
    }

    fn take_mail(&mut self, take: impl Fn(&Inbox) -> Mail) {
        let inboxes = self.shared.ports.endpoint(self.id).inboxes.iter();
        let mail = inboxes.map(|inbox| take(inbox)).enumerate();
        self.mail.extend(mail.filter(|(_, mail)| !mail.is_empty()));
    }

    fn file_mail(&mut self, reviewer: Reviewer) {
        while let Some((shard, mut mail)) = self.mail.pop() {
            while !mail.is_empty() {
                // In steps, so that each entry is still in the cache when it is filed.
                mail.take(
                    &self.shared.shards[shard].slab,
                    INBOX_BATCH,
                    &mut self.queued,
                );
                while let Some(entry) = self.queued.pop() {
                    let action = entry.review(reviewer, |_, place| {
                        let linked = self.wheel.remove_index(place);
                        linked.expect("an entry that is linked at a port is in its wheel")
                    });
                    self.carry_out(action);
                }
            }
        }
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
        let slot = self.shared.ports.endpoint(self.id).waker.try_write();
        let waker = slot.ok().and_then(|mut slot| slot.take());
        self.shared.ports.vacate(self.id);
        contain(&self.shared, &mut discard, || drop(waker));
    }
}
