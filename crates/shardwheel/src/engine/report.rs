//! What shutdown hands back.

use std::fmt;
use std::time::Instant;

use crate::raw::{self, Closure, Leftover, Shared, Threads, TimerId};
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
    /// Shuts an engine down, and reports its unfired tasks.
    pub(super) fn of(shared: &Arc<Shared>, threads: &mut impl Threads) -> Self {
        let mut unfired = raw::shut_down(shared, threads, Some(Unfired::new));
        // A stable sort would need half as much memory again.
        unfired.sort_unstable_by_key(|task| task.deadline);
        Self {
            unfired,
            still_running: 0,
        }
    }
}

/// Shuts an engine down, and drops its unfired tasks.
pub(super) fn shut_down_unreported(shared: &Arc<Shared>, threads: &mut impl Threads) {
    raw::shut_down(shared, threads, None::<fn(Leftover)>);
}

/// A task that had not started when its engine shut down. Run it or drop it.
pub struct Unfired {
    id: TimerId,
    deadline: Instant,
    task: Closure,
}

impl Unfired {
    pub(super) fn new(
        Leftover {
            id,
            deadline,
            closure,
        }: Leftover,
    ) -> Self {
        Self {
            id,
            deadline,
            task: closure,
        }
    }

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
