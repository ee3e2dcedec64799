//! Running a port's shards, and dropping the port.
//!
//! The owner goes round [`PortRef::plan`], a wait, [`PortRef::begin_turn`], and [`PortRef::step`]
//! until nothing is due. No user code runs under the lock on the drivers.
//!
//! **Dropping a port** is a sweep that keeps pending tasks, since their handles point into the
//! port's pages. Each sleep is ended and woken, and its next poll arms it on the engine. Every
//! other entry is dead too, so a later timer is refused, and its caller turns to the engine. If no
//! task was kept, the port closes as an engine does. Otherwise the engine's first worker *adopts*
//! it, and tries again whenever the wheels are empty. A hosted port keeps no task.

use std::mem;
use std::task::Waker;

use super::{Hosting, PortState};
use crate::clock::{Clock, Nanos, Tick};
use crate::raw::entry::Kind;
use crate::raw::shard::driver::{Driver, EXPIRY_STEP, MAIL_STEP};
use crate::raw::shard::wakeup::{Park, ParkPlanner, Urgency};
use crate::raw::shutdown::{self, SweptTimers};
use crate::raw::{Fired, Panic, Phase, Shared};
use crate::sync::{Arc, Mutex, Relaxed, RwLock, SeqCst, fence, lock, this_thread};

/// The most steps of cascading and of maintenance that one plan does for a shard.
const CHORES: usize = 16;
/// A port that is this far behind slows the threads that flood it.
const FAR_BEHIND: Nanos = Nanos(100_000_000);

pub(super) struct Shards {
    drivers: Vec<Driver>,
    planner: ParkPlanner,
}

/// The set of a port. Only one thread at a time may fire its timers.
#[derive(Clone)]
pub(crate) struct PortRef(pub(super) Arc<Shared>);

impl PortRef {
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
                live: 0.into(),
            };
            let (shared, drivers) = Driver::for_each_shard(Shared::for_port(state, clock, shards));
            let port = Self(shared);
            if port.0.hosting().is_some() {
                // A runtime's ticks count from one that it has reached.
                port.0.fired_up_to(0).advance(Nanos::ZERO);
            }
            *lock(&port.state().shards) = Some(Shards {
                drivers,
                planner: ParkPlanner::default(),
            });
            port
        };
        if engine.is_forked() {
            // It refuses every timer, and a lock may have been held at the fork.
            return make(0);
        }
        engine.services().ports.add(make).unwrap_or_else(|port| {
            shutdown::close_port(&port, &mut crate::raw::discard);
            port
        })
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }

    pub(crate) fn state(&self) -> &PortState {
        self.0.port().expect("it is the set of a port")
    }

    /// `None` if the port has closed, or is its parent process's.
    fn with<R>(&self, act: impl FnOnce(&mut Shards) -> R) -> Option<R> {
        let mut shards = (!self.0.is_forked()).then(|| lock(&self.state().shards))?;
        shards.as_mut().map(act)
    }

    /// Makes `waker` the one to wake. False if a producer is still waking the old one.
    pub(crate) fn register(&self, waker: &Waker) -> bool {
        let slot = &self.state().waker;
        if (slot.try_read()).is_ok_and(|it| it.as_ref().is_some_and(|it| it.will_wake(waker))) {
            return true;
        }
        // Cloning and dropping are user code, so both are done without the lock.
        let mut waker = Some(waker.clone());
        let slot = slot.try_write();
        slot.map(|mut it| mem::swap(&mut *it, &mut waker)).is_ok()
    }

    /// Does a bounded step of the work that fires nothing, and promises when the next turn will be.
    /// `None` if the port has closed.
    pub(crate) fn plan(&self) -> Option<Park> {
        let (state, clock, wakeup) = (self.state(), &self.0.clock, self.0.wakeup(0));
        // A runtime's clock is user code.
        let now = clock.now();
        let plans_maintenance = self.may_wake_for_maintenance();
        self.with(|shards| {
            wakeup.begin_pass();
            let is_unused = clock.is_following() && state.live.load(Relaxed) == 0;
            let (mut next_tick, mut next_round, mut more) = (None, None, false);
            for driver in &mut shards.drivers {
                // If some is left from last time, this step does not take the inbox.
                more |= driver.has_mail();
                if driver.file_mail(MAIL_STEP) {
                    shards.planner.had_mail(now);
                }
                if is_unused && driver.len() != 0 {
                    driver.purge(driver.cursor());
                }
                more |= driver.has_mail();
                more |= (0..CHORES).all(|_| driver.cascade() | driver.maintain(now));
                let (tick, round) = driver.next_work();
                next_tick = next_tick.into_iter().chain(tick).min();
                next_round = next_round.into_iter().chain(round).min();
            }
            let is_overdue = next_tick.is_some_and(|it| clock.ticks.start(it) + FAR_BEHIND < now);
            let overdue = (shards.drivers.iter().filter(|_| is_overdue)).map(Driver::len);
            state.overdue.store(overdue.sum::<usize>() as u64, Relaxed);
            let at_once = more.then(|| clock.ticks.floor(now));
            let next = (next_tick.into_iter().chain(at_once).min(), next_round);
            (shards.planner).plan(wakeup, &clock.ticks, now, next, plans_maintenance)
        })
    }

    /// A paused clock would jump to a wake-up for maintenance, and a test would see that. So a port
    /// whose clock may be paused plans one only while the clock runs and there is much to give back.
    fn may_wake_for_maintenance(&self) -> bool {
        const MANY_PAGES: u64 = 32;
        let clock = &self.0.clock;
        if !clock.is_following() {
            return clock.is_system();
        }
        let pages = self.0.shards.iter().map(|shard| shard.slab.page_count());
        pages.sum::<u64>() >= MANY_PAGES && !clock.is_exact()
    }

    /// Files the mail, for a turn that runs up to tick `until`. Mail that comes later waits for the
    /// next turn, so a task that schedules itself for right now cannot make this one endless.
    pub(crate) fn begin_turn(&self, until: Tick) {
        let time = self.0.clock.ticks.start(until);
        self.state().claim_for_this_thread();
        self.with(|shards| {
            self.0.wakeup(0).begin_pass();
            for driver in &mut shards.drivers {
                if driver.file_all_mail() {
                    shards.planner.had_mail(time);
                }
            }
            self.0.fired_up_to(0).advance(time);
        });
    }

    /// Fires up to `most` timers of the first tick that has any, if that is by `until`. False if
    /// there is no such tick.
    pub(crate) fn step(&self, until: Tick, most: usize, fired: &mut Fired) -> bool {
        let step = |shards: &mut Shards| {
            let first = shards.drivers.iter().filter_map(Driver::next_slot).min();
            let first = first.filter(|&tick| tick <= until);
            let mut budget = most.min(EXPIRY_STEP as usize) as u32;
            for driver in &mut shards.drivers {
                driver.expire(first.unwrap_or(until), &mut budget, fired);
            }
            first.is_some()
        };
        self.with(step) == Some(true)
    }

    /// Gives the port up.
    pub(crate) fn abandon(&self) {
        if self.0.is_forked() {
            // The timers are the parent's.
            return;
        }
        self.0.enter(Phase::Dropped);
        // Pairs with the fence in `PortState::wake`.
        fence(SeqCst);
        self.state().forget_waker();
        if !self.try_close(&mut |panic| self.0.report(panic)) {
            self.for_each_driver(Driver::shrink);
            let engine = &self.state().engine;
            engine.services().ports.offer(self);
            // If there is no thread to be had, the tasks wait for a later timer to get one.
            let _ = engine.start_workers();
            engine.alert(0, Urgency::Now);
        }
    }

    /// Ends all that a dropped port does not keep, and closes it if that is everything.
    pub(crate) fn try_close(&self, report: &mut impl FnMut(Panic)) -> bool {
        let kept: &[Kind] = match self.0.hosting() {
            // A task that was written for an async runtime would fail without it.
            Some(_) => &[],
            None => &[Kind::Once, Kind::Repeat],
        };
        let harvest = self.with(|shards| {
            // Nobody wakes a runner that is in a pass, so no waker is called under the lock.
            self.0.wakeup(0).begin_pass();
            // SAFETY: pages are vacated under this lock, and orphaned once the shards have gone.
            let harvest = unsafe { SweptTimers::sweep(&self.0, kept) };
            for driver in &mut shards.drivers {
                driver.file_all_mail();
                driver.purge(driver.cursor());
            }
            harvest
        });
        let Some(mut harvest) = harvest else {
            return true;
        };
        harvest.wake_sleeps(report);
        let is_done = harvest.kept == 0;
        harvest.discard(report);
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
        self.with(|it| it.drivers.iter().all(|it| it.len() == 0)) != Some(false)
    }
}

/// What a manual engine needs, to move its clock from one timer to the next.
impl PortRef {
    pub(crate) fn is_dropped(&self) -> bool {
        self.0.has_reached(Phase::Dropped)
    }

    /// Lends each driver to `act`, which must fire nothing.
    pub(crate) fn for_each_driver(&self, act: impl FnMut(&mut Driver)) {
        self.with(|shards| shards.drivers.iter_mut().for_each(act));
    }

    /// Has the owner take a turn at once.
    pub(crate) fn alert(&self) {
        self.0.alert(0, Urgency::Now);
    }
}
