//! What shutdown hands back.

use std::fmt;
use std::time::Instant;

use crate::raw::Shared;
use crate::raw::{Closure, Leftover, Panic, TimerId, contain};
use crate::sync::Arc;

/// The tasks that an engine still had when it shut down.
///
/// ```
/// use std::time::Duration;
///
/// let engine = shardwheel::Engine::new()?;
/// engine.timer().schedule(Duration::from_secs(3600), || println!("flushed"))?;
/// let report = engine.shutdown();
/// assert_eq!(report.unfired.len(), 1);
/// report.unfired.into_iter().for_each(shardwheel::Unfired::run);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// The tasks that never started, in deadline order. Their handles read as cancelled.
    ///
    /// A repeat that was running at shutdown is cancelled and not listed.
    pub unfired: Vec<Unfired>,
    /// How many tasks were still running when shutdown gave up waiting, not counting the caller's.
    pub still_running: usize,
}

impl ShutdownReport {
    pub(super) fn new(shared: &Shared, tasks: Vec<Leftover>) -> Self {
        let unfired = tasks
            .into_iter()
            .map(|Leftover { id, tick, task }| Unfired {
                id,
                deadline: shared.clock.ticks.instant_of_tick(crate::clock::Tick(tick)),
                task,
            });
        Self {
            unfired: unfired.collect(),
            still_running: 0,
        }
    }

    /// Drops the tasks one by one, so that a destructor's panic stops nothing.
    pub(super) fn discard(&mut self, shared: &Arc<Shared>, report: &mut impl FnMut(Panic)) {
        for unfired in self.unfired.drain(..) {
            contain(shared, report, || drop(unfired));
        }
    }
}

/// A task that had not started when its engine shut down. Run it or drop it.
pub struct Unfired {
    id: TimerId,
    deadline: Instant,
    task: Closure,
}

impl Unfired {
    /// The same id as its handle gives.
    #[must_use]
    pub fn id(&self) -> TimerId {
        self.id
    }

    /// When it would have run, rounded up to its tick.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Runs the task now, on this thread. A repeat runs once.
    ///
    /// # Panics
    /// If the task does.
    pub fn run(self) {
        self.task.run();
    }
}

impl fmt::Debug for Unfired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unfired")
            .field("id", &self.id)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}
