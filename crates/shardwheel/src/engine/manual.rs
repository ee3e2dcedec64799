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

/// The most times that one `advance` does maintenance, however far it moves the clock. Unused
/// memory is freed in stages, one for each maintenance, and this many complete them all.
const MAX_MAINTENANCES: usize = 5;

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
    /// Keeps the user's handler alive, since `Shared` has only a weak reference to it. It gets the
    /// panics of tasks on ports. Other panics reach the caller of `advance`.
    _on_panic: AssertUnwindSafe<Option<Arc<OnPanic>>>,
}

/// Whether the clock stops for the timers of an open port, which only that port's owner can run.
#[derive(Clone, Copy, PartialEq)]
enum OpenPorts {
    Ignore,
    StopFor,
}

/// What a manual engine has in place of a worker and a pool.
struct InlineWorker {
    /// Absent after shutdown.
    driver: Option<Driver>,
    fired: Fired,
    /// The jobs that are due on the current tick and have not run. If a task panics, the jobs
    /// after it stay here for the next `advance`.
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
        let clock = Clock::manual(settings.tick);
        let routes = Routes::new(&[None], &[]);
        let shared = Shared::new(clock, routes, settings.wheel_size, settings.max_pending);
        let (shared, mut drivers) =
            Driver::for_each_shard(shared.with_on_panic(settings.on_panic.as_ref()));
        Self {
            timer: Timer::new(&shared),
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
        while self.run_next(last_tick, OpenPorts::Ignore) {}
        self.timer.shared.clock.advance_to(target);
        for port in self.timer.shared.all_ports() {
            if !port.is_dropped() {
                if has_due(&port, last_tick) {
                    port.alert();
                }
            } else if port.plan().is_some() && port.is_empty() {
                port.try_close(&mut raw::discard);
            }
        }
        // Do the maintenance that a worker would have done in that time.
        let maintenance_times = (start.0..=target.0).step_by(MAINTENANCE_PERIOD.0 as usize);
        if let Some(driver) = &mut self.worker.driver {
            for now in maintenance_times.take(MAX_MAINTENANCES).map(Nanos) {
                while driver.maintain(now) {}
            }
        }
    }

    /// Advances to the next tick on which a task or an armed sleep is due, and runs that tick.
    ///
    /// False, with the clock unmoved, if nothing will ever be due. It skips a port that
    /// has timers due already, so call that port's `run_due` first.
    ///
    /// # Panics
    /// As [`Self::advance`] does.
    pub fn advance_to_next(&mut self) -> bool {
        let last_tick = self.timer.shared.clock.ticks.floor(Nanos::HORIZON);
        let found = self.run_next(last_tick, OpenPorts::StopFor);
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
    fn run_next(&mut self, last_tick: Tick, open_ports: OpenPorts) -> bool {
        let shared = &self.timer.shared;
        let InlineWorker {
            driver: Some(driver),
            fired,
            ready,
        } = &mut self.worker
        else {
            return false;
        };
        // A panic has left these jobs, and their tasks may have been cancelled or reset since.
        if !ready.is_empty() {
            *ready = ready
                .drain(..)
                .filter_map(|job| job.keep_if_due(shared))
                .collect();
        }
        if ready.is_empty() {
            let now = shared.clock.ticks.floor(shared.clock.now());
            let mut ports = shared.all_ports();
            // An open port with timers due already would stop the clock for good, so it is skipped.
            let stops_for_open_ports = open_ports == OpenPorts::StopFor;
            ports.retain(|port| port.is_dropped() || (stops_for_open_ports && !has_due(port, now)));
            let Some(tick) = next_due(driver, &ports, now, last_tick) else {
                return false;
            };
            shared.clock.advance_to(shared.clock.ticks.start(tick));
            for port in ports.iter().filter(|port| port.is_dropped()) {
                while port.fire_batch(tick, usize::MAX, fired) {}
                fired.wake(port.shared(), &mut raw::discard);
            }
            let mut budget = u32::MAX;
            driver.expire(tick, &mut budget, fired);
            ready.extend(fired.jobs.drain(..));
        }

        let mut panics: Vec<Panic> = Vec::new();
        shared.clock.with_tick_closed(|| {
            fired.wake(shared, &mut |panic| panics.push(panic));
            while panics.is_empty() {
                let Some(job) = ready.pop_front() else {
                    break;
                };
                let due_again = job.run(shared, &mut |panic| panics.push(panic)).due_again;
                ready.extend(due_again);
            }
        });
        // Only one panic can reach the caller.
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
        driver.file_whole_inbox();
        found |= driver.has_due(tick);
    });
    found
}

/// The first tick up to `last` on which a timer is due, in `own` or in one of `ports`.
///
/// The wheels move together, a slot at a time. A wheel that got ahead of the tick at which the
/// clock stops could not take a new timer for the ticks in between.
fn next_due(own: &mut Driver, ports: &[PortRef], now: Tick, last: Tick) -> Option<Tick> {
    let mut on_every_driver = |act: &mut dyn FnMut(&mut Driver)| {
        act(own);
        for port in ports {
            port.for_each_driver(&mut *act);
        }
    };
    on_every_driver(&mut |driver| _ = driver.file_whole_inbox());
    loop {
        let mut tick = Tick::NEVER;
        let mut found = false;
        on_every_driver(&mut |driver| tick = tick.min(driver.next_slot().unwrap_or(Tick::NEVER)));
        if tick == Tick::NEVER {
            // Every wheel is empty. A wheel may have moved past the clock while it dropped its
            // cancelled timers, so bring each back to `now`.
            on_every_driver(&mut |driver| driver.purge(now));
        }
        if tick > last {
            return None;
        }
        on_every_driver(&mut |driver| found |= driver.has_due(tick));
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
