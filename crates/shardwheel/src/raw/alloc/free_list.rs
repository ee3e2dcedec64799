//! The free entries of one page, which one thread has taken to allocate from.

use super::page::{EntryRef, Page};
use super::page_state::FreeList;
use crate::os;

/// Holding it keeps the page alive. It must be used up or given back.
pub(crate) struct LocalFreeList<O> {
    page: Page<O>,
    list: FreeList,
    /// The entries are side by side, and their links mean nothing.
    in_order: bool,
}

impl<O> LocalFreeList<O> {
    /// # Safety
    /// The caller owns the entries of `list`, which are in `page`. There is at least one.
    pub(super) unsafe fn new(page: Page<O>, mut list: FreeList) -> Self {
        // SAFETY: the entries keep the page alive.
        let in_order = list.len == unsafe { page.0.as_ref() }.capacity;
        if in_order {
            // A whole page is used from front to back, which the hardware prefetches.
            (list.head, list.tail) = (0, list.len - 1);
        }
        Self {
            page,
            list,
            in_order,
        }
    }

    pub(crate) fn len(&self) -> u32 {
        self.list.len
    }

    /// An entry that is the caller's alone.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<EntryRef<O>> {
        self.list.len = self.list.len.checked_sub(1)?;
        // SAFETY: the run owned this entry, and now the caller does.
        let entry = unsafe { self.page.entry(self.list.head) };
        if self.list.len != 0 {
            self.list.head = if self.in_order {
                self.list.head + 1
            } else {
                entry.next.get()
            };
            // SAFETY: the run owns this entry.
            os::prefetch(unsafe { self.page.entry(self.list.head) }.as_ptr());
        }
        Some(entry)
    }

    /// What is left, as a chained list and its last entry.
    pub(super) fn into_list(self) -> Option<(FreeList, EntryRef<O>)> {
        // SAFETY: it is called only for entries that the run owns.
        let entry = |offset| unsafe { self.page.entry(offset) };
        (self.list.len != 0).then(|| {
            if self.in_order {
                (self.list.head..self.list.tail).for_each(|at| entry(at).next.set(at + 1));
            }
            (self.list, entry(self.list.tail))
        })
    }
}
