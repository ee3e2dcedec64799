//! A task, from the side of whoever scheduled it.

use std::ops::ControlFlow;

use super::named::{TimerId, name};
use super::owned::{Owned, Repeater, RepeaterPtr};
use crate::entry::{Kind, Payload, Word};
use crate::error::{Refusal, ScheduleError, ShutDown};
use crate::hub::{EntryRef, Event, Hub, Phase};
use crate::local::Local;
use crate::plan::{Cadence, Repeat};
use crate::sync::Arc;

/// Holds `HELD` on a task's entry.
pub(crate) struct Held(EntryRef);

impl Held {
    /// Schedules `task` for the tick that `when` gives.
    #[inline]
    pub(crate) fn once<F: FnOnce() + Send + 'static>(
        hub: &Arc<Hub>,
        when: impl FnOnce(&mut Local) -> u64,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        let payload = Payload::task(task);
        let mut local = Local::enter(hub);
        let tick = when(&mut local);
        // SAFETY: the payload is ours, and is a task.
        unsafe { Self::admit(&mut local, Kind::Once, payload, tick) }.map_err(|denial| {
            // SAFETY: a refused payload is still ours, and was made from an `F`.
            ScheduleError::new(denial.explain(&mut local), unsafe { payload.unpack() })
        })
    }

    pub(crate) fn repeat<F: FnMut() -> ControlFlow<()> + Send + 'static>(
        hub: &Arc<Hub>,
        plan: Repeat,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        let mut local = Local::enter(hub);
        if let Some(fault) = plan.fault() {
            local.tally.add(Event::Rejected);
            return Err(ScheduleError::new(Refusal::InvalidRepeat(fault), task));
        }
        let cadence = Cadence::start(plan, &hub.clock);
        let tick = cadence.tick;
        local.find_home();
        let repeater = Box::into_raw(Box::new(Repeater { cadence, task }));
        let payload = Payload::pack(RepeaterPtr(repeater));
        // SAFETY: the payload is ours, and is a repeat.
        unsafe { Self::admit(&mut local, Kind::Repeat, payload, tick) }.map_err(|denial| {
            // SAFETY: a refused payload is still ours.
            ScheduleError::new(
                denial.explain(&mut local),
                unsafe { Box::from_raw(repeater) }.task,
            )
        })
    }

    /// # Safety
    /// The caller owns `payload`, which is of this `kind`.
    #[inline(always)]
    unsafe fn admit(
        local: &mut Local,
        kind: Kind,
        payload: Payload,
        tick: u64,
    ) -> Result<Self, Denial> {
        if !local.take_place() {
            return Err(Denial::NoPlace);
        }
        // SAFETY: the caller's promise.
        let entry = unsafe { local.arm(kind, payload, tick) }.ok_or(Denial::NoEntry)?;
        local.tally.add(Event::Scheduled);
        Ok(Self(entry))
    }

    #[inline]
    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.0.header().owner
    }

    #[inline]
    pub(crate) fn word(&self) -> Word {
        self.0.state.load()
    }

    pub(crate) fn id(&self) -> TimerId {
        name(&self.0)
    }

    #[inline]
    pub(crate) fn cancel(&self) -> bool {
        let Some(payload) = self.0.state.cancel_held() else {
            return false;
        };
        Local::enter_for(&self.0).end_task(Event::Cancelled);
        if let Some(kind) = payload {
            // SAFETY: entry rule 3. `HELD` keeps the payload from being overwritten.
            unsafe { Owned::discard(kind, self.0.payload.get()) };
        }
        true
    }

    /// Moves the deadline to the tick that `when` gives.
    #[inline]
    pub(crate) fn reset(&self, when: impl FnOnce(&mut Local) -> u64) -> bool {
        let mut local = Local::enter_for(&self.0);
        if local.inherited {
            return false;
        }
        let notice = self.0.state.reset(when(&mut local));
        // SAFETY: the entry is this hub's, and the notice is from the line above.
        notice
            .map(|notice| unsafe { local.hub.notify(&self.0, notice) })
            .is_some()
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        let mut local = Local::enter_for(&self.0);
        // SAFETY: this hands over our `HELD`, and `self` is not used again.
        unsafe { local.retire(self.0.copy()) };
    }
}

/// The step at which a task was turned away.
enum Denial {
    NoPlace,
    NoEntry,
}

impl Denial {
    /// Counts the refusal, undoes what was done, and names the cause.
    #[cold]
    fn explain(self, local: &mut Local) -> Refusal {
        match self {
            Self::NoPlace => local.tally.add(Event::Rejected),
            Self::NoEntry => local.end_task(Event::Rejected),
        }
        let stopped = local.inherited || local.hub.has_reached(Phase::Closing);
        match (self, &local.hub.limit) {
            (Self::NoPlace, Some(limit)) if !stopped => Refusal::Full {
                max_pending: limit.max,
            },
            _ => Refusal::Stopped(ShutDown {
                by_fork: local.inherited,
            }),
        }
    }
}
