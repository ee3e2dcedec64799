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
use crate::raw::owner::{DropByValue, Owner};
use crate::raw::{Phase, Shared};
use crate::sync::Arc;

struct Contexts {
    /// For the set that this thread used last.
    current: Cell<Option<Box<ThreadContext>>>,
    /// For every other set that this thread has used.
    others: Cell<Vec<Box<ThreadContext>>>,
}

impl Contexts {
    const fn new() -> Self {
        Self {
            current: Cell::new(None),
            others: Cell::new(Vec::new()),
        }
    }
}

/// Every use of a thread-local that has a destructor first checks whether the destructor has run.
/// To save that check, `CONTEXTS` has none. The destructor of `AT_EXIT`, which only the slow paths
/// touch, empties `CONTEXTS` instead.
#[cfg(all(target_os = "linux", not(shardwheel_loom)))]
mod storage {
    use std::mem::ManuallyDrop;

    use super::Contexts;
    use crate::sync::per_thread;

    struct EmptyAtExit;

    impl Drop for EmptyAtExit {
        fn drop(&mut self) {
            CONTEXTS.with(|contexts| {
                // Both are taken first, since dropping a context can re-enter.
                let current = contexts.current.take();
                let others = contexts.others.take();
                drop(current);
                drop(others);
            });
        }
    }

    per_thread! {
        pub(super) static CONTEXTS: ManuallyDrop<Contexts> = ManuallyDrop::new(Contexts::new());
    }
    per_thread! { static AT_EXIT: EmptyAtExit = EmptyAtExit; }

    /// Whether a context that is stored now will be dropped when the thread ends.
    pub(super) fn is_open() -> bool {
        AT_EXIT.try_with(|_| ()).is_ok()
    }
}

/// Other systems may build thread-locals on pthread keys, where one's destructor cannot count on
/// reaching another. So there the contexts have a destructor of their own.
#[cfg(not(all(target_os = "linux", not(shardwheel_loom))))]
mod storage {
    use super::Contexts;

    crate::sync::per_thread! { pub(super) static CONTEXTS: Contexts = Contexts::new(); }

    /// Whether a context that is stored now will be dropped when the thread ends.
    pub(super) fn is_open() -> bool {
        CONTEXTS.try_with(|_| ()).is_ok()
    }
}

use storage::CONTEXTS;

/// A [`ThreadContext`] in use. It keeps its set alive.
pub(crate) struct ContextGuard(Owner<Box<ThreadContext>>);

impl ThreadContext {
    /// *Enters* a set: takes this thread's context for it, which is made if need be. Dropping the
    /// guard puts the context back.
    #[inline(always)]
    pub(crate) fn enter(shared: &Arc<Shared>) -> ContextGuard {
        let context = match take_current() {
            Some(context) if context.is_of(shared) => context,
            other => switch(shared, other),
        };
        ContextGuard(Owner::new(context))
    }

    /// Enters the set that `entry` belongs to.
    #[inline(always)]
    pub(in crate::raw) fn enter_for<K>(entry: &Ref<K>) -> ContextGuard {
        let context = match take_current() {
            Some(context) if entry.is_of_set(context.number) => context,
            other => switch(entry.shared(), other),
        };
        ContextGuard(Owner::new(context))
    }

    /// Enters the set that this thread used last, if its context `is_wanted`.
    #[inline(always)]
    pub(crate) fn enter_if_current(is_wanted: impl FnOnce(&Self) -> bool) -> Option<ContextGuard> {
        let context = ContextGuard(Owner::new(take_current()?));
        if is_wanted(&context) {
            Some(context)
        } else {
            None
        }
    }

    /// Enters one of `engine`'s ports. That takes a lock, unless this thread has a context for it.
    pub(in crate::raw) fn enter_port(engine: &Arc<Shared>, number: u32) -> Option<ContextGuard> {
        let is_wanted = |context: &Self| match context.shared.port() {
            Some(port) if port.number == number && Arc::ptr_eq(&port.engine, engine) => {
                !context.shared.has_reached(Phase::Swept)
            }
            _ => false,
        };
        let known = match take_current() {
            Some(context) if is_wanted(&context) => Some(context),
            other => with_others(other, |others| {
                let index = others.iter().position(|context| is_wanted(context))?;
                Some(others.swap_remove(index))
            }),
        };
        match known {
            Some(context) => Some(ContextGuard(Owner::new(context))),
            // The registry's lock may have been held at the fork.
            None if engine.is_forked() => None,
            None => {
                let port = engine.services().ports.find(number)?;
                Some(Self::enter(port.shared()))
            }
        }
    }
}

#[inline(always)]
fn take_current() -> Option<Box<ThreadContext>> {
    CONTEXTS.try_with(|contexts| contexts.current.take()).ok()?
}

/// Calls `act` on the contexts other than the current one, after adding `extra` to them.
fn with_others<R>(
    extra: Option<Box<ThreadContext>>,
    act: impl FnOnce(&mut Vec<Box<ThreadContext>>) -> R,
) -> R {
    let stored = CONTEXTS.try_with(|contexts| contexts.others.take());
    let mut others = stored.unwrap_or_default();
    others.extend(extra);
    let result = act(&mut others);
    if storage::is_open() {
        CONTEXTS.with(|contexts| contexts.others.set(others));
    }
    result
}

fn drop_stopped(contexts: &mut Vec<Box<ThreadContext>>) {
    contexts.retain(|context| !context.shared.has_reached(Phase::Dropped));
}

/// Puts `current` away, and finds or makes the context for `shared`.
#[cold]
fn switch(shared: &Arc<Shared>, current: Option<Box<ThreadContext>>) -> Box<ThreadContext> {
    with_others(current, |others| {
        if let Some(index) = others.iter().position(|context| context.is_of(shared)) {
            return others.swap_remove(index);
        }
        drop_stopped(others);
        // Nothing would free the context after this thread's storage has gone, and nothing needs
        // it again once its set has stopped.
        let is_temporary = !storage::is_open() || shared.has_reached(Phase::Dropped);
        Box::new(ThreadContext::new(shared, is_temporary))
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
impl DropByValue for Box<ThreadContext> {
    #[inline(always)]
    fn drop_by_value(self) {
        if self.is_temporary {
            return put_away(self);
        }
        // A call that re-entered has left its own context as the current one.
        let replaced = CONTEXTS.try_with(|contexts| contexts.current.replace(Some(self)));
        if let Ok(Some(replaced)) = replaced {
            put_away(replaced);
        }
    }
}

/// Stores `context` among the others, or drops it if it is temporary.
#[cold]
fn put_away(context: Box<ThreadContext>) {
    if !context.is_temporary {
        with_others(Some(context), |_| ());
    }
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
