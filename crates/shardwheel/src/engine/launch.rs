//! Starting an engine's threads, and giving each its cores and priority.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Sender};

use super::Builder;
use super::placement::{Pinning, Placement};
use super::warnings::Warning;
use super::watchdog::{PinnedWorker, watchdog};
use super::worker::Worker;
use crate::error::BuildError;
use crate::executor::{Pool, PoolThread, Setup, Spawner, Supervisor, Thread};
use crate::os::{self, SignalGate};
use crate::raw::{Driver, Shared};
use crate::sync::{Arc, Relaxed};

/// An engine's own threads, and what it takes to start them.
pub(super) struct Crew {
    settings: Builder,
    placement: Placement,
    /// Those that have no worker yet.
    drivers: VecDeque<Driver>,
    /// The global engine has the main thread's priority, since which thread first uses it is an
    /// accident. And it has nobody to return an error to, so it makes do with fewer workers.
    is_global: bool,
    /// For workers to tell the supervisor that they are pinned, once that has started.
    pinned: Option<Sender<PinnedWorker>>,
    /// The supervisor, and then the workers.
    pub(super) threads: Vec<Thread>,
}

impl Crew {
    pub(super) fn new(
        settings: Builder,
        placement: Placement,
        drivers: Vec<Driver>,
        is_global: bool,
    ) -> Self {
        Self {
            settings,
            placement,
            drivers: drivers.into(),
            is_global,
            pinned: None,
            threads: Vec::new(),
        }
    }

    /// Starts the threads, and opens the routes to the workers. It may be repeated after an error.
    pub(super) fn launch(
        &mut self,
        shared: &Arc<Shared>,
        pool: &Arc<Pool>,
    ) -> Result<Vec<Warning>, BuildError> {
        if shared.routes.is_open() {
            return Ok(Vec::new());
        }
        let is_vouched = matches!(self.settings.pinning, Pinning::Cores(_));
        let may_schedule = &mut self.placement.may_schedule;
        *may_schedule = is_vouched || (*may_schedule && !os::seccomp::was_added());
        let spawner = Spawner {
            shared: Arc::clone(shared),
            prefix: self.settings.thread_name.as_str().into(),
            on_start: self.settings.on_thread_start.clone(),
            signals: SignalGate::for_new_threads(),
        };
        let (warn, warnings) = mpsc::channel();
        let refused = |role, error| {
            shared.routes.refuse(&error);
            BuildError::spawn(role, error)
        };
        let (pinned, may_schedule) = (self.placement.pinned, self.placement.may_schedule);
        let can_move = may_schedule && self.placement.usable > 1;
        // Only Linux can move another thread, and listed cores are the user's own choice.
        if cfg!(target_os = "linux") && pinned && can_move && !is_vouched {
            shared.services().watch.include_workers();
        }
        if self.threads.is_empty() {
            let spawned = self.spawn_supervisor(&spawner, &warn, pool);
            spawned.map_err(|error| refused("supervisor", error))?;
        }
        while let Some(index) = self.drivers.front().map(Driver::index) {
            match self.spawn_worker(&spawner, &warn, pool, index) {
                Ok(()) => {}
                Err(error) if index == 0 || !self.is_global => {
                    return Err(refused("worker", error));
                }
                Err(error) => {
                    let _ = warn.send(Warning::FewerWorkers(index, error));
                    break;
                }
            }
        }
        self.threads.iter().for_each(Thread::wait_until_set_up);
        shared.routes.open(self.threads.len() - 1);

        // Their hooks are not waited for, since a hook may itself wait for the engine to be built.
        let mut spawn = pool_spawner(spawner, pool);
        let mut first_threads = 0..self.settings.pool_threads().1;
        let added = first_threads.try_for_each(|_| Pool::add_thread(pool, 0, &mut spawn).map(drop));

        let mut warnings = Vec::from_iter(warnings.try_iter());
        for warning in &warnings {
            if let (Warning::Unpinned { core }, true) = (warning, is_vouched) {
                let cause = format!("the system refused to pin a thread to core {core}");
                return Err(self.settings.pinning.error(cause));
            }
        }
        warnings.extend(added.err().map(Warning::NoPoolThread));
        let is_filtered = pinned && !may_schedule;
        warnings.extend(is_filtered.then_some(Warning::Filtered));
        Ok(warnings)
    }

    fn spawn_supervisor(
        &mut self,
        spawner: &Spawner,
        warn: &Sender<Warning>,
        pool: &Arc<Pool>,
    ) -> io::Result<()> {
        let spawn = pool_spawner(spawner.clone(), pool);
        let (pool, cores) = (Arc::clone(pool), self.placement.usable);
        let (pinned, workers) = mpsc::channel();
        self.pinned = Some(pinned);
        self.spawn(spawner, warn, "s", move |setup| {
            let signals = setup.finish(|hook| pool.contain(hook));
            let on_refusal = |error| Warning::NoPoolThread(error).log();
            Supervisor::new(&pool, cores).run(&signals, spawn, on_refusal, watchdog(workers));
        })
    }

    fn spawn_worker(
        &mut self,
        spawner: &Spawner,
        warn: &Sender<Warning>,
        pool: &Arc<Pool>,
        index: usize,
    ) -> io::Result<()> {
        let (shared, pool, unpinned) = (spawner.shared.clone(), pool.clone(), warn.clone());
        let may_schedule = self.placement.may_schedule;
        let core = self.placement.homes[index].filter(|_| self.placement.pinned && may_schedule);
        // Apple's systems pin no thread, so there is nothing for an operator to mend.
        let is_news = cfg!(not(target_vendor = "apple")) || self.settings.pinning != Pinning::Auto;
        // Only workers do: the threads and processes that a closure starts would inherit the slice.
        let shortens_slice = may_schedule && self.settings.pinning != Pinning::Off;
        // The driver follows the thread, so that a refusal does not lose it.
        let ((give, driver), pinned) = (mpsc::channel(), self.pinned.clone());
        self.spawn(spawner, warn, &format!("w{index}"), move |setup| {
            let Ok(driver) = driver.recv() else { return };
            if shortens_slice {
                os::shorten_slice();
            }
            if let Some(core) = core {
                // The core may be hogged already, and then pinning returns only once it is freed.
                pinned.map(|it| it.send(PinnedWorker::new(index, core)));
                shared
                    .services()
                    .watch
                    .worker_ran(index, shared.clock.now());
                let gauge = &shared.gauges(index).core;
                gauge.store(core as u64 + 1, Relaxed);
                if !os::pin(core) {
                    gauge.store(0, Relaxed);
                    is_news.then(|| unpinned.send(Warning::Unpinned { core }));
                }
            }
            if may_schedule {
                os::remove_timer_slack();
            }
            let mut worker = Worker::new(&shared, &pool, driver);
            setup.finish(|hook| worker.start(hook));
            worker.run();
        })?;
        if let Some(driver) = self.drivers.pop_front() {
            let _ = give.send(driver);
        }
        Ok(())
    }

    /// Starts the supervisor or a worker, on all of the process's cores.
    fn spawn(
        &mut self,
        spawner: &Spawner,
        warn: &Sender<Warning>,
        role: &str,
        body: impl FnOnce(Setup) + Send + 'static,
    ) -> io::Result<()> {
        let (warn, is_global) = (warn.clone(), self.is_global);
        let cores = (self.placement.may_schedule).then(|| self.placement.allowed.clone());
        self.threads.push(spawner.spawn(role, move |setup| {
            if let Some(cores) = cores {
                os::set_cores(os::THIS_THREAD, &cores);
                if let Some(Err(error)) = is_global.then(os::adopt_process_priority) {
                    let _ = warn.send(Warning::Priority(error));
                }
            }
            body(setup);
        })?);
        Ok(())
    }
}

/// Starts pool threads. They inherit their cores and priority, and so need no call that a filter
/// added since might forbid.
fn pool_spawner(
    spawner: Spawner,
    pool: &Arc<Pool>,
) -> impl FnMut(PoolThread) -> io::Result<Option<Thread>> + use<> {
    let pool = Arc::clone(pool);
    move |thread| {
        let (pool, role) = (Arc::clone(&pool), format!("p{}", thread.index));
        let body = move |setup: Setup| thread.run(&setup.finish(|hook| pool.contain(hook)));
        spawner.spawn(&role, body).map(Some)
    }
}
