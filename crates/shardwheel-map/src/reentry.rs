//! Catches a call to a map from code that runs under one of that map's locks: a closure, a value's
//! `clone` or a key's `eq`.
//!
//! Such a call would deadlock only when the two keys share a shard. It would pass most tests, and
//! then hang in production, so it panics every time instead.

use std::cell::{Cell, RefCell};
use std::ptr;

/// The address of no map.
const NO_MAP: usize = 0;

thread_local! {
    /// The address of the map that this thread locked last, of those that it still has locked.
    static INNERMOST: Cell<usize> = const { Cell::new(NO_MAP) };

    /// The addresses of the others. There are some only while one map's closure uses another map.
    static OUTER: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// Marks a map as locked by this thread. Marks must be dropped in the reverse of their order.
pub(crate) struct Mark {
    previous: usize,
}

impl Mark {
    /// # Panics
    /// If this thread has a mark on `map` already.
    #[inline]
    pub(crate) fn new<M>(map: &M) -> Self {
        let address = ptr::from_ref(map).addr();
        let previous = INNERMOST.get();
        if previous != NO_MAP {
            push_outer(previous, address);
        }
        set_innermost(address);
        Self { previous }
    }
}

/// Whether this thread has a mark on `map`.
pub(crate) fn is_marked<M>(map: &M) -> bool {
    has_mark(ptr::from_ref(map).addr())
}

impl Drop for Mark {
    #[inline]
    fn drop(&mut self) {
        set_innermost(self.previous);
        if self.previous != NO_MAP {
            pop_outer();
        }
    }
}

/// `LocalKey::set` would be a call that is not inlined.
#[inline]
fn set_innermost(address: usize) {
    INNERMOST.with(|innermost| innermost.set(address));
}

// A map may be used in a thread-local's destructor, when `OUTER` has gone. Hence `try_with`.
fn has_mark(address: usize) -> bool {
    let is_outer = OUTER.try_with(|outer| outer.borrow().contains(&address));
    INNERMOST.get() == address || is_outer == Ok(true)
}

#[cold]
fn push_outer(previous: usize, entering: usize) {
    assert!(
        !has_mark(entering),
        "a closure, `clone` or `eq` that an `ExpiryMap` called under its lock used its own map"
    );
    _ = OUTER.try_with(|outer| outer.borrow_mut().push(previous));
}

#[cold]
fn pop_outer() {
    _ = OUTER.try_with(|outer| outer.borrow_mut().pop());
}
