//! Finding the calling thread's [`Local`] for an engine.
//!
//! A `Local` is moved out of thread-local storage while it is in use. So a call that re-enters, or
//! that comes after the storage was destroyed, simply finds none and makes another.

#![allow(clippy::vec_box, reason = "the boxes move between the two stores")]

use std::cell::Cell;
use std::mem;
use std::ops::{Deref, DerefMut};

use super::Local;
use crate::hub::{Hub, Phase};
use crate::sync::{Arc, per_thread};

per_thread! {
    /// For the engine that this thread used last.
    static CURRENT: Cell<Option<Box<Local>>> = Cell::new(None);
}

per_thread! {
    /// For the other engines that it has used.
    static PARKED: Cell<Vec<Box<Local>>> = Cell::new(Vec::new());
}

/// A [`Local`] in use. It keeps the hub alive.
pub(crate) struct Entered(mem::ManuallyDrop<Box<Local>>);

impl Local {
    #[inline]
    pub(crate) fn enter(hub: &Arc<Hub>) -> Entered {
        Entered(mem::ManuallyDrop::new(match take_current() {
            Some(local) if Arc::ptr_eq(&local.hub, hub) => local,
            other => switch(hub, other),
        }))
    }
}

#[inline]
fn take_current() -> Option<Box<Local>> {
    CURRENT.try_with(Cell::take).ok().flatten()
}

/// Calls `act` on the parked ones, to which `extra` is added.
fn with_parked<R>(extra: Option<Box<Local>>, act: impl FnOnce(&mut Vec<Box<Local>>) -> R) -> R {
    let mut parked = PARKED.try_with(Cell::take).unwrap_or_default();
    parked.extend(extra);
    let result = act(&mut parked);
    let _ = PARKED.try_with(|store| store.set(parked));
    result
}

fn drop_stopped(parked: &mut Vec<Box<Local>>) {
    parked.retain(|local| !local.hub.has_reached(Phase::Swept));
}

#[cold]
fn switch(hub: &Arc<Hub>, current: Option<Box<Local>>) -> Box<Local> {
    with_parked(current, |parked| {
        match parked.iter().position(|local| Arc::ptr_eq(&local.hub, hub)) {
            Some(found) => parked.swap_remove(found),
            None => {
                drop_stopped(parked);
                Box::new(Local::new(hub))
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
    mem::forget((take_current(), PARKED.try_with(Cell::take)));
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn park(local: Box<Local>) {
            with_parked(Some(local), |_| ());
        }

        // SAFETY: the field is not used again.
        let local = unsafe { mem::ManuallyDrop::take(&mut self.0) };
        if let Ok(Some(displaced)) = CURRENT.try_with(|current| current.replace(Some(local))) {
            park(displaced);
        }
    }
}

impl Deref for Entered {
    type Target = Local;

    #[inline]
    fn deref(&self) -> &Local {
        &self.0
    }
}

impl DerefMut for Entered {
    #[inline]
    fn deref_mut(&mut self) -> &mut Local {
        &mut self.0
    }
}
