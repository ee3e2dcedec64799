//! What the engine counts and measures about itself. None of it takes a lock.

mod counters;
pub(crate) mod lateness;

pub(crate) use counters::{Counters, Event, ThreadCounters};

use crate::sync::{Gauge, Relaxed};

/// The gauges behind one [`ShardStats`](crate::ShardStats).
///
/// Only an engine's shards have these. Each shard of a port adds to those of an engine's shard.
#[derive(Default)]
pub(crate) struct ShardGauges {
    /// The core that the worker is pinned to, plus one. Zero if it is not pinned.
    core: Gauge,
    pub(crate) wakeups: Gauge,
    pub(crate) linked: Gauge,
    pub(crate) pages: Gauge,
}

impl ShardGauges {
    /// The core that the shard's worker is pinned to.
    pub(crate) fn core(&self) -> Option<usize> {
        (self.core.load(Relaxed) as usize).checked_sub(1)
    }

    pub(crate) fn set_core(&self, core: Option<usize>) {
        let encoded = core.map_or(0, |core| core as u64 + 1);
        self.core.store(encoded, Relaxed);
    }
}
