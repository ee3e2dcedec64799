//! A page: one allocation that holds a header and a row of entries.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use crate::os;
use crate::raw::{Entry, Tag};
use crate::sync::Arc;

/// A key is a page's index in its slab, followed by this many bits of an entry's index there.
pub(super) const OFFSET_BITS: u32 = 12;
pub(super) const OFFSET_MASK: u32 = (1 << OFFSET_BITS) - 1;

/// It never changes, so every core may keep its cache line.
#[repr(C, align(64))]
pub(crate) struct Header<O> {
    /// Keeps the slab alive, so that entries may outlive every other reference to it.
    pub(crate) owner: Arc<O>,
    pub(super) capacity: u32,
}

/// A pointer to a page, which does not keep it alive.
pub(super) struct Page<O>(pub(super) NonNull<Header<O>>);

impl<O> Clone for Page<O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O> Copy for Page<O> {}

impl<O> Page<O> {
    fn layout(capacity: u32) -> Layout {
        let size = size_of::<Header<O>>() + size_of::<Entry>() * capacity as usize;
        Layout::from_size_align(size, align_of::<Header<O>>()).expect("a page is small")
    }

    /// A page of free entries, which will be number `index` of its slab.
    pub(super) fn new(header: Header<O>, index: u32, tag: Tag) -> Self {
        let capacity = header.capacity;
        let layout = Self::layout(capacity);
        // SAFETY: the size is not zero.
        let memory = NonNull::new(unsafe { alloc::alloc(layout) });
        let page = Self(
            memory
                .unwrap_or_else(|| alloc::handle_alloc_error(layout))
                .cast(),
        );
        os::prefault(page.0.as_ptr().cast(), layout.size());
        // SAFETY: the layout has room for the header, followed by `capacity` entries.
        unsafe {
            page.0.write(header);
            for offset in 0..capacity {
                let entry = Entry::new((index << OFFSET_BITS) + offset, tag);
                page.entry(offset).0.write(entry);
            }
        }
        page
    }

    /// # Safety
    /// Nobody refers to the page or any of its entries, and the caller keeps the owner alive.
    pub(super) unsafe fn free(self) {
        // SAFETY: the page is the caller's alone, and is not used again. Entries need no drop.
        unsafe {
            let header = self.0.read();
            (0..header.capacity).for_each(|offset| self.entry(offset).canary.kill());
            let layout = Self::layout(header.capacity);
            os::discard(self.0.as_ptr().cast(), layout.size());
            alloc::dealloc(self.0.as_ptr().cast(), layout);
        }
    }

    /// # Safety
    /// `offset` is below the page's capacity, and the result is used only as entry rule 1 allows.
    #[inline]
    pub(super) unsafe fn entry(self, offset: u32) -> EntryRef<O> {
        // SAFETY: the entry lies inside the page's allocation.
        let entry = unsafe { self.0.add(1).cast::<Entry>().add(offset as usize) };
        EntryRef(entry, PhantomData)
    }
}

/// A pointer to an entry in a page of `O`'s.
///
/// It stands for one of the grounds in entry rule 1, which is why using it is safe and copying it
/// is not. After a transition that gives that ground up, it may only be disposed of.
pub(crate) struct EntryRef<O>(NonNull<Entry>, PhantomData<Arc<O>>);

// SAFETY: it gives shared access to an `Entry` and an `Arc<O>`, both of which are `Sync`.
unsafe impl<O: Send + Sync> Send for EntryRef<O> {}
// SAFETY: as above.
unsafe impl<O: Send + Sync> Sync for EntryRef<O> {}

impl<O> EntryRef<O> {
    /// # Safety
    /// The copy has a ground of its own, or the original is not used again.
    #[inline]
    pub(crate) unsafe fn copy(&self) -> Self {
        Self(self.0, PhantomData)
    }

    /// The entry's address, for prefetching.
    #[inline]
    pub(crate) fn as_ptr(&self) -> *const Entry {
        self.0.as_ptr()
    }

    #[inline]
    pub(super) fn page(&self) -> Page<O> {
        let offset = (self.key.get() & OFFSET_MASK) as usize;
        // SAFETY: this undoes `Page::entry`, within the same allocation.
        Page(unsafe { self.0.sub(offset).cast::<Header<O>>().sub(1) })
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header<O> {
        // SAFETY: the page is valid as long as its entry, and the header never changes.
        unsafe { self.page().0.as_ref() }
    }
}

impl<O> Deref for EntryRef<O> {
    type Target = Entry;

    #[inline]
    fn deref(&self) -> &Entry {
        // SAFETY: the type's invariant, which whoever made it vouched for.
        let entry = unsafe { self.0.as_ref() };
        entry.canary.touch();
        entry
    }
}
