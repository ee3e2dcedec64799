//! `max_pending`, as places spread over the shards, so that cores share a line only near the limit.
//!
//! A thread takes from its own shard's places and gives back to them, and takes from the others
//! when its own run out.
//!
//! **The race that matters.** A place can move behind a scan: given to a shard already looked at,
//! and taken from one still to come. So a refusal needs two scans in a row that find nothing and
//! see the same total given. The totals only grow, so every shard was empty between the scans.

use crossbeam_utils::CachePadded;

use crate::sync::{Acquire, AtomicU64, Release};

struct Places {
    given: AtomicU64,
    taken: AtomicU64,
}

pub(crate) struct Limit {
    pub(crate) max: usize,
    shards: Box<[CachePadded<Places>]>,
}

impl Limit {
    pub(crate) fn new(max: usize, shards: usize) -> Self {
        // No machine has room for more, and the totals then cannot overflow.
        let (total, count) = ((max as u64).min(1 << 48), shards as u64);
        let share = |shard| Places {
            given: AtomicU64::new(total / count + u64::from(shard < total % count)),
            taken: AtomicU64::new(0),
        };
        let shards = (0..count).map(share).map(CachePadded::new).collect();
        Self { max, shards }
    }

    /// Takes a place, if there is one.
    pub(crate) fn take(&self, home: usize) -> bool {
        let (before, from_home) = self.shards.split_at(home);
        let mut last_total = None;
        loop {
            let mut total = 0;
            for places in from_home.iter().chain(before) {
                // Pairs with `give`: the ending that freed a place is counted before its reuse.
                let given = places.given.load(Acquire);
                let take = |taken| (taken < given).then_some(taken + 1);
                // A scan that sees a place taken must then see the gifts that came before.
                if places.taken.fetch_update(Release, Acquire, take).is_ok() {
                    return true;
                }
                total += given;
            }
            if last_total.replace(total) == Some(total) {
                return false;
            }
        }
    }

    pub(crate) fn give(&self, home: usize) {
        self.shards[home].given.fetch_add(1, Release);
    }
}
