//! The engine that has threads: starting them, and stopping them.

use std::fmt;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::placement::{Pinning, Placement};
use super::worker::Worker;
use super::{Builder, ShutdownReport};
use crate::clock::Clock;
use crate::error::BuildError;
use crate::executor::{Pool, Runner, Spawner, Supervisor, join};
use crate::os;
use crate::raw::{self, Driver};
use crate::raw::{Routes, Shared};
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
    has_executor: bool,
    /// The supervisor and the workers. Absent after shutdown.
    threads: Option<Vec<JoinHandle<()>>>,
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
        self.stop(None, |_, _| ())
    }

    /// As [`Self::shutdown`], but gives up waiting after `wait`. The unfired tasks are still all
    /// returned, and the threads of those still running end when they do.
    #[allow(
        clippy::must_use_candidate,
        reason = "dropping the unfired tasks is a fair choice"
    )]
    pub fn shutdown_timeout(mut self, wait: Duration) -> ShutdownReport {
        self.stop(Instant::now().checked_add(wait), |_, _| ())
    }

    pub(super) fn start(settings: Builder, placement: Placement) -> Result<Self, BuildError> {
        os::fork::watch(raw::forget_all_in_child);
        let (shared, drivers) = Driver::for_each_shard(Shared::new(
            Clock::system(settings.tick),
            Routes::new(&placement.homes, &placement.allowed),
            settings.wheel_size,
            settings.max_pending,
        ));
        let has_executor = settings.executor.is_some();
        let pool_threads = if has_executor {
            1..=1
        } else {
            settings.executor_threads
        };
        let pool = Arc::new(Pool::new(&shared, pool_threads, settings.on_panic));
        let spawner = Spawner {
            prefix: settings.thread_name.into(),
            on_start: settings.on_thread_start,
            allowed: placement.allowed.into(),
            short_slices: settings.pinning != Pinning::Off,
        };
        let supervisor = Supervisor::new(&pool, settings.executor, placement.usable);

        // From here on, an early return drops the engine, which stops the threads started so far.
        let mut engine = Self {
            timer: Timer { shared },
            pool,
            has_executor,
            threads: Some(Vec::new()),
        };
        count_engine();
        let (started, all_started) = mpsc::channel::<()>();
        engine.spawn_supervisor(&spawner, supervisor, started.clone())?;
        for (index, (driver, home)) in drivers.into_iter().zip(&placement.homes).enumerate() {
            let core = home.filter(|_| placement.pinned);
            engine.spawn_worker(&spawner, index, driver, core, started.clone())?;
        }
        drop(started);
        // Nothing is sent: this returns once every thread has dropped its sender.
        let _ = all_started.recv();

        let shards = engine.timer.stats().shards.into_iter().zip(placement.homes);
        let refused = shards
            .filter(|(shard, _)| shard.core.is_none())
            .find_map(|(_, home)| home);
        match (&settings.pinning, refused) {
            (Pinning::Cores(_), Some(core)) => Err(settings
                .pinning
                .error(format!("the system refused to pin a thread to core {core}"))),
            _ => Ok(engine),
        }
    }

    fn spawn_supervisor(
        &mut self,
        spawner: &Spawner,
        supervisor: Supervisor,
        started: mpsc::Sender<()>,
    ) -> Result<(), BuildError> {
        let (pool, children) = (Arc::clone(&self.pool), spawner.clone());
        self.spawn(spawner, "s", "supervisor", move |on_start| {
            pool.contain(on_start);
            drop(started);
            let mut numbers = (0..1000).cycle();
            supervisor.run(|runner: Runner| {
                let role = format!("p{}", numbers.next().unwrap_or(0));
                children
                    .spawn(&role, |on_start| runner.run(on_start))
                    .map(Some)
            });
        })
    }

    fn spawn_worker(
        &mut self,
        spawner: &Spawner,
        index: usize,
        driver: Driver,
        core: Option<usize>,
        started: mpsc::Sender<()>,
    ) -> Result<(), BuildError> {
        let shared = Arc::clone(&self.timer.shared);
        let mut worker = Worker::new(&shared, &self.pool, driver);
        self.spawn(spawner, &format!("w{index}"), "worker", move |on_start| {
            if let Some(core) = core.filter(|&core| os::pin(core)) {
                shared.shards[index]
                    .gauges
                    .core
                    .store(core as u64 + 1, Relaxed);
            }
            os::remove_timer_slack();
            worker.start(on_start);
            drop(started);
            worker.run();
        })
    }

    fn spawn(
        &mut self,
        spawner: &Spawner,
        role: &str,
        kind: &str,
        body: impl FnOnce(&dyn Fn()) + Send + 'static,
    ) -> Result<(), BuildError> {
        let thread = spawner
            .spawn(role, body)
            .map_err(|error| BuildError::spawn(kind, error))?;
        self.threads.get_or_insert_default().push(thread);
        Ok(())
    }

    /// `dispose` gets the unfired tasks before any running one is waited for.
    fn stop(
        &mut self,
        deadline: Option<Instant>,
        dispose: fn(&Self, &mut ShutdownReport),
    ) -> ShutdownReport {
        let Some(threads) = self.threads.take() else {
            return ShutdownReport::default();
        };
        LIVE_ENGINES.fetch_sub(1, Relaxed);
        let shared = &self.timer.shared;
        if shared.is_forked() {
            // The threads and the tasks are the parent's, and a lock may have been held at the fork.
            std::mem::forget((threads, Arc::clone(&self.pool)));
            return ShutdownReport::default();
        }
        let (tasks, pages) = raw::sweep(shared, &mut |panic| self.pool.report(panic));
        self.pool.close();
        let mut report = ShutdownReport::new(shared, tasks);
        dispose(self, &mut report);
        // These run no task, so they end promptly unless a user's waker is stuck.
        let soon =
            deadline.map(|deadline| deadline.max(Instant::now() + Duration::from_millis(250)));
        // A worker cannot wait for tasks: one of them may need a wake that it has yet to make.
        let me = std::thread::current().id();
        let on_worker = threads.iter().any(|thread| thread.thread().id() == me);
        let deadline = on_worker.then(Instant::now).or(deadline);
        threads.into_iter().for_each(|thread| join(thread, soon));
        report.still_running = self.pool.wait(self.has_executor, deadline);
        raw::release_pages(pages);
        report
    }
}

fn count_engine() {
    static WARNED: Gauge = Gauge::new(0);
    let live = LIVE_ENGINES.fetch_add(1, Relaxed) + 1;
    if live > MANY_ENGINES && WARNED.swap(1, Relaxed) == 0 {
        log::warn!(
            "{live} timer engines are alive, each with threads of its own. One engine serves a \
             whole process: use `shardwheel::global()`, or share one engine's `Timer`."
        );
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // A running task may be waiting for something that an unfired closure owns.
        self.stop(None, |engine, report| {
            report.discard(&engine.timer.shared, &mut |panic| engine.pool.report(panic))
        });
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
