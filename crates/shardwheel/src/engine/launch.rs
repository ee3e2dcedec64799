//! Starting an engine's threads, and giving each its cores and priority.
//!
//! A new thread makes its own scheduler calls, and sends a [`Warning`] back if one is refused. The
//! launching thread waits until every new thread is set up, so it has all the warnings by then.
//! Only after that does it open the routes, which lets callers send timers to the workers.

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
use crate::sync::Arc;

/// An engine's own threads, and what it takes to start them.
pub(super) struct EngineThreads {
    settings: Builder,
    placement: Placement,
    /// The drivers that have no worker yet.
    drivers: VecDeque<Driver>,
    /// The global engine differs in two ways. It takes the main thread's priority, since which
    /// thread first uses it is an accident. And it makes do with fewer workers if the system
    /// refuses some, since it has no builder to return an error to.
    is_global: bool,
    /// Each pinned worker registers with the supervisor's watchdog through this channel. `None`
    /// until the supervisor starts.
    watchdog: Option<Sender<PinnedWorker>>,
    /// The supervisor, and then the workers.
    pub(super) threads: Vec<Thread>,
}

impl EngineThreads {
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
            watchdog: None,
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
        let cores_are_explicit = matches!(self.settings.pinning, Pinning::Cores(_));
        // The global engine's threads may start long after its placement was planned, and the
        // process may have gained a seccomp filter in between.
        self.placement.may_call_scheduler =
            cores_are_explicit || (self.placement.may_call_scheduler && !os::seccomp::was_added());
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
        let pinned = self.placement.pinned;
        let may_call_scheduler = self.placement.may_call_scheduler;
        let can_move = may_call_scheduler && self.placement.usable > 1;
        // The watchdog moves a worker off a hogged core. Only Linux can move another thread, and
        // cores that the user has listed are not ours to change.
        if cfg!(target_os = "linux") && pinned && can_move && !cores_are_explicit {
            shared.services().watch.include_workers();
        }
        if self.threads.is_empty() {
            if let Err(error) = self.spawn_supervisor(&spawner, &warn, pool) {
                return Err(refused("supervisor", error));
            }
        }
        while let Some(index) = self.drivers.front().map(Driver::index) {
            match self.spawn_worker(&spawner, &warn, pool, index) {
                Ok(()) => {}
                Err(error) if index == 0 || !self.is_global => {
                    return Err(refused("worker", error));
                }
                Err(error) => {
                    let _ = warn.send(Warning::FewerWorkers {
                        count: index,
                        error,
                    });
                    break;
                }
            }
        }
        for thread in &self.threads {
            thread.wait_until_set_up();
        }
        // Every thread but the supervisor is a worker.
        shared.routes.open(self.threads.len() - 1);

        let pool_started = self.start_pool_threads(spawner, pool);

        let mut warnings = Vec::from_iter(warnings.try_iter());
        for warning in &warnings {
            match warning {
                Warning::Unpinned { core } if cores_are_explicit => {
                    let cause = format!("the system refused to pin a thread to core {core}");
                    return Err(self.settings.pinning.error(cause));
                }
                _ => {}
            }
        }
        if let Err(error) = pool_started {
            warnings.push(Warning::NoPoolThread(error));
        }
        if pinned && !may_call_scheduler {
            warnings.push(Warning::Filtered);
        }
        Ok(warnings)
    }

    /// Starts the pool threads that begin with the engine. It does not wait for their start hooks,
    /// since a hook may itself wait for the engine to be built.
    fn start_pool_threads(&self, spawner: Spawner, pool: &Arc<Pool>) -> io::Result<()> {
        let mut spawn = pool_spawner(spawner, pool);
        for _ in 0..self.settings.pool_size().at_start {
            Pool::add_thread(pool, 0, &mut spawn)?;
        }
        Ok(())
    }

    fn spawn_supervisor(
        &mut self,
        spawner: &Spawner,
        warn: &Sender<Warning>,
        pool: &Arc<Pool>,
    ) -> io::Result<()> {
        let spawn = pool_spawner(spawner.clone(), pool);
        let pool = Arc::clone(pool);
        let cores = self.placement.usable;
        let (register, workers) = mpsc::channel();
        self.watchdog = Some(register);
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
        let shared = Arc::clone(&spawner.shared);
        let pool = Arc::clone(pool);
        let warn_unpinned = warn.clone();
        let watchdog = self.watchdog.clone();
        let may_call_scheduler = self.placement.may_call_scheduler;
        let core = if self.placement.pinned && may_call_scheduler {
            self.placement.homes[index]
        } else {
            None
        };
        // Apple's systems pin no thread, so by default a refusal there is not worth a warning.
        let warns_if_unpinned =
            cfg!(not(target_vendor = "apple")) || self.settings.pinning != Pinning::Auto;
        // Only workers shorten their scheduler slice. If a pool thread did, the threads and
        // processes that a task starts would inherit the slice.
        let shortens_slice = may_call_scheduler && self.settings.pinning != Pinning::Off;
        // A spawn that fails drops its closure. So the driver is not moved into the closure, but
        // sent once the thread exists, and a later launch can still use it.
        let (send_driver, receive_driver) = mpsc::channel();
        self.spawn(spawner, warn, &format!("w{index}"), move |setup| {
            let Ok(driver) = receive_driver.recv() else {
                return;
            };
            if shortens_slice {
                os::shorten_slice();
            }
            if let Some(core) = core {
                let is_pinned = pin_worker(&shared, index, core, watchdog);
                if !is_pinned && warns_if_unpinned {
                    let _ = warn_unpinned.send(Warning::Unpinned { core });
                }
            }
            if may_call_scheduler {
                os::remove_timer_slack();
            }
            let mut worker = Worker::new(&shared, &pool, driver);
            setup.finish(|hook| worker.start(hook));
            worker.run();
        })?;
        if let Some(driver) = self.drivers.pop_front() {
            let _ = send_driver.send(driver);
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
        let warn = warn.clone();
        let is_global = self.is_global;
        let may_call_scheduler = self.placement.may_call_scheduler;
        let cores = self.placement.allowed.clone();
        let thread = spawner.spawn(role, move |setup| {
            if may_call_scheduler {
                // A thread inherits its parent's cores, and the parent may be pinned.
                os::set_cores(os::THIS_THREAD, &cores);
            }
            if may_call_scheduler && is_global {
                if let Err(error) = os::adopt_process_priority() {
                    let _ = warn.send(Warning::Priority(error));
                }
            }
            body(setup);
        })?;
        self.threads.push(thread);
        Ok(())
    }
}

/// Pins the calling thread, which is the worker of `shard`, to `core`. False if the system refuses.
fn pin_worker(
    shared: &Shared,
    shard: usize,
    core: usize,
    watchdog: Option<Sender<PinnedWorker>>,
) -> bool {
    // If another thread hogs the core already, `pin` returns only once the watchdog has moved this
    // worker away. So the watchdog must know of the worker before the call.
    if let Some(watchdog) = watchdog {
        let _ = watchdog.send(PinnedWorker::new(shard, core));
    }
    shared
        .services()
        .watch
        .worker_ran(shard, shared.clock.now());
    let gauges = shared.gauges(shard);
    gauges.set_core(Some(core));
    let is_pinned = os::pin(core);
    if !is_pinned {
        gauges.set_core(None);
    }
    is_pinned
}

/// Returns a function that starts a pool thread.
///
/// A pool thread inherits its cores and priority from its parent. It makes no scheduler call of its
/// own, because a seccomp filter added since the engine started might forbid one.
fn pool_spawner(
    spawner: Spawner,
    pool: &Arc<Pool>,
) -> impl FnMut(PoolThread) -> io::Result<Option<Thread>> + use<> {
    let pool = Arc::clone(pool);
    move |thread| {
        let pool = Arc::clone(&pool);
        let role = format!("p{}", thread.index);
        let body = move |setup: Setup| thread.run(&setup.finish(|hook| pool.contain(hook)));
        spawner.spawn(&role, body).map(Some)
    }
}
