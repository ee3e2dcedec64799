//! An engine's time: integer nanoseconds since its start, real or manual.

mod estimate;
mod ticks;

use std::time::{Duration, Instant};

pub(crate) use estimate::Estimate;
pub(crate) use ticks::{HORIZON, NEVER, Ticks, nanos};

use crate::os;
use crate::sync::{Gauge, Relaxed};

pub(crate) struct Clock {
    pub(crate) ticks: Ticks,
    source: Source,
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
}

/// The times that round up to one tick. A thread's successive deadlines mostly share theirs.
#[derive(Default)]
pub(crate) struct RecentTick {
    tick: u64,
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

    fn new(tick: Duration, source: Source) -> Self {
        let ticks = Ticks::new(Instant::now(), tick);
        Self { ticks, source }
    }

    pub(crate) fn is_manual(&self) -> bool {
        matches!(self.source, Source::Manual { .. })
    }

    /// The precise time.
    pub(crate) fn now(&self) -> u64 {
        match &self.source {
            Source::System { .. } => self.ticks.time_of(Instant::now()),
            Source::Manual { now, .. } => now.load(Relaxed),
        }
    }

    /// The precise time, as an instant.
    #[inline]
    pub(crate) fn instant(&self) -> Instant {
        match &self.source {
            Source::System { .. } => Instant::now(),
            Source::Manual { now, .. } => self.ticks.instant(now.load(Relaxed)),
        }
    }

    /// A time that is not before the precise one. `on_refresh` is called unless the last precise
    /// reading was only microseconds ago.
    #[inline(always)]
    pub(crate) fn upper_bound(&self, estimate: &mut Estimate, on_refresh: impl FnOnce()) -> u64 {
        estimate.extrapolate(os::cycles).unwrap_or_else(|| {
            on_refresh();
            self.refresh(estimate)
        })
    }

    #[cold]
    fn refresh(&self, estimate: &mut Estimate) -> u64 {
        match self.source {
            Source::System { has_counter: true } => estimate.refresh(os::cycles, || self.now()),
            _ => self.now(),
        }
    }

    /// The tick on which a timer for time `at` is due.
    #[inline]
    pub(crate) fn tick_at(&self, at: u64) -> u64 {
        self.open(self.ticks.ceil(at))
    }

    /// As [`Self::tick_at`], and quicker if it is the same tick as last time.
    #[inline(always)]
    pub(crate) fn tick_near(&self, at: u64, recent: &mut RecentTick) -> u64 {
        if recent.start.wrapping_sub(at) >= recent.reach {
            recent.tick = self.tick_at(at);
            recent.start = recent.tick.wrapping_mul(self.ticks.length());
            // A manual clock's answer also depends on whether tasks are running.
            let is_stable = recent.tick != NEVER && !self.is_manual();
            recent.reach = if is_stable { self.ticks.length() } else { 0 };
        }
        recent.tick
    }

    /// The tick on which a timer for right now is due.
    #[inline(never)]
    pub(crate) fn current_tick(&self) -> u64 {
        self.open(self.ticks.floor(self.now()))
    }

    #[inline]
    fn open(&self, tick: u64) -> u64 {
        match &self.source {
            Source::System { .. } => tick,
            Source::Manual {
                first_open_tick, ..
            } => tick.max(first_open_tick.load(Relaxed)),
        }
    }

    /// Moves a manual clock forwards to time `at`.
    #[inline]
    pub(crate) fn advance_to(&self, at: u64) {
        if let Source::Manual { now, .. } = &self.source {
            now.fetch_max(at, Relaxed);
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
        first_open_tick.store(self.ticks.ceil(self.now() + 1), Relaxed);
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
        let (clock, mut recent) = (
            Clock::system(Duration::from_nanos(10)),
            RecentTick::default(),
        );
        let times =
            (0..35)
                .chain((0..35).rev())
                .chain([HORIZON, HORIZON + 1, HORIZON + 2, HORIZON]);
        for at in times {
            assert_eq!(
                clock.tick_near(at, &mut recent),
                clock.ticks.ceil(at),
                "{at}"
            );
        }
    }
}
