//! A pool thread.

use std::time::{Duration, Instant};

use super::queue::{ThreadSlot, Work};
use super::{Executor, Job, Pool};
use crate::os::ThreadProbe;
use crate::raw::Batch;
use crate::sync::{Arc, lock};

/// How long a thread beyond the least number stays idle before it retires.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

pub(crate) struct Runner {
    pub(super) pool: Arc<Pool>,
    pub(super) slot: Arc<ThreadSlot>,
    pub(super) executor: Option<Executor>,
}

impl Runner {
    /// A thread that the supervisor did not ask for.
    #[cfg(shardwheel_loom)]
    pub(crate) fn extra(pool: &Arc<Pool>) -> Self {
        let slot = lock(&pool.queue).add_member(&pool.shared);
        Self {
            pool: Arc::clone(pool),
            slot,
            executor: None,
        }
    }

    /// Works until the pool closes or this thread retires. `on_start` comes first.
    pub(crate) fn run(self, on_start: impl FnOnce()) {
        self.slot.probe.get_or_init(ThreadProbe::current);
        self.pool.contain(on_start);
        while let Some(work) = self.wait_for_work() {
            match work {
                Work::Jobs(batch) => self.work_through(&batch),
                Work::Report(panic) => self.slot.during_task(|| self.pool.report(panic)),
            }
        }
    }

    fn wait_for_work(&self) -> Option<Work> {
        let Pool {
            shared,
            queue,
            threads,
            ..
        } = &*self.pool;
        let mut retire_at = None;
        loop {
            let mut queue = lock(queue);
            let undisturbed = retire_at.is_some() && queue.leave_idle(&self.slot);
            if queue.closed {
                return None;
            }
            if let Some(work) = queue.next(shared) {
                return Some(work);
            }
            let now = Instant::now();
            retire_at = retire_at.filter(|_| undisturbed).or(Some(now + KEEP_ALIVE));
            let deadline = retire_at.filter(|_| queue.members.len() > *threads.start());
            if deadline.is_some_and(|deadline| deadline <= now) {
                queue.remove_member(shared, &self.slot);
                return None;
            }
            let ticket = self.slot.parker.prepare_park();
            queue.idle.push(Arc::clone(&self.slot));
            drop(queue);
            self.slot.parker.park(ticket, deadline);
        }
    }

    fn work_through(&self, batch: &Batch) {
        let pool = &self.pool;
        while let Some(due) = batch.take() {
            if !due.is_live() {
                // It could come due again at any moment, so it cannot simply be dropped.
                if let Some(due) = due.keep_if_live(&pool.shared) {
                    pool.submit([due], &mut Vec::new());
                }
            } else if let Some(executor) = &self.executor {
                if let Some(job) = Job::issue(pool, due, batch.dispatched) {
                    pool.contain(|| executor(job));
                }
            } else {
                self.slot.during_task(|| pool.run(due, batch.dispatched));
            }
        }
    }
}
