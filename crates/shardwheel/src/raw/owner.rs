//! A destructor that gets its value by move.
//!
//! Giving up a reference consumes it, but `Drop` only lends a value. An `Option` would bridge the
//! two, at the cost of a check on every use and of a second word in a `TimerGuard`.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

pub(super) trait Release {
    fn release(self);
}

/// Calls [`Release::release`] on its value when dropped.
pub(super) struct Owner<T: Release>(ManuallyDrop<T>);

impl<T: Release> Owner<T> {
    #[inline(always)]
    pub(super) fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }

    #[inline(always)]
    pub(super) fn into_inner(self) -> T {
        // SAFETY: the owner is forgotten, so the value is taken only here.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl<T: Release> Drop for Owner<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.0) }.release();
    }
}

impl<T: Release> Deref for Owner<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Release> DerefMut for Owner<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
