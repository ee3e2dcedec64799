//! A static that is set once in each process, and so again in the child of a `fork`.

use std::ptr;
use std::sync::OnceLock;
// A static needs a constant initialiser, which loom's atomics lack.
use std::sync::atomic::AtomicPtr;

use crate::sync::{Acquire, Relaxed, Release};

/// Like a [`OnceLock`] that can be emptied. Values are leaked, so references to them stay good.
///
/// Each process has a cell of its own, since a thread that was filling the parent's at the fork
/// does not exist in the child, and would never finish.
pub(crate) struct PerProcess<T: 'static>(AtomicPtr<OnceLock<T>>);

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub(crate) fn cell(&self) -> &'static OnceLock<T> {
        // SAFETY: a published cell is never freed, and its maker released it.
        unsafe { self.0.load(Acquire).as_ref() }.unwrap_or_else(|| self.make_cell())
    }

    #[cold]
    fn make_cell(&self) -> &'static OnceLock<T> {
        let fresh = Box::into_raw(Box::default());
        // If two threads race here, the loser frees its cell and both use the winner's.
        let published = self
            .0
            .compare_exchange(ptr::null_mut(), fresh, Release, Relaxed);
        if published.is_err() {
            // SAFETY: `fresh` came from a box, and was never shared.
            drop(unsafe { Box::from_raw(fresh) });
        }
        self.cell()
    }

    /// Empties the static. This neither allocates nor locks, so a fork handler may call it.
    pub(crate) fn forget(&self) {
        self.0.store(ptr::null_mut(), Relaxed);
    }
}
