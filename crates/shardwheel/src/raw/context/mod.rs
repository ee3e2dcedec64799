//! What one thread keeps for one engine, so that the hot path shares nothing with other threads.

mod engine_ref;
mod registry;

use std::ops::Range;
use std::time::{Duration, Instant};

use crossbeam_epoch::LocalHandle;

pub(crate) use engine_ref::EngineRef;
pub(crate) use registry::Entered;
#[cfg(shardwheel_loom)]
pub(crate) use registry::exit_thread;
pub(super) use registry::forget_stopped;

use super::Shared;
use super::alloc::thread_cache::ThreadCache;
use super::entry::{Ended, Kind, Pack, Ref, Spare};
use super::port::PortId;
use super::routes::Route;
use crate::clock::{Estimate, Nanos, RecentTick, Tick};
use crate::metrics::{Event, ThreadCounters};
use crate::sync::{Arc, Gauge, Relaxed};

/// After taking this many entries from slabs, a thread checks that the engine is keeping up.
const BACKPRESSURE_STRIDE: u32 = 1000;

// The fields that every call uses come first, so that they share as few cache lines as can be.
#[repr(C, align(64))]
pub(crate) struct ThreadContext {
    pub(super) shared: Arc<Shared>,
    /// A copy of the engine's, to compare an entry's tag with.
    engine_number: u64,
    counters: ThreadCounters,
    engine_refs: engine_ref::Stash,
    /// It serves one call and is then dropped, since nothing would drop it later.
    is_passing: bool,
    recent: RecentTick,
    estimate: Estimate,
    cache: ThreadCache,
    route: Route,
    epoch: Option<LocalHandle>,
    serials: Range<u64>,
}

impl ThreadContext {
    fn new(shared: &Arc<Shared>, is_passing: bool) -> Self {
        let counters = shared.counters.claim();
        Self {
            shared: Arc::clone(shared),
            engine_number: shared.number,
            engine_refs: engine_ref::Stash::default(),
            is_passing,
            recent: RecentTick::default(),
            estimate: Estimate::default(),
            cache: ThreadCache::default(),
            route: Route::default(),
            counters,
            epoch: None,
            serials: 0..0,
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// The shard for this thread's next new entry.
    #[inline]
    fn home_shard(&mut self) -> usize {
        let shared = &*self.shared;
        let linked = |shard| shared.gauges(shard).linked.load(Relaxed);
        (shared.routes).shard(&mut self.route, self.counters.number, &shared.clock, linked)
    }

    /// This thread's membership of the engine's collector.
    pub(super) fn epoch(&mut self) -> &LocalHandle {
        self.epoch
            .get_or_insert_with(|| self.shared.collector.register())
    }

    /// A number that is not zero, and that no other call in this process returns.
    #[inline]
    pub(super) fn next_serial(&mut self) -> u64 {
        /// Taken at once, so that threads seldom write the shared counter.
        const BLOCK: u64 = 1 << 12;
        static NEXT: Gauge = Gauge::new(1);
        self.serials.next().unwrap_or_else(|| {
            let first = NEXT.fetch_add(BLOCK, Relaxed);
            self.serials = first + 1..first + BLOCK;
            first
        })
    }
}

/// Time, by the cheap clock wherever an upper bound will do.
impl ThreadContext {
    /// A time that is not before now, and at most 11 µs after.
    #[inline(always)]
    pub(crate) fn upper_bound(&mut self) -> Nanos {
        self.shared.clock.upper_bound(&mut self.estimate)
    }

    /// The tick on which a timer of `delay` is due.
    #[inline(always)]
    pub(crate) fn tick_after(&mut self, delay: Duration) -> Tick {
        if delay.is_zero() {
            return self.shared.clock.current_tick();
        }
        let time = self.upper_bound() + Nanos::of(delay);
        self.tick_at(time)
    }

    /// The tick on which a timer for time `at` is due.
    #[inline(always)]
    pub(crate) fn tick_at(&mut self, at: Nanos) -> Tick {
        self.shared.clock.tick_like(at, &mut self.recent)
    }

    /// The tick on which a timer for `deadline` is due.
    #[inline]
    pub(crate) fn tick_of(&self, deadline: Instant) -> Tick {
        let clock = &self.shared.clock;
        clock.tick_at(clock.ticks.time_of(deadline))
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
    pub(crate) fn has_come(&mut self, at: Nanos) -> bool {
        self.shared.clock.has_come(at, &mut self.estimate)
    }

    /// Whether deadline `at` has not come, nor, if it is for a port, is near. False if that takes
    /// more than one cheap reading to tell.
    #[inline(always)]
    pub(crate) fn is_surely_far(&mut self, at: Nanos, port: Option<PortId>) -> bool {
        let margin = port.map_or(Nanos::ZERO, |_| self.shared.ports.longest_lead);
        self.shared
            .clock
            .is_surely_before(at.since(margin), &mut self.estimate)
    }

    /// Whether a port's timer for `tick` belongs at the port by now.
    #[inline(never)]
    pub(super) fn is_near(&mut self, tick: Tick) -> bool {
        let near_from = self.shared.ports.lead.near_from(tick);
        self.has_come(self.shared.clock.ticks.start(near_from))
    }
}

/// Counting, and the limit on pending tasks.
impl ThreadContext {
    #[inline]
    pub(super) fn count(&self, event: Event) {
        self.count_many(event, 1);
    }

    #[inline]
    pub(super) fn count_many(&self, event: Event, times: usize) {
        self.counters.add(event, times as u64);
    }

    /// Takes a permit under `max_pending`, if there is a limit. False if none is free.
    #[inline]
    pub(super) fn take_permit(&mut self) -> bool {
        self.shared.limit.is_none() || self.with_limit(super::Limit::take) == Some(true)
    }

    /// Counts a task's ending, and then gives back its permit.
    #[inline]
    pub(super) fn end_task(&mut self, event: Event) {
        self.count(event);
        if self.shared.limit.is_some() {
            self.with_limit(super::Limit::give);
        }
    }

    #[inline(never)]
    fn with_limit<R>(&mut self, act: impl FnOnce(&super::Limit, usize) -> R) -> Option<R> {
        let shard = self.home_shard();
        self.shared.limit.as_ref().map(|limit| act(limit, shard))
    }
}

/// The start and the end of a timer's use of an entry.
impl ThreadContext {
    /// Arms a timer. If the engine has stopped, `value` comes back.
    ///
    /// `is_far` spares a port's timer the check of whether it is near. If that is wrong, the entry
    /// at worst reaches the port by way of the worker.
    #[inline(always)]
    pub(super) fn arm<P: Pack>(
        &mut self,
        value: P,
        tick: Tick,
        port: Option<PortId>,
        is_far: bool,
    ) -> Result<Ref<P::Holder>, P> {
        if self.shared.is_forked() {
            return Err(value);
        }
        let entry = match port {
            Some(port) if !is_far && self.is_near(tick) => self.take_near(port, tick),
            _ => self.cache.pop_spare().or_else(|| {
                // A sleep or a port's timer is armed from an event loop, which must never sleep.
                let may_pause = P::KIND != Kind::Waker && port.is_none();
                self.restock(may_pause.then_some(tick))
            }),
        };
        let Some(entry) = entry else {
            return Err(value);
        };
        match entry.arm(value, tick, port) {
            Ok((entry, notify)) => {
                self.notify(&entry, notify);
                Ok(entry)
            }
            Err((value, released)) => {
                self.shared.dispose(released);
                Err(value)
            }
        }
    }

    #[inline(never)]
    fn restock(&mut self, may_pause_for: Option<Tick>) -> Option<Ref<Spare>> {
        // An engine that has not started has no spares, so each of its first timers comes here.
        self.shared.start_workers().ok()?;
        let shard = self.home_shard();
        if let Some(tick) = may_pause_for.filter(|_| self.cache.taken >= BACKPRESSURE_STRIDE) {
            self.cache.taken = 0;
            self.shared.apply_backpressure(shard, tick);
        }
        self.cache.restock(&self.shared, shard)
    }

    #[inline(never)]
    fn take_near(&mut self, port: PortId, tick: Tick) -> Option<Ref<Spare>> {
        // A timer for right now must go through the inbox. If it were re-armed in the port's
        // wheel, a `run_due` in progress could find it there.
        let is_ahead = !self.has_come(self.shared.clock.ticks.start(tick));
        let shard = self.home_shard();
        self.cache.take_near(&self.shared, shard, port, is_ahead)
    }

    /// Recycles an entry of this engine, if it can be.
    #[inline(always)]
    pub(super) fn recycle(&mut self, ended: Ended) {
        match ended {
            Ended::Spare(entry, word) => self.cache.recycle(&self.shared, entry, word),
            Ended::Released(released) => self.shared.dispose(released),
        }
    }
}

impl Drop for ThreadContext {
    fn drop(&mut self) {
        self.cache.empty(&self.shared);
    }
}
