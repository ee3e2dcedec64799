//! Finding the calling thread's [`ThreadContext`] for an engine.
//!
//! A `ThreadContext` is moved out of thread-local storage while it is in use. So a call that re-enters, or
//! that comes after the storage was destroyed, simply finds none and makes another.

#![allow(clippy::vec_box, reason = "the boxes move between the two stores")]

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};

use super::ThreadContext;
use crate::raw::{EntryRef, Phase, Shared};
use crate::sync::{Arc, per_thread};

per_thread! {
    /// For the engine that this thread used last. It has no destructor, so reaching it takes one
    /// instruction; `PARKED`'s empties it.
    static CURRENT: Cell<Option<ManuallyDrop<Box<ThreadContext>>>> = Cell::new(None);
}

per_thread! {
    /// For the other engines that it has used.
    static PARKED: Parked = Parked(Cell::new(Vec::new()));
}

struct Parked(Cell<Vec<Box<ThreadContext>>>);

impl Drop for Parked {
    fn drop(&mut self) {
        drop(take_current());
    }
}

/// A [`ThreadContext`] in use. It keeps the shared alive.
pub(crate) struct Entered(ManuallyDrop<Box<ThreadContext>>);

impl ThreadContext {
    #[inline(always)]
    pub(crate) fn enter(shared: &Arc<Shared>) -> Entered {
        Entered(ManuallyDrop::new(match take_current() {
            Some(context) if Arc::ptr_eq(&context.shared, shared) => context,
            other => switch(shared, other),
        }))
    }

    /// Enters the engine that `entry` belongs to.
    #[inline(always)]
    pub(crate) fn enter_for(entry: &EntryRef) -> Entered {
        Entered(ManuallyDrop::new(match take_current() {
            Some(context) if entry.tag.names(context.engine_number) => context,
            other => switch(&entry.header().owner, other),
        }))
    }
}

#[inline(always)]
fn take_current() -> Option<Box<ThreadContext>> {
    CURRENT
        .try_with(Cell::take)
        .ok()?
        .map(ManuallyDrop::into_inner)
}

/// Calls `act` on the parked ones, to which `extra` is added.
fn with_parked<R>(
    extra: Option<Box<ThreadContext>>,
    act: impl FnOnce(&mut Vec<Box<ThreadContext>>) -> R,
) -> R {
    let mut parked = PARKED.try_with(|store| store.0.take()).unwrap_or_default();
    parked.extend(extra);
    let result = act(&mut parked);
    let _ = PARKED.try_with(|store| store.0.set(parked));
    result
}

fn drop_stopped(parked: &mut Vec<Box<ThreadContext>>) {
    parked.retain(|context| !context.shared.has_reached(Phase::Swept));
}

#[cold]
fn switch(shared: &Arc<Shared>, current: Option<Box<ThreadContext>>) -> Box<ThreadContext> {
    with_parked(current, |parked| {
        match parked
            .iter()
            .position(|context| Arc::ptr_eq(&context.shared, shared))
        {
            Some(found) => parked.swap_remove(found),
            None => {
                drop_stopped(parked);
                // Nothing would free it after this thread's storage has gone, and nothing need
                // keep it after shutdown.
                let is_passing =
                    PARKED.try_with(|_| ()).is_err() || shared.has_reached(Phase::Swept);
                Box::new(ThreadContext::new(shared, is_passing))
            }
        }
    })
}

/// Lets go of what this thread keeps for engines that have shut down.
pub(crate) fn forget() {
    with_parked(take_current(), drop_stopped);
}

/// Does now what the end of the thread would do.
#[cfg(shardwheel_loom)]
pub(crate) fn exit_thread() {
    with_parked(take_current(), Vec::clear);
}

/// Abandons everything from before a `fork`, so that the next call on an engine notices it.
pub(crate) fn forget_all_in_child() {
    mem::forget((take_current(), PARKED.try_with(|store| store.0.take())));
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let context = unsafe { ManuallyDrop::take(&mut self.0) };
        let mut left = Some(context);
        let _ = CURRENT.try_with(|current| {
            if left.as_ref().is_some_and(|context| !context.is_passing) {
                left = current
                    .replace(left.take().map(ManuallyDrop::new))
                    .map(ManuallyDrop::into_inner);
            }
        });
        if let Some(left) = left {
            put_away(left);
        }
    }
}

#[cold]
fn put_away(context: Box<ThreadContext>) {
    with_parked(Some(context).filter(|context| !context.is_passing), |_| ());
}

impl Deref for Entered {
    type Target = ThreadContext;

    #[inline]
    fn deref(&self) -> &ThreadContext {
        &self.0
    }
}

impl DerefMut for Entered {
    #[inline]
    fn deref_mut(&mut self) -> &mut ThreadContext {
        &mut self.0
    }
}
