//! One shard's pages, and the lock-free lists of their free entries.
//!
//! A thread takes free entries from one page as a [`LocalFreeList`], and allocates from that in
//! private. Whoever gives up an entry's last reference pushes it on its page's list. The driver
//! retires pages that stay empty, and frees them after a grace period, because a cancel by id looks
//! into a page while holding no reference.
//!
//! **A new page against shutdown.** Both change the slab's length, and then the page's state, by
//! read-modify-write. So either the sweep sees the page, or the page's maker sees the sweep and
//! gives up.

use std::ptr::NonNull;

use crossbeam_utils::CachePadded;

use super::local_free_list::LocalFreeList;
use super::page_state::{Aged, FreeList, PageState, Taken, Vacated};
use super::stack::{IndexStack, MAX_INDEX};
use crate::metrics::ShardGauges;
use crate::raw::Shared;
use crate::raw::entry::{
    BlockCursor, EntryKey, Free, FreedPages, Header, Home, Kind, MAX_OFFSET, Page, Ref, Swept,
    Visit,
};
use crate::sync::{Acquire, Arc, AtomicPtr, AtomicU32, Directory, Gauge, Relaxed, Release, fence};

/// In `Slab::len`: no more slots may be added.
const CLOSED: u32 = 1 << 31;

/// A place for a page. Slots are never freed, so any thread may look at any of them.
#[derive(Default)]
struct PageSlot {
    state: PageState,
    /// Written while the slot is vacant, and ordered by `state`.
    page: AtomicPtr<Header>,
    /// The link for whichever stack the slot is on.
    below: AtomicU32,
}

impl PageSlot {
    #[inline]
    fn page(&self) -> Page {
        Page(NonNull::new(self.page.load(Relaxed)).expect("a slot in use has a page"))
    }
}

/// An empty page that nobody can get an entry from any more.
pub(in crate::raw) struct RetiredPage(u32);

/// One shard's pages.
///
/// Each page holds a reference to its set, and the set owns this slab. So freeing a page must never
/// drop the set's last reference while the slab is borrowed. It cannot: a caller has either an
/// `Arc` of its own, or has borrowed the set through a [`Ref`], whose page then has an entry in use
/// and is not freed.
pub(in crate::raw) struct Slab {
    pub(in crate::raw) home: Home,
    slots: Directory<PageSlot>,
    /// How many slots there are, and the flag `CLOSED`.
    len: AtomicU32,
    /// The slots whose pages have enough free entries to be worth taking.
    partial: IndexStack,
    /// The slots that have no page.
    vacant: IndexStack,
    pages: Gauge,
    /// The gauges that this shard reports to. A port's shard shares those of an engine's shard.
    pub(in crate::raw) gauges: std::sync::Arc<CachePadded<ShardGauges>>,
}

/// A slab with this many pages cuts later ones from blocks: see `entry::page`.
const MIN_PAGES_FOR_BLOCKS: u64 = 128;

impl Slab {
    pub(in crate::raw) fn new(
        home: Home,
        gauges: std::sync::Arc<CachePadded<ShardGauges>>,
    ) -> Self {
        Self {
            home,
            slots: Directory::default(),
            len: AtomicU32::new(0),
            partial: IndexStack::default(),
            vacant: IndexStack::default(),
            pages: Gauge::new(0),
            gauges,
        }
    }

    #[inline]
    fn slot(&self, index: u32) -> &PageSlot {
        self.slots
            .get(index as usize)
            .expect("a page in use has a slot")
    }

    /// Gives up a reference in exchange for its key, for a container to store.
    #[inline]
    pub(in crate::raw) fn store<K>(&self, entry: Ref<K>) -> EntryKey {
        entry.assert_home(self.home);
        entry.key()
    }

    /// Undoes [`Self::store`].
    ///
    /// # Safety
    /// A `Ref<K>` of this slab was given up for `key`, and has not been redeemed since.
    #[inline]
    pub(in crate::raw) unsafe fn redeem<K>(&self, key: EntryKey) -> Ref<K> {
        // SAFETY: the caller's promise. That reference has kept the page in its slot.
        unsafe { Ref::from_raw(self.slot(key.page()).page().entry(key.offset())) }
    }

    /// Visits the entry that `key` names, if there is one and it has this serial.
    ///
    /// # Safety
    /// The caller is pinned, and has been since before [`Self::orphan`]'s grace period began.
    #[inline]
    pub(in crate::raw) unsafe fn visit(&self, key: EntryKey, serial: u64) -> Option<Ref<Visit>> {
        let slot = self.slots.get(key.page() as usize)?;
        if key.offset() >= slot.state.live_capacity()? {
            return None;
        }
        // SAFETY: the page was live after the caller pinned, so its grace period cannot end yet.
        unsafe { Ref::visit(slot.page().entry(key.offset()), serial) }
    }

    /// Takes the free entries of some page, if any has enough.
    pub(super) fn take(&self) -> Option<LocalFreeList> {
        while let Some(index) = self.partial.pop(|index| &self.slot(index).below) {
            let slot = self.slot(index);
            match slot.state.take() {
                Taken::Entries { list, capacity } => {
                    // SAFETY: the list is now ours, and so keeps the page in its slot.
                    return Some(unsafe { LocalFreeList::new(slot.page(), capacity, list) });
                }
                Taken::Vacant => _ = self.vacant.push(index, &slot.below),
                Taken::Nothing => {}
            }
        }
        None
    }

    /// Adds a page, and takes all of its entries. `None` once the slab is closed.
    pub(super) fn grow(
        &self,
        shared: &Arc<Shared>,
        capacity: u32,
        blocks: &mut BlockCursor,
    ) -> Option<LocalFreeList> {
        let grown = self.add_page(shared, capacity, blocks);
        if grown.is_none() {
            // Pairs with `sweep`, so that the caller finds the phase that explains the refusal.
            fence(Acquire);
        }
        grown
    }

    fn add_page(
        &self,
        shared: &Arc<Shared>,
        capacity: u32,
        blocks: &mut BlockCursor,
    ) -> Option<LocalFreeList> {
        assert_eq!(shared.number, self.home.set);
        let index = self.vacant_slot()?;
        let slot = self.slots.ensure(index as usize);
        let pages_before = self.pages.fetch_add(1, Relaxed);
        self.gauges.pages.fetch_add(1, Relaxed);
        let uses_blocks = crate::os::CAN_DISCARD
            && pages_before >= MIN_PAGES_FOR_BLOCKS
            && capacity == MAX_OFFSET;
        let blocks = if uses_blocks { Some(blocks) } else { None };
        let page = Page::new(shared, self.home, index, capacity, blocks);
        slot.page.store(page.0.as_ptr(), Relaxed);
        let list = FreeList {
            len: capacity,
            ..FreeList::default()
        };
        // SAFETY: nobody else has the page's entries. If publishing fails, nobody else can reach
        // the page either.
        unsafe {
            if slot.state.publish(capacity) {
                return Some(LocalFreeList::new(page, capacity, list));
            }
            self.free_page(page, &mut FreedPages::default());
        }
        None
    }

    /// The index of a vacant slot, which is added if need be. `None` if there is none and the slab
    /// is closed.
    fn vacant_slot(&self) -> Option<u32> {
        if let Some(index) = self.vacant.pop(|index| &self.slot(index).below) {
            return Some(index);
        }
        let append = |len| {
            assert_ne!(len, MAX_INDEX, "a shard holds at most a billion timers");
            if len & CLOSED == 0 {
                Some(len + 1)
            } else {
                None
            }
        };
        self.len.fetch_update(Relaxed, Relaxed, append).ok()
    }

    /// Frees one entry. True if that empties its page, so that the driver has a page to age.
    #[inline]
    pub(in crate::raw) fn free(&self, entry: Ref<Free>) -> bool {
        let offset = entry.key().offset();
        let list = FreeList {
            head: offset,
            tail: offset,
            len: 1,
        };
        self.give(list, entry)
    }

    /// Gives back entries that were taken and not used. The result is as for [`Self::free`].
    pub(super) fn give_back(&self, entries: LocalFreeList) -> bool {
        match entries.into_list() {
            Some((list, tail)) => self.give(list, tail),
            None => false,
        }
    }

    /// Adds `list`, whose last entry is `tail`, to its page's free list. True if that empties the
    /// page.
    #[inline]
    fn give(&self, list: FreeList, tail: Ref<Free>) -> bool {
        tail.assert_home(self.home);
        let index = tail.key().page();
        let page = tail.page();
        let slot = self.slot(index);
        let given = slot.state.give(list, move |rest| tail.set_next_free(rest));
        if given.must_list {
            self.partial.push(index, &slot.below);
        }
        if given.emptied && given.orphaned {
            // SAFETY: every entry is free, and the grace period ended before `orphan`.
            unsafe { self.free_page(page, &mut FreedPages::default()) };
        }
        given.emptied
    }

    pub(in crate::raw) fn page_count(&self) -> u64 {
        self.pages.load(Relaxed)
    }

    /// Adds to `retired` the pages that have stayed empty since the last call. True if others are
    /// empty now.
    pub(in crate::raw) fn age(&self, retired: &mut Vec<RetiredPage>) -> bool {
        let mut idle = false;
        for index in 0..self.len.load(Relaxed) & !CLOSED {
            match self.slots.get(index as usize).map(|slot| slot.state.age()) {
                Some(Aged::Idle) => idle = true,
                Some(Aged::Retired) => retired.push(RetiredPage(index)),
                Some(Aged::InUse) | None => {}
            }
        }
        idle
    }

    /// Frees a retired page.
    ///
    /// # Safety
    /// A grace period has passed since this slab's [`Self::age`] retired it.
    pub(in crate::raw) unsafe fn vacate(
        &self,
        RetiredPage(index): RetiredPage,
        freed: &mut FreedPages,
    ) {
        let slot = self.slot(index);
        let page = slot.page();
        match slot.state.vacate() {
            Vacated::Swept => return,
            Vacated::Listed => {}
            Vacated::Unlisted => _ = self.vacant.push(index, &slot.below),
        }
        // SAFETY: it had no entry in use, and whoever found it by id has unpinned.
        unsafe { self.free_page(page, freed) };
    }

    /// Closes the slab, and marks every entry dead but for pending timers of the `kept` kinds.
    /// `found` is told what each entry held.
    ///
    /// # Safety
    /// [`Self::orphan`] has not been called, and is not until this returns. If any kind is kept,
    /// nor is [`Self::vacate`] called meanwhile.
    pub(in crate::raw) unsafe fn sweep(&self, kept: &[Kind], mut found: impl FnMut(Swept)) {
        let slot_count = self.len.fetch_or(CLOSED, Release) & !CLOSED;
        let is_final = kept.is_empty();
        for index in 0..slot_count {
            let slot = self.slots.ensure(index as usize);
            let capacity = slot.state.sweep(is_final).unwrap_or(0);
            for offset in 0..capacity {
                // SAFETY: only `orphan` frees a `SWEPT` page, and only `vacate` any other.
                found(unsafe { Swept::sweep(slot.page().entry(offset), kept) });
            }
        }
    }

    /// Frees the empty pages, and leaves each other one to whoever frees its last entry.
    ///
    /// # Safety
    /// This is done once, after [`Self::sweep`] and a grace period, and [`Self::visit`] is not
    /// called again.
    pub(in crate::raw) unsafe fn orphan(&self) {
        let mut freed = FreedPages::default();
        for index in 0..self.len.load(Relaxed) & !CLOSED {
            let slot = self.slot(index);
            if slot.state.orphan() {
                // SAFETY: no entry is in use, and nobody is looking into the page.
                unsafe { self.free_page(slot.page(), &mut freed) };
            }
        }
    }

    /// # Safety
    /// Nobody refers to the page or any of its entries.
    unsafe fn free_page(&self, page: Page, freed: &mut FreedPages) {
        self.pages.fetch_sub(1, Relaxed);
        self.gauges.pages.fetch_sub(1, Relaxed);
        // SAFETY: the caller's promise. The set stays alive: see the comment on `Slab`.
        unsafe { page.free(freed) };
    }
}
