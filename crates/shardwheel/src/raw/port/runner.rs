//! Running a port's shards, and dropping the port.
//!
//! The owner repeats these steps. No user code runs under the lock on the drivers.
//!
//! 1. [`PortRef::plan`] promises when the next turn will be.
//! 2. The owner waits until then, or until it is woken.
//! 3. [`PortRef::begin_turn`] files the entries in the inboxes.
//! 4. [`PortRef::fire_batch`] is called until nothing is due.
//!
//! **Dropping a port** is a sweep that keeps pending tasks, since their handles point into the
//! port's pages. Each sleep is ended and woken, and its next poll arms it on the engine. Every
//! other entry is marked dead too, so a later timer is refused, and its caller turns to the engine.
//! If no task was kept, the port closes as an engine does. Otherwise the engine's first worker
//! adopts the port (see `registry`). A hosted port keeps no task.

use std::task::Waker;

use super::{Hosting, PortState};
use crate::clock::{Clock, Nanos, Tick};
use crate::raw::entry::Kind;
use crate::raw::shard::driver::{Driver, EXPIRY_BATCH, FILING_BATCH};
use crate::raw::shard::wakeup::{NextWork, Park, ParkPlanner, Urgency};
use crate::raw::shutdown::{self, SweptTimers};
use crate::raw::{Fired, Panic, Phase, Shared};
use crate::sync::{Arc, Mutex, Relaxed, RwLock, SeqCst, fence, lock, this_thread};

/// The most batches of cascading and of maintenance that one plan does for a shard.
const MAX_BACKGROUND_BATCHES: usize = 16;
/// Once a port is this far behind its clock, its entries count as a backlog for back-pressure.
const FAR_BEHIND: Nanos = Nanos(100_000_000);

/// The part of a port that only its runner touches.
pub(super) struct Shards {
    drivers: Vec<Driver>,
    planner: ParkPlanner,
}

/// The set of a port. Only one thread at a time may fire its timers.
#[derive(Clone)]
pub(crate) struct PortRef(pub(super) Arc<Shared>);

impl PortRef {
    /// Makes a port of `engine`. If the engine has stopped, the port refuses every timer.
    pub(crate) fn open(
        engine: &Arc<Shared>,
        clock: Clock,
        shards: usize,
        hosting: Option<Hosting>,
    ) -> Self {
        let make = |number| {
            // Any thread may open a runtime's port, whereas a loop usually makes its own.
            let owner = if hosting.is_some() { 0 } else { this_thread() };
            let state = PortState {
                hosting,
                engine: Arc::clone(engine),
                number,
                waker: RwLock::new(None),
                shards: Mutex::new(None).into(),
                threads: 0.into(),
                owner: owner.into(),
                ready: 0.into(),
                overdue: 0.into(),
                armed: 0.into(),
            };
            let (shared, drivers) = Driver::for_each_shard(Shared::for_port(state, clock, shards));
            let port = Self(shared);
            if port.0.hosting().is_some() {
                // A hosted port's tick 0 is an instant that the runtime has reached already.
                port.0.fired_up_to(0).advance(Nanos::ZERO);
            }
            *lock(&port.state().shards) = Some(Shards {
                drivers,
                planner: ParkPlanner::default(),
            });
            port
        };
        if engine.is_forked() {
            // In a forked child the port refuses every timer, so it needs no number. The registry
            // must be left alone, since its lock may have been held at the fork.
            return make(0);
        }
        match engine.services().ports.add(make) {
            Ok(port) => port,
            Err(refused) => {
                shutdown::close_port(&refused, &mut crate::raw::discard);
                refused
            }
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }

    pub(crate) fn state(&self) -> &PortState {
        self.0.port().expect("it is the set of a port")
    }

    /// Calls `act` under the lock on the drivers. `None` if the port has closed, or if this process
    /// is a forked child.
    fn with_shards<R>(&self, act: impl FnOnce(&mut Shards) -> R) -> Option<R> {
        if self.0.is_forked() {
            return None;
        }
        let mut shards = lock(&self.state().shards);
        shards.as_mut().map(act)
    }

    /// Makes `waker` the one to wake. False if a caller is still waking the old one.
    pub(crate) fn register(&self, waker: &Waker) -> bool {
        let slot = &self.state().waker;
        if let Ok(registered) = slot.try_read() {
            if registered.as_ref().is_some_and(|old| old.will_wake(waker)) {
                return true;
            }
        }
        // Cloning and dropping a waker run user code, so both are done without the lock.
        let new = waker.clone();
        let Ok(mut registered) = slot.try_write() else {
            return false;
        };
        let old = registered.replace(new);
        drop(registered);
        drop(old);
        true
    }

    /// Does a bounded amount of filing, cascading and maintenance, and promises when the next turn
    /// will be. It fires nothing. `None` if the port has closed.
    pub(crate) fn plan(&self) -> Option<Park> {
        let state = self.state();
        let clock = &self.0.clock;
        let wakeup = self.0.wakeup(0);
        // Reading a runtime's clock runs user code, so it is done before taking the lock.
        let now = clock.now();
        let wakes_for_maintenance = self.may_wake_for_maintenance();
        self.with_shards(|shards| {
            wakeup.begin_pass();
            // With no timer armed, a wake-up for a cancelled one would make a paused clock jump.
            let is_unused = clock.is_following() && state.armed.load(Relaxed) == 0;
            let mut next = NextWork::default();
            let mut has_more = false;
            for driver in &mut shards.drivers {
                // While entries are left from last time, `file_inbox` does not take the inbox.
                has_more |= driver.has_unfiled();
                if driver.file_inbox(FILING_BATCH) {
                    shards.planner.note_arrivals(now);
                }
                if is_unused && driver.len() != 0 {
                    driver.purge(driver.cursor());
                }
                has_more |= driver.has_unfiled();
                has_more |= do_background_work(driver, now);
                next = next.earliest(driver.next_work());
            }

            let is_far_behind = next
                .tick
                .is_some_and(|tick| clock.ticks.start(tick) + FAR_BEHIND < now);
            let overdue: usize = if is_far_behind {
                shards.drivers.iter().map(Driver::len).sum()
            } else {
                0
            };
            state.overdue.store(overdue as u64, Relaxed);

            if has_more {
                let this_tick = clock.ticks.floor(now);
                next.tick = Some(next.tick.map_or(this_tick, |tick| tick.min(this_tick)));
            }
            shards
                .planner
                .plan(wakeup, &clock.ticks, now, next, wakes_for_maintenance)
        })
    }

    /// A paused clock would jump to a wake-up for maintenance, and a test would see that. So a port
    /// whose clock may be paused plans such a wake-up only while the clock is running and there is
    /// much memory to give back.
    fn may_wake_for_maintenance(&self) -> bool {
        const MANY_PAGES: u64 = 32;
        let clock = &self.0.clock;
        if !clock.is_following() {
            return clock.is_system();
        }
        let pages = self.0.shards.iter().map(|shard| shard.slab.page_count());
        pages.sum::<u64>() >= MANY_PAGES && !clock.is_exact()
    }

    /// Files the inboxes, for a turn that runs up to tick `until`. Entries that are pushed later
    /// wait for the next turn, so a task that schedules itself for right now cannot make this turn
    /// endless.
    pub(crate) fn begin_turn(&self, until: Tick) {
        let time = self.0.clock.ticks.start(until);
        self.state().claim_for_this_thread();
        self.with_shards(|shards| {
            self.0.wakeup(0).begin_pass();
            for driver in &mut shards.drivers {
                if driver.file_whole_inbox() {
                    shards.planner.note_arrivals(time);
                }
            }
            self.0.fired_up_to(0).advance(time);
        });
    }

    /// Fires up to `max` timers of the earliest tick that has entries in any shard. False if no
    /// tick up to `until` has any.
    pub(crate) fn fire_batch(&self, until: Tick, max: usize, fired: &mut Fired) -> bool {
        let had_entries = self.with_shards(|shards| {
            let first = shards.drivers.iter().filter_map(Driver::next_slot).min();
            let first = first.filter(|&tick| tick <= until);
            let mut budget = max.min(EXPIRY_BATCH as usize) as u32;
            for driver in &mut shards.drivers {
                driver.expire(first.unwrap_or(until), &mut budget, fired);
            }
            first.is_some()
        });
        had_entries.unwrap_or(false)
    }

    /// Drops the port on its owner's behalf: closes it, or offers it to the engine's first worker.
    pub(crate) fn abandon(&self) {
        if self.0.is_forked() {
            // The timers are the parent's.
            return;
        }
        self.0.enter_phase(Phase::Dropped);
        // Pairs with the fence in `PortState::wake`.
        fence(SeqCst);
        self.state().forget_waker();
        if !self.try_close(&mut |panic| self.0.report(panic)) {
            self.for_each_driver(Driver::shrink);
            let engine = &self.state().engine;
            engine.services().ports.offer(self);
            // If no thread can be started, the tasks wait until a later timer starts the workers.
            let _ = engine.start_workers();
            engine.alert(0, Urgency::Now);
        }
    }

    /// Ends every timer that a dropped port does not keep, and closes the port if no task is left.
    /// False if some task is still pending.
    pub(crate) fn try_close(&self, report: &mut impl FnMut(Panic)) -> bool {
        let kept: &[Kind] = match self.0.hosting() {
            // A task that was written for an async runtime would fail without it.
            Some(_) => &[],
            None => &[Kind::Once, Kind::Repeat],
        };
        let swept = self.with_shards(|shards| {
            // This marks the runner awake. An alert from the sweep then calls no waker, which would
            // be user code under the lock.
            self.0.wakeup(0).begin_pass();
            // SAFETY: pages are vacated under this lock, and orphaned once the shards have gone.
            let swept = unsafe { SweptTimers::sweep(&self.0, kept) };
            for driver in &mut shards.drivers {
                driver.file_whole_inbox();
                driver.purge(driver.cursor());
            }
            swept
        });
        let Some(mut swept) = swept else {
            return true;
        };
        swept.wake_sleeps(report);
        let is_done = swept.kept == 0;
        swept.discard(report);
        if is_done && self.state().engine.services().ports.remove(self) {
            shutdown::close_port(self, report);
        }
        is_done
    }

    /// Lets go of every entry, once a sweep has ended them all.
    pub(in crate::raw) fn close_shards(&self) {
        let shards = lock(&self.state().shards).take();
        if let Some(Shards { drivers, .. }) = shards {
            drivers.into_iter().for_each(Driver::close);
        }
    }

    /// Whether the wheels hold nothing.
    pub(crate) fn is_empty(&self) -> bool {
        self.with_shards(|shards| shards.drivers.iter().all(|driver| driver.len() == 0))
            .unwrap_or(true)
    }
}

/// Cascades and maintains `driver`'s shard, for a bounded time. True if there may be more to do.
fn do_background_work(driver: &mut Driver, now: Nanos) -> bool {
    for _ in 0..MAX_BACKGROUND_BATCHES {
        let has_cascaded = driver.cascade();
        let has_more_to_free = driver.maintain(now);
        if !has_cascaded && !has_more_to_free {
            return false;
        }
    }
    true
}

/// What a manual engine needs, to move its clock from one timer to the next.
impl PortRef {
    pub(crate) fn is_dropped(&self) -> bool {
        self.0.has_reached(Phase::Dropped)
    }

    /// Lends each driver to `act`, which must fire nothing.
    pub(crate) fn for_each_driver(&self, act: impl FnMut(&mut Driver)) {
        self.with_shards(|shards| shards.drivers.iter_mut().for_each(act));
    }

    /// Asks the owner to take a turn at once.
    pub(crate) fn alert(&self) {
        self.0.alert(0, Urgency::Now);
    }
}
