//! An engine in pieces, for `loom-tests` to put on threads of its own.
//!
//! It exists only under `--cfg shardwheel_loom`, and is no part of the public API. Each method just
//! calls the real code, on a manual clock with a tick of 1 ms.

#![allow(missing_docs, missing_debug_implementations)]

use std::time::Duration;

use super::worker::Worker;
use crate::clock::{Clock, Nanos};
use crate::executor::{Job, Pool, PoolThread, Supervisor};
use crate::host::{Host, HostSettings, HostedPort};
use crate::metrics::lateness::Stamp;
use crate::os::SignalGate;
use crate::raw::{
    self, Adopted, Driver, DueTask, Fired, MAINTENANCE_PERIOD, OnPanic, Panic, Park, Routes,
    Shared, SweptPages, Unfired,
};
use crate::sync::Arc;
use crate::timer::Timer;

fn fail(panic: Panic) {
    std::panic::resume_unwind(panic);
}

/// Gives back what this thread keeps for any engine.
pub fn exit_thread() {
    crate::raw::exit_thread();
}

pub struct Rig {
    pub timer: Timer,
    pool: Arc<Pool>,
}

/// A shard's wheel, to turn by hand.
pub struct Crank(Driver);

/// The dropped ports that the first worker would run, to turn by hand.
#[derive(Default)]
pub struct Wards(Adopted);

/// A job that has not reached a pool.
pub struct Loose(DueTask);

/// A shard's worker, to run or to step.
pub struct Stepper(Worker);

/// A sleep that a worker has announced.
pub struct Nap(Option<Park>);

pub struct Pages(SweptPages, Arc<Pool>);

impl Rig {
    pub fn new(shards: usize, max_pending: Option<usize>) -> (Self, Vec<Crank>) {
        Self::with_pool(shards, max_pending, 1..=1)
    }

    pub fn with_pool(
        shards: usize,
        max_pending: Option<usize>,
        threads: std::ops::RangeInclusive<usize>,
    ) -> (Self, Vec<Crank>) {
        let routes = Routes::new(&vec![None; shards], &[]);
        let shared = Shared::new(
            Clock::manual(Duration::from_millis(1)),
            routes,
            4,
            max_pending,
        );
        let on_panic: Option<std::sync::Arc<OnPanic>> = Some(std::sync::Arc::new(fail));
        let shared = shared.with_on_panic(on_panic.as_ref());
        let (shared, drivers) = Driver::for_each_shard(shared);
        let pool = Arc::new(Pool::new(&shared, threads, None, on_panic));
        (
            Self {
                timer: Timer::new(shared),
                pool,
            },
            drivers.into_iter().map(Crank).collect(),
        )
    }

    /// A port that `host` runs.
    pub fn hosted(&self, host: impl Host, settings: HostSettings) -> HostedPort {
        HostedPort::open_on(&self.timer, std::sync::Arc::new(host), settings)
    }

    pub fn advance(&self, by: Duration) {
        let clock = &self.timer.shared.clock;
        clock.advance_to(clock.now() + Nanos::of(by));
    }

    /// Files the mail, wakes the sleeps that are due, and returns the jobs.
    pub fn turn(&self, Crank(driver): &mut Crank) -> Vec<Loose> {
        let (shared, mut fired) = (&self.timer.shared, Fired::default());
        assert!(!driver.pass(&mut fired), "a model has little work");
        fired.wake(shared, &mut fail);
        fired.jobs.into_iter().map(Loose).collect()
    }

    /// As [`Self::turn`], for every port that has been dropped.
    pub fn turn_wards(&self, Wards(adopted): &mut Wards) -> Vec<Loose> {
        let mut fired = Fired::default();
        while adopted.pass(&self.timer.shared, &mut fired, &mut fail) {}
        fired.jobs.into_iter().map(Loose).collect()
    }

    /// Lets a maintenance period pass, and does that round's work.
    pub fn maintain(&self, Crank(driver): &mut Crank) {
        self.advance(MAINTENANCE_PERIOD.duration());
        while driver.maintain(self.timer.shared.clock.now()) {}
    }

    pub fn run(&self, Loose(job): Loose) -> Option<Loose> {
        job.run(&self.timer.shared, &mut fail).1.map(Loose)
    }

    /// Makes the job that a user's executor would get.
    pub fn issue(&self, Loose(job): Loose) -> Option<Job> {
        Job::new(&self.pool, job, Stamp::now(&self.timer.shared.clock))
    }

    /// Gives jobs to the pool, as the worker of `shard` would.
    pub fn hand_over(&self, shard: usize, jobs: Vec<Loose>) {
        let mut jobs = jobs.into_iter().map(|job| job.0).collect();
        self.pool.hand_over(shard, &mut jobs, &mut Vec::new());
    }

    /// Runs the supervisor, which starts the pool's thread through `spawn`.
    pub fn supervise(&self, mut spawn: impl FnMut(Box<dyn FnOnce() + Send>)) {
        let spawn = |thread: PoolThread| {
            spawn(Box::new(|| thread.run(&SignalGate::default())));
            Ok(None)
        };
        Supervisor::new(&self.pool, 1).run(&SignalGate::default(), spawn, drop, |_| ());
    }

    /// Announces the supervisor's sleep without taking it. The result says if it would look again.
    pub fn rest_supervisor(&self) -> impl Fn() -> bool + Send + use<> {
        let (shared, supervisor) = (
            Arc::clone(&self.timer.shared),
            Supervisor::new(&self.pool, 1),
        );
        let (token, until) = supervisor.prepare_sleep().expect("the pool is open");
        move || until.is_some() || shared.services().watch.parker.is_unparked(token)
    }

    /// Adds a pool thread, which is to call the result.
    pub fn add_runner(&self) -> impl FnOnce() + Send + use<> {
        let mut added = None;
        let _ = Pool::add_thread(&self.pool, 0, &mut |thread: PoolThread| {
            added = Some(thread);
            Ok(None)
        });
        let thread = added.expect("the pool has room");
        || thread.run(&SignalGate::default())
    }

    /// Makes the supervisor watch the workers, as it does pinned ones.
    pub fn watch_workers(&self) {
        self.timer.shared.services().watch.include_workers();
    }

    /// Whether the watchdog would find a shard's worker overdue, if it did not run for `wait`.
    pub fn is_overdue_after(&self, shard: usize, wait: Duration) -> bool {
        let shared = &self.timer.shared;
        (shared.services().watch).take_overdue(shard, shared.clock.now() + Nanos::of(wait))
    }

    pub fn worker(&self, Crank(driver): Crank) -> Stepper {
        Stepper(Worker::new(&self.timer.shared, &self.pool, driver))
    }

    /// Whether the first shard's worker will be up within `wait`.
    pub fn ends_within(&self, nap: &Nap, wait: Duration) -> bool {
        let (shared, end) = (
            &self.timer.shared,
            self.timer.shared.clock.now() + Nanos::of(wait),
        );
        let ends = |park: &Park| park.is_unparked(shared) || park.until.is_some_and(|it| it <= end);
        nap.0.as_ref().is_none_or(ends)
    }

    /// The first half of shutdown.
    pub fn sweep(&self) -> (Vec<Unfired>, Pages) {
        let (harvests, pages) = raw::sweep(&self.timer.shared, &mut fail);
        self.pool.close();
        let unfired = harvests.into_iter().flat_map(|it| it.tasks());
        (unfired.collect(), Pages(pages, Arc::clone(&self.pool)))
    }

    pub fn is_swept(&self) -> bool {
        self.timer.shared.has_reached(raw::Phase::Swept)
    }
}

impl Crank {
    pub fn close(self) {
        self.0.close();
    }
}

impl Wards {
    /// Whether a worker would have to wake again for them.
    pub fn are_waiting(&self) -> bool {
        self.0.next_pass().is_some()
    }
}

impl Stepper {
    pub fn run(self) {
        self.0.run();
    }

    /// Works until there is nothing to do, and announces a sleep without taking it.
    pub fn settle(&mut self) -> Nap {
        while self.0.pass() {}
        Nap(self.0.plan_park())
    }

    pub fn close(self) {
        self.0.stop();
    }
}

impl Pages {
    pub fn release(self) {
        self.1.clear();
        self.0.release();
    }
}
