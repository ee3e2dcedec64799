//! Starting an engine's threads, and giving each its cores and priority.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Sender};

use super::Builder;
use super::placement::{Pinning, Placement};
use super::warnings::Warning;
use super::worker::Worker;
use crate::error::BuildError;
use crate::executor::{Pool, Runner, Setup, Spawner, Supervisor, Thread};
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
            prefix: self.settings.thread_name.as_str().into(),
            on_start: self.settings.on_thread_start.clone(),
            signals: SignalGate::for_new_threads(),
        };
        let (warn, warnings) = mpsc::channel();
        let refused = |role, error| {
            shared.routes.refuse(&error);
            BuildError::spawn(role, error)
        };
        if self.threads.is_empty() {
            let spawned = self.spawn_supervisor(&spawner, &warn, pool);
            spawned.map_err(|error| refused("supervisor", error))?;
        }
        while let Some(index) = self.drivers.front().map(Driver::index) {
            match self.spawn_worker(&spawner, &warn, shared, pool, index) {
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
        let mut spawn = self.runner_spawner(spawner, pool);
        let mut first_threads = 0..self.settings.pool_threads().1;
        let added = first_threads.try_for_each(|_| Pool::add_thread(pool, &mut spawn).map(drop));

        let mut warnings = Vec::from_iter(warnings.try_iter());
        for warning in &warnings {
            if let (Warning::Unpinned { core }, true) = (warning, is_vouched) {
                let cause = format!("the system refused to pin a thread to core {core}");
                return Err(self.settings.pinning.error(cause));
            }
        }
        warnings.extend(added.err().map(Warning::NoPoolThread));
        let is_filtered = self.placement.pinned && !self.placement.may_schedule;
        warnings.extend(is_filtered.then_some(Warning::Filtered));
        Ok(warnings)
    }

    fn spawn_supervisor(
        &mut self,
        spawner: &Spawner,
        warn: &Sender<Warning>,
        pool: &Arc<Pool>,
    ) -> io::Result<()> {
        let mut spawn = self.runner_spawner(spawner.clone(), pool);
        let (pool, cores) = (Arc::clone(pool), self.placement.usable);
        self.spawn(spawner, warn, "s", move |setup| {
            let signals = setup.finish(|hook| pool.contain(hook));
            Supervisor::new(&pool, cores).run(&signals, |runner| {
                spawn(runner).map_err(|error| {
                    let kind = error.kind();
                    // A logger is user code, and may well fail when threads have run out.
                    pool.contain(|| Warning::NoPoolThread(error).log());
                    kind.into()
                })
            });
        })
    }

    fn spawn_worker(
        &mut self,
        spawner: &Spawner,
        warn: &Sender<Warning>,
        shared: &Arc<Shared>,
        pool: &Arc<Pool>,
        index: usize,
    ) -> io::Result<()> {
        let (shared, pool, unpinned) = (Arc::clone(shared), Arc::clone(pool), warn.clone());
        let may_schedule = self.placement.may_schedule;
        let core = self.placement.homes[index].filter(|_| self.placement.pinned && may_schedule);
        // Apple's systems pin no thread, so there is nothing for an operator to mend.
        let is_news = cfg!(not(target_vendor = "apple")) || self.settings.pinning != Pinning::Auto;
        // The driver follows the thread, so that a refusal does not lose it.
        let (give, driver) = mpsc::channel();
        self.spawn(spawner, warn, &format!("w{index}"), move |setup| {
            let Ok(driver) = driver.recv() else { return };
            match core {
                Some(core) if os::pin(core) => {
                    shared.gauges(index).core.store(core as u64 + 1, Relaxed);
                }
                Some(core) if is_news => _ = unpinned.send(Warning::Unpinned { core }),
                _ => {}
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
        let shortens_slice = self.settings.pinning != Pinning::Off;
        self.threads.push(spawner.spawn(role, move |setup| {
            if let Some(cores) = cores {
                os::set_cores(None, &cores);
                if let Some(Err(error)) = is_global.then(os::adopt_process_priority) {
                    let _ = warn.send(Warning::Priority(error));
                }
                shortens_slice.then(os::shorten_slice);
            }
            body(setup);
        })?);
        Ok(())
    }

    /// Starts pool threads. They inherit their cores and priority, and so need no call that a
    /// filter added since might forbid.
    fn runner_spawner(
        &self,
        spawner: Spawner,
        pool: &Arc<Pool>,
    ) -> impl FnMut(Runner) -> io::Result<Option<Thread>> + use<> {
        let (pool, may_schedule) = (Arc::clone(pool), self.placement.may_schedule);
        let at_start = may_schedule.then(os::main_thread_cores);
        move |runner| {
            // They do follow the main thread if an operator has moved it, as with `taskset -p`.
            let cores = may_schedule.then(os::main_thread_cores);
            let follows =
                cores != at_start && !os::seccomp::was_added() && !os::main_thread_is_real_time();
            let pool = Arc::clone(&pool);
            let spawned = spawner.spawn(&format!("p{}", runner.index), move |setup| {
                cores.filter(|_| follows).map(|it| os::set_cores(None, &it));
                runner.run(&setup.finish(|hook| pool.contain(hook)));
            });
            spawned.map(Some)
        }
    }
}
