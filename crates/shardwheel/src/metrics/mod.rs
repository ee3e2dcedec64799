//! What the engine counts and measures about itself. None of it takes a lock.

mod counters;
pub(crate) mod lateness;

pub(crate) use counters::{Counters, Event, ThreadCounters};

use crate::sync::Gauge;

/// The state of one of an engine's shards. A port's shards are counted with those.
#[derive(Default)]
pub(crate) struct ShardGauges {
    /// The core that its worker is pinned to, plus one.
    pub(crate) core: Gauge,
    pub(crate) wakeups: Gauge,
    pub(crate) linked: Gauge,
    pub(crate) pages: Gauge,
}
