//! An engine in pieces, for `loom-tests` to put on threads of its own.
//!
//! It exists only under `--cfg shardwheel_loom`, and is no part of the public API. Each method just
//! calls the real code, on a manual clock with a tick of 1 ms.

#![allow(
    missing_docs,
    missing_debug_implementations,
    clippy::missing_panics_doc
)]

use std::time::Duration;

use super::worker::Worker;
use crate::clock::{Clock, Nanos};
use crate::executor::{Job, Pool, PoolThread, Supervisor};
use crate::host::{Host, HostSettings, HostedPort};
use crate::metrics::lateness::Stamp;
use crate::os::SignalGate;
use crate::raw::{
    self, AdoptedPorts, Driver, DueTask, Fired, MAINTENANCE_PERIOD, OnPanic, Panic, Park, Routes,
    Shared, SweptPages, Unfired,
};
use crate::sync::Arc;
use crate::timer::Timer;

pub use crate::raw::ModelVtables;

fn fail(panic: Panic) {
    std::panic::resume_unwind(panic);
}

/// Gives back what this thread keeps for any engine.
pub fn exit_thread() {
    crate::raw::exit_thread();
}

/// An engine with no threads. A model does the work of each of them through these methods.
pub struct ModelEngine {
    pub timer: Timer,
    pool: Arc<Pool>,
}

/// A shard's driver, on which a model makes each pass itself.
pub struct ModelDriver(Driver);

/// The dropped ports that the first worker would run.
#[derive(Default)]
pub struct DroppedPorts(AdoptedPorts);

/// A job that has not reached a pool.
pub struct ModelJob(DueTask);

/// A shard's worker. A model runs its real loop, or only the passes before a park.
pub struct ModelWorker(Worker);

/// A park that a worker has announced and not begun. `None` if the worker must pass again first.
pub struct PlannedPark(Option<Park>);

/// What the first half of shutdown found.
pub struct Swept {
    pub unfired: Vec<Unfired>,
    pub pages: Pages,
}

/// The memory that the second half of shutdown frees.
pub struct Pages {
    pages: SweptPages,
    pool: Arc<Pool>,
}

impl ModelEngine {
    pub fn new(shards: usize, max_pending: Option<usize>) -> (Self, Vec<ModelDriver>) {
        Self::with_pool(shards, max_pending, 1..=1)
    }

    pub fn with_pool(
        shards: usize,
        max_pending: Option<usize>,
        threads: std::ops::RangeInclusive<usize>,
    ) -> (Self, Vec<ModelDriver>) {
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
                timer: Timer::new(&shared),
                pool,
            },
            drivers.into_iter().map(ModelDriver).collect(),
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

    /// Makes one pass: files the inbox, wakes the sleeps that are due, and returns the jobs.
    pub fn pass(&self, ModelDriver(driver): &mut ModelDriver) -> Vec<ModelJob> {
        let shared = &self.timer.shared;
        let mut fired = Fired::default();
        assert!(!driver.pass(&mut fired), "a model has little work");
        fired.wake(shared, &mut fail);
        fired.jobs.into_iter().map(ModelJob).collect()
    }

    /// As [`Self::pass`], for every port that has been dropped.
    pub fn pass_dropped_ports(&self, DroppedPorts(adopted): &mut DroppedPorts) -> Vec<ModelJob> {
        let mut fired = Fired::default();
        while adopted.pass(&self.timer.shared, &mut fired, &mut fail) {}
        fired.jobs.into_iter().map(ModelJob).collect()
    }

    /// Lets a maintenance period pass, and does the maintenance that is then due.
    pub fn maintain(&self, ModelDriver(driver): &mut ModelDriver) {
        self.advance(MAINTENANCE_PERIOD.duration());
        while driver.maintain(self.timer.shared.clock.now()) {}
    }

    /// Runs a job on this thread. Returns the job if its task is a repeat that is due again.
    pub fn run(&self, ModelJob(job): ModelJob) -> Option<ModelJob> {
        let due_again = job.run(&self.timer.shared, &mut fail).due_again;
        due_again.map(ModelJob)
    }

    /// Makes the job that a user's executor would get.
    pub fn external_job(&self, ModelJob(job): ModelJob) -> Option<Job> {
        Job::new(&self.pool, job, Stamp::now(&self.timer.shared.clock))
    }

    /// Gives jobs to the pool, as the worker of `shard` would.
    pub fn hand_over(&self, shard: usize, jobs: Vec<ModelJob>) {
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

    /// Announces the supervisor's park, but does not park. The returned closure says whether the
    /// supervisor would ever check again.
    pub fn plan_supervisor_park(&self) -> impl Fn() -> bool + Send + use<> {
        let shared = Arc::clone(&self.timer.shared);
        let supervisor = Supervisor::new(&self.pool, 1);
        let park = supervisor.prepare_park().expect("the pool is open");
        move || park.until.is_some() || shared.services().watch.parker.is_unparked(park.token)
    }

    /// Adds a thread to the pool, and returns its body for the model to run.
    pub fn add_pool_thread(&self) -> impl FnOnce() + Send + use<> {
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
        let later = shared.clock.now() + Nanos::of(wait);
        shared.services().watch.take_overdue(shard, later)
    }

    pub fn worker(&self, ModelDriver(driver): ModelDriver) -> ModelWorker {
        ModelWorker(Worker::new(&self.timer.shared, &self.pool, driver))
    }

    /// Whether the first shard's worker will be awake again within `wait`.
    pub fn ends_within(&self, planned: &PlannedPark, wait: Duration) -> bool {
        let PlannedPark(Some(park)) = planned else {
            return true;
        };
        let shared = &self.timer.shared;
        let end = shared.clock.now() + Nanos::of(wait);
        park.is_unparked(shared) || park.until.is_some_and(|until| until <= end)
    }

    /// The first half of shutdown.
    pub fn sweep(&self) -> Swept {
        let (swept, pages) = raw::sweep(&self.timer.shared, &mut fail);
        self.pool.close();
        let unfired = swept.into_iter().flat_map(|timers| timers.tasks());
        Swept {
            unfired: unfired.collect(),
            pages: Pages {
                pages,
                pool: Arc::clone(&self.pool),
            },
        }
    }

    pub fn is_swept(&self) -> bool {
        self.timer.shared.has_reached(raw::Phase::Swept)
    }
}

impl ModelDriver {
    pub fn close(self) {
        self.0.close();
    }
}

impl DroppedPorts {
    /// Whether a worker would have to wake again for these ports.
    pub fn are_waiting(&self) -> bool {
        self.0.next_pass().is_some()
    }
}

impl ModelWorker {
    pub fn run(self) {
        self.0.run();
    }

    /// Works until there is nothing to do, and then announces a park, but does not park.
    pub fn work_until_idle(&mut self) -> PlannedPark {
        while self.0.pass() {}
        PlannedPark(self.0.plan_park())
    }

    pub fn close(self) {
        self.0.stop();
    }
}

impl Pages {
    pub fn release(self) {
        self.pool.clear();
        self.pages.release();
    }
}
