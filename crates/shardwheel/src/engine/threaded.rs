//! The engine that has threads: building it, and stopping it.

use std::fmt;
use std::time::{Duration, Instant};

use super::launch::EngineThreads;
use super::placement::Placement;
use super::warnings::Warning;
use super::{Builder, ShutdownReport};
use crate::clock::Clock;
use crate::error::BuildError;
use crate::executor::{Pool, Thread};
use crate::os;
use crate::raw::{self, Driver, Panic, Routes, Shared, Threads};
use crate::sync::{Arc, Gauge, Mutex, Relaxed, lock};
use crate::timer::Timer;

/// The least time that shutdown gives the workers to end, even if its deadline is sooner.
const MIN_WAIT_FOR_WORKERS: Duration = Duration::from_millis(250);

/// With more live engines than this, a warning is logged: the program is almost surely making one
/// for each connection.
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
    /// Absent after shutdown.
    threads: Option<Box<Mutex<EngineThreads>>>,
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
    /// waker, on one of the engine's workers, it does not wait. Nor does it wait for the owner of
    /// a [`Port`](crate::Port), which may be running one of that port's tasks.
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

    /// An engine with all its threads, or an error and none.
    pub(super) fn start(settings: Builder) -> Result<Self, BuildError> {
        let engine = Self::without_threads(settings, None);
        // On an error the engine is dropped, which stops the threads started so far.
        engine.launch()?;
        Ok(engine)
    }

    /// An engine whose threads wait for [`Self::launch`].
    ///
    /// Only the global engine gives a `start`. It is called when a timer first needs the workers,
    /// and must call `launch`.
    pub(super) fn without_threads(settings: Builder, start: Option<fn()>) -> Self {
        os::fork::watch();
        let placement = Placement::plan(&settings.pinning, settings.shards);
        let pool_threads = settings.pool_size().threads;
        let shared = Shared::new(
            Clock::system(settings.tick),
            Routes::new(&placement.homes, &placement.allowed).for_workers(start),
            settings.wheel_size,
            settings.max_pending,
        )
        .with_on_panic(settings.on_panic.as_ref())
        .with_pool_of(*pool_threads.end());
        let (shared, drivers) = Driver::for_each_shard(shared);
        let executor = settings.executor.clone();
        let on_panic = settings.on_panic.clone();
        let pool = Pool::new(&shared, pool_threads, executor, on_panic);
        let threads = EngineThreads::new(settings, placement, drivers, start.is_some());
        LIVE_ENGINES.fetch_add(1, Relaxed);
        Self {
            timer: Timer::new(&shared),
            pool: Arc::new(pool),
            threads: Some(Box::new(Mutex::new(threads))),
        }
    }

    /// Starts the threads, unless another caller has started them already.
    pub(super) fn launch(&self) -> Result<(), BuildError> {
        let threads = self.threads.as_ref().expect("the engine has not shut down");
        let mut warnings = lock(threads).launch(&self.timer.shared, &self.pool)?;
        let live = LIVE_ENGINES.load(Relaxed);
        if live > MANY_ENGINES {
            warnings.push(Warning::ManyEngines(live));
        }
        for warning in warnings {
            warning.log();
        }
        Ok(())
    }

    /// Takes the threads, for shutdown to stop. `None` if the engine has shut down already, or if
    /// this is the child of a `fork`, where the threads do not exist.
    fn stopping(&mut self, deadline: Option<Instant>) -> Option<(&Arc<Shared>, Stopping<'_>)> {
        let threads = self.threads.take()?;
        LIVE_ENGINES.fetch_sub(1, Relaxed);
        if self.timer.shared.is_forked() {
            // The threads and the tasks are the parent's, and a lock may have been held at the fork.
            std::mem::forget((threads, Arc::clone(&self.pool)));
            return None;
        }
        let stopping = Stopping {
            shared: &self.timer.shared,
            pool: &self.pool,
            threads: std::mem::take(&mut lock(&threads).threads),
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

/// An engine's threads during shutdown. `raw::shutdown` has the order of the steps.
struct Stopping<'a> {
    shared: &'a Shared,
    pool: &'a Pool,
    /// The supervisor, and then the workers.
    threads: Vec<Thread>,
    /// When to give up waiting for tasks.
    deadline: Option<Instant>,
    still_running: usize,
}

impl Threads for Stopping<'_> {
    fn report(&mut self, panic: Panic) {
        self.shared.report(panic);
    }

    fn close(&mut self) {
        self.pool.close();
    }

    fn wait(&mut self) {
        // Workers run no task, so they end promptly unless a user's waker is stuck. They are worth
        // a short wait even if the deadline has passed.
        let workers_deadline = self
            .deadline
            .map(|deadline| deadline.max(Instant::now() + MIN_WAIT_FOR_WORKERS));
        let supervisor = if self.threads.is_empty() {
            None
        } else {
            Some(self.threads.remove(0))
        };
        // A waker may shut the engine down from a worker. That worker must not wait for tasks,
        // since a task may be waiting for a wake that the worker has yet to make.
        let is_on_worker = self.threads.iter().any(Thread::is_current);
        let tasks_deadline = if is_on_worker {
            Some(Instant::now())
        } else {
            self.deadline
        };
        for worker in self.threads.drain(..) {
            worker.join(workers_deadline);
        }
        self.still_running = self.pool.wait(supervisor, tasks_deadline);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Some((shared, mut threads)) = self.stopping(None) {
            raw::shut_down(shared, &mut threads, None);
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
