//! A sleep's entry, from the side of the future and from the side of the worker.
//!
//! The waker stays in the entry when it fires, and is woken by reference, so a sleep that is reset
//! keeps it without another clone. A waker is never replaced: the sleep takes another entry.
//!
//! **The race that matters** is the owner against a worker that is in the middle of waking. The
//! owner never waits. It may poll or reset freely, since neither writes the waker. If it drops the
//! sleep it leaves the waker behind, and the worker finds `HELD` gone and drops it.

use std::mem::ManuallyDrop;
use std::task::Waker;

use super::panic::{Panic, contain};
use crate::os;
use crate::raw::{Entered, ThreadContext};
use crate::raw::{EntryRef, Shared};
use crate::raw::{Kind, Payload};
use crate::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SleepState {
    Pending,
    Fired,
    ShutDown,
}

/// Holds `HELD` on an entry that was armed with a waker.
pub(crate) struct SleepRef(EntryRef);

impl SleepRef {
    /// Arms a sleep. If the engine has stopped, the waker comes back.
    #[inline(always)]
    pub(crate) fn arm(context: &mut ThreadContext, waker: Waker, tick: u64) -> Result<Self, Waker> {
        let payload = Payload::pack(waker);
        // SAFETY: the payload is ours and is a waker, and stays ours if it is refused.
        unsafe {
            context
                .arm(Kind::Waker, payload, tick)
                .map(Self)
                .ok_or_else(|| payload.unpack())
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.header().owner
    }

    #[inline(always)]
    pub(crate) fn enter(&self) -> Entered {
        ThreadContext::enter_for(&self.0)
    }

    /// Whether it was armed before a `fork` that left its engine's threads behind.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        os::fork::generation() != 0 && self.shared().is_forked()
    }

    #[inline]
    pub(crate) fn state(&self) -> SleepState {
        match self.0.state.load() {
            word if word.is_pending() => SleepState::Pending,
            word if word.is_expired() => SleepState::Fired,
            _ => SleepState::ShutDown,
        }
    }

    /// Whether the sleep was armed with an equal waker.
    #[inline]
    pub(crate) fn will_wake(&self, waker: &Waker) -> bool {
        // SAFETY: entry rule 3. Shutdown may have taken the waker, but only addresses are compared.
        unsafe { self.0.payload.get().peek::<Waker>() }.will_wake(waker)
    }

    /// Moves the deadline, whether or not the sleep has fired. False if the engine has stopped.
    #[inline(always)]
    pub(crate) fn rearm(&mut self, context: &ThreadContext, tick: u64) -> bool {
        assert!(context.shared.owns(&self.0), "a sleep of another engine");
        let notice = (!context.forked)
            .then(|| self.0.state.rearm(tick))
            .flatten();
        // SAFETY: the entry is this shared's, and the notice is from the line above.
        notice
            .map(|notice| unsafe { context.shared.notify(&self.0, notice) })
            .is_some()
    }
}

impl Drop for SleepRef {
    #[inline]
    fn drop(&mut self) {
        let mut context = self.enter();
        // SAFETY: `self` is not used again. Entry rule 3 covers the payload, which `disarm` either
        // gives us, with `HELD`, or leaves to its user.
        let waker = unsafe {
            let (entry, payload) = (self.0.copy(), self.0.payload.get());
            if let Err(rest) = entry.state.disarm() {
                return context.shared.settle(entry, rest);
            }
            context.retire(entry);
            payload.unpack::<Waker>()
        };
        drop(context);
        drop(waker);
    }
}

/// Holds `BUSY` on a sleep that has fired. It must be woken.
#[must_use]
pub(crate) struct Waking(EntryRef);

impl Waking {
    /// # Safety
    /// The caller hands over `BUSY` on a sleep's entry.
    #[inline]
    pub(super) unsafe fn new(entry: EntryRef) -> Self {
        Self(entry)
    }

    #[inline]
    pub(crate) fn wake(self, shared: &Arc<Shared>, report: &mut impl FnMut(Panic)) {
        assert!(shared.owns(&self.0), "a sleep of another engine");
        // SAFETY: entry rules 3 and 4.
        let waker = unsafe { self.0.payload.get().peek::<Waker>() };
        contain(shared, report, || waker.wake_by_ref());
        let (abandoned, rest) = self.0.state.end_wake();
        // SAFETY: the outcome of the transition above.
        unsafe { shared.settle(self.0, rest) };
        if let Some(word) = abandoned {
            // If it was reset and then swept during the wake, its task has yet to hear of that.
            release(
                shared,
                ManuallyDrop::into_inner(waker),
                !word.is_expired(),
                report,
            );
        }
    }
}

/// Drops a waker that the engine has come to own, waking it first if its sleep was `waiting`.
pub(super) fn release(
    shared: &Arc<Shared>,
    waker: Waker,
    waiting: bool,
    report: &mut impl FnMut(Panic),
) {
    if waiting {
        contain(shared, report, || waker.wake_by_ref());
    }
    contain(shared, report, || drop(waker));
}
