//! A task that has come due, from the side of whoever runs it.
//!
//! Cancel and reset win until the task starts, so holding a job proves nothing. Starting the task
//! is one more transition, which may find the job stale.

use super::entry::{Claim, Closure, Finish, Job, Ref, Running};
use super::owner::{DropByValue, Owner};
use super::{Panic, Phase, Shared, ThreadContext, contain};
use crate::clock::Tick;
use crate::metrics::Event;
use crate::sync::Arc;

/// A job: the executor's reference to a task that came due.
///
/// Dropping the job does not cancel the task. A task that is still due stays pending, until a
/// cancel or shutdown finds it.
pub(crate) struct DueTask(Owner<Ref<Job>>);

/// The outcome of [`DueTask::run`].
pub(crate) struct RunOutcome {
    /// False if the task was cancelled or reset, or shutdown began, before it could start.
    pub(crate) has_run: bool,
    /// The same job, if the task is a repeat that came due again before the job was given up. The
    /// driver makes no second job for it, so the caller must run this one.
    pub(crate) due_again: Option<DueTask>,
}

impl RunOutcome {
    const NOT_RUN: Self = Self {
        has_run: false,
        due_again: None,
    };
}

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
    pub(crate) fn is_due(&self) -> bool {
        self.0.word().is_due()
    }

    #[inline]
    pub(crate) fn shard(&self) -> usize {
        self.0.shard()
    }

    /// The task's own set, if that is not `shared`. This is rare: an engine's executor also runs
    /// the tasks of adopted ports.
    #[inline]
    fn other_set(&self, shared: &Shared) -> Option<Arc<Shared>> {
        if self.0.is_of_set(shared.number) {
            None
        } else {
            Some(Arc::clone(self.0.shared()))
        }
    }

    /// Runs the task, unless a cancel, a reset or shutdown came first.
    #[must_use]
    #[inline]
    pub(crate) fn run(self, shared: &Arc<Shared>, report: &mut impl FnMut(Panic)) -> RunOutcome {
        let other = self.other_set(shared);
        let shared = other.as_ref().unwrap_or(shared);
        // The sweep is about to find the task. Were tasks still started, it would keep meeting
        // repeats in mid-run, and could not report them.
        if shared.has_reached(Phase::Closing) {
            return RunOutcome::NOT_RUN;
        }
        match self.0.into_inner().claim() {
            Claim::Stale(released) => {
                shared.dispose(released);
                RunOutcome::NOT_RUN
            }
            Claim::Once(closure, released) => {
                shared.dispose(released);
                ThreadContext::enter(shared).end_task(Event::Started);
                contain(shared, report, || closure.run());
                RunOutcome {
                    has_run: true,
                    due_again: None,
                }
            }
            Claim::Repeat(running, tick) => RunOutcome {
                has_run: true,
                due_again: run_repeat(shared, running, tick, report),
            },
        }
    }

    /// Gives up the job if it is stale.
    pub(crate) fn keep_if_due(self, shared: &Arc<Shared>) -> Option<Self> {
        let other = self.other_set(shared);
        let shared = other.as_ref().unwrap_or(shared);
        match self.0.into_inner().keep_if_due() {
            Ok(job) => Some(Self::new(job)),
            Err(released) => {
                shared.dispose(released);
                None
            }
        }
    }

    /// Gives up the job, and cancels the task if it is still due. The caller drops the closure.
    pub(crate) fn cancel(self, shared: &Arc<Shared>) -> Option<Closure> {
        let other = self.other_set(shared);
        let shared = other.as_ref().unwrap_or(shared);
        let (closure, released) = self.0.into_inner().cancel();
        shared.dispose(released);
        if closure.is_some() {
            ThreadContext::enter(shared).end_task(Event::Cancelled);
        }
        closure
    }
}

impl DropByValue for Ref<Job> {
    fn drop_by_value(self) {
        let shared = Arc::clone(self.shared());
        shared.dispose(self.release());
    }
}

/// Makes the run that was due on `tick`, and arms the next. Returns the job if that is due already.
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
            let save_panic = &mut |panic| panicked = Some(panic);
            match contain(shared, save_panic, &mut repeater.task) {
                Some(flow) => flow.is_continue(),
                // A panic does not end the repeat.
                None => true,
            }
        })
    });
    let mut due_again = None;
    let mut ended_closure = None;
    match finish {
        Finish::Again(job, notify) => {
            shared.notify(&job, notify);
            due_again = DueTask::new(job).keep_if_due(shared);
        }
        Finish::Ended {
            closure,
            is_complete,
            released,
        } => {
            if is_complete {
                ThreadContext::enter(shared).end_task(Event::Completed);
            }
            shared.dispose(released);
            ended_closure = Some(closure);
        }
    }
    if let Some(panic) = panicked {
        report(panic);
    }
    contain(shared, report, || drop(ended_closure));
    due_again
}
