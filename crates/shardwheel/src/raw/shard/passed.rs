//! How far a shard's runner has got, which tells a sleep that it is pending with no clock reading
//! and no look at its entry.

use crate::clock::Nanos;
use crate::sync::{Acquire, AtomicU64, Release};

/// It is offset by one, so that zero means that no tick has been run.
#[derive(Default)]
pub(crate) struct Passed(AtomicU64);

impl Passed {
    /// What it reads once the set has stopped, since then any timer may have been ended.
    pub(crate) const STOPPED: i64 = i64::MAX;

    /// No timer for a later time has fired. On a port it is the start of the last tick that has been
    /// run. A worker advances it only at a slot that has entries, so it may be far behind the clock.
    #[inline]
    pub(crate) fn get(&self) -> i64 {
        // Pairs with `advance`, to order a port's look at its sockets before a timeout.
        (self.0.load(Acquire) as i64).wrapping_sub(1)
    }

    /// This comes before any wake for that time, so the poll that follows the wake sees it.
    pub(in crate::raw) fn advance(&self, time: Nanos) {
        // Loom cannot see the release. A port's turn and its drop have each just fenced, and a
        // worker's wake orders as much.
        self.0.fetch_max(time.0 + 1, Release);
    }

    pub(in crate::raw) fn stop(&self) {
        self.advance(Nanos(Self::STOPPED as u64));
    }
}
