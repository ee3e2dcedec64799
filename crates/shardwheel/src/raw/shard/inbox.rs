//! An inbox: a lock-free stack of entries with many producers and one consumer.
//!
//! It is intrusive: each entry holds the key of the next. A push is one compare-and-swap, and the
//! consumer takes the whole stack with one swap, so nobody ever waits for a preempted producer.
//! There is no pop, and so no ABA problem. The word holds the top key and the stack's length.

use crate::raw::alloc::slab::Slab;
use crate::raw::entry::{EntryKey, Home, Queued, Ref};
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release};

const CLOSED: u64 = u64::MAX;

fn len_of(word: u64) -> u32 {
    (word >> 32) as u32
}

/// For entries of one shard. A shard's worker has one, and a port has one for each shard.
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
            word: AtomicU64::new(0),
            home,
        }
    }

    /// Returns the new length, or the entry if the inbox is closed.
    #[inline]
    pub(in crate::raw) fn push(&self, entry: Ref<Queued>) -> Result<u32, Ref<Queued>> {
        entry.assert_home(self.home);
        let key = u64::from(entry.key().0);
        // Success releases the link to `take`. Failure acquires what was done before `close`.
        let pushed = self.word.fetch_update(Release, Acquire, |old| {
            (old != CLOSED).then(|| {
                entry.set_next(EntryKey(old as u32));
                u64::from(len_of(old) + 1) << 32 | key
            })
        });
        pushed.map(|old| len_of(old) + 1).map_err(|_| entry)
    }

    fn mail(&self, word: u64) -> Mail {
        assert_ne!(word, CLOSED);
        Mail {
            first: EntryKey(word as u32),
            len: len_of(word),
            home: self.home,
        }
    }

    pub(in crate::raw) fn no_mail(&self) -> Mail {
        self.mail(0)
    }

    /// Takes everything from an open inbox. An empty one is only read, so that its cache line can
    /// stay with the producers.
    pub(in crate::raw) fn take(&self) -> Mail {
        match self.word.load(Relaxed) {
            0 => self.no_mail(),
            _ => self.mail(self.word.swap(0, Acquire)),
        }
    }

    /// Takes everything from an open inbox, and refuses later pushes.
    pub(in crate::raw) fn close(&self) -> Mail {
        self.mail(self.word.swap(CLOSED, AcqRel))
    }

    /// Lets a closed inbox take pushes again.
    pub(in crate::raw) fn reopen(&self) {
        let _ = self.word.compare_exchange(CLOSED, 0, Relaxed, Relaxed);
    }

    /// How many entries are waiting.
    pub(in crate::raw) fn len(&self) -> u32 {
        match self.word.load(Relaxed) {
            CLOSED => 0,
            word => len_of(word),
        }
    }
}

impl Mail {
    pub(in crate::raw) fn len(&self) -> u32 {
        self.len
    }

    /// Moves up to `most` entries to `entries`. Popping them from there gives the order in which
    /// they were sent.
    #[inline]
    pub(in crate::raw) fn take(&mut self, slab: &Slab, most: u32, entries: &mut Vec<Ref<Queued>>) {
        assert!(slab.home == self.home);
        for _ in 0..most.min(self.len) {
            // SAFETY: `push` gave up a reference of this slab for each of the `len` linked keys.
            let entry: Ref<Queued> = unsafe { slab.redeem(self.first) };
            (self.first, self.len) = (entry.next(), self.len - 1);
            entries.push(entry);
        }
    }
}
