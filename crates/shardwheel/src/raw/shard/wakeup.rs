//! The wake-up protocol: when a runner will next take its inbox, and how to make that sooner.
//!
//! A shard's *runner* is its worker, or its port's owner. The runner publishes a *promise* in one
//! word: "I will begin a new pass by this tick". It may add "and within one maintenance period".
//! (Here a port's turn counts as a pass.) A caller whose entry can wait that long need do nothing,
//! so most callers make no system call. Any other caller *alerts* the runner.
//!
//! A runner repeats these steps:
//!
//! 1. [`Wakeup::begin_pass`]: withdraw the promise, set `AWAKE`, and fence.
//! 2. Take the inbox, and work.
//! 3. [`Wakeup::promise`]: clear `AWAKE`, and promise the earlier of its own plan and whatever
//!    callers have asked for since step 1.
//! 4. Park until then.
//!
//! A caller pushes its entry, fences, and reads the word ([`Wakeup::must_unpark`]). The two fences
//! are in some order.
//!
//! - **The caller's fence is first.** Step 2 of that pass sees the entry.
//! - **The runner's fence is first.** The caller reads the word from step 1, or a later one. If
//!   that promise is soon enough, the caller is done. If not, and the runner is awake, the caller
//!   brings the promise forward with a compare-and-swap. Either step 3 then includes the change, or
//!   step 3 came first and the compare-and-swap fails. If the runner is asleep, the caller unparks
//!   it.
//!
//! No caller relies on another having finished anything, so one that is frozen half-way delays only
//! its own timer. [`Parker`] keeps that true of the unparking too.

use crate::clock::{Nanos, Tick, Ticks};
use crate::sync::{
    Acquire, AtomicBool, AtomicU64, ParkToken, Parker, Relaxed, Release, SeqCst, fence_after_rmw,
};

/// How often a driver does maintenance. A page is freed at most five periods after its last entry
/// leaves a thread's cache, unless there are so many pages that maintenance outlasts a period.
pub(crate) const MAINTENANCE_PERIOD: Nanos = Nanos(100_000_000);

/// The runner is between steps 1 and 3, so a caller may change the promise without unparking it.
const AWAKE: u64 = 1;
/// The promise includes a pass within one maintenance period.
const MAINTENANCE: u64 = 2;
/// The promised tick is in the bits above the two flags.
const TICK_SHIFT: u32 = 2;
/// No tick is promised. It is also the mask of the tick's bits.
const NO_TICK: u64 = u64::MAX << TICK_SHIFT;

/// How soon a caller needs the runner to begin a pass. `Now` and `By` also ask for `Soon`.
#[derive(Clone, Copy)]
pub(in crate::raw) enum Urgency {
    Now,
    By(Tick),
    /// Within one period of maintenance.
    Soon,
}

/// When a runner will begin its next pass.
#[derive(Clone, Copy)]
struct WakeBy {
    tick: Option<Tick>,
    /// It will also do so within one period of maintenance.
    maintenance: bool,
}

impl WakeBy {
    /// The word for a promise that satisfies both `word` and `self`. Its `AWAKE` is clear.
    #[inline]
    fn merge(self, word: u64) -> u64 {
        let tick = self.tick.map_or(NO_TICK, |tick| tick.0 << TICK_SHIFT);
        let maintenance = if self.maintenance { MAINTENANCE } else { 0 };
        tick.min(word & NO_TICK) | maintenance | word & MAINTENANCE
    }
}

/// One runner's promise, and the means to wake that runner.
pub(in crate::raw) struct Wakeup {
    word: AtomicU64,
    pub(in crate::raw) parker: Parker,
    wants_maintenance: AtomicBool,
}

impl Default for Wakeup {
    fn default() -> Self {
        Self {
            word: AtomicU64::new(NO_TICK | AWAKE),
            parker: Parker::default(),
            wants_maintenance: AtomicBool::new(false),
        }
    }
}

/// The caller's side. The caller has just published its entry or request by a read-modify-write.
impl Wakeup {
    /// Whether the runner must be unparked, for it to begin a pass in time.
    #[inline]
    pub(in crate::raw) fn must_unpark(&self, urgency: Urgency) -> bool {
        fence_after_rmw();
        let wanted = WakeBy {
            tick: match urgency {
                Urgency::Now => Some(Tick(0)),
                Urgency::By(tick) => Some(tick),
                Urgency::Soon => None,
            },
            maintenance: true,
        };
        // Acquires the parker's preparation from `promise`.
        let mut word = self.word.load(Acquire);
        while wanted.merge(word) != word & !AWAKE {
            if word & AWAKE == 0 {
                return true;
            }
            let sooner = wanted.merge(word) | AWAKE;
            match self
                .word
                .compare_exchange_weak(word, sooner, Relaxed, Acquire)
            {
                Ok(_) => break,
                Err(changed) => word = changed,
            }
        }
        false
    }

    /// Notes that there is memory to free: a page has become empty, or the shard's cache has got
    /// spares. An alert must follow.
    pub(in crate::raw) fn request_maintenance(&self) {
        // Releases the page's state or the cache to `take_maintenance_request`. Loom cannot see
        // why it is `SeqCst`: a weaker swap whose result is unused may be compiled to a plain
        // store, which is not the barrier that `fence_after_rmw` takes it for.
        self.wants_maintenance.swap(true, SeqCst);
    }
}

/// The runner's side.
impl Wakeup {
    /// Step 1.
    pub(in crate::raw) fn begin_pass(&self) {
        // Loom cannot see why this is `SeqCst`: see `request_maintenance`.
        self.word.swap(NO_TICK | AWAKE, SeqCst);
        fence_after_rmw();
    }

    /// Whether there has been a request since the last call.
    pub(in crate::raw) fn take_maintenance_request(&self) -> bool {
        self.wants_maintenance.load(Relaxed) && self.wants_maintenance.swap(false, Acquire)
    }

    /// Step 3. Announces that the runner is about to park, and returns the promise that it must now
    /// keep.
    fn promise(&self, plan: WakeBy) -> (WakeBy, ParkToken) {
        let token = self.parker.prepare_park();
        let (Ok(old) | Err(old)) = self
            .word
            .fetch_update(Release, Relaxed, |old| Some(plan.merge(old)));
        let word = plan.merge(old);
        let promise = WakeBy {
            tick: if word & NO_TICK != NO_TICK {
                Some(Tick(word >> TICK_SHIFT))
            } else {
                None
            },
            maintenance: word & MAINTENANCE != 0,
        };
        (promise, token)
    }
}

/// A wait that a runner has announced, and must now take.
#[derive(Clone, Copy)]
pub(crate) struct Park {
    pub(in crate::raw) token: ParkToken,
    /// When the wait must end, if nobody unparks the runner. The time may have passed already.
    pub(crate) until: Option<Nanos>,
}

/// When a driver next has work of its own, with nothing new in its inbox.
#[derive(Clone, Copy, Default)]
pub(in crate::raw) struct NextWork {
    /// The next tick on which the wheel has entries to fire or to cascade.
    pub(in crate::raw) tick: Option<Tick>,
    pub(in crate::raw) maintenance: Option<Nanos>,
}

impl NextWork {
    /// The next work of two drivers that have one runner.
    pub(in crate::raw) fn earliest(self, other: Self) -> Self {
        Self {
            tick: self.tick.into_iter().chain(other.tick).min(),
            maintenance: self.maintenance.into_iter().chain(other.maintenance).min(),
        }
    }
}

/// Decides how long a runner parks for.
#[derive(Default)]
pub(in crate::raw) struct ParkPlanner {
    /// When a pass last found entries in the inbox.
    last_arrival: Option<Nanos>,
    /// Until this time the runner promises a pass in each maintenance period without being
    /// asked, which saves callers the system call that would unpark it.
    expects_arrivals_until: Nanos,
}

impl ParkPlanner {
    /// Notes a pass that found entries in the inbox. Two such passes close together suggest that
    /// more entries will follow.
    pub(in crate::raw) fn note_arrivals(&mut self, now: Nanos) {
        let previous = self.last_arrival.replace(now);
        if previous.is_some_and(|last| now < last + MAINTENANCE_PERIOD + MAINTENANCE_PERIOD) {
            self.expects_arrivals_until = now + MAINTENANCE_PERIOD;
        }
    }

    /// Makes the runner's promise, and returns the wait that keeps it.
    ///
    /// On a paused or manual clock `wakes_for_maintenance` is false, since the clock would jump to
    /// such a wake-up. The runner then always promises maintenance, so that no caller wakes it to
    /// ask, but does the work only when it runs anyway.
    pub(in crate::raw) fn plan(
        &self,
        wakeup: &Wakeup,
        ticks: &Ticks,
        now: Nanos,
        next: NextWork,
        wakes_for_maintenance: bool,
    ) -> Park {
        let expects_arrivals = now < self.expects_arrivals_until;
        let (promise, token) = wakeup.promise(WakeBy {
            tick: next.tick,
            maintenance: !wakes_for_maintenance || next.maintenance.is_some() || expects_arrivals,
        });
        let for_tick = promise.tick.map(|tick| ticks.start(tick));
        let for_maintenance = if promise.maintenance && wakes_for_maintenance {
            Some(next.maintenance.unwrap_or(now + MAINTENANCE_PERIOD))
        } else {
            None
        };
        let until = for_tick.into_iter().chain(for_maintenance).min();
        Park { token, until }
    }
}
