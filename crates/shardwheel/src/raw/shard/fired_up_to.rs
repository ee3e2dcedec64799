//! How far a shard has been run. From this a sleep can tell that it is still pending, without
//! reading the clock or its entry.

use crate::clock::Nanos;
use crate::sync::{Acquire, AtomicU64, Release};

/// A time, such that no timer with a later deadline has fired.
///
/// On a port it is the start of the last tick that the port's loop has reached. A worker advances
/// it only at a slot that has entries, so on an engine it may be far behind the clock.
///
/// The word holds the time plus one, so that zero means that no tick has been run.
#[derive(Default)]
pub(crate) struct FiredUpTo(AtomicU64);

impl FiredUpTo {
    /// The value once the set has stopped, since any timer may have been ended by then.
    pub(crate) const STOPPED: i64 = i64::MAX;

    /// The time in nanoseconds, or -1 if no tick has been run.
    #[inline]
    pub(crate) fn get(&self) -> i64 {
        // Pairs with `advance`, so that a sleep which completes sees what the loop read before.
        (self.0.load(Acquire) as i64).wrapping_sub(1)
    }

    /// Raises the value to `time`. Call it before waking any sleep for `time`, so that the poll
    /// which follows the wake sees the new value.
    pub(crate) fn advance(&self, time: Nanos) {
        // Loom cannot see the release, since other orderings hide it: a port's turn and its drop
        // have each just fenced, and a worker goes on to wake the sleep.
        self.0.fetch_max(time.0 + 1, Release);
    }

    pub(in crate::raw) fn stop(&self) {
        self.advance(Nanos(Self::STOPPED as u64));
    }
}
