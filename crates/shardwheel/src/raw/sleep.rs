//! A sleep's entry, from the side of the future and from the side of its driver.
//!
//! A waker is never replaced, since a driver may be reading it: a sleep that is polled by another
//! async task takes another entry.
//!
//! After the wake, the driver drops the waker. Otherwise an async task that is never polled again
//! would keep itself alive through its own sleep. The waker of a hosting runtime's async task stays
//! in the entry, because the runtime frees those tasks itself, and the task's next sleep then needs
//! no clone.
//!
//! **The future against a driver that is in the middle of waking it.** The future never waits. It
//! may poll or reset freely, since neither writes the waker. A reset makes the driver leave the
//! waker in place. A drop leaves the waker behind, and the driver finds `HELD` gone and drops it.

use std::task::Waker;

use super::entry::{Disarmed, Ref, Sleep, Waking};
use super::owner::{DropByValue, Owner};
use super::{Panic, Shared, Status, ThreadContext, contain};
use crate::clock::Tick;
use crate::sync::Arc;

/// An armed sleep's reference to its entry. Dropping it cancels the timer.
pub(crate) struct SleepRef {
    entry: Owner<Ref<Sleep>>,
    /// The data pointer of the entry's waker, kept here since reading the entry is a cache miss.
    waker_data: usize,
}

impl SleepRef {
    /// Arms a sleep. `None` if the set has stopped.
    #[inline(always)]
    pub(crate) fn arm(context: &mut ThreadContext, waker: Waker, tick: Tick) -> Option<Self> {
        let waker_data = waker.data().addr();
        let entry = Owner::new(context.arm(waker, tick).ok()?);
        Some(Self { entry, waker_data })
    }

    #[inline]
    pub(crate) fn status(&self) -> Status {
        Status::of(&self.entry)
    }

    #[inline]
    pub(crate) fn shard(&self) -> usize {
        self.entry.shard()
    }

    /// Whether the sleep was armed with a waker that has the same data pointer as `waker`.
    ///
    /// While the entry holds its waker, no other task's waker of that vtable can have that pointer.
    #[inline(always)]
    pub(crate) fn has_data_of(&self, waker: &Waker) -> bool {
        self.waker_data == waker.data().addr()
    }

    /// Whether a driver is in the middle of waking the sleep.
    pub(crate) fn is_being_woken(&self) -> bool {
        self.entry.word().is_busy()
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        self.entry.prefetch();
    }

    /// Moves the deadline, whether or not the sleep has fired. False if the entry has let go of
    /// its waker, or the set has stopped.
    #[inline(always)]
    pub(crate) fn rearm(&mut self, context: &mut ThreadContext, tick: Tick) -> bool {
        if context.shared.is_forked() {
            return false;
        }
        let Some(rearmed) = self.entry.rearm(tick) else {
            return false;
        };
        if rearmed.had_expired {
            context.count_armed(1);
        }
        context.shared.notify(&self.entry, rearmed.notify);
        true
    }

    /// Cancels the timer. Returns the waker, if the entry still has it and no driver is using it.
    ///
    /// The caller drops the waker once it has left its context. The waker may hold the last
    /// reference to an async task, whose own sleeps will want the context when they are dropped.
    #[inline(always)]
    pub(crate) fn cancel(self, context: &mut ThreadContext) -> Option<Waker> {
        assert!(self.entry.is_of_set(context.number));
        disarm(self.entry.into_inner(), context)
    }
}

#[inline(always)]
fn disarm(entry: Ref<Sleep>, context: &mut ThreadContext) -> Option<Waker> {
    let Disarmed {
        was_pending,
        waker,
        entry,
    } = entry.disarm();
    context.recycle(entry);
    if was_pending {
        context.count_armed(-1);
    }
    waker
}

impl DropByValue for Ref<Sleep> {
    #[inline(never)]
    fn drop_by_value(self) {
        let mut context = ThreadContext::enter_for(&self);
        let waker = disarm(self, &mut context);
        drop(context);
        drop(waker);
    }
}

/// Wakes a sleep that has expired. A waker is user code, so [`contain`] catches its panic and gives
/// that to `report`.
#[inline]
pub(super) fn wake(shared: &Arc<Shared>, entry: Ref<Waking>, report: &mut impl FnMut(Panic)) {
    let task_waker = shared.hosting().and_then(|hosting| hosting.task_waker);
    let keeps_waker = |waker: &Waker| task_waker.is_some_and(|kind| kind.matches(waker));
    let woken = entry.wake(keeps_waker, |waker| {
        contain(shared, report, || waker.wake_by_ref());
    });
    shared.dispose(woken.entry);
    if let Some(waker) = woken.waker {
        release_waker(shared, waker, woken.is_still_waiting, report);
    }
}

/// Drops a waker that a transition has granted. If its async task `is_waiting` for a deadline that
/// will now never fire, it is woken first.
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
