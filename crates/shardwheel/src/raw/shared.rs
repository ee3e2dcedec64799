//! What all of an engine's threads and callers share. It holds no user code and no thread.

use crossbeam_epoch::Collector;
use crossbeam_utils::CachePadded;

use super::{Limit, Routes};
use crate::metrics::{Counters, lateness};

use crate::clock::Clock;
use crate::os;
use crate::sync::{Acquire, AtomicU32, Gauge, Relaxed, Release};

pub(crate) type Shard = super::shard::Shard<Shared>;
pub(crate) type EntryRef = super::alloc::page::EntryRef<Shared>;

/// How far shutdown has got.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    /// It has begun.
    Closing = 1,
    /// Every entry is dead.
    Swept = 2,
}

/// What the pool publishes for `stats`.
pub(crate) struct PoolGauges {
    pub(crate) threads: Gauge,
    /// One for each shard.
    pub(crate) backlog: Box<[CachePadded<Gauge>]>,
}

/// Its padded field also keeps the reference count off the lines that callers read.
pub(crate) struct Shared {
    pub(crate) clock: Clock,
    pub(crate) shards: Box<[Shard]>,
    pub(crate) routes: Routes,
    pub(crate) limit: Option<Limit>,
    pub(crate) wheel_size: usize,
    pub(crate) counters: Counters,
    /// Private, so that other users of the crate neither delay it nor run on its threads.
    pub(crate) collector: Collector,
    /// One for each shard.
    pub(crate) lateness: Box<[lateness::Recorder]>,
    pub(crate) pool: CachePadded<PoolGauges>,
    /// Not zero, and different for every engine of the process.
    pub(crate) number: u64,
    phase: AtomicU32,
    process: u64,
}

// No user code runs while any of it is half-changed.
impl std::panic::UnwindSafe for Shared {}
impl std::panic::RefUnwindSafe for Shared {}

impl Shared {
    pub(crate) fn new(
        clock: Clock,
        routes: Routes,
        wheel_size: usize,
        max_pending: Option<usize>,
    ) -> Self {
        static ENGINES: Gauge = Gauge::new(0);
        Self {
            number: ENGINES.fetch_add(1, Relaxed) + 1,
            clock,
            shards: (0..routes.shards).map(|_| Shard::default()).collect(),
            limit: max_pending.map(|max| Limit::new(max, routes.shards)),
            lateness: (0..routes.shards).map(|_| Default::default()).collect(),
            pool: CachePadded::new(PoolGauges {
                threads: Gauge::new(0),
                backlog: (0..routes.shards).map(|_| CachePadded::default()).collect(),
            }),
            routes,
            wheel_size: wheel_size.next_power_of_two(),
            counters: Counters::default(),
            collector: Collector::new(),
            phase: AtomicU32::new(0),
            process: os::fork::generation(),
        }
    }

    /// About how many of `shard`'s due tasks wait for the pool. It may be high by one batch.
    #[inline]
    pub(crate) fn pool_backlog(&self, shard: usize) -> u64 {
        self.pool.backlog[shard].load(Relaxed)
    }

    /// Whether this is a child process's copy of an engine whose threads stayed in the parent.
    pub(crate) fn is_forked(&self) -> bool {
        self.process != os::fork::generation() && !self.clock.is_manual()
    }

    /// Pairs with `enter`: a worker that finds the engine swept finds every entry dead.
    /// Loom cannot see this pair, because its read-modify-writes always happen in program order.
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Acquire) >= phase as u32
    }

    /// True if it had been reached before. A read-modify-write, so that an alert may follow.
    /// Loom cannot see its ordering: see `has_reached`.
    pub(crate) fn enter(&self, phase: Phase) -> bool {
        self.phase.fetch_max(phase as u32, Release) >= phase as u32
    }
}
