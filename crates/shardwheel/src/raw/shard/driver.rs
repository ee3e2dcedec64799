//! The private half of a shard: its wheel, and everything that only its worker may do.
//!
//! A driver is told the time and has no thread, so real workers, the manual clock and loom all run
//! this same code. It runs no user code, and every step takes a budget.

use crate::clock::NEVER;
use crate::os;
use crate::raw::Chain;
use crate::raw::alloc::reclaim::Reclaimer;
use crate::raw::job::DueTask;
use crate::raw::sleep::Waking;
use crate::raw::{EntryRef, Phase, Shard, Shared};
use crate::raw::{Released, Source, WorkerAction};
use crate::sync::{Arc, Relaxed, SeqCst, fence};
use crate::wheel::{CASCADE_STEP, Levels, SlotId};

/// How many entries are prefetched together. Only prefetches that are issued back to back overlap
/// their walks of the page tables.
const GROUP: usize = 32;

/// What has come due. The wakes must all be made before the driver is used again.
#[derive(Default)]
pub(crate) struct Fired {
    pub(crate) jobs: Vec<DueTask>,
    pub(crate) wakes: Vec<Waking>,
}

impl Fired {
    pub(crate) fn len(&self) -> usize {
        self.jobs.len() + self.wakes.len()
    }
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    index: usize,
    /// Holds `LINKED` on the entry of each key.
    wheel: Levels,
    /// Taken from the inbox and not yet looked at. Holds `QUEUED` on each.
    mail: Chain,
    /// Scratch space for the entries being worked on.
    group: Vec<EntryRef>,
    reclaimer: Reclaimer,
}

impl Driver {
    /// Shares `shared`, and makes the one driver of each of its shards.
    pub(crate) fn for_each_shard(shared: Shared) -> (Arc<Shared>, Vec<Self>) {
        let shared = Arc::new(shared);
        let driver = |index| Self {
            shared: Arc::clone(&shared),
            index,
            wheel: Levels::new(shared.wheel_size, shared.clock.ticks.length().0),
            mail: Chain::default(),
            group: Vec::new(),
            reclaimer: Reclaimer::default(),
        };
        let drivers = (0..shared.shards.len()).map(driver).collect();
        (shared, drivers)
    }

    #[inline]
    pub(crate) fn shard(&self) -> &Shard {
        &self.shared.shards[self.index]
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Sets an empty wheel back to `tick`.
    pub(crate) fn rewind(&mut self, tick: u64) {
        self.wheel.rewind(tick);
    }

    /// The next tick on which the wheel has work.
    pub(crate) fn next_wakeup(&self) -> u64 {
        self.wheel.next_wakeup().unwrap_or(NEVER)
    }

    pub(crate) fn has_mail(&self) -> bool {
        self.mail.len != 0
    }

    /// Begins a pass, unless mail is left from the last, and files up to `budget` entries. True if
    /// there were any.
    pub(crate) fn drain(&mut self, budget: u32) -> bool {
        if !self.has_mail() {
            self.shard().wakeup.begin();
            self.mail = self.shard().inbox.take();
        }
        let had_mail = self.has_mail();
        self.file_mail(budget);
        had_mail
    }

    fn file_mail(&mut self, budget: u32) {
        let (mut group, mut unfired) = (std::mem::take(&mut self.group), Fired::default());
        let (Chain { first, len }, slab) = (self.mail, &self.shard().slab);
        let taken = budget.min(len);
        self.mail = Chain {
            // SAFETY: `mail` holds `QUEUED` on each.
            first: unsafe { slab.follow(first, taken, &mut group) },
            len: len - taken,
        };
        // The inbox is a stack, and this puts the mail back in the order it was sent.
        while let Some(entry) = group.pop() {
            // Only the worker changes `LINKED`. The place is read while the entry is still ours.
            let place = entry.state.load().is_linked().then(|| entry.place.get());
            let verdict = entry
                .state
                .review(Source::Inbox(self.wheel.cursor()), || {});
            if verdict != WorkerAction::Stay
                && let Some(place) = place
                && let Some(moved) = self.wheel.remove(place)
            {
                // SAFETY: the wheel holds `LINKED` on it.
                unsafe { self.shard().slab.entry(moved) }.place.set(place);
            }
            // SAFETY: the verdict is from above. Nothing fires straight from the inbox.
            unsafe { self.carry_out(entry, verdict, &mut unfired) };
        }
        group.shrink_to(2 * crate::raw::PILE as usize);
        self.group = group;
    }

    /// Works on the first slot that tick `now` has reached. False if there is none.
    pub(crate) fn expire(&mut self, now: u64, budget: &mut u32, fired: &mut Fired) -> bool {
        self.wheel
            .advance(now)
            .map(|slot| self.empty(slot, budget, fired))
            .is_some()
    }

    /// Moves some entries down ahead of need. False if none should move yet.
    pub(crate) fn cascade(&mut self, fired: &mut Fired) -> bool {
        let slot = self.wheel.cascade();
        slot.map(|(slot, _)| self.empty(slot, &mut { CASCADE_STEP }, fired))
            .is_some()
    }

    fn empty(&mut self, slot: SlotId, budget: &mut u32, fired: &mut Fired) {
        let (cursor, before) = (self.wheel.cursor(), fired.len());
        let time = self.shared.clock.ticks.start(crate::clock::Tick(cursor));
        while *budget != 0 {
            let mut keys = [0; GROUP];
            let popped = self
                .wheel
                .pop_many(slot, &mut keys[..GROUP.min(*budget as usize)]);
            if popped.is_empty() {
                break;
            }
            *budget -= popped.len() as u32;
            let (mut group, slab) = (std::mem::take(&mut self.group), &self.shard().slab);
            // SAFETY: the wheel held `LINKED` on each.
            group.extend(popped.iter().map(|&key| unsafe { slab.entry(key) }));
            group.iter().for_each(|entry| os::prefetch(entry.as_ptr()));
            for entry in group.drain(..) {
                let verdict = entry
                    .state
                    .review(Source::Wheel(cursor), || self.shared.clock.advance_to(time));
                // SAFETY: the verdict is from the line above.
                unsafe { self.carry_out(entry, verdict, fired) };
            }
            self.group = group;
        }
        self.shared.lateness[self.index].dispatched(
            &self.shared.clock,
            crate::clock::Tick(cursor),
            fired.len() - before,
        );
    }

    /// # Safety
    /// `verdict` came from the last review of `entry`, which is in this shard and not in the wheel
    /// unless it is to stay.
    #[inline(always)]
    unsafe fn carry_out(&mut self, entry: EntryRef, verdict: WorkerAction, fired: &mut Fired) {
        // SAFETY: each arm takes over the reference that its verdict describes.
        unsafe {
            match verdict {
                WorkerAction::Stay => {}
                WorkerAction::File(tick) => {
                    entry.place.set(self.wheel.insert(entry.key.get(), tick))
                }
                WorkerAction::Dispatch => fired.jobs.push(DueTask::new(entry)),
                WorkerAction::Wake => fired.wakes.push(Waking::new(entry)),
                WorkerAction::Leave(Released::Enqueue) => self.reclaimer.hold(entry),
                WorkerAction::Leave(rest) => self.shared.settle(entry, rest),
            }
        }
    }

    /// Gives some memory back, at time `now`. True if there is more to give at once.
    pub(crate) fn maintain(&mut self, now: u64) -> bool {
        let more = self
            .reclaimer
            .maintain(&self.shared, self.index, &mut self.wheel, now);
        let (gauges, in_hand) = (&self.shard().gauges, self.reclaimer.entries(now) as u64);
        gauges.linked.store(self.wheel.len() as u64, Relaxed);
        gauges
            .in_hand
            .store(in_hand + u64::from(self.mail.len), Relaxed);
        more
    }

    /// When [`Self::maintain`] next has something to do, if it has.
    pub(crate) fn next_maintenance(&self) -> Option<u64> {
        self.reclaimer.next_round(&self.wheel)
    }

    /// Lets go of every entry, once shutdown has swept them.
    pub(crate) fn close(mut self) {
        assert!(self.shared.has_reached(Phase::Swept));
        // Pairs with the fence in `Shared::deposit`. Loom cannot see it: the models close a shard only
        // after the sweep's own alert, which fences too.
        fence(SeqCst);
        while self.shared.clear_bin(self.shard()) {}
        self.file_mail(u32::MAX);
        self.mail = self.shard().inbox.close();
        self.file_mail(u32::MAX);
        while self.expire(NEVER, &mut { u32::MAX }, &mut Fired::default()) {}
        self.shard().gauges.linked.store(0, Relaxed);
        // SAFETY: every entry is dead.
        unsafe { self.reclaimer.close(&self.shared) };
    }
}
