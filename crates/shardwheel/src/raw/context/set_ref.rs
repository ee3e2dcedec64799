//! Keeping a set of shards alive from a timer or a sleep, without touching a shared count.
//!
//! Cloning the set's `Arc` for every sleep would have all cores write one cache line. So a thread
//! borrows a vast number of references at once, and adds that number to the set's `loans`. The
//! references that it has not used are its *credit*. Making a [`SetRef`] takes one from the credit
//! of the calling thread, and dropping a `SetRef` adds one to it. A thread that is not using the set
//! borrows or repays that one reference by itself. So at all times:
//!
//! `loans` = the number of `SetRef`s + the credit of all threads.
//!
//! While `loans` is not zero it stands for one strong count of the `Arc`. Whoever raises it from
//! zero adds that count, and whoever lowers it to zero drops that count.
//!
//! **The first loan against the last repayment.** The repayer may drop the old count before the
//! borrower has added the new one. While `loans` was zero the borrower can have reached the set only
//! through a real `Arc`, so the set is alive meanwhile. Nobody can repay the new loan until the
//! borrower has handed some out.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr;

use super::ThreadContext;
use crate::raw::Shared;
use crate::sync::{AcqRel, Arc, Relaxed};

/// How many references a thread borrows at once. It is so large that a thread hardly ever borrows
/// twice, and so small that `loans` cannot overflow before memory runs out.
const LOAN_SIZE: u64 = 1 << 32;

/// A reference to a set. It is a copy of the bits of the set's `Arc`, and owns one of its `loans`.
pub(crate) struct SetRef(ManuallyDrop<Arc<Shared>>);

impl SetRef {
    /// A new reference to `shared`, from this thread's credit if that is the set that it used last.
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        if let Some(mut context) = ThreadContext::enter_if_current(|context| context.is_of(shared))
        {
            return context.set_ref();
        }
        borrow(shared, 1);
        // SAFETY: the copy is never dropped as an `Arc`, and its loan keeps the set alive.
        Self(ManuallyDrop::new(unsafe { ptr::read(shared) }))
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }
}

impl Clone for SetRef {
    fn clone(&self) -> Self {
        Self::new(self)
    }
}

impl Deref for SetRef {
    type Target = Arc<Shared>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Shared> {
        self.shared()
    }
}

impl Drop for SetRef {
    fn drop(&mut self) {
        match ThreadContext::enter_if_current(|context| context.is_of(&self.0)) {
            Some(mut context) => context.credit += 1,
            // SAFETY: `self` owns one loan, and is not used again.
            None => unsafe { repay(&self.0, 1) },
        }
    }
}

/// Adds `count` to the set's loans.
#[cold]
fn borrow(shared: &Arc<Shared>, count: u64) {
    if shared.loans.fetch_add(count, Relaxed) == 0 {
        mem::forget(Arc::clone(shared));
    }
}

/// Takes `count` off the set's loans.
///
/// # Safety
/// The caller owns that many loans, and at least one. Unless something else keeps the set alive,
/// it does not use `shared` afterwards.
unsafe fn repay(shared: &Arc<Shared>, count: u64) {
    shared.canary.touch();
    // As in `Arc`, this orders every use of the set before the drop that may free it.
    if shared.loans.fetch_sub(count, AcqRel) == count {
        // SAFETY: this drops the strong count that `borrow` added, and only the last repayer does.
        drop(unsafe { ptr::read(shared) });
    }
}

impl ThreadContext {
    /// A new reference to this context's set.
    #[inline(always)]
    pub(crate) fn set_ref(&mut self) -> SetRef {
        if self.credit == 0 {
            borrow(&self.shared, LOAN_SIZE);
            self.credit = LOAN_SIZE;
        }
        self.credit -= 1;
        // SAFETY: the copy is never dropped as an `Arc`, and its loan keeps the set alive.
        SetRef(ManuallyDrop::new(unsafe { ptr::read(&self.shared) }))
    }

    /// Drops `set`. It is the faster way for a caller that has entered the set's context.
    #[inline(always)]
    pub(crate) fn return_set_ref(&mut self, set: SetRef) {
        if self.is_of(set.shared()) {
            mem::forget(set);
            self.credit += 1;
        }
    }

    /// Gives back the references that this thread has not used, as its context is dropped.
    pub(super) fn repay_credit(&mut self) {
        let credit = mem::take(&mut self.credit);
        if credit != 0 {
            // SAFETY: the context owned its credit, and its own `Arc` keeps the set alive.
            unsafe { repay(&self.shared, credit) };
        }
    }
}
