//! An engine's time: integer nanoseconds since its start, real or manual.
//!
//! | module | job |
//! |---|---|
//! | `units` | [`Nanos`] and [`Tick`] |
//! | `ticks` | converting between those and instants |
//! | `estimate` | the cheap upper bound on the time, from the processor's counter |

mod estimate;
mod ticks;
mod units;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use estimate::Estimate;
pub(crate) use ticks::Ticks;
pub(crate) use units::{Nanos, Tick};

use crate::os;
use crate::sync::{Gauge, Relaxed};

/// A source of time, and the grid of ticks that deadlines are rounded to. Clones keep the same
/// time.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct Clock {
    pub(crate) ticks: Ticks,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// The system's monotonic clock.
    System {
        /// Whether that clock runs on the processor's counter, so that an [`Estimate`] can be used.
        has_counter: bool,
    },
    /// A manual engine's clock.
    Manual(Arc<Manual>),
    /// An async runtime's own clock, which a test may pause.
    Following(Arc<dyn Fn() -> Instant + Send + Sync>),
}

/// A clock that only `ManualEngine::advance` moves.
///
/// Relaxed accesses are enough. The time is stored before the due entries' words are released, so
/// a thread that sees a timer fire also sees the time at which it fired.
#[derive(Default)]
struct Manual {
    now: Gauge,
    /// The first tick that a new deadline may have. It is zero except in `with_tick_closed`.
    first_open_tick: Gauge,
    /// How many seeds for jitter it has handed out.
    seeds: Gauge,
}

impl Clock {
    pub(crate) fn system(tick: Duration) -> Self {
        let has_counter = os::counter_is_trusted();
        Self::new(tick, Source::System { has_counter })
    }

    pub(crate) fn manual(tick: Duration) -> Self {
        Self::new(tick, Source::Manual(Arc::default()))
    }

    fn new(tick: Duration, source: Source) -> Self {
        let ticks = Ticks::new(Instant::now(), tick);
        Self { ticks, source }
    }

    /// A clock that follows an async runtime's, which `now` reads.
    pub(crate) fn following(
        ticks: Ticks,
        now: impl Fn() -> Instant + Send + Sync + 'static,
    ) -> Self {
        let source = Source::Following(Arc::new(now));
        Self { ticks, source }
    }

    /// The same time, on another grid of ticks.
    pub(crate) fn with_ticks(&self, ticks: Ticks) -> Self {
        let source = self.source.clone();
        Self { ticks, source }
    }

    #[inline]
    pub(crate) fn is_system(&self) -> bool {
        matches!(self.source, Source::System { .. })
    }

    #[inline]
    pub(crate) fn is_manual(&self) -> bool {
        matches!(self.source, Source::Manual(_))
    }

    pub(crate) fn is_following(&self) -> bool {
        matches!(self.source, Source::Following(_))
    }

    /// Whether a test moves the time, so that nothing is ever late.
    ///
    /// A runtime does not say whether its clock has been paused. But a clock that never was gives
    /// the real time, so its reading falls between two readings of the system's.
    pub(crate) fn is_exact(&self) -> bool {
        let Source::Following(now) = &self.source else {
            return self.is_manual();
        };
        let before = Instant::now();
        let now = now();
        !(before..=Instant::now()).contains(&now)
    }

    /// A new seed for jitter. A manual clock gives the same series each time the program runs.
    pub(crate) fn seed(&self) -> u64 {
        match &self.source {
            Source::Manual(manual) => manual.seeds.fetch_add(1, Relaxed),
            // The instant tells apart the children of a `fork`, which share the random state.
            _ => RandomState::new().hash_one(Instant::now()),
        }
    }

    /// The precise time.
    pub(crate) fn now(&self) -> Nanos {
        match &self.source {
            Source::System { .. } => self.ticks.time_of(Instant::now()),
            Source::Following(now) => self.ticks.time_of(now()),
            Source::Manual(manual) => Nanos(manual.now.load(Relaxed)),
        }
    }

    /// The precise time, as an instant.
    #[inline]
    pub(crate) fn instant(&self) -> Instant {
        match &self.source {
            Source::System { .. } => Instant::now(),
            Source::Following(now) => now(),
            Source::Manual(_) => self.ticks.instant(self.now()),
        }
    }

    /// A time that is not before the precise one, and at most 11 µs after it.
    #[inline(always)]
    pub(crate) fn upper_bound(&self, estimate: &mut Estimate) -> Nanos {
        let bound = estimate.tight_bound(os::cycles);
        bound.unwrap_or_else(|| self.refresh(estimate))
    }

    /// A time that is not before `delay` from now. It is at most 11 µs too late. For a delay of a
    /// second or more, it may instead be up to a quarter of a tick too late.
    #[inline(always)]
    pub(crate) fn time_after(&self, delay: Duration, estimate: &mut Estimate) -> Nanos {
        let is_long = delay.as_secs() != 0;
        let bound = estimate.bound(os::cycles, is_long);
        let mut now = bound.unwrap_or_else(|| self.refresh(estimate));
        if is_long {
            now = estimate.keep_rising(now);
        }
        now + Nanos::of(delay)
    }

    /// Whether time `at` has come. The answer is exact, and cheap unless `at` is close.
    #[inline(always)]
    pub(crate) fn has_come(&self, at: Nanos, estimate: &mut Estimate) -> bool {
        !self.is_surely_before(at, estimate) && at <= self.refresh(estimate)
    }

    /// Whether one cheap reading shows that time `at` is still to come.
    #[inline(always)]
    fn is_surely_before(&self, at: Nanos, estimate: &mut Estimate) -> bool {
        estimate
            .loose_bound(os::cycles)
            .is_some_and(|bound| bound < at)
    }

    /// The precise time. It also becomes the base of `estimate`, where the counter can be used.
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
        self.first_open(self.ticks.ceil(at))
    }

    /// The tick on which a timer for right now is due.
    #[inline(never)]
    pub(crate) fn current_tick(&self) -> Tick {
        self.first_open(self.ticks.floor(self.now()))
    }

    /// `tick`, or the next tick if a manual clock has closed that one.
    #[inline]
    fn first_open(&self, tick: Tick) -> Tick {
        match &self.source {
            Source::System { .. } | Source::Following(_) => tick,
            Source::Manual(manual) => tick.max(Tick(manual.first_open_tick.load(Relaxed))),
        }
    }

    /// Moves a manual clock forwards to time `at`.
    #[inline]
    pub(crate) fn advance_to(&self, at: Nanos) {
        if let Source::Manual(manual) = &self.source {
            manual.now.fetch_max(at.0, Relaxed);
        }
    }

    /// Runs `tasks`, during which a manual clock puts deadlines for right now on the next tick.
    /// Otherwise a task that keeps scheduling itself with no delay would never let `advance` end.
    ///
    /// `tasks` must not unwind, or the tick would stay closed.
    pub(crate) fn with_tick_closed<R>(&self, tasks: impl FnOnce() -> R) -> R {
        let Source::Manual(manual) = &self.source else {
            return tasks();
        };
        let first_open_tick = &manual.first_open_tick;
        first_open_tick.store(self.ticks.ceil(self.now() + Nanos(1)).0, Relaxed);
        let result = tasks();
        first_open_tick.store(0, Relaxed);
        result
    }
}
