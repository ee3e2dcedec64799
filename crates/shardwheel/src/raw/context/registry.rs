//! Finding the calling thread's [`ThreadContext`] for an engine.
//!
//! A context is moved out of thread-local storage while it is in use. So a call that re-enters,
//! as one from a closure's destructor may, or that comes after the storage was destroyed, simply
//! finds none and makes another.

#![allow(clippy::vec_box, reason = "the boxes move between the two fields")]

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use super::ThreadContext;
use crate::raw::entry::Ref;
use crate::raw::owner::{GiveUp, Owner};
use crate::raw::{Phase, Shared};
use crate::sync::{Arc, per_thread};

/// Both are in one thread-local, with one destructor. Where thread-locals are built on pthread
/// keys, a destructor cannot count on reaching any other.
struct Contexts {
    /// For the engine that this thread used last.
    current: Cell<Option<Box<ThreadContext>>>,
    others: Cell<Vec<Box<ThreadContext>>>,
}

per_thread! {
    static CONTEXTS: Contexts = Contexts {
        current: Cell::new(None),
        others: Cell::new(Vec::new()),
    };
}

/// A [`ThreadContext`] in use. It keeps the engine alive.
pub(crate) struct Entered(Owner<Box<ThreadContext>>);

impl ThreadContext {
    #[inline(always)]
    pub(crate) fn enter(shared: &Arc<Shared>) -> Entered {
        Entered(Owner::new(match take_current() {
            Some(context) if Arc::ptr_eq(&context.shared, shared) => context,
            other => switch(shared, other),
        }))
    }

    /// Enters the engine that `entry` belongs to.
    #[inline(always)]
    pub(in crate::raw) fn enter_for<K>(entry: &Ref<K>) -> Entered {
        Entered(Owner::new(match take_current() {
            Some(context) if entry.is_of_engine(context.engine_number) => context,
            other => switch(entry.shared(), other),
        }))
    }
}

#[inline(always)]
fn take_current() -> Option<Box<ThreadContext>> {
    CONTEXTS.try_with(|it| it.current.take()).ok()?
}

/// Calls `act` on the other contexts, to which `extra` is added.
fn with_others<R>(
    extra: Option<Box<ThreadContext>>,
    act: impl FnOnce(&mut Vec<Box<ThreadContext>>) -> R,
) -> R {
    let mut others = CONTEXTS.try_with(|it| it.others.take()).unwrap_or_default();
    others.extend(extra);
    let result = act(&mut others);
    let _ = CONTEXTS.try_with(|it| it.others.set(others));
    result
}

fn drop_stopped(contexts: &mut Vec<Box<ThreadContext>>) {
    contexts.retain(|context| !context.shared.has_reached(Phase::Swept));
}

#[cold]
fn switch(shared: &Arc<Shared>, current: Option<Box<ThreadContext>>) -> Box<ThreadContext> {
    with_others(current, |others| {
        match others.iter().position(|it| Arc::ptr_eq(&it.shared, shared)) {
            Some(found) => others.swap_remove(found),
            None => {
                drop_stopped(others);
                // Nothing would free it after this thread's storage has gone, and nothing need
                // keep it after shutdown.
                let is_passing =
                    CONTEXTS.try_with(|_| ()).is_err() || shared.has_reached(Phase::Swept);
                Box::new(ThreadContext::new(shared, is_passing))
            }
        }
    })
}

/// Lets go of what this thread keeps for engines that have shut down.
pub(in crate::raw) fn forget_stopped() {
    with_others(take_current(), drop_stopped);
}

/// Does now what the end of the thread would do.
#[cfg(shardwheel_loom)]
pub(crate) fn exit_thread() {
    with_others(take_current(), Vec::clear);
}

/// Puts the context back, as the current one.
impl GiveUp for Box<ThreadContext> {
    #[inline(always)]
    fn give_up(self) {
        let is_passing = self.is_passing;
        let mut left = Some(self);
        if !is_passing {
            let _ = CONTEXTS.try_with(|it| left = it.current.replace(left.take()));
        }
        if let Some(left) = left {
            put_away(left);
        }
    }
}

#[cold]
fn put_away(context: Box<ThreadContext>) {
    with_others(Some(context).filter(|it| !it.is_passing), |_| ());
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
