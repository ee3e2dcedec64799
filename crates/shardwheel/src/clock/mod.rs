//! An engine's time: integer nanoseconds since its start, real or manual.

mod estimate;
mod ticks;
mod units;

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

pub(crate) use estimate::Estimate;
pub(crate) use ticks::Ticks;
pub(crate) use units::{Nanos, Tick};

use crate::os;
use crate::sync::{Gauge, Relaxed};

#[repr(C)]
pub(crate) struct Clock {
    pub(crate) ticks: Ticks,
    source: Source,
    /// How many seeds for jitter a manual clock has handed out.
    seeds: Gauge,
}

enum Source {
    System {
        has_counter: bool,
    },
    /// Only `advance` writes these. Whoever sees a timer fire sees its time too, because the time
    /// is stored before the entry's word is released.
    Manual {
        now: Gauge,
        /// The first tick that a new deadline may have.
        first_open_tick: Gauge,
    },
    /// Someone else's manual clock, such as a paused tokio runtime's.
    Following(Box<dyn Fn() -> Instant + Send + Sync>),
}

/// The times that round up to one tick. A thread's successive deadlines mostly share theirs.
///
/// Looking it up leaves only a comparison that depends on the clock's reading. The processor
/// predicts that, and so can go on to arm the timer while it is still reading the counter.
#[derive(Default)]
pub(crate) struct RecentTick {
    tick: Tick,
    start: u64,
    /// How far before `start` the times reach. Zero matches nothing.
    reach: u64,
}

impl Clock {
    pub(crate) fn system(tick: Duration) -> Self {
        let has_counter = os::counter_is_trusted();
        Self::new(tick, Source::System { has_counter })
    }

    pub(crate) fn manual(tick: Duration) -> Self {
        let (now, first_open_tick) = (Gauge::new(0), Gauge::new(0));
        Self::new(
            tick,
            Source::Manual {
                now,
                first_open_tick,
            },
        )
    }

    pub(crate) fn following(tick: Duration, now: Box<dyn Fn() -> Instant + Send + Sync>) -> Self {
        Self::new(tick, Source::Following(now))
    }

    fn new(tick: Duration, source: Source) -> Self {
        let origin = match &source {
            Source::Following(now) => now(),
            _ => Instant::now(),
        };
        Self {
            ticks: Ticks::new(origin, tick),
            source,
            seeds: Gauge::new(0),
        }
    }

    /// Whether time moves only when someone moves it.
    #[inline]
    pub(crate) fn is_manual(&self) -> bool {
        !matches!(self.source, Source::System { .. })
    }

    pub(crate) fn is_following(&self) -> bool {
        matches!(self.source, Source::Following(_))
    }

    /// A new seed for jitter. A manual clock gives the same series each time the program runs.
    pub(crate) fn seed(&self) -> u64 {
        match &self.source {
            // The instant tells apart the children of a `fork`, which share the random state.
            Source::System { .. } => RandomState::new().hash_one(Instant::now()),
            _ => self.seeds.fetch_add(1, Relaxed),
        }
    }

    /// The precise time.
    pub(crate) fn now(&self) -> Nanos {
        match &self.source {
            Source::System { .. } => self.ticks.time_of(Instant::now()),
            Source::Following(now) => self.ticks.time_of(now()),
            Source::Manual { now, .. } => Nanos(now.load(Relaxed)),
        }
    }

    /// The precise time, as an instant.
    #[inline]
    pub(crate) fn instant(&self) -> Instant {
        match &self.source {
            Source::System { .. } => Instant::now(),
            Source::Following(now) => now(),
            Source::Manual { now, .. } => self.ticks.instant(Nanos(now.load(Relaxed))),
        }
    }

    /// A time that is not before the precise one, and at most 11 µs after it.
    #[inline(always)]
    pub(crate) fn upper_bound(&self, estimate: &mut Estimate) -> Nanos {
        let bound = estimate.tight_bound(os::cycles);
        bound.unwrap_or_else(|| self.refresh(estimate))
    }

    /// Whether time `at` has come. The answer is exact, and cheap unless `at` is close.
    #[inline(always)]
    pub(crate) fn has_come(&self, at: Nanos, estimate: &mut Estimate) -> bool {
        !self.is_surely_before(at, estimate) && at <= self.refresh(estimate)
    }

    /// Whether one cheap reading shows that time `at` is still to come.
    #[inline(always)]
    pub(crate) fn is_surely_before(&self, at: Nanos, estimate: &mut Estimate) -> bool {
        estimate.loose_bound(os::cycles).is_some_and(|it| it < at)
    }

    #[inline(never)]
    fn refresh(&self, estimate: &mut Estimate) -> Nanos {
        match self.source {
            Source::System { has_counter: true } => estimate.refresh(
                os::cycles,
                || self.ticks.time_of(Instant::now()),
                || os::unslewed_time().map(Nanos::of),
            ),
            _ => self.now(),
        }
    }

    /// The tick on which a timer for time `at` is due.
    #[inline]
    pub(crate) fn tick_at(&self, at: Nanos) -> Tick {
        self.open(self.ticks.ceil(at))
    }

    /// As [`Self::tick_at`], and quicker if it is the same tick as last time.
    #[inline(always)]
    pub(crate) fn tick_like(&self, at: Nanos, recent: &mut RecentTick) -> Tick {
        if recent.start.wrapping_sub(at.0) < recent.reach {
            return recent.tick;
        }
        let tick = self.tick_at(at);
        // A manual clock's answer also depends on whether tasks are running.
        if tick != Tick::NEVER && !self.is_manual() {
            let Nanos(reach) = self.ticks.length();
            *recent = RecentTick {
                tick,
                start: tick.0 * reach,
                reach,
            };
        }
        tick
    }

    /// The tick on which a timer for right now is due.
    #[inline(never)]
    pub(crate) fn current_tick(&self) -> Tick {
        self.open(self.ticks.floor(self.now()))
    }

    #[inline]
    fn open(&self, tick: Tick) -> Tick {
        match &self.source {
            Source::System { .. } | Source::Following(_) => tick,
            Source::Manual {
                first_open_tick, ..
            } => tick.max(Tick(first_open_tick.load(Relaxed))),
        }
    }

    /// Moves a manual clock forwards to time `at`.
    #[inline]
    pub(crate) fn advance_to(&self, at: Nanos) {
        if let Source::Manual { now, .. } = &self.source {
            now.fetch_max(at.0, Relaxed);
        }
    }

    /// Runs `tasks`, during which a manual clock puts deadlines for right now on the next tick.
    ///
    /// `tasks` must not unwind.
    pub(crate) fn with_tick_closed<R>(&self, tasks: impl FnOnce() -> R) -> R {
        let Source::Manual {
            first_open_tick, ..
        } = &self.source
        else {
            return tasks();
        };
        first_open_tick.store(self.ticks.ceil(self.now() + Nanos(1)).0, Relaxed);
        let result = tasks();
        first_open_tick.store(0, Relaxed);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_tick_serves_only_its_own_times() {
        const HORIZON: u64 = Nanos::HORIZON.0;
        let clock = Clock::system(Duration::from_nanos(10));
        let mut recent = RecentTick::default();
        let far = [HORIZON, HORIZON + 1, HORIZON + 2, HORIZON];
        for at in (0..35).chain((0..35).rev()).chain(far).map(Nanos) {
            assert_eq!(
                clock.tick_like(at, &mut recent),
                clock.ticks.ceil(at),
                "{at:?}"
            );
        }
    }
}
