//! A page: a header and a row of entries, 8 KiB at most.
//!
//! One pending timer keeps its whole page alive, so pages are small. But memory goes back to the
//! system only in whole OS pages, and an allocator would place a small page across their
//! boundaries. So a large slab cuts its pages from *blocks*, in which they are aligned. A freed
//! page is *discarded*: the system takes its memory back, while the addresses stay allocated. A
//! block is deallocated with the last of its pages.

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::NonNull;

use super::{Entry, Home, MAX_OFFSET, Tag};
use crate::os;
use crate::raw::Shared;
use crate::sync::Arc;

const PAGES_PER_BLOCK: usize = 32;
const OS_PAGE: usize = 4096;

/// One allocation, which holds one page or many.
struct Block {
    memory: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block only owns the memory, and gives no access to it.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    fn new(size: usize) -> std::sync::Arc<Self> {
        let layout = Layout::from_size_align(size, align_of::<Header>()).expect("a block is small");
        // SAFETY: every size includes a header, and so is not zero.
        let memory = NonNull::new(unsafe { alloc::alloc(layout) });
        let memory = memory.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self { memory, layout }.into()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and each page in it had a reference.
        unsafe { alloc::dealloc(self.memory.as_ptr(), self.layout) };
    }
}

/// Where a thread cuts its next page from.
#[derive(Default)]
pub(in crate::raw) struct BlockCursor {
    /// Absent if the thread has no block with room left.
    block: Option<std::sync::Arc<Block>>,
    /// How many pages have been cut from `block`.
    pages_cut: usize,
}

impl BlockCursor {
    /// Finds room for a full-sized page of `size` bytes. Returns a block, and the offset in it.
    fn cut(&mut self, size: usize) -> (std::sync::Arc<Block>, usize) {
        let block = if let Some(block) = self.block.take() {
            block
        } else {
            self.pages_cut = 0;
            // The extra page leaves room for alignment.
            Block::new(size * (PAGES_PER_BLOCK + 1))
        };
        // Each page starts on an odd OS page, because `os::discard` leaves alone an OS page that
        // could be the start of a huge page.
        let first = OS_PAGE.wrapping_sub(block.memory.addr().get()) % size;
        if self.pages_cut == 0 {
            os::prefault(
                block.memory.as_ptr().wrapping_add(first),
                size * PAGES_PER_BLOCK,
            );
        }
        let offset = first + self.pages_cut * size;
        self.pages_cut += 1;
        if self.pages_cut < PAGES_PER_BLOCK {
            self.block = Some(block.clone());
        }
        (block, offset)
    }
}

/// The start of a page. It never changes, so every core may keep a copy of its cache line.
#[repr(C, align(64))]
pub(in crate::raw) struct Header {
    /// Keeps the slab alive, so that a handle may outlive its engine and every `Timer`.
    pub(in crate::raw) shared: Arc<Shared>,
    /// The page's slot in its slab.
    pub(in crate::raw) index: u32,
    pub(super) capacity: u32,
    block: std::sync::Arc<Block>,
}

/// A pointer to a page, which does not keep it alive.
#[derive(Clone, Copy)]
pub(in crate::raw) struct Page(pub(in crate::raw) NonNull<Header>);

impl Page {
    fn size(capacity: u32) -> usize {
        size_of::<Header>() + size_of::<Entry>() * capacity as usize
    }

    /// A page of free entries, for slot `index` of `home`'s slab. If it is to be cut from `blocks`,
    /// it must be of full size.
    pub(in crate::raw) fn new(
        shared: &Arc<Shared>,
        home: Home,
        index: u32,
        capacity: u32,
        blocks: Option<&mut BlockCursor>,
    ) -> Self {
        let size = Self::size(capacity);
        let (block, place) = match blocks {
            None => (Block::new(size), 0),
            Some(blocks) => {
                assert_eq!(capacity, MAX_OFFSET);
                blocks.cut(size)
            }
        };
        // SAFETY: nobody else has the `size` bytes at `place`, which are aligned for the header,
        // and have room for it and then `capacity` entries.
        unsafe {
            let page = Self(block.memory.add(place).cast());
            page.0.write(Header {
                shared: Arc::clone(shared),
                index,
                capacity,
                block,
            });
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

    /// Frees the page, and leaves its memory to `freed`.
    ///
    /// # Safety
    /// Nobody refers to the page or any of its entries. The caller keeps the set alive by some
    /// other reference than this page's.
    pub(in crate::raw) unsafe fn free(self, freed: &mut FreedPages) {
        // SAFETY: the page is the caller's alone, and is not used again. Entries need no drop.
        unsafe {
            let header = self.0.read();
            for offset in 0..header.capacity {
                self.entry(offset).as_ref().mark_freed();
            }
            let start = self.0.addr().get() - header.block.memory.addr().get();
            freed.add(header.block, start..start + Self::size(header.capacity));
        }
    }
}

/// Gathers freed pages that lie side by side, and discards each such range in one system call,
/// since every call interrupts the process's other cores. Dropping this discards the last range.
#[derive(Default)]
pub(in crate::raw) struct FreedPages(Option<FreedRange>);

impl FreedPages {
    /// # Safety
    /// `bytes` lie within `block`, and are never used again.
    unsafe fn add(&mut self, block: std::sync::Arc<Block>, bytes: Range<usize>) {
        if let Some(range) = &mut self.0 {
            if std::sync::Arc::ptr_eq(&range.block, &block) && range.join(&bytes) {
                return;
            }
        }
        // Replacing the old range drops it, which discards its bytes.
        self.0 = Some(FreedRange { block, bytes });
    }
}

/// Bytes of a block that belong only to freed pages. Dropping this discards them.
struct FreedRange {
    block: std::sync::Arc<Block>,
    bytes: Range<usize>,
}

impl FreedRange {
    /// Takes in `bytes` of the same block, if they touch the range.
    fn join(&mut self, bytes: &Range<usize>) -> bool {
        if bytes.start == self.bytes.end {
            self.bytes.end = bytes.end;
        } else if bytes.end == self.bytes.start {
            self.bytes.start = bytes.start;
        } else {
            return false;
        }
        true
    }
}

impl Drop for FreedRange {
    fn drop(&mut self) {
        let start = self.block.memory.as_ptr().wrapping_add(self.bytes.start);
        // SAFETY: by the promise to `FreedPages::add`, nobody uses these bytes of the block.
        unsafe { os::discard(start, self.bytes.len()) };
    }
}
