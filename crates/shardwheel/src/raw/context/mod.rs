//! A thread's *context*: what one thread keeps for one set of shards, so that the hot path shares
//! nothing with other threads.

mod registry;
mod set_ref;

use std::mem;
use std::ops::Range;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_epoch::LocalHandle;

pub(crate) use registry::ContextGuard;
#[cfg(shardwheel_loom)]
pub(crate) use registry::exit_thread;
pub(super) use registry::forget_stopped;
pub(crate) use set_ref::SetRef;

use super::alloc::boxes::BoxCache;
use super::alloc::thread_cache::ThreadCache;
use super::entry::{Ended, Kind, Pack, Ref, Spare};
use super::id::Anchor;
use super::routes::Route;
use super::{Permits, Phase, Shared, SleepRef, WakerKind};
use crate::clock::{Estimate, Nanos, Tick};
use crate::metrics::{Event, ThreadCounters};
use crate::sync::{Arc, Gauge, Relaxed};

/// After taking this many entries from slabs, a thread checks that the engine is keeping up.
const BACKPRESSURE_STRIDE: u32 = 1000;

/// The entry of a sleep that was dropped, left armed for the same async task's next sleep to take
/// over. Its waker is of the kind that the runtime's async tasks have.
pub(crate) struct KeptSleep {
    pub(crate) entry: SleepRef,
    /// The time that the entry is armed for, in nanoseconds from the origin of the set's clock.
    pub(crate) time: i64,
}

// The fields that every call uses come first, so that they share as few cache lines as can be.
#[repr(C, align(64))]
pub(crate) struct ThreadContext {
    pub(super) shared: Arc<Shared>,
    /// A copy of the set's number. Each entry is tagged with its set's, so the two can be compared.
    pub(crate) number: u64,
    /// How many more [`SetRef`]s this thread may make without writing a shared count.
    credit: u64,
    pub(crate) kept_sleep: Option<KeptSleep>,
    /// The kind of waker that the runtime's async tasks have: a copy of `Hosting::task_waker`.
    pub(crate) task_waker: Option<WakerKind>,
    /// The context serves one call and is then dropped, since nothing would drop it later.
    is_temporary: bool,
    /// The set is a port whose clock follows a runtime's, and so counts its armed entries.
    counts_armed: bool,
    /// How many sleeps in a row have been ready at their first poll.
    pub(crate) ready_in_a_row: u8,
    counters: ThreadCounters,
    estimate: Estimate,
    cache: ThreadCache,
    route: Route,
    /// This thread's number, which picks its shard where the core is unknown or has several shards.
    thread: usize,
    /// Registered on first use, since most threads never pin the epoch.
    epoch: Option<LocalHandle>,
    /// Spares a cancel by id its pin: see `raw::id`.
    pub(super) anchor: Option<Anchor>,
    /// Serials for ids that this thread has reserved, and not yet used.
    serials: Range<u64>,
    /// The start of the latest extension of a timeout that has ended on this thread.
    pub(crate) last_extension_began: Nanos,
    pub(super) boxes: BoxCache,
}

impl ThreadContext {
    fn new(shared: &Arc<Shared>, is_temporary: bool) -> Self {
        let counters = shared.services().counters.claim();
        let thread = match shared.port() {
            Some(port) => port.threads.fetch_add(1, Relaxed) as usize,
            None => counters.number,
        };
        Self {
            shared: Arc::clone(shared),
            number: shared.number,
            credit: 0,
            kept_sleep: None,
            task_waker: shared.hosting().and_then(|hosting| hosting.task_waker),
            is_temporary,
            counts_armed: shared.clock.is_following(),
            ready_in_a_row: 0,
            counters,
            estimate: Estimate::for_tick(shared.clock.ticks.length()),
            cache: ThreadCache::default(),
            route: Route::default(),
            thread,
            epoch: None,
            anchor: None,
            serials: 0..0,
            last_extension_began: Nanos::ZERO,
            boxes: BoxCache::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_of(&self, shared: &Arc<Shared>) -> bool {
        Arc::ptr_eq(&self.shared, shared)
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
        shared
            .routes
            .shard(&mut self.route, self.thread, &shared.clock, linked)
    }

    /// This thread's handle to the set's epoch collector.
    #[inline]
    pub(super) fn epoch(&mut self) -> &LocalHandle {
        self.epoch
            .get_or_insert_with(|| self.shared.collector.register())
    }

    /// A number that is not zero, and that no other call in this process returns.
    #[inline]
    pub(super) fn next_serial(&mut self) -> u64 {
        /// Serials are reserved in bulk, so that threads seldom write the shared counter.
        const RESERVED_AT_ONCE: u64 = 1 << 12;
        static NEXT: Gauge = Gauge::new(1);
        self.serials.next().unwrap_or_else(|| {
            let first = NEXT.fetch_add(RESERVED_AT_ONCE, Relaxed);
            self.serials = first + 1..first + RESERVED_AT_ONCE;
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
        let time = self.shared.clock.time_after(delay, &mut self.estimate);
        self.shared.clock.tick_at(time)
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
            self.shared.clock.time_after(delay, &mut self.estimate)
        }
    }

    /// Whether time `at` has come.
    #[inline(always)]
    pub(crate) fn has_come(&mut self, at: Nanos) -> bool {
        self.shared.clock.has_come(at, &mut self.estimate)
    }
}

/// Counting, and the limit on pending tasks.
impl ThreadContext {
    #[inline(always)]
    pub(crate) fn count(&self, event: Event) {
        self.counters.add(event, 1);
    }

    pub(crate) fn count_many(&self, event: Event, times: usize) {
        self.counters.add(event, times as u64);
    }

    /// Notes a `change` in the number of armed entries, for a port that needs to know it.
    #[inline(always)]
    pub(super) fn count_armed(&self, change: i64) {
        if self.counts_armed {
            self.shared.count_armed(change);
        }
    }

    /// Takes a *permit*, one of the `max_pending` places, if there is a limit. False if none is free.
    #[inline]
    pub(super) fn take_permit(&mut self) -> bool {
        if self.shared.limit.is_none() {
            return true;
        }
        self.with_limit(Permits::take).unwrap_or(false)
    }

    /// Counts a task's ending, and then gives back its permit.
    #[inline]
    pub(super) fn end_task(&mut self, event: Event) {
        self.count(event);
        self.count_armed(-1);
        self.give_permit();
    }

    #[inline]
    pub(super) fn give_permit(&mut self) {
        if self.shared.limit.is_some() {
            self.with_limit(Permits::give);
        }
    }

    /// Calls `act` with the permits and this thread's shard. `None` if there is no limit.
    #[inline(never)]
    fn with_limit<R>(&mut self, act: impl FnOnce(&Permits, usize) -> R) -> Option<R> {
        let shard = self.home_shard();
        self.shared.limit.as_ref().map(|limit| act(limit, shard))
    }
}

/// The start and the end of a timer's use of an entry.
impl ThreadContext {
    /// Arms a timer, and counts it if it is a task. If the set has stopped, `value` comes back.
    #[inline(always)]
    pub(super) fn arm<P: Pack>(&mut self, value: P, tick: Tick) -> Result<Ref<P::Holder>, P> {
        if self.shared.is_forked() {
            return Err(value);
        }
        let is_task = P::KIND != Kind::Waker;
        let entry = if is_task && self.port_has_reached(tick) {
            self.take_unlinked(tick)
        } else {
            // Back-pressure may pause a caller that schedules a task. A sleep is armed from an
            // event loop, which must never be paused.
            let may_pause_for = if is_task { Some(tick) } else { None };
            self.cache
                .pop_spare()
                .or_else(|| self.restock(may_pause_for))
        };
        let Some(entry) = entry else {
            return Err(value);
        };
        match entry.arm(value, tick) {
            Ok((entry, notify)) => {
                if is_task {
                    self.count(Event::Scheduled);
                }
                self.count_armed(1);
                self.shared.notify(&entry, notify);
                Ok(entry)
            }
            Err((value, released)) => {
                self.shared.dispose(released);
                Err(value)
            }
        }
    }

    /// Whether the set is a port whose turns have reached `tick` already.
    #[inline(always)]
    fn port_has_reached(&self, tick: Tick) -> bool {
        let shared = &self.shared;
        if shared.port().is_none() {
            return false;
        }
        // A port's shards run together, so shard 0 speaks for all of them.
        shared.clock.ticks.start(tick).0 as i64 <= shared.fired_up_to(0).get()
    }

    /// Gets an entry when this thread has no spare. `may_pause_for` is as for [`Self::shard_for`].
    #[inline(never)]
    fn restock(&mut self, may_pause_for: Option<Tick>) -> Option<Ref<Spare>> {
        // An engine that has not started has no spares, so each of its first timers comes here.
        self.shared.start_workers().ok()?;
        let shard = self.shard_for(may_pause_for);
        let entry = self.cache.restock(&self.shared, shard);
        self.route.count_uses(self.cache.stock_up());
        entry
    }

    /// An entry that is in no wheel, for a port's task that is due already.
    ///
    /// A spare that was re-armed in the wheel could be fired by the turn in progress. A task that
    /// kept scheduling itself for right now would then make that turn endless.
    #[inline(never)]
    fn take_unlinked(&mut self, tick: Tick) -> Option<Ref<Spare>> {
        if self.shared.has_reached(Phase::Dropped) {
            return None;
        }
        self.cache.pop_unlinked().or_else(|| {
            let shard = self.shard_for(Some(tick));
            self.cache.allocate(&self.shared, shard)
        })
    }

    /// The shard for a new entry. If the entry is for a task, `may_pause_for` is the task's tick,
    /// and back-pressure may pause this thread first.
    #[inline]
    fn shard_for(&mut self, may_pause_for: Option<Tick>) -> usize {
        let shard = self.home_shard();
        if let Some(tick) = may_pause_for {
            if self.cache.taken >= BACKPRESSURE_STRIDE {
                self.cache.taken = 0;
                self.shared.apply_backpressure(shard, tick);
            }
        }
        shard
    }

    /// The tick that the entry for this thread's next timer is filed for, if it is in a wheel.
    #[inline(always)]
    pub(crate) fn next_spare_is_filed_for(&self) -> Option<Tick> {
        self.cache.peek_spare()?.filed_for()
    }

    /// Takes the kept sleep, if it wakes the same async task as `waker`, and `is_usable` accepts
    /// the time that it is armed for.
    #[inline(always)]
    pub(crate) fn take_kept_sleep(
        &mut self,
        waker: &Waker,
        is_usable: impl FnOnce(i64) -> bool,
    ) -> Option<(KeptSleep, WakerKind)> {
        let kept = self.kept_sleep.as_ref()?;
        let kind = self.task_waker?;
        if kept.entry.has_data_of(waker) && kind.matches(waker) && is_usable(kept.time) {
            Some((self.kept_sleep.take()?, kind))
        } else {
            None
        }
    }

    /// Keeps an ended timer's entry as a spare if it is reusable, and otherwise finishes releasing
    /// it. The entry must be of this context's set.
    #[inline(always)]
    pub(super) fn recycle(&mut self, ended: Ended) {
        match ended {
            Ended::Spare(entry) => self.cache.recycle(&self.shared, entry),
            Ended::Released(released) => self.shared.dispose(released),
        }
    }

    /// Replaces the anchor. The old one becomes an ordinary spare.
    #[inline]
    pub(super) fn set_anchor(&mut self, anchor: Option<Anchor>) {
        if let Some(old) = mem::replace(&mut self.anchor, anchor) {
            self.cache.recycle(&self.shared, old.entry);
        }
    }
}

impl Drop for ThreadContext {
    fn drop(&mut self) {
        // The waker is dropped last, since that runs user code.
        let _waker = match self.kept_sleep.take() {
            Some(kept) => kept.entry.cancel(self),
            None => None,
        };
        self.set_anchor(None);
        self.cache.empty(&self.shared);
        self.repay_credit();
    }
}
