//! What the engine counts and measures about itself. None of it takes a lock.

mod counters;
pub(crate) mod lateness;

pub(crate) use counters::{Counters, Event, ThreadCounters};

use crate::sync::Gauge;

/// What a shard's worker publishes.
#[derive(Default)]
pub(crate) struct ShardGauges {
    /// The core that it is pinned to, plus one.
    pub(crate) core: Gauge,
    pub(crate) wakeups: Gauge,
    pub(crate) linked: Gauge,
    /// Entries that it has taken from the inbox, and not yet filed.
    pub(crate) in_hand: Gauge,
    /// One while it has more timers due than one pass can expire.
    pub(crate) is_behind: Gauge,
}
