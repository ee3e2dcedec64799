//! Finding the calling thread's [`ThreadContext`] for a set of shards.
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
use crate::raw::port::PortState;
use crate::raw::{Phase, Shared};
use crate::sync::{Arc, per_thread};

/// Both are in one thread-local, with one destructor. Where thread-locals are built on pthread
/// keys, a destructor cannot count on reaching any other.
struct Contexts {
    /// For the set that this thread used last.
    current: Cell<Option<Box<ThreadContext>>>,
    others: Cell<Vec<Box<ThreadContext>>>,
}

per_thread! {
    static CONTEXTS: Contexts = Contexts {
        current: Cell::new(None),
        others: Cell::new(Vec::new()),
    };
}

/// A [`ThreadContext`] in use. It keeps its set alive.
pub(crate) struct ContextGuard(Owner<Box<ThreadContext>>);

impl ThreadContext {
    #[inline(always)]
    pub(crate) fn enter(shared: &Arc<Shared>) -> ContextGuard {
        ContextGuard(Owner::new(match take_current() {
            Some(context) if Arc::ptr_eq(&context.shared, shared) => context,
            other => switch(shared, other),
        }))
    }

    /// Enters the set that `entry` belongs to.
    #[inline(always)]
    pub(in crate::raw) fn enter_for<K>(entry: &Ref<K>) -> ContextGuard {
        ContextGuard(Owner::new(match take_current() {
            Some(context) if entry.is_of_set(context.number) => context,
            other => switch(entry.shared(), other),
        }))
    }

    /// Enters one of `engine`'s ports. That takes a lock, unless this thread has a context for it.
    pub(in crate::raw) fn enter_port(engine: &Arc<Shared>, number: u32) -> Option<ContextGuard> {
        let is_it = |context: &Self| {
            let is_it =
                |port: &PortState| port.number == number && Arc::ptr_eq(&port.engine, engine);
            context.shared.port().is_some_and(is_it) && !context.shared.has_reached(Phase::Swept)
        };
        let known = match take_current() {
            Some(context) if is_it(&context) => Some(context),
            other => with_others(other, |others| {
                let found = others.iter().position(|it| is_it(it));
                found.map(|it| others.swap_remove(it))
            }),
        };
        match known {
            Some(context) => Some(ContextGuard(Owner::new(context))),
            None if engine.is_forked() => None,
            None => Some(Self::enter(engine.ports.find(number)?.shared())),
        }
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
    contexts.retain(|context| !context.shared.has_reached(Phase::Dropped));
}

#[cold]
fn switch(shared: &Arc<Shared>, current: Option<Box<ThreadContext>>) -> Box<ThreadContext> {
    with_others(current, |others| {
        match others.iter().position(|it| Arc::ptr_eq(&it.shared, shared)) {
            Some(found) => others.swap_remove(found),
            None => {
                drop_stopped(others);
                // Nothing would free it after this thread's storage has gone, and nothing need
                // keep it once its set has stopped.
                let is_passing =
                    CONTEXTS.try_with(|_| ()).is_err() || shared.has_reached(Phase::Dropped);
                Box::new(ThreadContext::new(shared, is_passing))
            }
        }
    })
}

/// Lets go of what this thread keeps for sets that have stopped.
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

impl Deref for ContextGuard {
    type Target = ThreadContext;

    #[inline]
    fn deref(&self) -> &ThreadContext {
        &self.0
    }
}

impl DerefMut for ContextGuard {
    #[inline]
    fn deref_mut(&mut self) -> &mut ThreadContext {
        &mut self.0
    }
}
