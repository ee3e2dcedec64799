//! Where entries live: one lock-free slab of pages per shard.
//!
//! A thread takes a page's whole free list as a [`LocalFreeList`], and allocates from that in private.
//! Whoever clears an entry's last flag pushes it on its page's list. The worker retires pages that
//! stay empty, and frees them after a grace period, since cancelling by id looks into pages.
//!
//! **The race that matters** is a new page against shutdown. Both change the slab's length, and
//! then the page's record, by read-modify-write. So either the sweep sees the page, or the page's
//! maker sees the sweep and gives up.

use std::ptr::NonNull;

use super::free_list::LocalFreeList;
use super::page::{EntryRef, Header, OFFSET_BITS, OFFSET_MASK, Page};
use super::page_state::{Aged, FreeList, PageState, Taken};
use super::stack::{INDEX_BITS, IndexStack};
use crate::sync::Directory;

use crate::raw::Tag;
use crate::sync::{Arc, AtomicPtr, AtomicU32, Gauge, MODEL, Relaxed};

/// In `Slab::len`: no more records may be added.
const CLOSED: u32 = 1 << 31;

struct PageSlot<O> {
    record: PageState,
    /// Written while the record is vacant, and ordered by the record.
    page: AtomicPtr<Header<O>>,
    /// The link for whichever stack the row is on.
    below: AtomicU32,
}

impl<O> Default for PageSlot<O> {
    fn default() -> Self {
        Self {
            record: PageState::default(),
            page: AtomicPtr::new(std::ptr::null_mut()),
            below: AtomicU32::new(0),
        }
    }
}

impl<O> PageSlot<O> {
    #[inline]
    fn page(&self) -> Page<O> {
        Page(NonNull::new(self.page.load(Relaxed)).expect("a record in use has a page"))
    }
}

/// The pages of one shard of an `O`. Callers keep the `O` alive, since freeing a page releases it.
pub(crate) struct Slab<O> {
    rows: Directory<PageSlot<O>>,
    len: AtomicU32,
    /// Pages that have had entries given back.
    partial: IndexStack,
    vacant: IndexStack,
    pages: Gauge,
}

/// Entries in the next page. A live timer keeps its page, so few timers get small pages. The
/// allocator keeps the ends of a freed page resident, so millions get large ones.
fn capacity_after(pages: u64) -> u32 {
    match pages {
        _ if MODEL => 2,
        0..16 => 255,
        16..1024 => 1023,
        _ => OFFSET_MASK,
    }
}

impl<O> Default for Slab<O> {
    fn default() -> Self {
        Self {
            rows: Directory::default(),
            len: AtomicU32::new(0),
            partial: IndexStack::default(),
            vacant: IndexStack::default(),
            pages: Gauge::new(0),
        }
    }
}

impl<O> Slab<O> {
    /// How many pages are allocated.
    pub(crate) fn pages(&self) -> u64 {
        self.pages.load(Relaxed)
    }

    #[inline]
    fn row(&self, index: u32) -> &PageSlot<O> {
        self.rows
            .get(index as usize)
            .expect("a page in use has a row")
    }

    /// The entry that `key` names.
    ///
    /// # Safety
    /// The key is that of an entry in this slab, to which the caller holds a reference flag.
    #[inline]
    pub(crate) unsafe fn entry(&self, key: u32) -> EntryRef<O> {
        // SAFETY: the caller's promise.
        unsafe { self.row(key >> OFFSET_BITS).page().entry(key & OFFSET_MASK) }
    }

    /// Adds to `entries` a chain of `len`, from key `first`. Returns the link of the last.
    ///
    /// # Safety
    /// As for [`Self::entry`], for each of them, and the caller owns their links.
    #[inline]
    pub(crate) unsafe fn follow(
        &self,
        first: u32,
        len: u32,
        entries: &mut Vec<EntryRef<O>>,
    ) -> u32 {
        // Each step waits for the last, so looking up the same page again would be most of its cost.
        let (mut key, mut known) = (first, None);
        for _ in 0..len {
            let index = key >> OFFSET_BITS;
            let page = match known {
                Some((known, page)) if known == index => page,
                _ => known.insert((index, self.row(index).page())).1,
            };
            // SAFETY: the caller's promise.
            let entry = unsafe { page.entry(key & OFFSET_MASK) };
            key = entry.next.get();
            entries.push(entry);
        }
        key
    }

    /// The entry that any number names, if there is one.
    ///
    /// # Safety
    /// The caller is pinned while it uses the result, and since before [`Self::orphan`]'s grace
    /// period began.
    pub(crate) unsafe fn find(&self, key: u32) -> Option<EntryRef<O>> {
        let row = self.rows.get((key >> OFFSET_BITS) as usize)?;
        let (page, offset) = (row.record.is_live().then(|| row.page())?, key & OFFSET_MASK);
        // SAFETY: a page that was live is freed only after a grace period.
        unsafe { (offset < page.0.as_ref().capacity).then(|| page.entry(offset)) }
    }

    /// Takes the free entries of some page, if any has some.
    pub(crate) fn take(&self) -> Option<LocalFreeList<O>> {
        loop {
            let index = self.partial.pop(|index| &self.row(index).below)?;
            let row = self.row(index);
            match row.record.take() {
                // SAFETY: the list is now ours, and a listed live page has a free entry.
                Taken::Entries(list) => {
                    return Some(unsafe { LocalFreeList::new(row.page(), list) });
                }
                Taken::Vacant => _ = self.vacant.push(index, &row.below),
                Taken::Nothing => {}
            }
        }
    }

    /// Adds a page, and takes all of it. `None` after shutdown.
    pub(crate) fn grow(&self, owner: &Arc<O>, tag: Tag) -> Option<LocalFreeList<O>> {
        let append = |len| {
            assert_ne!(
                len + 1,
                1 << INDEX_BITS,
                "a shard holds at most four billion timers"
            );
            (len & CLOSED == 0).then_some(len + 1)
        };
        let index = (self.vacant.pop(|index| &self.row(index).below))
            .or_else(|| self.len.fetch_update(Relaxed, Relaxed, append).ok())?;
        let row = self.rows.ensure(index as usize);
        let capacity = capacity_after(self.pages.fetch_add(1, Relaxed));
        let owner = Arc::clone(owner);
        let page = Page::new(Header { owner, capacity }, index, tag);
        row.page.store(page.0.as_ptr(), Relaxed);
        let list = FreeList {
            len: capacity,
            ..FreeList::default()
        };
        // SAFETY: nobody else has the page's entries, nor, unless it is published, the page.
        unsafe {
            if row.record.publish(capacity) {
                return Some(LocalFreeList::new(page, list));
            }
            self.free_page(page);
        }
        None
    }

    /// Frees one entry. True if that empties its page, so that the worker has a page to age.
    ///
    /// # Safety
    /// The entry is in this slab, and nobody else refers to it.
    #[inline]
    pub(crate) unsafe fn free(&self, entry: EntryRef<O>) -> bool {
        let offset = entry.key.get() & OFFSET_MASK;
        self.give(
            FreeList {
                head: offset,
                tail: offset,
                len: 1,
            },
            entry,
        )
    }

    /// Gives back what is left of a run. The result is as for [`Self::free`].
    ///
    /// # Safety
    /// The run came from this slab.
    pub(crate) unsafe fn give_back(&self, run: LocalFreeList<O>) -> bool {
        run.into_list()
            .is_some_and(|(list, tail)| self.give(list, tail))
    }

    #[inline]
    fn give(&self, list: FreeList, tail: EntryRef<O>) -> bool {
        let (index, page) = (tail.key.get() >> OFFSET_BITS, tail.page());
        let row = self.row(index);
        let given = row.record.give(list, |rest| tail.next.set(rest));
        if given.list {
            self.partial.push(index, &row.below);
        }
        if given.emptied && given.orphaned {
            // SAFETY: every entry is free, and the grace period ended before `orphan`.
            unsafe { self.free_page(page) };
        }
        given.emptied
    }

    /// Adds to `retired` the pages that have stayed empty since the last call. True if others are
    /// empty now.
    pub(crate) fn age(&self, retired: &mut Vec<u32>) -> bool {
        let mut idle = false;
        for index in 0..self.len.load(Relaxed) & !CLOSED {
            match self.rows.get(index as usize).map(|row| row.record.age()) {
                Some(Aged::Idle) => idle = true,
                Some(Aged::Retired) => retired.push(index),
                Some(Aged::InUse) | None => {}
            }
        }
        idle
    }

    /// Frees a retired page.
    ///
    /// # Safety
    /// A grace period has passed since [`Self::age`] named the page, and this is done only once.
    pub(crate) unsafe fn vacate(&self, index: u32) {
        let row = self.row(index);
        let page = row.page();
        if let Some(listed) = row.record.vacate() {
            // SAFETY: it had no entry in use, and whoever found it by id has unpinned.
            unsafe { self.free_page(page) };
            if !listed {
                self.vacant.push(index, &row.below);
            }
        }
    }

    /// Closes the slab, and shows `visit` every entry, whether in use or not.
    ///
    /// # Safety
    /// [`Self::orphan`] has not been called, and the entries are not used after it is, without
    /// a reference flag.
    pub(crate) unsafe fn sweep(&self, mut visit: impl FnMut(EntryRef<O>)) {
        for index in 0..self.len.fetch_or(CLOSED, Relaxed) & !CLOSED {
            let row = self.rows.ensure(index as usize);
            if row.record.sweep() {
                let page = row.page();
                // SAFETY: a swept page is not freed before `orphan`.
                unsafe { (0..page.0.as_ref().capacity).for_each(|at| visit(page.entry(at))) };
            }
        }
    }

    /// Frees the empty pages, and leaves each other one to whoever frees its last entry.
    ///
    /// # Safety
    /// This is done once, after [`Self::sweep`] and a grace period, and [`Self::find`] is not
    /// called again.
    pub(crate) unsafe fn orphan(&self) {
        for index in 0..self.len.load(Relaxed) & !CLOSED {
            let row = self.row(index);
            if row.record.orphan() {
                // SAFETY: no entry is in use, and nobody is looking into the page.
                unsafe { self.free_page(row.page()) };
            }
        }
    }

    /// # Safety
    /// Nobody refers to the page or any of its entries.
    unsafe fn free_page(&self, page: Page<O>) {
        self.pages.fetch_sub(1, Relaxed);
        // SAFETY: the caller's promise, and the type's that callers keep the owner alive.
        unsafe { page.free() };
    }
}
