//! An inbox: a lock-free stack of entries with many producers and one consumer.
//!
//! It is intrusive: each entry holds the key of the next. A push is one compare-and-swap, and the
//! consumer takes the whole stack with one swap, so nobody ever waits for a preempted producer.
//! There is no pop, and so no ABA problem.
//!
//! Half of the word is the top key. In a worker's inbox the other half counts the entries. In a
//! port's it is the port's id, because the inbox serves one port after another, and a push that is
//! meant for an earlier one must fail.

use crate::raw::PortId;
use crate::raw::alloc::slab::Slab;
use crate::raw::entry::{EntryKey, Home, Queued, Ref};
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release};

/// No page has the last index, so no entry has this key.
const END: EntryKey = EntryKey(u32::MAX);
/// No inbox is this long, and no port has this id.
const CLOSED: u32 = u32::MAX;

fn pack(label: u32, top: EntryKey) -> u64 {
    u64::from(label) << 32 | u64::from(top.0)
}

fn unpack(word: u64) -> (u32, EntryKey) {
    ((word >> 32) as u32, EntryKey(word as u32))
}

/// The word of an empty inbox: `port`'s, or else a worker's.
fn empty(port: Option<PortId>) -> u64 {
    pack(port.map_or(0, PortId::bits), END)
}

/// For entries of one shard. A shard's worker has one, and a port has one for each shard. Each
/// method's `port` says whose it is.
pub(in crate::raw) struct Inbox {
    word: AtomicU64,
    home: Home,
}

/// Entries that were taken from an inbox, newest first. It owns `QUEUED` on each.
pub(in crate::raw) struct Mail {
    first: EntryKey,
    /// How many there are, if they are a worker's.
    len: u32,
    home: Home,
}

impl Inbox {
    pub(in crate::raw) fn new(home: Home, port: Option<PortId>) -> Self {
        Self {
            word: AtomicU64::new(empty(port)),
            home,
        }
    }

    /// Returns the new length of a worker's inbox, or the entry if the inbox is closed to it.
    #[inline]
    pub(in crate::raw) fn push(
        &self,
        entry: Ref<Queued>,
        port: Option<PortId>,
    ) -> Result<u32, Ref<Queued>> {
        entry.assert_home(self.home);
        let key = entry.key();
        // Success releases the link to `take`. Failure acquires what was done before `close`.
        let pushed = self.word.fetch_update(Release, Acquire, |old| {
            let (label, top) = unpack(old);
            let label = match port {
                Some(port) => (label == port.bits()).then_some(label)?,
                None => (label != CLOSED).then(|| label + 1)?,
            };
            entry.set_next(top);
            Some(pack(label, key))
        });
        let len = |old| if port.is_none() { unpack(old).0 + 1 } else { 0 };
        pushed.map(len).map_err(|_| entry)
    }

    fn mail(&self, word: u64) -> Mail {
        let ((len, first), home) = (unpack(word), self.home);
        assert_ne!(len, CLOSED);
        Mail { first, len, home }
    }

    pub(in crate::raw) fn no_mail(&self) -> Mail {
        self.mail(empty(None))
    }

    /// Takes everything from an open inbox. An empty one is only read, so that its cache line can
    /// stay with the producers.
    pub(in crate::raw) fn take(&self, port: Option<PortId>) -> Mail {
        match unpack(self.word.load(Relaxed)) {
            (_, END) => self.no_mail(),
            _ => self.mail(self.word.swap(empty(port), Acquire)),
        }
    }

    /// Takes everything from an open inbox, and refuses later pushes.
    pub(in crate::raw) fn close(&self) -> Mail {
        self.mail(self.word.swap(pack(CLOSED, END), AcqRel))
    }

    /// Gives a closed inbox to a new port.
    pub(in crate::raw) fn reopen(&self, port: PortId) {
        let (closed, open) = (pack(CLOSED, END), empty(Some(port)));
        let _ = self.word.compare_exchange(closed, open, Relaxed, Relaxed);
    }

    /// How many entries are waiting in a worker's inbox.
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
        for _ in 0..most {
            if self.is_empty() {
                break;
            }
            // SAFETY: `push` gave up a reference of this slab for each key in the chain.
            let entry: Ref<Queued> = unsafe { slab.redeem(self.first) };
            (self.first, self.len) = (entry.next(), self.len.saturating_sub(1));
            entries.push(entry);
        }
    }
}
