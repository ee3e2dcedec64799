//! A task that has come due, from the side of whoever runs it.
//!
//! Cancel and reset win until the task starts, so holding a job proves nothing. Starting the task
//! is one more transition, which may find the job stale.

use super::entry::{Claim, Closure, Finish, Job, Ref, Running};
use super::owner::{DropByValue, Owner};
use super::{Panic, Shared, ThreadContext, contain};
use crate::clock::Tick;
use crate::metrics::Event;
use crate::sync::Arc;

/// The executor's hold on a task. Dropping it leaves a task that is still due to be found by id or
/// by shutdown.
pub(crate) struct DueTask(Owner<Ref<Job>>);

impl DueTask {
    #[inline]
    pub(super) fn new(job: Ref<Job>) -> Self {
        Self(Owner::new(job))
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        self.0.prefetch();
    }

    /// Whether the task was still due a moment ago.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.0.word().is_due()
    }

    #[inline]
    pub(crate) fn shard(&self) -> usize {
        self.0.shard()
    }

    /// The task's own set, unless that is `shared`, as it nearly always is.
    #[inline]
    fn other_set(&self, shared: &Shared) -> Option<Arc<Shared>> {
        (!self.0.is_of_set(shared.number)).then(|| Arc::clone(self.0.shared()))
    }

    /// Runs the task, unless it was cancelled or reset first, and says whether it ran.
    ///
    /// Returns the job if the task is a repeat that came due again before the job was given up.
    #[must_use]
    #[inline]
    pub(crate) fn run(
        self,
        shared: &Arc<Shared>,
        report: &mut impl FnMut(Panic),
    ) -> (bool, Option<Self>) {
        let other = self.other_set(shared);
        let shared = other.as_ref().unwrap_or(shared);
        match self.0.into_inner().claim() {
            Claim::Stale(released) => {
                shared.dispose(released);
                (false, None)
            }
            Claim::Once(closure, released) => {
                shared.dispose(released);
                ThreadContext::enter(shared).end_task(Event::Started);
                contain(shared, report, || closure.run());
                (true, None)
            }
            Claim::Repeat(running, tick) => (true, run_repeat(shared, running, tick, report)),
        }
    }

    /// Gives up the job if it is stale.
    pub(crate) fn keep_if_live(self, shared: &Arc<Shared>) -> Option<Self> {
        let other = self.other_set(shared);
        let shared = other.as_ref().unwrap_or(shared);
        let kept = self.0.into_inner().keep_if_due();
        kept.map(Self::new).map_err(|it| shared.dispose(it)).ok()
    }

    /// Gives up the job, and cancels the task if it is still due. The caller drops the closure.
    pub(crate) fn cancel(self, shared: &Arc<Shared>) -> Option<Closure> {
        let other = self.other_set(shared);
        let shared = other.as_ref().unwrap_or(shared);
        let (closure, released) = self.0.into_inner().cancel();
        shared.dispose(released);
        closure.inspect(|_| ThreadContext::enter(shared).end_task(Event::Cancelled))
    }
}

impl DropByValue for Ref<Job> {
    fn drop_by_value(self) {
        let shared = Arc::clone(self.shared());
        shared.dispose(self.release());
    }
}

#[inline(never)]
fn run_repeat(
    shared: &Arc<Shared>,
    running: Ref<Running>,
    tick: Tick,
    report: &mut impl FnMut(Panic),
) -> Option<DueTask> {
    ThreadContext::enter(shared).count(Event::Repeated);
    // A panic is reported once the next run is armed, so that a slow handler does not delay that.
    let mut panicked = None;
    let finish = running.run(|repeater| {
        repeater.cadence.run(tick, &shared.clock, || {
            let keep = &mut |panic| panicked = Some(panic);
            contain(shared, keep, &mut repeater.task).is_none_or(|flow| flow.is_continue())
        })
    });
    let (job, ended) = match finish {
        Finish::Again(job, notify) => {
            shared.notify(&job, notify);
            (DueTask::new(job).keep_if_live(shared), None)
        }
        Finish::Ended(closure, is_complete, released) => {
            if is_complete {
                ThreadContext::enter(shared).end_task(Event::Completed);
            }
            shared.dispose(released);
            (None, Some(closure))
        }
    };
    panicked.map(&mut *report);
    contain(shared, report, || drop(ended));
    job
}
