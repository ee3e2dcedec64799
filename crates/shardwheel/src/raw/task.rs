//! A task, from the side of whoever scheduled it.

use std::ops::ControlFlow;

use super::entry::{Once, Pack, Ref, Repeater, Task};
use super::owner::{DropByValue, Owner};
use super::{ContextGuard, Phase, Shared, ThreadContext, TimerId};
use crate::clock::Tick;
use crate::error::{Cause, Refusal, ScheduleError, ShutDown};
use crate::metrics::Event;
use crate::repeat::{Cadence, Repeat};
use crate::sync::Arc;

/// How far a timer has got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Pending,
    Expired,
    /// By a cancel, or by shutdown.
    Cancelled,
}

impl Status {
    #[inline]
    pub(super) fn of<K>(entry: &Ref<K>) -> Self {
        let word = entry.word();
        if word.is_pending() {
            Self::Pending
        } else if word.is_expired() {
            Self::Expired
        } else {
            Self::Cancelled
        }
    }
}

/// A handle's reference to its task. Dropping it leaves the timer running.
pub(crate) struct TaskRef(Owner<Ref<Task>>);

impl TaskRef {
    /// Schedules `task` for the tick that `when` gives.
    #[inline(always)]
    pub(crate) fn once<F: FnOnce() + Send + 'static>(
        shared: &Arc<Shared>,
        when: impl Fn(&mut ThreadContext) -> Tick,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        let mut context = ThreadContext::enter(shared);
        let tick = when(&mut context);
        match Self::admit(&mut context, Once(task), tick) {
            Ok(scheduled) => Ok(scheduled),
            Err(Once(task)) => Self::once_elsewhere(context, when, task),
        }
    }

    /// Deals with a task that was refused. If the set is a dropped port, the task goes to the
    /// port's engine. Otherwise the caller gets the error.
    #[cold]
    #[inline(never)]
    fn once_elsewhere<F: FnOnce() + Send + 'static>(
        context: ContextGuard,
        when: impl Fn(&mut ThreadContext) -> Tick,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        match context.shared.successor_for_tasks() {
            Some(engine) => Self::once(engine, when, task),
            None => Err(ScheduleError::new(refuse(&context), task)),
        }
    }

    #[inline(always)]
    pub(crate) fn repeat<F: FnMut() -> ControlFlow<()> + Send + 'static>(
        shared: &Arc<Shared>,
        plan: Repeat,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        let mut context = ThreadContext::enter(shared);
        if let Some(fault) = plan.fault() {
            context.count(Event::Rejected);
            return Err(ScheduleError::new(Refusal::InvalidRepeat(fault), task));
        }
        let cadence = Cadence::start(&plan, &shared.clock, |delay| context.time_after(delay));
        let tick = cadence.tick;
        let repeater = context.boxes.boxed(Repeater { cadence, task });
        match Self::admit(&mut context, repeater, tick) {
            Ok(repeat) => Ok(repeat),
            Err(refused) => Self::repeat_elsewhere(context, plan, refused.task),
        }
    }

    /// As [`Self::once_elsewhere`].
    #[cold]
    #[inline(never)]
    fn repeat_elsewhere<F: FnMut() -> ControlFlow<()> + Send + 'static>(
        context: ContextGuard,
        plan: Repeat,
        task: F,
    ) -> Result<Self, ScheduleError<F>> {
        match context.shared.successor_for_tasks() {
            Some(engine) => Self::repeat(engine, plan, task),
            None => Err(ScheduleError::new(refuse(&context), task)),
        }
    }

    /// Takes a permit and arms the task. If either fails, the task comes back.
    #[inline(always)]
    fn admit<P: Pack<Holder = Task>>(
        context: &mut ThreadContext,
        task: P,
        tick: Tick,
    ) -> Result<Self, P> {
        if !context.take_permit() {
            return Err(task);
        }
        match context.arm(task, tick) {
            Ok(entry) => Ok(Self(Owner::new(entry))),
            Err(task) => {
                context.give_permit();
                Err(task)
            }
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        self.0.shared()
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        Status::of(&self.0)
    }

    pub(crate) fn tick(&self) -> Tick {
        self.0.word().tick()
    }

    #[inline]
    pub(crate) fn id(&self) -> TimerId {
        let fresh = || ThreadContext::enter_for(&self.0).next_serial();
        TimerId::new(&self.0, self.0.serial(fresh))
    }

    #[inline]
    pub(crate) fn cancel(&self) -> bool {
        // The closure is dropped last, since its destructor may want the permit, or may panic.
        self.0.cancel(
            #[inline(always)]
            || ThreadContext::enter_for(&self.0).end_task(Event::Cancelled),
            #[inline(always)]
            |closure| {
                if let Some(empty) = closure.discard() {
                    ThreadContext::enter_for(&self.0).boxes.keep(empty);
                }
            },
        )
    }

    /// Moves the deadline to the tick that `when` gives.
    #[inline]
    pub(crate) fn reset(&self, when: impl FnOnce(&mut ThreadContext) -> Tick) -> bool {
        let mut context = ThreadContext::enter_for(&self.0);
        if context.shared.is_forked() {
            return false;
        }
        let Some(notify) = self.0.reset(when(&mut context)) else {
            return false;
        };
        context.shared.notify(&self.0, notify);
        true
    }
}

impl DropByValue for Ref<Task> {
    #[inline]
    fn drop_by_value(self) {
        ThreadContext::enter_for(&self).recycle(self.end());
    }
}

/// Counts a refused task, and works out why it was refused.
#[cold]
fn refuse(context: &ThreadContext) -> Refusal {
    context.count(Event::Rejected);
    let shared = &context.shared;
    let is_running = shared.routes.is_open() && !shared.has_reached(Phase::Dropped);
    match &shared.limit {
        Some(limit) if is_running && !shared.is_forked() => Refusal::Full {
            max_pending: limit.max,
        },
        _ => Refusal::Stopped(ShutDown::of(shared)),
    }
}

impl Shared {
    /// The set that takes this one's new timers: its engine, if this is a port that has stopped.
    pub(crate) fn successor(&self) -> Option<&Arc<Self>> {
        let port = self.port()?;
        if self.has_reached(Phase::Dropped) {
            Some(&port.engine)
        } else {
            None
        }
    }

    /// As [`Self::successor`], but the tasks of an async runtime's port end with that runtime.
    fn successor_for_tasks(&self) -> Option<&Arc<Self>> {
        if self.hosting().is_some() {
            return None;
        }
        self.successor()
    }
}

impl ShutDown {
    /// The error for a set that takes no more timers, with the reason.
    pub(crate) fn of(shared: &Shared) -> Self {
        if shared.is_forked() {
            return Self(Cause::Fork);
        }
        if let Some(engine) = shared.successor() {
            // The port has stopped but its engine has not, so the port's runtime has ended.
            if !engine.has_reached(Phase::Closing) {
                return Self(Cause::Runtime);
            }
        }
        match shared.routes.refusal() {
            Some(os_error) => Self(Cause::NoThread { os_error }),
            None => Self(Cause::Shutdown),
        }
    }
}
