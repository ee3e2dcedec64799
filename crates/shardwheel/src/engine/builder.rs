//! An engine's settings.

use std::any::Any;
use std::fmt::{self, Debug};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::placement::Pinning;
use super::{Engine, ManualEngine};
use crate::error::{BuildError, check_tick, within};
use crate::executor::{Executor, Job, OnPanic, OnStart};
use crate::raw::MAX_SHARDS;

const DEFAULT_THREADS: RangeInclusive<usize> = 1..=512;

/// How many threads the pool has.
pub(super) struct PoolSize {
    /// The minimum and the maximum.
    pub(super) threads: RangeInclusive<usize>,
    /// How many start with the engine.
    pub(super) at_start: usize,
}

/// The settings of an [`Engine`] or a [`ManualEngine`]. The defaults suit a server.
///
/// A value out of range is reported when the engine is built, and never clamped.
///
/// ```
/// use std::time::Duration;
/// use shardwheel::{Engine, Pinning};
///
/// let engine = Engine::builder()
///     .tick(Duration::from_micros(100))
///     .pinning(Pinning::Off)
///     .max_pending(1_000_000)
///     .build()?;
/// assert_eq!(engine.timer().pending(), 0);
/// # Ok::<(), shardwheel::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until it is built"]
pub struct Builder {
    pub(super) tick: Duration,
    pub(super) wheel_size: usize,
    pub(super) shards: Option<usize>,
    pub(super) pinning: Pinning,
    pub(super) max_pending: Option<usize>,
    pub(super) executor_threads: Option<RangeInclusive<usize>>,
    pub(super) executor: Option<Executor>,
    pub(super) thread_name: String,
    pub(super) on_thread_start: Option<OnStart>,
    pub(super) on_panic: Option<OnPanic>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            tick: Duration::from_millis(1),
            wheel_size: 1024,
            shards: None,
            pinning: Pinning::Auto,
            max_pending: None,
            executor_threads: None,
            executor: None,
            thread_name: "shardwheel".to_owned(),
            on_thread_start: None,
            on_panic: None,
        }
    }
}

impl Builder {
    /// The resolution: deadlines are rounded up to it. From 1 µs to 1 h; the default is 1 ms.
    ///
    /// Empty ticks cost nothing, but with a finer tick fewer timers share each wake-up. On tokio,
    /// a tick under a millisecond also starts the global engine's threads.
    pub fn tick(self, tick: Duration) -> Self {
        Self { tick, ..self }
    }

    /// Slots per level of each wheel, rounded up to a power of two. From 2 to 65,536; the default
    /// is 1024. It changes only cost: any size holds any deadline.
    pub fn wheel_size(self, wheel_size: usize) -> Self {
        Self { wheel_size, ..self }
    }

    /// How many wheels, each with a worker thread. From 1 to 1,024; the default is one for each
    /// usable core, or for each of [`Pinning::Cores`].
    pub fn shards(self, shards: usize) -> Self {
        Self {
            shards: Some(shards),
            ..self
        }
    }

    /// Where the workers run. The default is [`Pinning::Auto`].
    pub fn pinning(self, pinning: Pinning) -> Self {
        Self { pinning, ..self }
    }

    /// Refuses tasks while this many are pending. By default there is no limit, and no cost.
    ///
    /// The limit is never exceeded, and any one thread can reach it. Tasks that wait in the
    /// executor count, and sleeps do not. Zero refuses every task.
    pub fn max_pending(self, max_pending: usize) -> Self {
        Self {
            max_pending: Some(max_pending),
            ..self
        }
    }

    /// The minimum and maximum threads of the built-in pool. The default is `1..=512`.
    ///
    /// A minimum that is set here starts when the engine is built; by default no thread does
    /// until a task is due. The pool grows while tasks wait and more threads help, and those beyond
    /// the minimum retire after 10 s idle. If the system refuses a thread, that is logged, and the
    /// pool goes on with the threads that it has.
    pub fn executor_threads(self, executor_threads: RangeInclusive<usize>) -> Self {
        Self {
            executor_threads: Some(executor_threads),
            ..self
        }
    }

    /// Hands each due task to `executor` as a [`Job`], in place of the built-in pool.
    ///
    /// One thread makes these calls, in order. If a call blocks, later jobs wait, but ticking and
    /// sleeps go on. If it panics, its job is dropped, which cancels that task.
    ///
    /// ```
    /// let engine = shardwheel::Engine::builder().executor(|job| rayon::spawn(|| job.run())).build()?;
    /// # Ok::<(), shardwheel::BuildError>(())
    /// ```
    pub fn executor(self, executor: impl Fn(Job) + Send + Sync + 'static) -> Self {
        Self {
            executor: Some(Arc::new(executor)),
            ..self
        }
    }

    /// The prefix of thread names; the default is `shardwheel`.
    ///
    /// Workers add `-w0`, pool threads `-p0` and the supervisor `-s`. The prefix is cut so that the
    /// whole fits the 15 bytes that Linux keeps.
    pub fn thread_name(self, prefix: impl Into<String>) -> Self {
        Self {
            thread_name: prefix.into(),
            ..self
        }
    }

    /// Runs `hook` on every engine thread before its first work. Building waits for it on the
    /// workers and the supervisor.
    ///
    /// Like a task, it runs with the signal mask of the building thread.
    ///
    /// It may change the thread's priority, policy or affinity. A worker is already pinned, so a
    /// thread that the hook spawns there inherits that one core, and the worker's short scheduler
    /// slice. Pool threads inherit from the supervisor.
    pub fn on_thread_start(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            on_thread_start: Some(Arc::new(hook)),
            ..self
        }
    }

    /// Gives `handler` the payload of each panic in a task, destructor, waker, hook or executor.
    ///
    /// The handler is never called on a worker, unless a waker shuts the engine down from there.
    /// With or without a handler, the panic is counted, the process's panic hook prints it, and
    /// everything else goes on.
    pub fn on_panic(self, handler: impl Fn(Box<dyn Any + Send>) + Send + Sync + 'static) -> Self {
        Self {
            on_panic: Some(Arc::new(handler)),
            ..self
        }
    }

    /// Starts an engine.
    ///
    /// # Errors
    /// If a setting is out of range, or the system refuses a worker, the supervisor or a requested
    /// core. No thread is left behind.
    pub fn build(self) -> Result<Engine, BuildError> {
        self.check()?;
        Engine::start(self)
    }

    pub(super) fn pool_size(&self) -> PoolSize {
        // With a user's executor, the pool's only work is to call that executor, in order.
        if self.executor.is_some() {
            return PoolSize {
                threads: 1..=1,
                at_start: 1,
            };
        }
        match &self.executor_threads {
            Some(threads) => PoolSize {
                threads: threads.clone(),
                at_start: *threads.start(),
            },
            None => PoolSize {
                threads: DEFAULT_THREADS,
                at_start: 0,
            },
        }
    }

    /// Makes an engine that has no threads, and whose clock moves only when told to.
    ///
    /// It has one shard, and runs tasks itself. The settings about threads and the executor are
    /// checked, and otherwise ignored.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn build_manual(self) -> Result<ManualEngine, BuildError> {
        self.check()?;
        Ok(ManualEngine::new(&self))
    }

    /// Checks that every setting is in its range.
    fn check(&self) -> Result<(), BuildError> {
        check_tick(self.tick)?;
        within("wheel_size", self.wheel_size, 2..=65_536, "2 to 65536")?;
        within(
            "shards",
            self.shards.unwrap_or(1),
            1..=MAX_SHARDS,
            "1 to 1024",
        )?;
        let threads = self.executor_threads.as_ref().unwrap_or(&DEFAULT_THREADS);
        if threads.is_empty() || *threads.end() == 0 {
            let valid = "the maximum must be at least 1, and no less than the minimum";
            return Err(BuildError::setting("executor_threads", threads, valid));
        }
        if self.thread_name.contains('\0') {
            let valid = "it must not contain a NUL character";
            return Err(BuildError::setting("thread_name", &self.thread_name, valid));
        }
        self.pinning.check()
    }
}

impl Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("tick", &self.tick)
            .field("wheel_size", &self.wheel_size)
            .field("shards", &self.shards)
            .field("pinning", &self.pinning)
            .field("max_pending", &self.max_pending)
            .field(
                "executor_threads",
                self.executor_threads.as_ref().unwrap_or(&DEFAULT_THREADS),
            )
            .field("thread_name", &self.thread_name)
            .finish_non_exhaustive()
    }
}
