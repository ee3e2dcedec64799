//! An inbox: a lock-free stack of entries, which any caller pushes to and only the driver takes
//! from.
//!
//! It is intrusive: each entry holds the key of the next. A push is one compare-and-swap, and the
//! driver takes the whole stack with one swap, so nobody ever waits for a preempted caller. There
//! is no pop, and so no ABA problem.
//!
//! Half of the word is the top key, and the other half counts the entries.
//!
//! **A push against closing.** Both change the one word. If the push is first, the closing driver
//! gets the entry. Otherwise the push is refused, and the caller releases the entry itself.

use std::cell::Cell;

use crossbeam_utils::CachePadded;

use crate::raw::alloc::slab::Slab;
use crate::raw::entry::{EntryKey, Home, Page, Queued, Ref};
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release, per_thread};

/// Marks the bottom of the stack. No page has the last index, so no entry has this key.
const END: EntryKey = EntryKey(u32::MAX);
/// The length that marks an inbox as closed. No open inbox is this long.
const CLOSED: u32 = u32::MAX;
const EMPTY: u64 = pack(0, END);

per_thread! {
    /// The word that this thread's last contended push wrote, which is its guess at the next.
    static LAST_PUSHED: Cell<u64> = Cell::new(EMPTY);
}

const fn pack(len: u32, top: EntryKey) -> u64 {
    (len as u64) << 32 | top.0 as u64
}

fn unpack(word: u64) -> (u32, EntryKey) {
    ((word >> 32) as u32, EntryKey(word as u32))
}

pub(in crate::raw) struct Inbox {
    /// It has its own cache line, since a push reads `home` first.
    word: CachePadded<AtomicU64>,
    home: Home,
}

/// Entries that were taken from an inbox, newest first. It owns `QUEUED` on each.
pub(in crate::raw) struct InboxEntries {
    first: EntryKey,
    len: u32,
    home: Home,
}

impl Inbox {
    pub(in crate::raw) fn new(home: Home) -> Self {
        Self {
            word: AtomicU64::new(EMPTY).into(),
            home,
        }
    }

    /// Returns the new length of the inbox, or the entry if the inbox is closed.
    #[inline]
    pub(in crate::raw) fn push(&self, entry: Ref<Queued>) -> Result<u32, Ref<Queued>> {
        // Loom cannot see the acquire: see `push_from`.
        let word = self.push_from(self.word.load(Acquire), entry)?;
        Ok(unpack(word).0)
    }

    /// As [`Self::push`], for an inbox that other cores are likely to push to as well.
    ///
    /// A load would fetch the cache line only to share it, and the swap would have to fetch it
    /// again. So this guesses the word instead. If it is wrong, the failed swap fetches the line once.
    #[inline(never)]
    pub(in crate::raw) fn push_contended(&self, entry: Ref<Queued>) -> Result<u32, Ref<Queued>> {
        let guess = LAST_PUSHED.try_with(Cell::get).unwrap_or(EMPTY);
        let word = self.push_from(guess, entry)?;
        let _ = LAST_PUSHED.try_with(|last| last.set(word));
        Ok(unpack(word).0)
    }

    /// Pushes `entry`, expecting the word to be `old`. Returns the word that it wrote.
    #[inline(always)]
    fn push_from(&self, mut old: u64, entry: Ref<Queued>) -> Result<u64, Ref<Queued>> {
        entry.assert_home(self.home);
        let key = entry.key();
        loop {
            let (len, top) = unpack(old);
            if len == CLOSED {
                return Err(entry);
            }
            entry.set_next(top);
            let new = pack(len + 1, key);
            // Success releases the link to `take`. Failure acquires the sweep, from `close`.
            // Loom cannot see the acquire, because its read-modify-writes happen in program order.
            match self.word.compare_exchange_weak(old, new, Release, Acquire) {
                Ok(_) => return Ok(new),
                Err(actual) => old = actual,
            }
        }
    }

    fn entries_of(&self, word: u64) -> InboxEntries {
        let (len, first) = unpack(word);
        assert_ne!(len, CLOSED);
        InboxEntries {
            first,
            len,
            home: self.home,
        }
    }

    /// An empty list, for this inbox's shard.
    pub(in crate::raw) fn no_entries(&self) -> InboxEntries {
        self.entries_of(EMPTY)
    }

    /// Takes everything. An empty or closed inbox is only read, so that its cache line can
    /// stay with the callers.
    pub(in crate::raw) fn take(&self) -> InboxEntries {
        match unpack(self.word.load(Relaxed)) {
            (_, END) => self.no_entries(),
            _ => self.entries_of(self.word.swap(EMPTY, Acquire)),
        }
    }

    /// Takes everything from an open inbox, and refuses later pushes.
    pub(in crate::raw) fn close(&self) -> InboxEntries {
        // Loom cannot see the release: see `push_from`.
        self.entries_of(self.word.swap(pack(CLOSED, END), AcqRel))
    }

    /// How many entries are waiting in the inbox.
    pub(in crate::raw) fn len(&self) -> u32 {
        match unpack(self.word.load(Relaxed)) {
            (CLOSED, _) => 0,
            (len, _) => len,
        }
    }
}

impl InboxEntries {
    pub(in crate::raw) fn is_empty(&self) -> bool {
        self.first == END
    }

    pub(in crate::raw) fn len(&self) -> u32 {
        self.len
    }

    /// Moves up to `max` entries to `entries`. Popping them from there gives the order in which
    /// they were sent.
    #[inline]
    pub(in crate::raw) fn take(&mut self, slab: &Slab, max: u32, entries: &mut Vec<Ref<Queued>>) {
        assert!(slab.home == self.home);
        // Each key comes from the entry before it, so these cache misses cannot overlap. Neighbours
        // usually share a page, so remembering the last page saves looking it up.
        let mut last_page: Option<(u32, Page)> = None;
        for _ in 0..max {
            if self.is_empty() {
                break;
            }
            let key = self.first;
            // SAFETY: `push` gave up a reference of this slab for each key in the chain, which has
            // kept its page in the slot that the key names.
            let entry: Ref<Queued> = unsafe {
                match last_page {
                    Some((index, page)) if index == key.page() => {
                        Ref::from_raw(page.entry(key.offset()))
                    }
                    _ => slab.redeem(key),
                }
            };
            last_page = Some((key.page(), entry.page()));
            self.first = entry.next();
            self.len -= 1;
            entries.push(entry);
        }
    }
}
