//! A destructor that gets its value by move.
//!
//! Giving up a reference consumes it, but `Drop` only lends a value. An `Option` would bridge the
//! two, at the cost of a check on every use and of a second word in a `TimerGuard`.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

pub(crate) trait GiveUp {
    fn give_up(self);
}

/// Calls [`GiveUp::give_up`] on its value when dropped.
pub(crate) struct Owner<T: GiveUp>(ManuallyDrop<T>);

impl<T: GiveUp> Owner<T> {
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

impl<T: GiveUp> Drop for Owner<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.0) }.give_up();
    }
}

impl<T: GiveUp> Deref for Owner<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: GiveUp> DerefMut for Owner<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
