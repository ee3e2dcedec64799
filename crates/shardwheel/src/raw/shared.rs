//! A set of shards, an engine's or a port's: what all of its runners and callers share.

use crossbeam_epoch::Collector;
use crossbeam_utils::CachePadded;

use super::entry::Home;
use super::port::{PortState, Registry, Runtime};
use super::shard::{Passed, Shard};
use super::watch::Watch;
use super::{OnPanic, Permits, Routes};
use crate::clock::Clock;
use crate::error::ShutDown;
use crate::metrics::{Counters, ShardGauges, lateness};
use crate::os;
use crate::sync::{Arc, AtomicU32, AtomicU64, Gauge, Relaxed};

/// What the pool publishes for `stats`.
#[derive(Default)]
pub(crate) struct PoolGauges {
    pub(crate) threads: CachePadded<Gauge>,
    /// How many due tasks wait in each of its queues.
    pub(crate) backlog: Box<[CachePadded<AtomicU64>]>,
}

/// The alignment keeps the `Arc`'s count, which is written, off the lines that callers read. The
/// fields that every call reads come first.
#[repr(C, align(128))]
pub(crate) struct Shared {
    /// The process that the engine's threads are in: see [`os::fork::generation`].
    process: u64,
    /// How far shutdown has got.
    pub(super) phase: AtomicU32,
    /// A port's is its engine's.
    pub(super) limit: Option<std::sync::Arc<Permits>>,
    pub(super) port: Option<Box<PortState>>,
    pub(super) shards: Box<[Shard]>,
    pub(crate) clock: Clock,
    pub(crate) routes: Routes,
    pub(super) wheel_size: usize,
    /// Private, so that other users of the crate neither delay it nor run on its threads.
    pub(super) collector: Collector,
    /// The engine owns the handler, so that a handle which outlives it keeps no user code alive.
    pub(super) on_panic: Option<std::sync::Weak<OnPanic>>,
    /// Not zero, and different for every set of the process.
    pub(super) number: u64,
    // A port leaves these empty, and uses its engine's.
    pub(crate) counters: Counters,
    /// One for each shard.
    pub(crate) lateness: Box<[lateness::Recorder]>,
    pub(crate) pool: PoolGauges,
    pub(crate) watch: Watch,
    pub(super) ports: Registry,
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
        let shards = routes.shards;
        Self {
            limit: max_pending.map(|max| Permits::new(max, shards).into()),
            lateness: (0..shards).map(|_| Default::default()).collect(),
            pool: PoolGauges {
                threads: CachePadded::default(),
                backlog: (0..shards).map(|_| CachePadded::default()).collect(),
            },
            watch: Watch::new(shards),
            ..Self::bare(clock, routes, wheel_size, |_| Default::default())
        }
    }

    /// The set of a new port, with this many shards.
    pub(super) fn for_port(port: PortState, clock: Clock, shards: usize) -> Self {
        let (engine, routes) = (&port.engine, Routes::new(&vec![None; shards], &[]));
        let gauges = |shard: usize| {
            engine.shards[shard % engine.shard_count()]
                .slab
                .gauges
                .clone()
        };
        let bare = Self::bare(clock, routes, engine.wheel_size, gauges);
        Self {
            process: engine.process,
            limit: engine.limit.clone(),
            on_panic: engine.on_panic.clone(),
            port: Some(Box::new(port)),
            ..bare
        }
    }

    fn bare(
        clock: Clock,
        routes: Routes,
        wheel_size: usize,
        gauges: impl Fn(usize) -> std::sync::Arc<CachePadded<ShardGauges>>,
    ) -> Self {
        static SETS: Gauge = Gauge::new(0);
        let number = SETS.fetch_add(1, Relaxed) + 1;
        let shard = |shard| Shard::new(Home { set: number, shard }, gauges(shard));
        Self {
            process: os::fork::generation(),
            clock,
            limit: None,
            port: None,
            shards: (0..routes.shards).map(shard).collect(),
            routes,
            wheel_size,
            collector: Collector::new(),
            on_panic: None,
            number,
            phase: AtomicU32::new(0),
            counters: Counters::default(),
            lateness: Box::default(),
            pool: PoolGauges::default(),
            watch: Watch::default(),
            ports: Registry::default(),
        }
    }

    /// The engine that `this` is a port of, or else `this`.
    #[inline]
    pub(crate) fn engine(this: &Arc<Self>) -> &Arc<Self> {
        this.port.as_ref().map_or(this, |port| &port.engine)
    }

    #[inline]
    pub(crate) fn port(&self) -> Option<&PortState> {
        self.port.as_deref()
    }

    /// The async runtime that hosts this set, if it is such a port.
    #[inline]
    pub(crate) fn runtime(&self) -> Option<&dyn Runtime> {
        self.port()?.traits.runtime.as_deref()
    }

    /// Where the lateness of a shard's timers is recorded.
    #[inline]
    pub(crate) fn lateness(&self, shard: usize) -> &lateness::Recorder {
        let all = &self.port().map_or(self, |port| &port.engine).lateness;
        &all[shard % all.len()]
    }

    pub(crate) fn with_on_panic(self, handler: Option<&std::sync::Arc<OnPanic>>) -> Self {
        let on_panic = handler.map(std::sync::Arc::downgrade);
        Self { on_panic, ..self }
    }

    /// A pool of one thread has one queue, so that it keeps the order of tasks across shards.
    pub(crate) fn with_pool_of(mut self, most_threads: usize) -> Self {
        if most_threads == 1 {
            self.pool.backlog = Box::new([CachePadded::default()]);
        }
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

    /// How far `shard` has been run. A port's shards run together, and all go by the first one's.
    #[inline]
    pub(crate) fn passed(&self, shard: usize) -> &Passed {
        &self.shards[shard].passed
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn gauges(&self, shard: usize) -> &ShardGauges {
        &self.shards[shard].slab.gauges
    }

    /// About how many due tasks wait in the pool's queue for `shard`.
    pub(crate) fn pool_backlog(&self, shard: usize) -> u64 {
        self.pool.backlog[shard % self.pool.backlog.len()].load(Relaxed)
    }
}
