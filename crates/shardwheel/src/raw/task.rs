//! A task, from the side of whoever scheduled it.

use std::ops::ControlFlow;

use super::closure::{Closure, Repeater, RepeaterPtr};
use super::id::{TimerId, name};
use crate::error::{Refusal, ScheduleError, ShutDown};
use crate::raw::ThreadContext;
use crate::raw::{EntryRef, Event, Phase, Shared};
use crate::raw::{Kind, Payload, Word};
use crate::repeat::{Cadence, Repeat};
use crate::sync::Arc;

/// Holds `HELD` on a task's entry.
pub(crate) struct TaskRef(EntryRef);

impl TaskRef {
    /// Schedules `task` for the tick that `when` gives.
    #[inline]
    pub(crate) fn once<F: FnOnce() + Send + 'static>(
        shared: &Arc<Shared>,
        when: impl FnOnce(&mut ThreadContext) -> u64,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        let payload = Payload::task(task);
        let mut context = ThreadContext::enter(shared);
        let tick = when(&mut context);
        // SAFETY: the payload is ours, and is a task.
        unsafe { Self::admit(&mut context, Kind::Once, payload, tick) }.map_err(|denial| {
            // SAFETY: a refused payload is still ours, and was made from an `F`.
            ScheduleError::new(denial.explain(&mut context), unsafe { payload.unpack() })
        })
    }

    pub(crate) fn repeat<F: FnMut() -> ControlFlow<()> + Send + 'static>(
        shared: &Arc<Shared>,
        plan: Repeat,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        let mut context = ThreadContext::enter(shared);
        if let Some(fault) = plan.fault() {
            context.counters.add(Event::Rejected);
            return Err(ScheduleError::new(Refusal::InvalidRepeat(fault), task));
        }
        let cadence = Cadence::start(plan, &shared.clock);
        let tick = cadence.tick.0;
        context.find_home();
        let repeater = Box::into_raw(Box::new(Repeater { cadence, task }));
        let payload = Payload::pack(RepeaterPtr(repeater));
        // SAFETY: the payload is ours, and is a repeat.
        unsafe { Self::admit(&mut context, Kind::Repeat, payload, tick) }.map_err(|denial| {
            // SAFETY: a refused payload is still ours.
            ScheduleError::new(
                denial.explain(&mut context),
                unsafe { Box::from_raw(repeater) }.task,
            )
        })
    }

    /// # Safety
    /// The caller owns `payload`, which is of this `kind`.
    #[inline(always)]
    unsafe fn admit(
        context: &mut ThreadContext,
        kind: Kind,
        payload: Payload,
        tick: u64,
    ) -> Result<Self, Denial> {
        if !context.take_place() {
            return Err(Denial::NoPlace);
        }
        // SAFETY: the caller's promise.
        let entry = unsafe { context.arm(kind, payload, tick) }.ok_or(Denial::NoEntry)?;
        context.counters.add(Event::Scheduled);
        Ok(Self(entry))
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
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
        ThreadContext::enter_for(&self.0).end_task(Event::Cancelled);
        if let Some(kind) = payload {
            // SAFETY: entry rule 3. `HELD` keeps the payload from being overwritten.
            unsafe { Closure::discard(kind, self.0.payload.get()) };
        }
        true
    }

    /// Moves the deadline to the tick that `when` gives.
    #[inline]
    pub(crate) fn reset(&self, when: impl FnOnce(&mut ThreadContext) -> u64) -> bool {
        let mut context = ThreadContext::enter_for(&self.0);
        if context.forked {
            return false;
        }
        let notice = self.0.state.reset(when(&mut context));
        // SAFETY: the entry is this shared's, and the notice is from the line above.
        notice
            .map(|notice| unsafe { context.shared.notify(&self.0, notice) })
            .is_some()
    }
}

impl Drop for TaskRef {
    #[inline]
    fn drop(&mut self) {
        let mut context = ThreadContext::enter_for(&self.0);
        // SAFETY: this hands over our `HELD`, and `self` is not used again.
        unsafe { context.retire(self.0.copy()) };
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
    fn explain(self, context: &mut ThreadContext) -> Refusal {
        match self {
            Self::NoPlace => context.counters.add(Event::Rejected),
            Self::NoEntry => context.end_task(Event::Rejected),
        }
        let stopped = context.forked || context.shared.has_reached(Phase::Closing);
        match (self, &context.shared.limit) {
            (Self::NoPlace, Some(limit)) if !stopped => Refusal::Full {
                max_pending: limit.max,
            },
            _ => Refusal::Stopped(ShutDown {
                by_fork: context.forked,
            }),
        }
    }
}
