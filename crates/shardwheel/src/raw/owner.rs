//! A destructor that gets its value by move.
//!
//! Giving up a reference consumes it, but `Drop` only lends a value. An `Option` would bridge the
//! two, at the cost of a check on every use and of a second word in a `TimerGuard`.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

pub(crate) trait DropByValue {
    fn drop_by_value(self);
}

/// Calls [`DropByValue::drop_by_value`] on its value when dropped.
pub(crate) struct Owner<T: DropByValue>(ManuallyDrop<T>);

impl<T: DropByValue> Owner<T> {
    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }

    #[inline(always)]
    pub(crate) fn into_inner(self) -> T {
        // SAFETY: the owner is forgotten, so the value is taken only here.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl<T: DropByValue> Drop for Owner<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.0) }.drop_by_value();
    }
}

impl<T: DropByValue> Deref for Owner<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: DropByValue> DerefMut for Owner<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
