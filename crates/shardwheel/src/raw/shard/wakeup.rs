//! The wake-up protocol: when a runner will next look at its inbox, and how to make that sooner.
//!
//! A shard's *runner* is its worker, or its port's owner. It publishes a *promise* in one word: "I will
//! begin a new pass by this tick". It may add "and within one period of maintenance". A
//! producer whose news can wait that long need do nothing, and so most make no system call.
//!
//! A runner goes round these steps:
//!
//! 1. [`Wakeup::begin_pass`]: withdraw the promise, set `AWAKE`, and fence.
//! 2. Take the inbox, and work.
//! 3. [`Wakeup::promise`]: clear `AWAKE`, and promise the earlier of its own plan and whatever
//!    producers have asked for since step 1.
//! 4. Park until then.
//!
//! A producer pushes its entry, fences, and reads the word ([`Wakeup::must_unpark`]). The two fences are
//! in some order.
//!
//! - **The producer's fence is first.** Step 2 of that pass sees the entry.
//! - **The runner's fence is first.** The producer reads the word from step 1, or a later one.
//!   If that promise is good enough, it is done. If not and the runner is awake, it improves the
//!   promise with a compare-and-swap, which step 3 either takes in or causes to fail. If the runner
//!   is asleep, it unparks it.
//!
//! No producer relies on another having finished anything, so one that is frozen half-way delays
//! only its own timer. [`Parker`] keeps that true of the unparking too.

use crate::clock::{Nanos, Tick, Ticks};
use crate::sync::{
    Acquire, AtomicBool, AtomicU64, ParkToken, Parker, Relaxed, Release, SeqCst, fence_after_rmw,
};

/// The time between rounds. A page is freed at most five rounds after its last entry leaves a
/// thread's cache, unless there are so many that a round takes longer.
pub(crate) const MAINTENANCE_PERIOD: Nanos = Nanos(100_000_000);

const AWAKE: u64 = 1;
const MAINTENANCE: u64 = 2;
const TICK_SHIFT: u32 = 2;
const NO_TICK: u64 = u64::MAX << TICK_SHIFT;

/// How soon a producer needs the runner to begin a pass. Each includes those below it.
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
    /// `word`'s promise and this one together, with `AWAKE` clear.
    #[inline]
    fn merge(self, word: u64) -> u64 {
        let tick = self.tick.map_or(NO_TICK, |tick| tick.0 << TICK_SHIFT);
        let maintenance = if self.maintenance { MAINTENANCE } else { 0 };
        tick.min(word & NO_TICK) | maintenance | word & MAINTENANCE
    }
}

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

/// The producer's side. It has just published its news by a read-modify-write.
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
            let better = wanted.merge(word) | AWAKE;
            match self
                .word
                .compare_exchange_weak(word, better, Relaxed, Acquire)
            {
                Ok(_) => break,
                Err(changed) => word = changed,
            }
        }
        false
    }

    /// Notes that a page has become empty, or that the shard's cache no longer is. An alert must
    /// follow.
    pub(in crate::raw) fn request_maintenance(&self) {
        // Releases the page's state or the cache to `take_maintenance_request`. Loom cannot see
        // why it is `SeqCst`: a weaker swap whose result is unused may be compiled to a plain
        // store, which is not the barrier that `fence_after_rmw` takes it for.
        self.wants_maintenance.swap(true, SeqCst);
    }
}

/// The runner's side.
impl Wakeup {
    pub(in crate::raw) fn begin_pass(&self) {
        // Loom cannot see why this is `SeqCst`: see `request_maintenance`.
        self.word.swap(NO_TICK | AWAKE, SeqCst);
        fence_after_rmw();
    }

    /// Whether there has been a request since the last call.
    pub(in crate::raw) fn take_maintenance_request(&self) -> bool {
        self.wants_maintenance.load(Relaxed) && self.wants_maintenance.swap(false, Acquire)
    }

    /// Announces that the runner is about to park, and returns the promise that it must now keep.
    fn promise(&self, plan: WakeBy) -> (WakeBy, ParkToken) {
        let token = self.parker.prepare_park();
        let (Ok(old) | Err(old)) = self
            .word
            .fetch_update(Release, Relaxed, |old| Some(plan.merge(old)));
        let word = plan.merge(old);
        let promise = WakeBy {
            tick: (word & NO_TICK != NO_TICK).then_some(Tick(word >> TICK_SHIFT)),
            maintenance: word & MAINTENANCE != 0,
        };
        (promise, token)
    }
}

/// A wait that a runner has announced, and must now take.
#[derive(Clone, Copy)]
pub(crate) struct Park {
    pub(in crate::raw) token: ParkToken,
    /// When it must end, if nobody unparks the runner. That may have passed.
    pub(crate) until: Option<Nanos>,
}

/// Decides how long a runner parks for.
#[derive(Default)]
pub(in crate::raw) struct ParkPlanner {
    last_mail: Option<Nanos>,
    /// Until this time the runner comes by for mail unasked, which spares producers a system call.
    expects_mail_until: Nanos,
}

impl ParkPlanner {
    /// Notes a pass that found mail. Two close together suggest that more will follow.
    pub(in crate::raw) fn had_mail(&mut self, now: Nanos) {
        let is_recent = |last| now < last + MAINTENANCE_PERIOD + MAINTENANCE_PERIOD;
        if self.last_mail.replace(now).is_some_and(is_recent) {
            self.expects_mail_until = now + MAINTENANCE_PERIOD;
        }
    }

    /// Makes the runner's promise.
    ///
    /// Unless it `keeps_rounds`, it grants every request for maintenance in advance, and does that
    /// work only when it runs anyway. A clock that jumps to each alarm must not be given one.
    pub(in crate::raw) fn plan(
        &self,
        wakeup: &Wakeup,
        ticks: &Ticks,
        now: Nanos,
        (next_tick, next_round): (Option<Tick>, Option<Nanos>),
        keeps_rounds: bool,
    ) -> Park {
        let (promise, token) = wakeup.promise(WakeBy {
            tick: next_tick,
            maintenance: !keeps_rounds || next_round.is_some() || now < self.expects_mail_until,
        });
        let for_tick = promise.tick.map(|tick| ticks.start(tick));
        let for_maintenance = (promise.maintenance && keeps_rounds)
            .then(|| next_round.unwrap_or(now + MAINTENANCE_PERIOD));
        let until = for_tick.into_iter().chain(for_maintenance).min();
        Park { token, until }
    }
}
