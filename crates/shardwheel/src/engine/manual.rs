//! The engine that has no threads, and whose clock the caller moves.

use std::collections::VecDeque;
use std::fmt;
use std::panic::resume_unwind;
use std::time::Duration;

use super::{Builder, ShutdownReport};
use crate::clock::{Clock, Nanos};
use crate::raw::{self, Driver, DueTask, Fired, MAINTENANCE_PERIOD, Panic};
use crate::raw::{Routes, Shared};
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
    /// Absent after shutdown.
    driver: Option<Driver>,
    fired: Fired,
    /// Due on the current tick and not yet run. A task's panic leaves the others here.
    ready: VecDeque<DueTask>,
}

impl ManualEngine {
    pub(super) fn new(settings: &Builder) -> Self {
        let (clock, routes) = (Clock::manual(settings.tick), Routes::new(&[None], &[]));
        let shared = Shared::new(clock, routes, settings.wheel_size, settings.max_pending);
        let (shared, mut drivers) = Driver::for_each_shard(shared);
        Self {
            timer: Timer { shared },
            driver: drivers.pop(),
            fired: Fired::default(),
            ready: VecDeque::new(),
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
    /// # Panics
    /// If a task or a waker does. The clock then stays at that tick, and the engine still works.
    pub fn advance(&mut self, by: Duration) {
        let clock = &self.timer.shared.clock;
        let start = clock.now();
        let target = Nanos::HORIZON.min(start + Nanos::of(by));
        let last_tick = clock.ticks.floor(target).0;
        while self.run_next(last_tick) {}
        self.timer.shared.clock.advance_to(target);
        // As many rounds of housekeeping as a worker would have needed in that time.
        let rounds = (start.0..=target.0)
            .step_by(MAINTENANCE_PERIOD as usize)
            .take(5);
        if let Some(driver) = &mut self.driver {
            for now in rounds {
                while driver.maintain(now) {}
                driver.drain(u32::MAX);
            }
        }
    }

    /// Advances to the next tick on which a task or an armed sleep is due, and runs that tick.
    ///
    /// False, with the clock unmoved, if nothing will ever be due.
    ///
    /// # Panics
    /// As [`Self::advance`] does.
    pub fn advance_to_next(&mut self) -> bool {
        let found = self.run_next(self.timer.shared.clock.ticks.floor(Nanos::HORIZON).0);
        if let Some(driver) = self.driver.as_mut().filter(|_| !found) {
            let clock = &self.timer.shared.clock;
            driver.rewind(clock.ticks.floor(clock.now()).0);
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
        self.stop()
    }

    /// Runs the first timers that are due by `last_tick`. False if there are none.
    fn run_next(&mut self, last_tick: u64) -> bool {
        let Some(driver) = &mut self.driver else {
            return false;
        };
        let (shared, fired, ready) = (&self.timer.shared, &mut self.fired, &mut self.ready);
        if !ready.is_empty() {
            *ready = ready
                .drain(..)
                .filter_map(|job| job.keep_if_live(shared))
                .collect();
        }
        if ready.is_empty() {
            driver.drain(u32::MAX);
            while fired.len() == 0 {
                if !driver.expire(last_tick, &mut { u32::MAX }, fired) {
                    return false;
                }
            }
            ready.extend(fired.jobs.drain(..));
        }

        let mut panics: Vec<Panic> = Vec::new();
        shared.clock.with_tick_closed(|| {
            for waking in fired.wakes.drain(..) {
                waking.wake(shared, &mut |panic| panics.push(panic));
            }
            while panics.is_empty()
                && let Some(job) = ready.pop_front()
            {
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

    fn stop(&mut self) -> ShutdownReport {
        let Some(driver) = self.driver.take() else {
            return ShutdownReport::default();
        };
        let (tasks, pages) = raw::sweep(&self.timer.shared, &mut raw::discard);
        self.ready.clear();
        driver.close();
        raw::release_pages(pages);
        ShutdownReport::new(&self.timer.shared, tasks)
    }
}

impl Drop for ManualEngine {
    fn drop(&mut self) {
        self.stop().discard(&self.timer.shared, &mut raw::discard);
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
