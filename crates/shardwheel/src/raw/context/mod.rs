//! What one thread keeps for one engine, so that the hot path shares nothing with other threads.

mod engine_ref;
mod registry;
#[path = "../alloc/thread_cache.rs"]
mod supply;

use std::ops::Range;
use std::time::{Duration, Instant};

use crossbeam_epoch::LocalHandle;

pub(crate) use engine_ref::EngineRef;
#[cfg(shardwheel_loom)]
pub(crate) use registry::exit_thread;
pub(crate) use registry::{Entered, forget, forget_all_in_child};

use crate::clock::{Estimate, Nanos};
use crate::metrics::{Event, ThreadCounters};
use crate::os;
use crate::raw::Shared;
use crate::sync::{Arc, Gauge, Relaxed};

pub(crate) struct ThreadContext {
    estimate: Estimate,
    pub(crate) counters: ThreadCounters,
    /// The engine's threads stayed behind in a `fork`, so nothing armed now would ever fire.
    pub(crate) forked: bool,
    /// It serves one call, and is then dropped.
    is_passing: bool,
    supply: supply::ThreadCache,
    anchors: engine_ref::Stash,
    /// The core that this thread was last seen on, and the shard for that.
    core: Option<usize>,
    home: usize,
    /// False only while the clock shows that the core was looked up microseconds ago.
    may_have_moved: bool,
    epoch: Option<LocalHandle>,
    serials: Range<u64>,
    engine_number: u64,
    pub(crate) shared: Arc<Shared>,
}

impl ThreadContext {
    fn new(shared: &Arc<Shared>, is_passing: bool) -> Self {
        let (counters, forked) = (shared.counters.claim(), shared.is_forked());
        Self {
            estimate: Estimate::default(),
            home: shared.routes.shard(None, counters.number),
            core: None,
            may_have_moved: true,
            counters,
            forked,
            is_passing,
            supply: supply::ThreadCache::new(forked),
            anchors: engine_ref::Stash::default(),
            epoch: None,
            serials: 0..0,
            engine_number: shared.number,
            shared: Arc::clone(shared),
        }
    }

    /// The shard of the core that this thread is on.
    #[inline]
    fn home(&mut self) -> usize {
        if self.may_have_moved {
            self.find_home();
        }
        self.home
    }

    /// Looks up which core this thread is on.
    #[inline(never)]
    pub(crate) fn find_home(&mut self) {
        self.may_have_moved = false;
        let core = os::current_core();
        if core != self.core {
            self.core = core;
            self.home = self.shared.routes.shard(core, self.counters.number);
        }
    }

    #[inline(always)]
    pub(crate) fn upper_bound(&mut self) -> Nanos {
        self.shared
            .clock
            .upper_bound(&mut self.estimate, || self.may_have_moved = true)
    }

    /// The tick on which a timer of `delay` is due.
    #[inline(always)]
    pub(crate) fn tick_after(&mut self, delay: Duration) -> u64 {
        if delay.is_zero() {
            self.may_have_moved = true;
            return self.shared.clock.current_tick().0;
        }
        let time = self.upper_bound() + Nanos::of(delay);
        self.tick_at(time)
    }

    /// The tick on which a timer for time `at` is due.
    #[inline(always)]
    pub(crate) fn tick_at(&mut self, at: Nanos) -> u64 {
        self.shared.clock.tick_at(at).0
    }

    /// The tick on which a timer for `deadline` is due.
    #[inline]
    pub(crate) fn tick_of(&mut self, deadline: Instant) -> u64 {
        self.may_have_moved = true;
        self.tick_at(self.shared.clock.ticks.time_of(deadline))
    }

    /// The time `delay` from now. A zero delay gives the precise time, so it is reached at once.
    #[inline(always)]
    pub(crate) fn time_after(&mut self, delay: Duration) -> Nanos {
        if delay.is_zero() {
            self.shared.clock.now()
        } else {
            self.upper_bound() + Nanos::of(delay)
        }
    }

    /// Whether time `at` has come.
    #[inline(always)]
    pub(crate) fn has_reached(&mut self, at: Nanos) -> bool {
        at <= self.upper_bound() && at <= self.shared.clock.now()
    }

    /// Takes a place under `max_pending`, if there is a limit. False if none is free.
    #[inline]
    pub(crate) fn take_place(&mut self) -> bool {
        self.shared.limit.is_none() || self.with_limit(|limit, home| limit.take(home)) == Some(true)
    }

    /// Counts a task's ending, and then frees its place.
    #[inline]
    pub(crate) fn end_task(&mut self, event: Event) {
        self.counters.add(event);
        if self.shared.limit.is_some() {
            self.with_limit(|limit, home| limit.give(home));
        }
    }

    #[inline(never)]
    fn with_limit<R>(&mut self, act: impl FnOnce(&crate::raw::Limit, usize) -> R) -> Option<R> {
        self.find_home();
        let home = self.home;
        self.shared.limit.as_ref().map(|limit| act(limit, home))
    }

    /// This thread's membership of the engine's collector.
    pub(crate) fn epoch(&mut self) -> &LocalHandle {
        self.epoch
            .get_or_insert_with(|| self.shared.collector.register())
    }

    /// A number that is not zero, and that no other call in this process returns.
    pub(crate) fn next_serial(&mut self) -> u64 {
        const BLOCK: u64 = 1 << 12;
        static NEXT: Gauge = Gauge::new(1);
        self.serials.next().unwrap_or_else(|| {
            let first = NEXT.fetch_add(BLOCK, Relaxed);
            self.serials = first + 1..first + BLOCK;
            first
        })
    }
}

impl Drop for ThreadContext {
    fn drop(&mut self) {
        self.empty_cache();
        self.return_run();
    }
}
