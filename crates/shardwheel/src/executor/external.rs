//! Handing tasks to a user's executor.

use std::{fmt, thread};

use super::Pool;
use crate::metrics::lateness::Stamp;
use crate::raw::DueTask;
use crate::sync::{Arc, lock};

pub(crate) type Executor = std::sync::Arc<dyn Fn(Job) + Send + Sync>;

/// A task that has come due, as given to [`Builder::executor`](crate::Builder::executor).
///
/// Dropping it without running it cancels the task. If the task is no longer due, because it has
/// been cancelled, reset or returned by shutdown, running or dropping the job does nothing. A task
/// has one job at a time: if it is reset and comes due again first, the same job runs it.
#[must_use = "dropping a job cancels its task"]
pub struct Job {
    pool: Arc<Pool>,
    /// Taken when the job runs.
    due: Option<DueTask>,
    /// When the worker handed the job over, for the metrics of lateness.
    dispatched: Stamp,
}

impl Job {
    /// `None` if the task is no longer due.
    pub(crate) fn new(pool: &Arc<Pool>, due: DueTask, dispatched: Stamp) -> Option<Self> {
        Some(Self {
            due: Some(due.keep_if_due(&pool.shared)?),
            pool: Arc::clone(pool),
            dispatched,
        })
    }

    /// Runs the task on this thread.
    ///
    /// It does not unwind: a panic goes to [`Builder::on_panic`](crate::Builder::on_panic).
    pub fn run(mut self) {
        let pool = &self.pool;
        let this_thread = thread::current().id();
        let Some(due) = self.due.take() else {
            return;
        };
        // Shutdown counts every thread in `running_jobs` as a running task. So a job whose task is
        // no longer due must return before it is listed there.
        let Some(due) = due.keep_if_due(&pool.shared) else {
            return;
        };
        lock(&pool.running_jobs).push(this_thread);
        pool.run(due, self.dispatched);
        let running = &mut lock(&pool.running_jobs);
        if let Some(index) = running.iter().position(|&thread| thread == this_thread) {
            running.swap_remove(index);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(due) = self.due.take() {
            self.pool.contain(|| drop(due.cancel(&self.pool.shared)));
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}
