//! A set of shards, an engine's or a port's: what all of its runners and callers share.

use crossbeam_epoch::Collector;
use crossbeam_utils::CachePadded;

use super::entry::Home;
use super::port::{Hosting, PortState, Registry};
use super::shard::{FiredUpTo, Shard};
use super::watch::Watch;
use super::{OnPanic, Permits, Routes};
use crate::clock::Clock;
use crate::error::ShutDown;
use crate::metrics::{Counters, ShardGauges, lateness};
use crate::os;
use crate::sync::{Arc, AtomicU32, AtomicU64, Canary, Gauge, Relaxed};

/// One set of shards.
///
/// The alignment keeps the `Arc`'s count, which is written, off the lines that callers read. The
/// fields that every call reads come first.
#[repr(C, align(128))]
pub(crate) struct Shared {
    /// The process that the engine's threads are in: see [`os::fork::generation`].
    process: u64,
    /// How far shutdown has got: zero, or a [`Phase`](super::Phase).
    pub(super) phase: AtomicU32,
    /// The permits under `max_pending`, if that is set. A port shares its engine's.
    pub(super) limit: Option<std::sync::Arc<Permits>>,
    role: Role,
    pub(super) shards: Box<[Shard]>,
    pub(crate) clock: Clock,
    pub(crate) routes: Routes,
    pub(super) wheel_size: usize,
    /// The epochs for grace periods. The set has its own collector, so that other users of
    /// crossbeam-epoch neither delay its grace periods nor run their garbage on its threads.
    pub(super) collector: Collector,
    /// The engine owns the handler, so that a handle which outlives it keeps no user code alive.
    pub(super) on_panic: Option<std::sync::Weak<OnPanic>>,
    /// Not zero, and different for every set of the process.
    pub(crate) number: u64,
    /// How many references threads have borrowed for [`SetRef`](super::SetRef)s.
    pub(super) loans: CachePadded<AtomicU64>,
    /// Lets loom see whether each repayment of a loan comes before the set is freed.
    pub(super) canary: Canary,
}

enum Role {
    Engine(Box<Services>),
    Port(Box<PortState>),
}

/// What an engine keeps for itself and for all of its ports.
pub(crate) struct Services {
    pub(crate) counters: Counters,
    /// One for each of the engine's shards.
    pub(crate) lateness: Box<[lateness::Recorder]>,
    pub(crate) pool: PoolGauges,
    pub(crate) watch: Watch,
    pub(super) ports: Registry,
}

/// What the pool publishes for `stats`.
pub(crate) struct PoolGauges {
    pub(crate) threads: CachePadded<Gauge>,
    /// How many due tasks wait in each of its queues.
    pub(crate) backlog: Box<[CachePadded<AtomicU64>]>,
}

// No user code runs while a set is half-changed, so a panic cannot leave it inconsistent.
impl std::panic::UnwindSafe for Shared {}
impl std::panic::RefUnwindSafe for Shared {}

/// Making a set.
impl Shared {
    /// The set of a new engine.
    pub(crate) fn new(
        clock: Clock,
        routes: Routes,
        wheel_size: usize,
        max_pending: Option<usize>,
    ) -> Self {
        let shards = routes.shards;
        let services = Services {
            counters: Counters::default(),
            lateness: (0..shards).map(|_| Default::default()).collect(),
            pool: PoolGauges {
                threads: CachePadded::default(),
                backlog: (0..shards).map(|_| CachePadded::default()).collect(),
            },
            watch: Watch::new(shards),
            ports: Registry::default(),
        };
        let role = Role::Engine(Box::new(services));
        Self {
            limit: max_pending.map(|max| Permits::new(max, shards).into()),
            ..Self::with_role(role, clock, routes, wheel_size)
        }
    }

    /// The set of a new port, with this many shards.
    pub(super) fn for_port(port: PortState, clock: Clock, shards: usize) -> Self {
        let engine = Arc::clone(&port.engine);
        let routes = Routes::new(&vec![None; shards], &[]);
        let role = Role::Port(Box::new(port));
        Self {
            process: engine.process,
            limit: engine.limit.clone(),
            on_panic: engine.on_panic.clone(),
            ..Self::with_role(role, clock, routes, engine.wheel_size)
        }
    }

    fn with_role(role: Role, clock: Clock, routes: Routes, wheel_size: usize) -> Self {
        static SETS: Gauge = Gauge::new(0);
        let number = SETS.fetch_add(1, Relaxed) + 1;
        let new_shard = |shard: usize| {
            // A port's shards report to the gauges of its engine's shards.
            let gauges = match &role {
                Role::Engine(_) => Default::default(),
                Role::Port(port) => {
                    let engine_shard = shard % port.engine.shard_count();
                    port.engine.shards[engine_shard].slab.gauges.clone()
                }
            };
            Shard::new(Home { set: number, shard }, gauges)
        };
        Self {
            shards: (0..routes.shards).map(new_shard).collect(),
            process: os::fork::generation(),
            phase: AtomicU32::new(0),
            limit: None,
            role,
            clock,
            routes,
            wheel_size,
            collector: Collector::new(),
            on_panic: None,
            number,
            loans: CachePadded::default(),
            canary: Canary::new(),
        }
    }

    pub(crate) fn with_on_panic(self, handler: Option<&std::sync::Arc<OnPanic>>) -> Self {
        let on_panic = handler.map(std::sync::Arc::downgrade);
        Self { on_panic, ..self }
    }

    /// A pool of one thread has one queue, so that it keeps the order of tasks across shards.
    pub(crate) fn with_pool_of(mut self, max_threads: usize) -> Self {
        if let Role::Engine(services) = &mut self.role {
            if max_threads == 1 {
                services.pool.backlog = Box::new([CachePadded::default()]);
            }
        }
        self
    }
}

impl Shared {
    /// The engine that `this` is a port of, or else `this`.
    #[inline]
    pub(crate) fn engine(this: &Arc<Self>) -> &Arc<Self> {
        match &this.role {
            Role::Engine(_) => this,
            Role::Port(port) => &port.engine,
        }
    }

    /// The services of this engine, or of this port's engine.
    #[inline]
    pub(crate) fn services(&self) -> &Services {
        match &self.role {
            Role::Engine(services) => services,
            Role::Port(port) => port.engine.services(),
        }
    }

    #[inline]
    pub(crate) fn port(&self) -> Option<&PortState> {
        match &self.role {
            Role::Engine(_) => None,
            Role::Port(port) => Some(port),
        }
    }

    /// The link to the async runtime that runs this set, if it is a hosted port.
    #[inline]
    pub(crate) fn hosting(&self) -> Option<&Hosting> {
        self.port()?.hosting.as_ref()
    }

    /// Whether this is the port of an async runtime that has more than `count` workers.
    #[inline]
    pub(super) fn has_more_workers_than(&self, count: usize) -> bool {
        // Such a port has a shard for each worker, and one more.
        self.hosting().is_some() && self.shard_count() > count + 1
    }

    /// Where the lateness of a shard's timers is recorded.
    #[inline]
    pub(crate) fn lateness(&self, shard: usize) -> &lateness::Recorder {
        let recorders = &self.services().lateness;
        &recorders[shard % recorders.len()]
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
        if self.routes.is_open() || (!self.is_forked() && self.routes.start()) {
            Ok(())
        } else {
            Err(ShutDown::of(self))
        }
    }

    /// How far `shard` has been run. A port's shards run together, and all use shard 0's value.
    #[inline]
    pub(crate) fn fired_up_to(&self, shard: usize) -> &FiredUpTo {
        &self.shards[shard].fired_up_to
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn gauges(&self, shard: usize) -> &ShardGauges {
        &self.shards[shard].slab.gauges
    }

    /// About how many due tasks wait in the pool's queue for `shard`.
    pub(crate) fn pool_backlog(&self, shard: usize) -> u64 {
        let queues = &self.services().pool.backlog;
        queues[shard % queues.len()].load(Relaxed)
    }
}
