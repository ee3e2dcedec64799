//! A page: one allocation that holds a header and a row of entries.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use super::{Entry, Home, Tag};
use crate::os;
use crate::raw::Shared;
use crate::sync::Arc;

/// It never changes, so every core may keep a copy of its cache line.
#[repr(C, align(64))]
pub(in crate::raw) struct Header {
    /// Keeps the slab alive, so that a handle may outlive its engine and every `Timer`.
    pub(in crate::raw) shared: Arc<Shared>,
    /// The page's slot in its slab.
    pub(in crate::raw) index: u32,
    pub(in crate::raw) capacity: u32,
}

/// A pointer to a page, which does not keep it alive.
#[derive(Clone, Copy)]
pub(in crate::raw) struct Page(pub(in crate::raw) NonNull<Header>);

impl Page {
    fn layout(capacity: u32) -> Layout {
        let size = size_of::<Header>() + size_of::<Entry>() * capacity as usize;
        Layout::from_size_align(size, align_of::<Header>()).expect("a page is small")
    }

    /// A page of free entries.
    pub(in crate::raw) fn new(header: Header, home: Home) -> Self {
        let capacity = header.capacity;
        let layout = Self::layout(capacity);
        // SAFETY: the size is not zero, and has room for the header and then `capacity` entries.
        unsafe {
            let memory = NonNull::new(alloc::alloc(layout));
            let memory = memory.unwrap_or_else(|| alloc::handle_alloc_error(layout));
            os::prefault(memory.as_ptr(), layout.size());
            let page = Self(memory.cast());
            page.0.write(header);
            for offset in 0..capacity {
                page.entry(offset).write(Entry::new(Tag::new(home, offset)));
            }
            page
        }
    }

    /// The page in which `entry` has this offset.
    #[inline]
    pub(in crate::raw) fn of(entry: NonNull<Entry>, offset: u32) -> Self {
        let first = entry.as_ptr().wrapping_sub(offset as usize);
        Self(NonNull::new(first.cast::<Header>().wrapping_sub(1)).unwrap_or(NonNull::dangling()))
    }

    /// Where the entry at `offset` is, if the page is that large.
    #[inline]
    pub(in crate::raw) fn entry(self, offset: u32) -> NonNull<Entry> {
        let first = self.0.as_ptr().wrapping_add(1).cast::<Entry>();
        NonNull::new(first.wrapping_add(offset as usize)).unwrap_or(NonNull::dangling())
    }

    /// # Safety
    /// The page is not freed during `'a`.
    #[inline]
    pub(in crate::raw) unsafe fn header<'a>(self) -> &'a Header {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// Nobody refers to the page or any of its entries. The caller keeps the engine alive by some
    /// other reference than this page's.
    pub(in crate::raw) unsafe fn free(self) {
        // SAFETY: the page is the caller's alone, and is not used again. Entries need no drop.
        unsafe {
            let header = self.0.read();
            (0..header.capacity).for_each(|offset| self.entry(offset).as_ref().mark_freed());
            let layout = Self::layout(header.capacity);
            os::discard(self.0.as_ptr().cast(), layout.size());
            alloc::dealloc(self.0.as_ptr().cast(), layout);
        }
    }
}
