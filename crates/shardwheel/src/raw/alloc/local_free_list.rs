//! Free entries of one page, which one thread has taken to allocate from without atomics.

use super::page_state::FreeList;
use crate::os;
use crate::raw::entry::{Free, Page, Ref};

/// The entries keep their page alive, so the list must be used up, or given back to its slab.
pub(in crate::raw) struct LocalFreeList {
    page: Page,
    list: FreeList,
    /// The list is every offset from `head` to `tail`, and the entries' links are not used.
    in_order: bool,
}

impl LocalFreeList {
    /// # Safety
    /// The caller owns the entries of `list`, which are in `page`. `capacity` is that page's.
    pub(super) unsafe fn new(page: Page, capacity: u32, mut list: FreeList) -> Self {
        let in_order = list.len == capacity;
        if in_order {
            // A whole page is used from front to back, which the hardware prefetches.
            list.head = 0;
            list.tail = capacity - 1;
        }
        Self {
            page,
            list,
            in_order,
        }
    }

    pub(in crate::raw) fn len(&self) -> u32 {
        self.list.len
    }

    /// A reference to the entry at `offset`, which is in the list. The list still owns the entry,
    /// so the reference may leave this type only if the entry leaves the list.
    #[inline]
    fn entry(&self, offset: u32) -> Ref<Free> {
        // SAFETY: the list owns the entry.
        unsafe { Ref::from_raw(self.page.entry(offset)) }
    }

    /// The offset of the entry that follows the one at `offset`.
    #[inline]
    fn after(&self, offset: u32) -> u32 {
        if self.in_order {
            offset + 1
        } else {
            self.entry(offset).next_free()
        }
    }

    #[inline]
    pub(in crate::raw) fn pop(&mut self) -> Option<Ref<Free>> {
        self.list.len = self.list.len.checked_sub(1)?;
        let head = self.list.head;
        if self.list.len != 0 {
            self.list.head = self.after(head);
            if !self.in_order {
                os::prefetch(self.page.entry(self.list.head).as_ptr());
            }
        }
        Some(self.entry(head))
    }

    /// What is left, as a linked list and its last entry.
    pub(super) fn into_list(self) -> Option<(FreeList, Ref<Free>)> {
        if self.list.len == 0 {
            return None;
        }
        if self.in_order {
            for offset in self.list.head..self.list.tail {
                self.entry(offset).set_next_free(offset + 1);
            }
        }
        Some((self.list, self.entry(self.list.tail)))
    }
}
