//! Reaching a task through its id, which keeps nothing alive.
//!
//! **The race that matters** is a stale id against the entry's reuse. Checking a generation and
//! then swapping the word would not do: re-arming can recreate the very same word in between. So
//! the reader pins the epoch first, and an entry that has had an id waits out a grace period
//! between losing its serial and being reused. A page does the same before it is freed.

use std::fmt;

use super::due::Due;
use super::owned::Owned;
use crate::entry::{Cancelled, State};
use crate::hub::{EntryRef, Event, Hub, Phase};
use crate::local::Local;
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
        let fresh = Local::enter_for(entry).next_serial();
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
        local: &mut Local,
        act: impl FnOnce(EntryRef) -> Option<R>,
    ) -> Option<R> {
        let _pinned = local.epoch().pin();
        if local.hub.has_reached(Phase::Swept) {
            return None;
        }
        let slab = &local.hub.shards.get(self.shard as usize)?.slab;
        // SAFETY: we are pinned, and were before shutdown began its grace period.
        let entry = unsafe { slab.find(self.key) }?;
        (entry.serial.load(Relaxed) == self.serial).then(|| act(entry))?
    }

    /// Cancels the task. The caller drops its closure, which is absent for a running repeat.
    pub(crate) fn cancel(self, hub: &Arc<Hub>) -> Option<Option<Owned>> {
        self.cancel_by(hub, State::cancel)
    }

    /// As [`Self::cancel`], but only if the task is waiting for a job given up by [`Due::detach`].
    pub(crate) fn cancel_detached(self, hub: &Arc<Hub>) -> Option<Option<Owned>> {
        self.cancel_by(hub, State::cancel_detached)
    }

    fn cancel_by(
        self,
        hub: &Arc<Hub>,
        how: fn(&State) -> Option<Cancelled>,
    ) -> Option<Option<Owned>> {
        let mut local = Local::enter(hub);
        let owned = self.with_entry(&mut local, |entry| {
            // SAFETY: entry rule 3: it was armed before it was named, and we are pinned.
            let payload = unsafe { entry.payload.get() };
            let Cancelled {
                payload: kind,
                rest,
            } = how(&entry.state)?;
            // SAFETY: both outcomes are those of the transition above.
            unsafe {
                hub.settle(entry, rest);
                Some(kind.map(|kind| Owned::new(kind, payload)))
            }
        })?;
        local.end_task(Event::Cancelled);
        Some(owned)
    }

    /// Takes back the job given up by [`Due::detach`], if the task is still waiting for it.
    pub(crate) fn adopt(self, hub: &Arc<Hub>) -> Option<Due> {
        self.with_entry(&mut Local::enter(hub), |entry| {
            // SAFETY: the transition gave us `JOB`.
            entry.state.adopt().then(|| unsafe { Due::new(entry) })
        })
    }
}
