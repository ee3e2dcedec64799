//! Scheduling tasks.

mod handle;
mod port;
mod stats;

use std::fmt;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

pub use handle::{TimerGuard, TimerHandle};
pub use port::Port;
#[cfg(feature = "hdrhistogram")]
pub use stats::Lateness;
pub use stats::{ShardStats, Stats};

use crate::error::ScheduleError;
use crate::raw::{SetRef, Shared, TaskRef, TimerId};
use crate::repeat::Repeat;
use crate::sync::Arc;

/// Schedules tasks and makes sleeps on one engine, from any thread.
///
/// Get one from [`global`](crate::global), [`Engine::timer`](crate::Engine::timer) or
/// [`ManualEngine::timer`](crate::ManualEngine::timer). It does not keep the engine running. A
/// thread that has been using it clones and drops it without writing a shared count.
///
/// ```
/// use std::time::Duration;
///
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let timer = shardwheel::global();
/// timer.schedule(Duration::from_millis(5), move || sender.send("ring").unwrap())?;
/// assert_eq!(receiver.recv()?, "ring");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Timer {
    pub(crate) shared: SetRef,
}

impl Timer {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        let shared = SetRef::new(shared);
        Self { shared }
    }

    /// The precise time: the manual clock's under a [`ManualEngine`](crate::ManualEngine).
    #[must_use]
    #[inline]
    pub fn now(&self) -> Instant {
        self.shared.clock.instant()
    }

    /// Runs `task` once, no sooner than `delay` from now.
    ///
    /// The task never runs inside this call, but a zero delay does not wait for a tick. A closure
    /// of up to two words, aligned as a pointer is, needs no allocation.
    /// Dropping the handle leaves the timer running.
    ///
    /// A delay counts from a cheap reading of the clock, which is never early and at most 11 µs
    /// late. For a delay of a second or more it may be up to a quarter of a tick late.
    ///
    /// # Errors
    /// If the engine has shut down or holds `max_pending` tasks. The error gives the task back.
    #[inline(always)]
    pub fn schedule<F>(&self, delay: Duration, task: F) -> Result<TimerHandle, ScheduleError<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        TaskRef::once(&self.shared, |context| context.tick_after(delay), task).map(TimerHandle)
    }

    /// Runs `task` once, no sooner than `deadline`. A past deadline waits at most one tick.
    ///
    /// # Errors
    /// As for [`Self::schedule`].
    #[inline(always)]
    pub fn schedule_at<F>(
        &self,
        deadline: Instant,
        task: F,
    ) -> Result<TimerHandle, ScheduleError<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        TaskRef::once(&self.shared, |context| context.tick_of(deadline), task).map(TimerHandle)
    }

    /// Runs `task` by `plan`, until it returns `Break`, uses up its runs, or is cancelled.
    ///
    /// Runs never overlap. A run that panics is reported, and the later ones still happen.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use std::time::Duration;
    /// use shardwheel::{Engine, Repeat};
    ///
    /// let mut engine = Engine::builder().build_manual()?;
    /// let timer = engine.timer();
    /// let heartbeat = timer.repeat(Repeat::fixed_rate(Duration::from_secs(5)), || {
    ///     println!("still here");
    ///     ControlFlow::Continue(())
    /// })?;
    /// engine.advance(Duration::from_secs(60));
    /// assert_eq!(timer.stats().fired, 12);
    /// assert!(heartbeat.cancel());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Self::schedule`], and if the plan has a zero period or zero `times`.
    #[inline(always)]
    pub fn repeat<F>(&self, plan: Repeat, task: F) -> Result<TimerHandle, ScheduleError<F>>
    where
        F: FnMut() -> ControlFlow<()> + Send + 'static,
    {
        TaskRef::repeat(&self.shared, plan, task).map(TimerHandle)
    }

    /// Cancels a task by its id, as [`TimerHandle::cancel`] does.
    ///
    /// False if the task has started or ended, or belongs to another engine. An engine and its
    /// ports count as one.
    pub fn cancel(&self, id: TimerId) -> bool {
        id.cancel(&self.shared)
    }

    /// How many accepted tasks have neither expired nor been cancelled. Sleeps do not count.
    ///
    /// It is exact when no call is in progress. It reads one counter for each thread.
    #[must_use]
    pub fn pending(&self) -> usize {
        self.shared.services().counters.pending() as usize
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer")
            .field("tick", &self.shared.clock.ticks.length().duration())
            .field("shards", &self.shared.shard_count())
            .field("pending", &self.pending())
            .finish_non_exhaustive()
    }
}
