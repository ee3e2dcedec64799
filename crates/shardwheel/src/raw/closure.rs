//! A task's closure once it has left its entry, with its kind known again.

use std::ops::ControlFlow;

use crate::raw::{Kind, Payload, Task};
use crate::repeat::Cadence;

/// The payload of a repeat is a [`RepeaterPtr`] to one of these, boxed.
pub(crate) struct Repeater<F: ?Sized = dyn FnMut() -> ControlFlow<()> + Send> {
    pub(super) cadence: Cadence,
    pub(super) task: F,
}

/// A raw pointer, since a cancel may copy it while the repeat is running.
pub(super) struct RepeaterPtr(pub(super) *mut Repeater);

// SAFETY: it stands for a `Box<Repeater>`, which is `Send`.
unsafe impl Send for RepeaterPtr {}

pub(crate) enum Closure {
    Once(Task),
    Repeat(Box<Repeater>),
}

// SAFETY: a shared reference gives no access to the closure.
unsafe impl Sync for Closure {}

impl Closure {
    /// # Safety
    /// A transition gave the caller this payload, and said that it is of this `kind`.
    #[inline]
    pub(super) unsafe fn new(kind: Kind, payload: Payload) -> Self {
        debug_assert_ne!(kind, Kind::Waker);
        // SAFETY: `TaskRef` packs each kind so.
        unsafe {
            match kind {
                Kind::Repeat => Self::Repeat(Box::from_raw(payload.unpack::<RepeaterPtr>().0)),
                _ => Self::Once(Task::from_payload(payload)),
            }
        }
    }

    /// Drops a payload, with no call at all for a one-shot that needs no drop.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub(super) unsafe fn discard(kind: Kind, payload: Payload) {
        // SAFETY: the caller's promise.
        unsafe {
            match kind {
                Kind::Once => drop(Task::from_payload(payload)),
                _ => drop(Self::new(kind, payload)),
            }
        }
    }

    /// Runs the task, once.
    pub(crate) fn run(self) {
        match self {
            Self::Once(task) => task.run(),
            Self::Repeat(mut repeater) => _ = (repeater.task)(),
        }
    }
}
