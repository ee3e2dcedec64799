//! The engine that has no threads, and whose clock the caller moves.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::report::shut_down_unreported;
use super::{Builder, ShutdownReport};
use crate::clock::{Clock, Nanos, Tick};
use crate::raw::{
    self, Driver, DueTask, Fired, MAINTENANCE_PERIOD, OnPanic, Panic, Pass, Routes, Shared, Threads,
};
use crate::timer::Timer;

/// An engine whose clock moves only when told to, for testing hours of timeouts in microseconds.
///
/// It has the same wheel, inbox and entries as a real engine. Tasks, sleeps and everything built on
/// them follow its clock.
///
/// ```
/// use std::time::Duration;
///
/// let mut engine = shardwheel::Engine::builder().build_manual()?;
/// let session = engine.timer().schedule(Duration::from_secs(3600), || println!("expired"))?;
/// engine.advance(Duration::from_secs(3599));
/// assert!(session.is_pending());
/// engine.advance(Duration::from_secs(1));
/// assert!(session.is_expired());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ManualEngine {
    timer: Timer,
    worker: InlineWorker,
    /// For the panics of tasks on ports. Others reach the caller of `advance`.
    _on_panic: AssertUnwindSafe<Option<Arc<OnPanic>>>,
}

/// What a manual engine has in place of a worker and a pool.
struct InlineWorker {
    /// Absent after shutdown.
    driver: Option<Driver>,
    fired: Fired,
    /// Due on the current tick and not yet run. A task's panic leaves the others here.
    ready: VecDeque<DueTask>,
}

impl Threads for InlineWorker {
    fn report(&mut self, panic: Panic) {
        raw::discard(panic);
    }

    fn close(&mut self) {
        self.ready.clear();
        if let Some(driver) = self.driver.take() {
            driver.close();
        }
    }

    fn wait(&mut self) {}
}

impl ManualEngine {
    pub(super) fn new(settings: &Builder, clock: Clock) -> Self {
        let routes = Routes::new(&[None], &[]);
        let shared = Shared::new(clock, routes, settings.wheel_size, settings.max_pending);
        let (shared, mut drivers) =
            Driver::for_each_shard(shared.with_on_panic(settings.on_panic.as_ref()));
        Self {
            timer: Timer::new(shared),
            worker: InlineWorker {
                driver: drivers.pop(),
                fired: Fired::default(),
                ready: VecDeque::new(),
            },
            _on_panic: AssertUnwindSafe(settings.on_panic.clone()),
        }
    }

    /// A timer on this engine's clock.
    #[must_use]
    pub fn timer(&self) -> Timer {
        self.timer.clone()
    }

    /// Moves the clock forwards, and runs on this thread the tasks that come due on the way.
    ///
    /// They run in tick order, ties in a repeatable order, each with `now()` at its tick. Tasks
    /// that they schedule within the span run too, but one for right now waits for the following
    /// tick, so this always ends. `advance(Duration::ZERO)` runs what is due already. The clock
    /// stops 100 years after its start.
    ///
    /// A port's timers are only handed to it, and its waker woken. They run in its `run_due`.
    ///
    /// # Panics
    /// If a task or a waker does. The clock then stays at that tick, and the engine still works.
    pub fn advance(&mut self, by: Duration) {
        let clock = &self.timer.shared.clock;
        let start = clock.now();
        let target = Nanos::HORIZON.min(start + Nanos::of(by));
        let last_tick = clock.ticks.floor(target);
        while self.run_next(last_tick) {}
        self.timer.shared.clock.advance_to(target);
        // As many rounds of maintenance as a worker would have needed in that time.
        let rounds = (start.0..=target.0).step_by(MAINTENANCE_PERIOD.0 as usize);
        if let Some(driver) = &mut self.worker.driver {
            for now in rounds.take(5).map(Nanos) {
                while driver.maintain(now) {}
            }
        }
    }

    /// Advances to the next tick on which a task or an armed sleep is due, and runs that tick.
    ///
    /// False, with the clock unmoved, if nothing will ever be due. It does not see timers that a
    /// port has been handed already, so call that port's `run_due` first.
    ///
    /// # Panics
    /// As [`Self::advance`] does.
    pub fn advance_to_next(&mut self) -> bool {
        let found = self.run_next(self.timer.shared.clock.ticks.floor(Nanos::HORIZON));
        if let Some(driver) = self.worker.driver.as_mut().filter(|_| !found) {
            let clock = &self.timer.shared.clock;
            driver.rewind(clock.ticks.floor(clock.now()));
        }
        self.advance(Duration::ZERO);
        found
    }

    /// Stops the engine, wakes its sleeps, and returns the tasks that never ran.
    #[allow(
        clippy::must_use_candidate,
        reason = "dropping the unfired tasks is a fair choice"
    )]
    pub fn shutdown(mut self) -> ShutdownReport {
        ShutdownReport::of(&self.timer.shared, &mut self.worker)
    }

    /// Runs the first timers that are due by `last_tick`. False if there are none.
    fn run_next(&mut self, last_tick: Tick) -> bool {
        let shared = &self.timer.shared;
        let InlineWorker {
            driver: Some(driver),
            fired,
            ready,
        } = &mut self.worker
        else {
            return false;
        };
        if !ready.is_empty() {
            *ready = ready
                .drain(..)
                .filter_map(|job| job.keep_if_live(shared))
                .collect();
        }
        if ready.is_empty() {
            if !driver.pass(Pass::NextDueBy(last_tick), fired) {
                return false;
            }
            ready.extend(fired.jobs.drain(..));
        }

        let mut panics: Vec<Panic> = Vec::new();
        shared.clock.with_tick_closed(|| {
            fired.wake(shared, &mut |panic| panics.push(panic));
            while let Some(job) = panics.is_empty().then(|| ready.pop_front()).flatten() {
                ready.extend(job.run(shared, &mut |panic| panics.push(panic)));
            }
        });
        let mut panics = panics.into_iter();
        let Some(first) = panics.next() else {
            return true;
        };
        panics.for_each(raw::discard);
        resume_unwind(first)
    }
}

impl Drop for ManualEngine {
    fn drop(&mut self) {
        if self.worker.driver.is_some() {
            shut_down_unreported(&self.timer.shared, &mut self.worker);
        }
    }
}

impl fmt::Debug for ManualEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualEngine")
            .field("elapsed", &self.timer.shared.clock.now().duration())
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
