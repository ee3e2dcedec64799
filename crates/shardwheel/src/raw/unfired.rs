//! A task that shutdown hands back.

use std::fmt;
use std::time::Instant;

use super::TimerId;
use super::entry::Closure;

/// A task that had not started when its engine shut down. Run it or drop it.
pub struct Unfired {
    pub(super) id: TimerId,
    pub(super) deadline: Instant,
    pub(super) task: Closure,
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
