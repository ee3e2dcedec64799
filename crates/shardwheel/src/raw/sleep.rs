//! A sleep's entry, from the side of the future and from the side of its driver.
//!
//! The waker stays in the entry when it fires, and is woken by reference, so a sleep that is reset
//! keeps it without another clone. A waker is never replaced, since a driver may be reading it:
//! a sleep that is polled by another task takes another entry.
//!
//! **The future against a driver that is in the middle of waking it.** The future never waits. It
//! may poll or reset freely, since neither writes the waker. If it is dropped it leaves the waker
//! behind, and the driver finds `HELD` gone and drops it.

use std::ptr;
use std::task::Waker;

use super::entry::{Ref, Sleep, Waking};
use super::owner::{GiveUp, Owner};
use super::{Panic, Shared, Status, ThreadContext, contain};
use crate::clock::Tick;
use crate::metrics::Event;
use crate::sync::Arc;

/// An armed sleep's hold on its entry. Dropping it cancels the timer.
pub(crate) struct SleepRef {
    entry: Owner<Ref<Sleep>>,
    /// The addresses in the entry's waker, kept here since reading the entry is a cache miss. While
    /// the entry has that waker, no other task's can have the same.
    waker: (usize, usize),
}

#[inline]
fn addresses(waker: &Waker) -> (usize, usize) {
    (waker.data().addr(), ptr::from_ref(waker.vtable()).addr())
}

impl SleepRef {
    /// Arms a sleep. `None` if the set has stopped.
    #[inline(always)]
    pub(crate) fn arm(context: &mut ThreadContext, waker: &Waker, tick: Tick) -> Option<Self> {
        let clone = waker.clone();
        // A clone need not be equal, and then nothing keeps the original's addresses from reuse.
        let waker = addresses(&clone);
        let entry = Owner::new(context.arm(clone, tick, Event::SleepArmed).ok()?);
        Some(Self { entry, waker })
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        Status::of(&self.entry)
    }

    #[inline]
    pub(crate) fn shard(&self) -> usize {
        self.entry.shard()
    }

    /// Whether the sleep was armed with an equal waker.
    #[inline]
    pub(crate) fn will_wake(&self, waker: &Waker) -> bool {
        self.waker == addresses(waker)
    }

    /// Whether its waker is of the kind that `vtable` makes.
    #[inline]
    pub(super) fn has_vtable(&self, vtable: usize) -> bool {
        self.waker.1 == vtable
    }

    /// Moves the deadline, whether or not the sleep has fired. False if the set has stopped.
    #[inline(always)]
    pub(crate) fn rearm(&mut self, context: &mut ThreadContext, tick: Tick) -> bool {
        if context.shared.is_forked() {
            return false;
        }
        let Some((had_expired, notify)) = self.entry.rearm(tick) else {
            return false;
        };
        context.count_sleeps(Event::SleepArmed, had_expired.into());
        context.shared.notify(&self.entry, notify);
        true
    }

    /// Cancels the timer. The caller drops the waker once it has given up `context`, since that
    /// may hold the last reference to a task, whose sleeps will want the context.
    #[inline(always)]
    pub(crate) fn cancel(self, context: &mut ThreadContext) -> Option<Waker> {
        assert!(self.entry.is_of_set(context.number));
        disarm(self.entry.into_inner(), context)
    }
}

#[inline(always)]
fn disarm(entry: Ref<Sleep>, context: &mut ThreadContext) -> Option<Waker> {
    let (was_pending, waker, ended) = entry.disarm();
    context.recycle(ended);
    context.count_sleeps(Event::SleepCancelled, was_pending.into());
    waker
}

impl GiveUp for Ref<Sleep> {
    fn give_up(self) {
        let mut context = ThreadContext::enter_for(&self);
        let waker = disarm(self, &mut context);
        drop((context, waker));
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
