//! The engine that has no threads, and whose clock the caller moves.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::{Builder, ShutdownReport};
use crate::clock::{Clock, Nanos, Tick};
use crate::raw::{
    self, Driver, DueTask, Fired, MAINTENANCE_PERIOD, OnPanic, Panic, PortRef, Routes, Shared,
    Threads,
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
    pub(super) fn new(settings: &Builder) -> Self {
        let (clock, routes) = (Clock::manual(settings.tick), Routes::new(&[None], &[]));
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
    /// A port that has timers due is only woken. They run in its `run_due`.
    ///
    /// # Panics
    /// If a task or a waker does. The clock then stays at that tick, and the engine still works.
    pub fn advance(&mut self, by: Duration) {
        let clock = &self.timer.shared.clock;
        let start = clock.now();
        let target = Nanos::HORIZON.min(start + Nanos::of(by));
        let last_tick = clock.ticks.floor(target);
        while self.run_next(last_tick, false) {}
        self.timer.shared.clock.advance_to(target);
        for port in self.timer.shared.all_ports() {
            if !port.is_dropped() {
                has_due(&port, last_tick).then(|| port.alert());
            } else if port.plan().is_some() && port.is_empty() {
                port.try_close(&mut raw::discard);
            }
        }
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
    /// False, with the clock unmoved, if nothing will ever be due. It passes over a port that
    /// has timers due already, so call that port's `run_due` first.
    ///
    /// # Panics
    /// As [`Self::advance`] does.
    pub fn advance_to_next(&mut self) -> bool {
        let found = self.run_next(self.timer.shared.clock.ticks.floor(Nanos::HORIZON), true);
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

    /// Moves the clock to the first timers that are due by `last_tick`, and runs those that are not
    /// on an open port. False if there are none.
    fn run_next(&mut self, last_tick: Tick, with_open_ports: bool) -> bool {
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
            let now = shared.clock.ticks.floor(shared.clock.now());
            let mut ports = shared.all_ports();
            ports.retain(|port| port.is_dropped() || (with_open_ports && !has_due(port, now)));
            let Some(tick) = next_due(driver, &ports, now, last_tick) else {
                return false;
            };
            shared.clock.advance_to(shared.clock.ticks.start(tick));
            for port in ports.iter().filter(|port| port.is_dropped()) {
                while port.step(tick, usize::MAX, fired) {}
                fired.wake(port.shared(), &mut raw::discard);
            }
            driver.expire(tick, &mut { u32::MAX }, fired);
            ready.extend(fired.jobs.drain(..));
        }

        let mut panics: Vec<Panic> = Vec::new();
        shared.clock.with_tick_closed(|| {
            fired.wake(shared, &mut |panic| panics.push(panic));
            while let Some(job) = panics.is_empty().then(|| ready.pop_front()).flatten() {
                ready.extend(job.run(shared, &mut |panic| panics.push(panic)).1);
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

/// Whether `port` has a timer that is due by `tick`, which the clock has reached.
fn has_due(port: &PortRef, tick: Tick) -> bool {
    let mut found = false;
    port.for_each_driver(|driver| {
        driver.file_all_mail();
        found |= driver.has_due(tick);
    });
    found
}

/// The first tick up to `last` on which a timer is due, in `own` or in one of `ports`. The wheels
/// move in step, since none may get ahead of the tick that the clock stops at.
fn next_due(own: &mut Driver, ports: &[PortRef], now: Tick, last: Tick) -> Option<Tick> {
    let mut each = |act: &mut dyn FnMut(&mut Driver)| {
        act(own);
        ports
            .iter()
            .for_each(|port| port.for_each_driver(&mut *act));
    };
    each(&mut |driver| _ = driver.file_all_mail());
    loop {
        let (mut tick, mut found) = (Tick::NEVER, false);
        each(&mut |driver| tick = tick.min(driver.next_slot().unwrap_or(Tick::NEVER)));
        if tick == Tick::NEVER {
            // They are empty, and may have got ahead while they let go of cancelled timers.
            each(&mut |driver| driver.purge(now));
        }
        if tick > last {
            return None;
        }
        each(&mut |driver| found |= driver.has_due(tick));
        if found {
            return Some(tick);
        }
    }
}

impl Drop for ManualEngine {
    fn drop(&mut self) {
        if self.worker.driver.is_some() {
            raw::shut_down(&self.timer.shared, &mut self.worker, None);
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
