//! Recognizing the waker that a sleep is armed with, without reading the sleep's entry.

use std::ptr;
use std::task::Waker;

/// The addresses in a waker. The default matches none.
///
/// Unlike a clone it keeps no task alive. It is good for as long as a sleep's entry holds that
/// waker, since until then no other task's can have the same addresses.
///
/// It is public only for this project's adapters, and may change in any release.
#[derive(Clone, Copy, Debug, Default)]
pub struct WakerId([usize; 2]);

impl WakerId {
    #[inline]
    pub(super) fn of(waker: &Waker) -> Self {
        Self([waker.data().addr(), ptr::from_ref(waker.vtable()).addr()])
    }

    /// As [`Waker::will_wake`].
    #[inline]
    #[must_use]
    pub fn will_wake(self, waker: &Waker) -> bool {
        self.0 == Self::of(waker).0
    }
}
