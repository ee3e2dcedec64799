//! An inbox: a lock-free stack of entries with many producers and one consumer.
//!
//! It is intrusive: each entry holds the key of the next. A push is one compare-and-swap, and the
//! consumer takes the whole stack with one swap, so nobody ever waits for a preempted producer.
//! There is no pop, and so no ABA problem.
//!
//! Half of the word is the top key, and the other half counts the entries.

use crate::raw::alloc::slab::Slab;
use crate::raw::entry::{EntryKey, Home, Page, Queued, Ref};
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release};

/// No page has the last index, so no entry has this key.
const END: EntryKey = EntryKey(u32::MAX);
/// No inbox is this long.
const CLOSED: u32 = u32::MAX;

fn pack(len: u32, top: EntryKey) -> u64 {
    u64::from(len) << 32 | u64::from(top.0)
}

fn unpack(word: u64) -> (u32, EntryKey) {
    ((word >> 32) as u32, EntryKey(word as u32))
}

pub(in crate::raw) struct Inbox {
    word: AtomicU64,
    home: Home,
}

/// Entries that were taken from an inbox, newest first. It owns `QUEUED` on each.
pub(in crate::raw) struct Mail {
    first: EntryKey,
    len: u32,
    home: Home,
}

impl Inbox {
    pub(in crate::raw) fn new(home: Home) -> Self {
        Self {
            word: AtomicU64::new(pack(0, END)),
            home,
        }
    }

    /// Returns the new length of the inbox, or the entry if the inbox is closed.
    #[inline]
    pub(in crate::raw) fn push(&self, entry: Ref<Queued>) -> Result<u32, Ref<Queued>> {
        entry.assert_home(self.home);
        let key = entry.key();
        // Success releases the link to `take`. Failure acquires the sweep, from `close`.
        // Loom cannot see the acquire, because its read-modify-writes happen in program order.
        let pushed = self.word.fetch_update(Release, Acquire, |old| {
            let (len, top) = unpack(old);
            entry.set_next(top);
            (len != CLOSED).then(|| pack(len + 1, key))
        });
        pushed.map(|old| unpack(old).0 + 1).map_err(|_| entry)
    }

    fn mail(&self, word: u64) -> Mail {
        let ((len, first), home) = (unpack(word), self.home);
        assert_ne!(len, CLOSED);
        Mail { first, len, home }
    }

    pub(in crate::raw) fn no_mail(&self) -> Mail {
        self.mail(pack(0, END))
    }

    /// Takes everything. An empty or closed inbox is only read, so that its cache line can
    /// stay with the producers.
    pub(in crate::raw) fn take(&self) -> Mail {
        match unpack(self.word.load(Relaxed)) {
            (_, END) => self.no_mail(),
            _ => self.mail(self.word.swap(pack(0, END), Acquire)),
        }
    }

    /// Takes everything from an open inbox, and refuses later pushes.
    pub(in crate::raw) fn close(&self) -> Mail {
        // Loom cannot see the release: see `push`.
        self.mail(self.word.swap(pack(CLOSED, END), AcqRel))
    }

    /// How many entries are waiting in the inbox.
    pub(in crate::raw) fn len(&self) -> u32 {
        match unpack(self.word.load(Relaxed)) {
            (CLOSED, _) => 0,
            (len, _) => len,
        }
    }
}

impl Mail {
    pub(in crate::raw) fn is_empty(&self) -> bool {
        self.first == END
    }

    pub(in crate::raw) fn len(&self) -> u32 {
        self.len
    }

    /// Moves up to `most` entries to `entries`. Popping them from there gives the order in which
    /// they were sent.
    #[inline]
    pub(in crate::raw) fn take(&mut self, slab: &Slab, most: u32, entries: &mut Vec<Ref<Queued>>) {
        assert!(slab.home == self.home);
        // These loads cannot overlap, and neighbours usually share a page, so its lookup is reused.
        let mut last: Option<(u32, Page)> = None;
        for _ in 0..most {
            if self.is_empty() {
                break;
            }
            let key = self.first;
            // SAFETY: `push` gave up a reference of this slab for each key in the chain, which has
            // kept its page in the slot that the key names.
            let entry: Ref<Queued> = unsafe {
                match last.filter(|&(index, _)| index == key.page()) {
                    Some((_, page)) => Ref::from_raw(page.entry(key.offset())),
                    None => slab.redeem(key),
                }
            };
            last = Some((key.page(), entry.page()));
            (self.first, self.len) = (entry.next(), self.len - 1);
            entries.push(entry);
        }
    }
}
