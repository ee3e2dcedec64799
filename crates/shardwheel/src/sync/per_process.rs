//! A static that is set once in each process, and so again in the child of a `fork`.

use std::ptr;
use std::sync::OnceLock;
// A static needs a constant initialiser, which loom's atomics lack.
use std::sync::atomic::AtomicPtr;

use crate::sync::{AcqRel, Acquire, Relaxed, Release};

/// Like a [`OnceLock`] that can be emptied. Values are leaked, so references to them stay good.
pub(crate) struct PerProcess<T: 'static> {
    /// The value in `cell`, once there is one, so that reading it takes a single load.
    value: AtomicPtr<T>,
    /// Each process has a cell of its own, since a thread that was filling the parent's at the fork
    /// does not exist in the child, and would never finish.
    cell: AtomicPtr<OnceLock<T>>,
}

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: AtomicPtr::new(ptr::null_mut()),
            cell: AtomicPtr::new(ptr::null_mut()),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or `get_or_init` released it from a `&'static T`.
        unsafe { self.value.load(Acquire).as_ref() }
    }

    /// As [`OnceLock::get_or_init`].
    pub(crate) fn get_or_init(&self, init: impl FnOnce() -> T) -> &'static T {
        let value = self.cell().get_or_init(init);
        self.value.store(ptr::from_ref(value).cast_mut(), Release);
        value
    }

    fn cell(&self) -> &'static OnceLock<T> {
        let fresh = Box::into_raw(Box::new(OnceLock::new()));
        let published = self
            .cell
            .compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire);
        let cell = published.err().map_or(fresh, |winner| {
            // SAFETY: `fresh` came from a box, and was never shared.
            drop(unsafe { Box::from_raw(fresh) });
            winner
        });
        // SAFETY: a published cell is never freed, and its maker released it.
        unsafe { &*cell }
    }

    /// Empties it. It neither allocates nor locks, so a fork handler may call it.
    pub(crate) fn forget(&self) {
        self.value.store(ptr::null_mut(), Relaxed);
        self.cell.store(ptr::null_mut(), Relaxed);
    }
}
