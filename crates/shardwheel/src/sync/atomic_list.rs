//! A lock-free list of values, which is added to one at a time and emptied all at once.
//!
//! It is a Treiber stack with no single pop, so it has no ABA problem, and nobody ever waits for a
//! thread that was preempted half-way through a call.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ptr;

use crate::sync::{Acquire, AtomicPtr, RaceCell, Relaxed, Release};

struct Node<T> {
    value: T,
    next: RaceCell<*mut Node<T>>,
}

pub(crate) struct AtomicList<T> {
    newest: AtomicPtr<Node<T>>,
    values: PhantomData<T>,
}

// SAFETY: a shared reference moves values in and out, and never lends one.
unsafe impl<T: Send> Sync for AtomicList<T> {}

impl<T> Default for AtomicList<T> {
    fn default() -> Self {
        Self {
            newest: AtomicPtr::default(),
            values: PhantomData,
        }
    }
}

impl<T> AtomicList<T> {
    /// Adds `value`, with a read-modify-write.
    pub(crate) fn push(&self, value: T) {
        let next = RaceCell::new(ptr::null_mut());
        let node = Box::into_raw(Box::new(Node { value, next }));
        // Releases the node to `take_into`.
        let _ = self.newest.fetch_update(Release, Relaxed, |next| {
            // SAFETY: the node is this thread's alone until the swap succeeds.
            unsafe { (*node).next.set(next) };
            Some(node)
        });
    }

    /// Moves every value to the end of `values`, oldest first. It writes nothing if there is none.
    pub(crate) fn take_into(&self, values: &mut VecDeque<T>) {
        if self.newest.load(Relaxed).is_null() {
            return;
        }
        let mut next = self.newest.swap(ptr::null_mut(), Acquire);
        let start = values.len();
        while !next.is_null() {
            // SAFETY: each node came from a box, and the swap made the whole list this thread's.
            let node = unsafe { Box::from_raw(next) };
            // SAFETY: the node is this thread's alone, so nothing else can write its link.
            next = unsafe { node.next.get() };
            values.push_back(node.value);
        }
        // The list was newest first, so reverse what has been added.
        let end = values.len();
        for offset in 0..(end - start) / 2 {
            values.swap(start + offset, end - 1 - offset);
        }
    }
}

impl<T> Drop for AtomicList<T> {
    fn drop(&mut self) {
        self.take_into(&mut VecDeque::new());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::AtomicList;

    #[test]
    fn values_come_out_oldest_first_and_those_left_are_dropped() {
        let list = AtomicList::default();
        let token = Arc::new(());
        let mut taken = [].into();
        for numbers in [0..3, 3..5] {
            for number in numbers {
                list.push((number, Arc::clone(&token)));
            }
            list.take_into(&mut taken);
        }
        assert_eq!(
            Vec::from_iter(taken.drain(..).map(|(number, _)| number)),
            [0, 1, 2, 3, 4]
        );
        list.push((5, Arc::clone(&token)));
        drop(list);
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
