//! Catches a closure that calls the map whose lock it runs under.
//!
//! Such a call would deadlock only when the two keys share a shard. It would pass most tests, and
//! then hang in production, so it panics every time instead.

use std::cell::Cell;
use std::ptr;

thread_local! {
    /// The address of the map whose closure this thread is in, or zero.
    static LOCKED_MAP: Cell<usize> = const { Cell::new(0) };
}

/// Runs `closure`, during which [`check`] panics for `map`.
#[inline]
pub(crate) fn forbid<M, R>(map: &M, closure: impl FnOnce() -> R) -> R {
    struct Restore(usize);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            LOCKED_MAP.set(self.0);
        }
    }

    let _restore = Restore(LOCKED_MAP.replace(ptr::from_ref(map).addr()));
    closure()
}

#[inline]
pub(crate) fn check<M>(map: &M) {
    assert!(
        LOCKED_MAP.get() != ptr::from_ref(map).addr(),
        "a closure of `ExpiryMap::update` or `update_or_insert` used its own map, whose lock it holds"
    );
}
