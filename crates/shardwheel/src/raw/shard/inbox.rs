//! A shard's inbox: a lock-free stack of entries, linked through `Entry::next`.
//!
//! A push is one compare-and-swap, and the worker takes the whole stack with one swap, so nobody
//! ever waits for a preempted producer. The word holds the top key and the stack's length.

use crate::sync::{Acquire, AtomicU64, Plain, Relaxed, Release};

const CLOSED: u64 = u64::MAX;

/// `len` entries, of which each but the last holds the next one's key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Chain {
    pub(crate) first: u32,
    pub(crate) len: u32,
}

impl Chain {
    fn unpack(word: u64) -> Self {
        Self {
            first: word as u32,
            len: (word >> 32) as u32,
        }
    }

    fn pack(self) -> u64 {
        u64::from(self.len) << 32 | u64::from(self.first)
    }
}

#[derive(Default)]
pub(crate) struct Inbox(AtomicU64);

impl Inbox {
    /// Pushes a chain whose last link is `tail`. Returns the new length, or `None` if closed.
    #[inline]
    pub(crate) fn push(&self, chain: Chain, tail: &Plain) -> Option<u32> {
        // Releases the links to `take`.
        let pushed = self.0.fetch_update(Release, Relaxed, |old| {
            (old != CLOSED).then(|| {
                let rest = Chain::unpack(old);
                tail.set(rest.first);
                Chain {
                    len: chain.len + rest.len,
                    ..chain
                }
                .pack()
            })
        });
        pushed.ok().map(|old| chain.len + Chain::unpack(old).len)
    }

    /// Takes everything, newest first. The inbox must not be closed.
    pub(crate) fn take(&self) -> Chain {
        Chain::unpack(self.0.swap(0, Acquire))
    }

    /// Takes everything, and refuses all later pushes. Called once.
    pub(crate) fn close(&self) -> Chain {
        Chain::unpack(self.0.swap(CLOSED, Acquire))
    }

    /// How many entries are waiting.
    pub(crate) fn len(&self) -> u32 {
        match self.0.load(Relaxed) {
            CLOSED => 0,
            word => Chain::unpack(word).len,
        }
    }
}
