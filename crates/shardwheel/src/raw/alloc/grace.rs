//! Grace periods, on crossbeam-epoch.
//!
//! The collector runs deferred functions on whichever thread happens to pin, which could make one
//! cancel pay for freeing thousands of pages. So the only function that is ever deferred sets a
//! flag, and the driver does the freeing itself, a few pages at a time.

use crossbeam_epoch::LocalHandle;

use crate::sync::{Acquire, Arc, AtomicBool, Release};

/// A grace period. It ends once every thread that was pinned at its start has unpinned.
pub(in crate::raw) struct Grace(Arc<AtomicBool>);

impl Grace {
    pub(in crate::raw) fn start(epoch: &LocalHandle) -> Self {
        let over = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&over);
        let guard = epoch.pin();
        // Passes on to `is_over` what the collector acquired from the threads that unpinned.
        // Loom cannot see this pair, because it lets the fences of the pins order everything.
        guard.defer(move || flag.store(true, Release));
        guard.flush();
        Self(over)
    }

    /// Helps the epoch along, and says whether the period has ended. It never waits.
    pub(in crate::raw) fn is_over(&self, epoch: &LocalHandle) -> bool {
        // Garbage is collected two epochs on, and each pin can advance one.
        for _ in 0..2 {
            epoch.pin().flush();
            // Loom cannot see this: see `start`.
            if self.0.load(Acquire) {
                return true;
            }
        }
        false
    }
}
