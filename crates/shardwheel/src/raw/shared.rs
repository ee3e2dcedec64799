//! What all of an engine's threads and callers share. It holds no thread.

use crossbeam_epoch::Collector;
use crossbeam_utils::CachePadded;

use super::entry::Home;
use super::port::{Lead, Ports};
use super::shard::Shard;
use super::{Limit, OnPanic, Routes};
use crate::clock::Clock;
use crate::error::ShutDown;
use crate::metrics::{Counters, ShardGauges, lateness};
use crate::os;
use crate::sync::{AtomicU32, Gauge, Relaxed};

/// What the pool publishes for `stats`.
pub(crate) struct PoolGauges {
    pub(crate) threads: CachePadded<Gauge>,
    /// How many of each shard's due tasks wait for a thread.
    pub(crate) backlog: Box<[CachePadded<Gauge>]>,
}

/// The alignment keeps the `Arc`'s count, which is written, off the lines that callers read. The
/// fields that every call reads come first.
#[repr(C, align(128))]
pub(crate) struct Shared {
    /// The process that the engine's threads are in: see [`os::fork::generation`].
    process: u64,
    pub(crate) clock: Clock,
    pub(super) limit: Option<Limit>,
    pub(super) ports: Ports,
    pub(super) shards: Box<[Shard]>,
    pub(crate) routes: Routes,
    pub(super) wheel_size: usize,
    pub(crate) counters: Counters,
    /// Private, so that other users of the crate neither delay it nor run on its threads.
    pub(super) collector: Collector,
    /// One for each shard.
    pub(crate) lateness: Box<[lateness::Recorder]>,
    pub(crate) pool: PoolGauges,
    /// The engine owns the handler, so that a handle which outlives it keeps no user code alive.
    pub(super) on_panic: Option<std::sync::Weak<OnPanic>>,
    /// Not zero, and different for every engine of the process.
    pub(super) number: u64,
    /// How far shutdown has got.
    pub(super) phase: AtomicU32,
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
        let engine = ENGINES.fetch_add(1, Relaxed) + 1;
        let lead = if clock.is_following() {
            Lead::ALL
        } else if clock.is_manual() {
            Lead::NONE
        } else {
            Lead::for_tick(clock.ticks.length())
        };
        let shards = (0..routes.shards).map(|shard| Shard::new(Home { engine, shard }));
        Self {
            number: engine,
            on_panic: None,
            ports: Ports::new(lead, &clock.ticks),
            clock,
            shards: shards.collect(),
            limit: max_pending.map(|max| Limit::new(max, routes.shards)),
            lateness: (0..routes.shards).map(|_| Default::default()).collect(),
            pool: PoolGauges {
                threads: CachePadded::default(),
                backlog: (0..routes.shards).map(|_| CachePadded::default()).collect(),
            },
            routes,
            wheel_size,
            counters: Counters::default(),
            collector: Collector::new(),
            phase: AtomicU32::new(0),
            process: os::fork::generation(),
        }
    }

    pub(crate) fn with_on_panic(self, handler: Option<&std::sync::Arc<OnPanic>>) -> Self {
        let on_panic = handler.map(std::sync::Arc::downgrade);
        Self { on_panic, ..self }
    }

    /// Has the workers forward timers to ports ahead of time, although the clock is manual.
    #[cfg(shardwheel_loom)]
    pub(crate) fn with_batches_of(mut self, ticks: u64) -> Self {
        self.ports.lead = Lead::batches_of(ticks);
        self
    }

    /// Whether this is a child process's copy of an engine whose threads stayed in the parent.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        self.process != os::fork::generation() && !self.clock.is_manual()
    }

    /// Starts the engine's threads, if it is the global one and has none yet. After an error, the
    /// next call tries again.
    #[inline]
    pub(crate) fn start_workers(&self) -> Result<(), ShutDown> {
        let is_running = self.routes.is_open() || (!self.is_forked() && self.routes.start());
        is_running.then_some(()).ok_or_else(|| ShutDown::of(self))
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn gauges(&self, shard: usize) -> &ShardGauges {
        &self.shards[shard].gauges
    }

    /// How many pages a shard has allocated.
    pub(crate) fn pages(&self, shard: usize) -> u64 {
        self.shards[shard].slab.pages()
    }

    /// About how many of a shard's due tasks wait for the pool.
    pub(crate) fn pool_backlog(&self, shard: usize) -> u64 {
        self.pool.backlog[shard].load(Relaxed)
    }
}
