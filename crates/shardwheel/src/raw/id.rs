//! Reaching a task through its id, which keeps nothing alive.
//!
//! **The race that matters** is a stale id against the entry's reuse. Checking a generation and
//! then swapping the word would not do: re-arming can recreate the very same word in between. So
//! the reader pins the epoch first, and an entry that has had an id waits out a grace period
//! between losing its serial and being reused. A page does the same before it is freed.

use std::fmt;

use super::closure::Closure;
use super::job::DueTask;
use crate::raw::ThreadContext;
use crate::raw::{Cancelled, State};
use crate::raw::{EntryRef, Event, Phase, Shared};
use crate::sync::{Arc, Relaxed};

/// Names one task, for [`Timer::cancel`](crate::Timer::cancel).
///
/// It is plain data that keeps nothing alive, and no two tasks of a process have the same one. It
/// is harmless once its task has ended, and in any other engine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimerId {
    serial: u64,
    key: u32,
    shard: u32,
}

impl fmt::Debug for TimerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TimerId").field(&self.serial).finish()
    }
}

/// The id of a task's entry, to which the caller holds a reference flag.
pub(super) fn name(entry: &EntryRef) -> TimerId {
    // Whoever has an id got it from the serial's writer through the user's own synchronisation.
    let mut serial = entry.serial.load(Relaxed);
    if serial == 0 {
        entry.state.name();
        let fresh = ThreadContext::enter_for(entry).next_serial();
        serial = entry
            .serial
            .compare_exchange(0, fresh, Relaxed, Relaxed)
            .err()
            .unwrap_or(fresh);
    }
    let (key, shard) = (entry.key.get(), entry.tag.shard() as u32);
    TimerId { serial, key, shard }
}

impl TimerId {
    /// Calls `act` on the task's entry, if that has not been reused. `act` runs no user code, and
    /// keeps the entry only if it has taken a reference flag.
    fn with_entry<R>(
        self,
        context: &mut ThreadContext,
        act: impl FnOnce(EntryRef) -> Option<R>,
    ) -> Option<R> {
        let _pinned = context.epoch().pin();
        if context.shared.has_reached(Phase::Swept) {
            return None;
        }
        let slab = &context.shared.shards.get(self.shard as usize)?.slab;
        // SAFETY: we are pinned, and were before shutdown began its grace period.
        let entry = unsafe { slab.find(self.key) }?;
        (entry.serial.load(Relaxed) == self.serial).then(|| act(entry))?
    }

    /// Cancels the task. The caller drops its closure, which is absent for a running repeat.
    pub(crate) fn cancel(self, shared: &Arc<Shared>) -> Option<Option<Closure>> {
        self.cancel_by(shared, State::cancel)
    }

    /// As [`Self::cancel`], but only if the task is waiting for a job given up by [`DueTask::detach`].
    pub(crate) fn cancel_detached(self, shared: &Arc<Shared>) -> Option<Option<Closure>> {
        self.cancel_by(shared, State::cancel_detached)
    }

    fn cancel_by(
        self,
        shared: &Arc<Shared>,
        how: fn(&State) -> Option<Cancelled>,
    ) -> Option<Option<Closure>> {
        let mut context = ThreadContext::enter(shared);
        let owned = self.with_entry(&mut context, |entry| {
            // SAFETY: entry rule 3: it was armed before it was named, and we are pinned.
            let payload = unsafe { entry.payload.get() };
            let Cancelled {
                payload: kind,
                rest,
            } = how(&entry.state)?;
            // SAFETY: both outcomes are those of the transition above.
            unsafe {
                shared.settle(entry, rest);
                Some(kind.map(|kind| Closure::new(kind, payload)))
            }
        })?;
        context.end_task(Event::Cancelled);
        Some(owned)
    }

    /// Takes back the job given up by [`DueTask::detach`], if the task is still waiting for it.
    pub(crate) fn adopt(self, shared: &Arc<Shared>) -> Option<DueTask> {
        self.with_entry(&mut ThreadContext::enter(shared), |entry| {
            // SAFETY: the transition gave us `JOB`.
            entry.state.adopt().then(|| unsafe { DueTask::new(entry) })
        })
    }
}
