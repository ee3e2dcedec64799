//! A task that has come due, from the side of whoever runs it.
//!
//! Cancel and reset win until the task starts, so holding a job proves nothing: starting the task
//! is one more transition, which may find the job stale.

use std::mem::ManuallyDrop;

use super::closure::{Closure, RepeaterPtr};
use super::id::{TimerId, name};
use super::panic::{Panic, contain};
use crate::os;
use crate::raw::ThreadContext;
use crate::raw::{Claim, Finish, Kind, Payload, Task};
use crate::raw::{EntryRef, Event, Shared};
use crate::sync::Arc;

/// Holds `JOB`. Dropping it leaves a task that is still due to be found by id or by shutdown.
pub(crate) struct DueTask(EntryRef);

impl DueTask {
    /// # Safety
    /// The caller hands over `JOB`.
    #[inline]
    pub(super) unsafe fn new(entry: EntryRef) -> Self {
        Self(entry)
    }

    #[inline]
    fn into_entry(self, shared: &Arc<Shared>) -> EntryRef {
        assert!(shared.owns(&self.0), "a job of another engine");
        // SAFETY: the original is forgotten.
        unsafe { ManuallyDrop::new(self).0.copy() }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        os::prefetch(self.0.as_ptr());
    }

    /// Whether the task was still due a moment ago.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.0.state.load().is_due()
    }

    #[inline]
    pub(crate) fn shard(&self) -> usize {
        self.0.tag.shard()
    }

    /// Runs the task, unless it was cancelled or reset first.
    ///
    /// Returns the job if the task is a repeat that came due again before the job was given up.
    #[must_use]
    #[inline]
    pub(crate) fn run(self, shared: &Arc<Shared>, report: &mut impl FnMut(Panic)) -> Option<Self> {
        let entry = self.into_entry(shared);
        // SAFETY: entry rule 3. It is copied first, since the claim may give up the entry.
        let payload = unsafe { entry.payload.get() };
        match entry.state.claim() {
            // SAFETY: the outcome of the claim.
            Claim::Stale(rest) => unsafe { shared.settle(entry, rest) },
            Claim::Once(rest) => {
                // SAFETY: the outcome of the claim, which gave us the payload of a one-shot.
                let task = unsafe {
                    shared.settle(entry, rest);
                    Task::from_payload(payload)
                };
                ThreadContext::enter(shared).end_task(Event::Started);
                contain(shared, report, || task.run());
            }
            // SAFETY: the claim gave us `BUSY` on a repeat.
            Claim::Repeat(tick) => {
                return unsafe { run_repeat(shared, entry, payload, tick, report) };
            }
        }
        None
    }

    /// Gives up the job if it is stale.
    pub(crate) fn keep_if_live(self, shared: &Arc<Shared>) -> Option<Self> {
        let entry = self.into_entry(shared);
        let Some(rest) = entry.state.drop_stale_job() else {
            return Some(Self(entry));
        };
        // SAFETY: the outcome of the transition above.
        unsafe { shared.settle(entry, rest) };
        None
    }

    /// Swaps the job for an id, which does not keep the entry alive. `None` if it is stale.
    pub(crate) fn detach(self, shared: &Arc<Shared>) -> Option<TimerId> {
        let entry = self.into_entry(shared);
        let id = name(&entry);
        let (is_due, rest) = entry.state.detach();
        // SAFETY: the outcome of the transition above.
        unsafe { shared.settle(entry, rest) };
        is_due.then_some(id)
    }
}

impl Drop for DueTask {
    fn drop(&mut self) {
        let shared = Arc::clone(&self.0.header().owner);
        let (_, rest) = self.0.state.detach();
        // SAFETY: the outcome of the transition above, and `self` is not used again.
        unsafe { shared.settle(self.0.copy(), rest) };
    }
}

/// # Safety
/// The caller holds `JOB` and `BUSY` on `entry`, a repeat of `shared`'s with this `payload`.
#[inline(never)]
unsafe fn run_repeat(
    shared: &Arc<Shared>,
    entry: EntryRef,
    payload: Payload,
    tick: u64,
    report: &mut impl FnMut(Panic),
) -> Option<DueTask> {
    ThreadContext::enter(shared).counters.add(Event::Repeated);
    // SAFETY: entry rule 4. The reference is last used before `finish`.
    let repeater = unsafe { &mut *payload.peek::<RepeaterPtr>().0 };
    let mut panicked = None;
    let next = repeater
        .cadence
        .run(crate::clock::Tick(tick), &shared.clock, || {
            contain(
                shared,
                &mut |panic| panicked = Some(panic),
                &mut repeater.task,
            )
            .is_none_or(|flow| flow.is_continue())
        });
    let (job, ended) = match entry.state.finish(next.map(|it| it.0)) {
        Finish::Again(notice) => {
            // SAFETY: the outcome of `finish`, which left us `JOB`.
            unsafe { shared.notify(&entry, notice) };
            (DueTask(entry).keep_if_live(shared), None)
        }
        Finish::Ended { cancelled, rest } => {
            if !cancelled {
                ThreadContext::enter(shared).end_task(Event::Completed);
            }
            // SAFETY: the outcome of `finish`, which gave us the payload.
            unsafe {
                shared.settle(entry, rest);
                (None, Some(Closure::new(Kind::Repeat, payload)))
            }
        }
    };
    panicked.map(&mut *report);
    contain(shared, report, || drop(ended));
    job
}
