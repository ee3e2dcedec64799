//! A pool thread.

use std::time::{Duration, Instant};

use super::queue::Work;
use super::slot::ThreadSlot;
use super::{Job, Pool};
use crate::metrics::lateness::Stamp;
use crate::os::{CpuClock, SignalGate};
use crate::raw::DueTask;
use crate::sync::{Arc, Relaxed, lock};

/// How long a thread beyond the least number stays idle before it retires.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

pub(crate) struct Runner {
    pool: Arc<Pool>,
    /// Its slot.
    pub(crate) index: usize,
}

impl Runner {
    pub(super) fn new(pool: &Arc<Pool>, index: usize) -> Self {
        Self {
            pool: Arc::clone(pool),
            index,
        }
    }

    /// Works until the pool closes or this thread retires.
    pub(crate) fn run(self, signals: &SignalGate) {
        let (pool, slot) = (&self.pool, self.pool.handoff.slot(self.index));
        if let Some(member) = lock(&pool.state).roster.member(self.index) {
            member.cpu_clock = CpuClock::of_this_thread().map(Into::into);
        }
        while let Some(work) = self.wait_for_work(slot, signals) {
            perform(pool, slot, signals, work, || {
                pool.over_limit.load(Relaxed) == 0 && !pool.shared.is_forked()
            });
            // A task has forked, and this is the child. The other tasks are the parent's.
            if pool.shared.is_forked() {
                return;
            }
        }
        signals.close();
    }

    fn wait_for_work(&self, slot: &ThreadSlot, signals: &SignalGate) -> Option<Work> {
        let (pool, mut retire_at) = (&self.pool, None);
        loop {
            let mut state = lock(&pool.state);
            let undisturbed = state.roster.set_busy(self.index);
            pool.refresh(&mut state);
            if state.closed {
                return None;
            }
            let may_work = !state.roster.is_over_limit();
            if let Some(work) = may_work.then(|| state.queue.next(&pool.shared)).flatten() {
                let leaves_some = state.queue.len() != 0;
                drop(state);
                // The work may block, and then somebody has to notice what waits behind it.
                if leaves_some {
                    pool.handoff.call_supervisor(false);
                }
                return Some(work);
            }

            let now = Instant::now();
            retire_at = retire_at.filter(|_| undisturbed).or(Some(now + KEEP_ALIVE));
            let deadline = retire_at.filter(|_| state.roster.len() > *pool.threads.start());
            let retires = deadline.is_some_and(|deadline| deadline <= now);
            let token = slot.parker.prepare_park();
            if retires {
                state.roster.remove(self.index);
            } else {
                state.roster.set_idle(self.index);
            }
            pool.refresh(&mut state);
            let leaves_some = state.queue.len() != 0;
            if leaves_some && may_work && !retires {
                // It was sent before its worker could know that this thread was listening.
                continue;
            }
            drop(state);
            if leaves_some {
                pool.handoff.call_supervisor(false);
            }
            if retires {
                return None;
            }
            signals.close();
            slot.parker.park(token, deadline);
        }
    }
}

/// Does `work`, and then takes more tasks from the same batch while `goes_on`.
///
/// It leaves `signals` open, since a system call for each task would cost more than most tasks do.
pub(super) fn perform(
    pool: &Arc<Pool>,
    slot: &ThreadSlot,
    signals: &SignalGate,
    work: Work,
    goes_on: impl Fn() -> bool,
) {
    match work {
        Work::Report(panic) => {
            signals.open();
            slot.during_task(|| pool.report(panic));
        }
        Work::Tasks(first, batch) => {
            let mut next = Some(first);
            while let Some(due) = next {
                start(pool, slot, signals, due, batch.dispatched);
                next = goes_on().then(|| batch.take()).flatten();
            }
        }
    }
}

#[inline]
fn start(pool: &Arc<Pool>, slot: &ThreadSlot, signals: &SignalGate, due: DueTask, sent: Stamp) {
    if !due.is_live() {
        // It could come due again at any moment, so it cannot simply be dropped.
        if let Some(due) = due.keep_if_live(&pool.shared) {
            pool.requeue(due);
        }
        return;
    }
    signals.open();
    if let Some(executor) = &pool.executor {
        if let Some(job) = Job::issue(pool, due, sent) {
            pool.contain(|| executor(job));
        }
    } else {
        slot.during_task(|| pool.run(due, sent));
    }
}
