//! The engine that has threads: starting them, and stopping them.

use std::fmt;
use std::io;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use super::placement::{Pinning, Placement};
use super::report::shut_down_unreported;
use super::warnings::Warning;
use super::worker::Worker;
use super::{Builder, ShutdownReport};
use crate::clock::Clock;
use crate::error::BuildError;
use crate::executor::{Pool, Runner, Setup, Spawner, Supervisor, Thread};
use crate::os::{self, SignalGate};
use crate::raw::{Driver, Panic, Routes, Shared, Threads};
use crate::sync::{Arc, Gauge, Relaxed};
use crate::timer::Timer;

/// More live engines than this is almost surely an engine per connection.
const MANY_ENGINES: u64 = 16;
static LIVE_ENGINES: Gauge = Gauge::new(0);

/// A timer engine, which owns one worker thread per core and a pool for tasks.
///
/// One is enough for a process, whatever the number of timers. Most programs just use
/// [`global`](crate::global); build your own to change its settings or to shut it down. Dropping
/// it shuts it down, and drops the tasks that never ran.
///
/// ```
/// use std::time::Duration;
///
/// let engine = shardwheel::Engine::new()?;
/// engine.timer().schedule(Duration::from_secs(30), || println!("timed out"))?;
/// assert_eq!(engine.shutdown().unfired.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine {
    timer: Timer,
    pool: Arc<Pool>,
    /// The supervisor, and then the workers. Absent after shutdown.
    threads: Option<Vec<Thread>>,
}

/// Whose scheduling policy and priority an engine's threads get.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Priority {
    /// The building thread's, as any thread that it starts would.
    Builder,
    /// The main thread's. Which thread first uses the global engine is an accident.
    Process,
}

/// What the threads that start with an engine are given.
struct Launch {
    spawner: Spawner,
    priority: Priority,
    warnings: Sender<Warning>,
}

impl Engine {
    /// Starts an engine with the default settings.
    ///
    /// # Errors
    /// If the system refuses a thread.
    pub fn new() -> Result<Self, BuildError> {
        Self::builder().build()
    }

    /// The default settings, to change.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The timer to schedule on. Clone it to share it.
    #[must_use]
    #[inline]
    pub fn timer(&self) -> &Timer {
        &self.timer
    }

    /// Stops the engine, waits for running tasks, and returns those that never started.
    ///
    /// Later tasks are refused, and pending sleeps are woken. It may be called from one of the
    /// engine's own tasks, and then waits for all but that one. While it waits, the unfired
    /// closures are neither run nor dropped; dropping the engine drops them first. Called from a
    /// waker, on one of the engine's workers, it does not wait.
    #[allow(
        clippy::must_use_candidate,
        reason = "dropping the unfired tasks is a fair choice"
    )]
    pub fn shutdown(mut self) -> ShutdownReport {
        self.stop(None)
    }

    /// As [`Self::shutdown`], but gives up waiting after `wait`. The unfired tasks are still all
    /// returned, and the threads of those still running end when they do.
    #[allow(
        clippy::must_use_candidate,
        reason = "dropping the unfired tasks is a fair choice"
    )]
    pub fn shutdown_timeout(mut self, wait: Duration) -> ShutdownReport {
        self.stop(Instant::now().checked_add(wait))
    }

    pub(super) fn start(
        settings: Builder,
        placement: Placement,
        priority: Priority,
    ) -> Result<(Self, Vec<Warning>), BuildError> {
        os::fork::watch();
        let (shared, drivers) = Driver::for_each_shard(
            Shared::new(
                Clock::system(settings.tick),
                Routes::new(&placement.homes, &placement.allowed),
                settings.wheel_size,
                settings.max_pending,
            )
            .with_on_panic(settings.on_panic.as_ref()),
        );
        let (pool_threads, first_threads) = settings.pool_threads();
        let pool = Pool::new(&shared, pool_threads, settings.executor, settings.on_panic);
        let (sender, warnings) = mpsc::channel();
        let launch = Launch {
            spawner: Spawner {
                prefix: settings.thread_name.into(),
                on_start: settings.on_thread_start,
                signals: SignalGate::for_new_threads(),
                sandbox: placement.sandbox,
                short_slices: settings.pinning != Pinning::Off,
            },
            priority,
            warnings: sender,
        };

        // From here on, an early return drops the engine, which stops the threads started so far.
        let mut engine = Self {
            timer: Timer::new(shared),
            pool: Arc::new(pool),
            threads: Some(Vec::new()),
        };
        let live = LIVE_ENGINES.fetch_add(1, Relaxed) + 1;
        engine.spawn_supervisor(&launch, placement.usable)?;
        for (index, (driver, home)) in drivers.into_iter().zip(&placement.homes).enumerate() {
            let core = home.filter(|_| placement.pinned);
            engine.spawn_worker(&launch, index, driver, core)?;
        }
        let no_thread = engine.spawn_pool(&launch.spawner, first_threads).err();
        engine
            .threads
            .iter()
            .flatten()
            .for_each(|it| it.wait_until_set_up());

        let mut warnings = Vec::from_iter(warnings.try_iter());
        warnings.extend(no_thread.map(Warning::NoThread));
        warnings.extend((live > MANY_ENGINES).then_some(Warning::ManyEngines(live)));
        warnings.extend(engine.check_pins(&settings.pinning, &placement)?);
        Ok((engine, warnings))
    }

    /// Compares where the workers are with what was asked for.
    fn check_pins(&self, asked: &Pinning, plan: &Placement) -> Result<Option<Warning>, BuildError> {
        let shards = self.timer.stats().shards.into_iter().zip(&plan.homes);
        let mut unpinned = shards.filter(|(shard, _)| plan.pinned && shard.core.is_none());
        Ok(match (asked, unpinned.find_map(|(_, home)| *home)) {
            (Pinning::Cores(_), Some(core)) => {
                return Err(
                    asked.error(format!("the system refused to pin a thread to core {core}"))
                );
            }
            // Apple's systems pin no thread, so there is nothing for an operator to mend.
            (Pinning::Auto, Some(core)) if cfg!(not(target_vendor = "apple")) => {
                Some(Warning::Unpinned { core })
            }
            (Pinning::Auto, None) if !plan.sandbox.allows_scheduling() => {
                Some(Warning::Sandboxed(plan.sandbox))
            }
            _ => None,
        })
    }

    fn spawn_supervisor(&mut self, launch: &Launch, cores: usize) -> Result<(), BuildError> {
        let (pool, spawner) = (Arc::clone(&self.pool), launch.spawner.clone());
        self.spawn(launch, "s", "supervisor", move |setup| {
            let signals = setup.finish(|hook| pool.contain(hook));
            Supervisor::new(&pool, cores).run(&signals, |runner| {
                spawn_runner(&spawner, &pool, runner)
                    .map(Some)
                    .map_err(|error| {
                        let kind = error.kind();
                        // A logger is user code, and may well fail when threads have run out.
                        pool.contain(|| Warning::NoThread(error).log());
                        kind.into()
                    })
            });
        })
    }

    fn spawn_worker(
        &mut self,
        launch: &Launch,
        index: usize,
        driver: Driver,
        core: Option<usize>,
    ) -> Result<(), BuildError> {
        let shared = Arc::clone(&self.timer.shared);
        let mut worker = Worker::new(&shared, &self.pool, driver);
        self.spawn(launch, &format!("w{index}"), "worker", move |setup| {
            if let Some(core) = core.filter(|&core| os::pin(core)) {
                shared.gauges(index).core.store(core as u64 + 1, Relaxed);
            }
            if setup.may_schedule() {
                os::remove_timer_slack();
            }
            setup.finish(|hook| worker.start(hook));
            worker.run();
        })
    }

    /// Starts the pool's first threads, as far as the system allows. Their hooks are not waited
    /// for, since a hook may itself wait for the engine to be built.
    fn spawn_pool(&self, spawner: &Spawner, count: usize) -> io::Result<()> {
        let mut spawn = |runner| spawn_runner(spawner, &self.pool, runner).map(Some);
        (0..count).try_for_each(|_| Pool::add_thread(&self.pool, &mut spawn).map(drop))
    }

    fn spawn(
        &mut self,
        launch: &Launch,
        role: &str,
        kind: &str,
        body: impl FnOnce(Setup) + Send + 'static,
    ) -> Result<(), BuildError> {
        let (priority, warnings) = (launch.priority, launch.warnings.clone());
        let spawned = launch.spawner.spawn(role, move |setup| {
            // Pool threads inherit this from the supervisor.
            let adopts = priority == Priority::Process && setup.may_schedule();
            if let Some(Err(error)) = adopts.then(os::adopt_process_priority) {
                let _ = warnings.send(Warning::Priority(error));
            }
            drop(warnings);
            body(setup);
        });
        let thread = spawned.map_err(|error| BuildError::spawn(kind, error))?;
        self.threads.get_or_insert_default().push(thread);
        Ok(())
    }

    /// The threads, for shutdown to stop. `None` if that is not to be done.
    fn stopping(&mut self, deadline: Option<Instant>) -> Option<(&Arc<Shared>, Stopping<'_>)> {
        let threads = self.threads.take()?;
        LIVE_ENGINES.fetch_sub(1, Relaxed);
        if self.timer.shared.is_forked() {
            // The threads and the tasks are the parent's, and a lock may have been held at the fork.
            std::mem::forget((threads, Arc::clone(&self.pool)));
            return None;
        }
        let stopping = Stopping {
            pool: &self.pool,
            threads,
            deadline,
            still_running: 0,
        };
        Some((&self.timer.shared, stopping))
    }

    fn stop(&mut self, deadline: Option<Instant>) -> ShutdownReport {
        let Some((shared, mut threads)) = self.stopping(deadline) else {
            return ShutdownReport::default();
        };
        let mut report = ShutdownReport::of(shared, &mut threads);
        report.still_running = threads.still_running;
        report
    }
}

/// An engine's threads, on their way out. `raw::shutdown` has the order of the steps.
struct Stopping<'a> {
    pool: &'a Pool,
    /// The supervisor, and then the workers.
    threads: Vec<Thread>,
    /// When to give up waiting for tasks.
    deadline: Option<Instant>,
    still_running: usize,
}

impl Threads for Stopping<'_> {
    fn report(&mut self, panic: Panic) {
        self.pool.report(panic);
    }

    fn close(&mut self) {
        self.pool.close();
    }

    fn wait(&mut self) {
        // These run no task, so they end promptly unless a user's waker is stuck.
        let soon = (self.deadline).map(|it| it.max(Instant::now() + Duration::from_millis(250)));
        let stand_in = self.pool.is_standing_in().then(|| self.threads.remove(0));
        // A worker cannot wait for tasks: one of them may need a wake that it has yet to make.
        let on_worker = self.threads.iter().any(Thread::is_current);
        let deadline = on_worker.then(Instant::now).or(self.deadline);
        self.threads.drain(..).for_each(|thread| thread.join(soon));
        self.still_running = self.pool.wait(stand_in, deadline);
    }
}

fn spawn_runner(spawner: &Spawner, pool: &Arc<Pool>, runner: Runner) -> io::Result<Thread> {
    let pool = Arc::clone(pool);
    spawner.spawn(&format!("p{}", runner.index), move |setup| {
        runner.run(&setup.finish(|hook| pool.contain(hook)));
    })
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Some((shared, mut threads)) = self.stopping(None) {
            shut_down_unreported(shared, &mut threads);
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
