//! A sleep's entry, from the side of the future and from the side of its keeper.
//!
//! The waker stays in the entry when it fires, and is woken by reference, so a sleep that is reset
//! keeps it without another clone. A waker is never replaced, since a keeper may be reading it:
//! a sleep that is polled by another task takes another entry.
//!
//! **The future against a keeper that is in the middle of waking it.** The future never waits. It
//! may poll or reset freely, since neither writes the waker. If it is dropped it leaves the waker
//! behind, and the keeper finds `HELD` gone and drops it.

use std::task::Waker;

use super::entry::{Ref, Sleep, Waking};
use super::owner::{GiveUp, Owner};
use super::{Entered, Panic, PortId, Shared, Status, ThreadContext, contain};
use crate::clock::Tick;
use crate::metrics::Event;
use crate::os;
use crate::sync::Arc;

/// An armed sleep's hold on its entry. Dropping it cancels the timer.
pub(crate) struct SleepRef(Owner<Ref<Sleep>>);

impl SleepRef {
    /// Arms a sleep. If the engine has stopped, the waker comes back.
    #[inline(always)]
    pub(crate) fn arm(
        context: &mut ThreadContext,
        waker: Waker,
        tick: Tick,
        port: Option<PortId>,
        is_far: bool,
    ) -> Result<Self, Waker> {
        let entry = context.arm(waker, tick, port, is_far)?;
        context.count(Event::SleepArmed);
        Ok(Self(Owner::new(entry)))
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        self.0.shared()
    }

    #[inline(always)]
    pub(crate) fn enter(&self) -> Entered {
        ThreadContext::enter_for(&self.0)
    }

    /// The port that it comes due on, if any.
    pub(crate) fn port(&self) -> Option<PortId> {
        self.0.port().filter(|_| self.0.word().is_for_port())
    }

    /// Whether it was armed before a `fork` that left its engine's threads behind.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        // Most processes never fork, and need not read the page's header to know.
        os::fork::generation() != 0 && self.shared().is_forked()
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        Status::of(&self.0)
    }

    /// Whether the sleep was armed with an equal waker.
    #[inline]
    pub(crate) fn will_wake(&self, waker: &Waker) -> bool {
        self.0.will_wake(waker)
    }

    /// Moves the deadline, whether or not the sleep has fired. False if the engine has stopped.
    #[inline(always)]
    pub(crate) fn rearm(&mut self, context: &mut ThreadContext, tick: Tick) -> bool {
        if context.shared.is_forked() {
            return false;
        }
        let Some((had_expired, notify)) = self.0.rearm(tick) else {
            return false;
        };
        if had_expired {
            context.count(Event::SleepArmed);
        }
        context.notify(&self.0, notify);
        true
    }
}

impl GiveUp for Ref<Sleep> {
    #[inline]
    fn give_up(self) {
        let mut context = ThreadContext::enter_for(&self);
        let (was_pending, waker, ended) = self.disarm();
        context.count_many(Event::SleepCancelled, was_pending.into());
        context.recycle(ended);
        // The waker may hold the last reference to a task, whose sleeps will want the context.
        drop(context);
        drop(waker);
    }
}

/// Wakes a sleep that has expired.
#[inline]
pub(super) fn wake(shared: &Arc<Shared>, entry: Ref<Waking>, report: &mut impl FnMut(Panic)) {
    let (abandoned, released) = entry.wake(|waker| {
        contain(shared, report, || waker.wake_by_ref());
    });
    shared.dispose(released);
    if let Some((waker, is_waiting)) = abandoned {
        release_waker(shared, waker, is_waiting, report);
    }
}

/// Drops a waker that the engine has come to own, waking it first if its task `is_waiting`.
pub(super) fn release_waker(
    shared: &Arc<Shared>,
    waker: Waker,
    is_waiting: bool,
    report: &mut impl FnMut(Panic),
) {
    if is_waiting {
        contain(shared, report, || waker.wake_by_ref());
    }
    contain(shared, report, || drop(waker));
}
