//! `max_pending`, as permits spread over the shards, so that cores share a line only near the
//! limit.
//!
//! A thread takes from its own shard's permits and gives back to them. When its own run out, it
//! scans the other shards.
//!
//! **A scan against a permit that moves.** During a scan, a permit may be given to a shard that the
//! scan has passed, and another taken from a shard still ahead. The scan then finds nothing, though
//! a permit was free all along. So a refusal needs two scans in a row that find nothing and see the
//! same total given. The totals only grow, so every shard was empty between the two scans.

use crossbeam_utils::CachePadded;

use crate::sync::{Acquire, AtomicU64, Release};

/// One shard's permits. `given - taken` of them are free, and both counts only grow.
struct Share {
    given: AtomicU64,
    taken: AtomicU64,
}

pub(super) struct Permits {
    pub(super) max: usize,
    shards: Box<[CachePadded<Share>]>,
}

impl Permits {
    pub(super) fn new(max: usize, shards: usize) -> Self {
        // No machine has room for more timers than this, and the cap keeps the totals from
        // overflowing.
        let total = (max as u64).min(1 << 48);
        let count = shards as u64;
        let share = |shard| Share {
            given: AtomicU64::new(total / count + u64::from(shard < total % count)),
            taken: AtomicU64::new(0),
        };
        let shards = (0..count).map(share).map(CachePadded::new).collect();
        Self { max, shards }
    }

    /// Takes a permit, from shard `home` if it has one. False if no shard has.
    pub(super) fn take(&self, home: usize) -> bool {
        let (before, from_home) = self.shards.split_at(home % self.shards.len());
        let mut last_total = None;
        loop {
            let mut total = 0;
            for permits in from_home.iter().chain(before) {
                // Pairs with `give`, so that the end of the task which freed a permit is counted
                // before the next task is. Otherwise `pending` could read above the limit.
                let given = permits.given.load(Acquire);
                let take = |taken| if taken < given { Some(taken + 1) } else { None };
                // A scan that sees a permit taken must then see what was given back before that.
                if permits.taken.fetch_update(Release, Acquire, take).is_ok() {
                    return true;
                }
                total += given;
            }
            if last_total == Some(total) {
                return false;
            }
            last_total = Some(total);
        }
    }

    pub(super) fn give(&self, home: usize) {
        self.shards[home % self.shards.len()]
            .given
            .fetch_add(1, Release);
    }
}
