//! When a repeating timer runs.

use std::num::NonZeroU64;
use std::time::Duration;

use fastrand::Rng;

use crate::clock::{Clock, Nanos, Tick};

/// What a fixed-rate repeat or an [`Interval`](crate::Interval) does after falling behind.
///
/// A run counts as missed when it starts more than 5 ms after the engine tick it was due on. With
/// a period of 100 ms, a last run at 0, and nothing until 550 ms:
///
/// | behaviour | at 550 ms | then at |
/// |---|---|---|
/// | `Burst` | five runs | 600 ms |
/// | `Delay` | one run | 650 ms |
/// | `Skip` | one run | 600 ms |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MissedTickBehavior {
    /// Makes up every missed run, as fast as it can.
    #[default]
    Burst,
    /// Runs once, and starts a new grid from then.
    Delay,
    /// Runs once, and returns to the old grid.
    Skip,
}

impl MissedTickBehavior {
    /// The time from one deadline to the next. The run started `behind` after its exact deadline,
    /// and `late` after the start of the tick that it was armed for.
    pub(crate) fn stride(self, period: Nanos, behind: Nanos, late: Nanos) -> Nanos {
        const TOLERANCE: Nanos = Nanos(5_000_000);
        match self {
            Self::Delay if late > TOLERANCE => behind + period,
            Self::Skip if late > TOLERANCE => Nanos(behind.0 - behind.0 % period.0) + period,
            _ => period,
        }
    }
}

/// The plan of a repeating task, for [`Timer::repeat`](crate::Timer::repeat).
///
/// ```
/// use std::time::Duration;
/// use shardwheel::{MissedTickBehavior, Repeat};
///
/// let heartbeat = Repeat::fixed_rate(Duration::from_secs(5))
///     .first_after(Duration::ZERO)
///     .missed(MissedTickBehavior::Skip);
/// assert_ne!(heartbeat, heartbeat.times(3));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "a plan does nothing until it is given to `Timer::repeat`"]
pub struct Repeat {
    period: Duration,
    first: Duration,
    jitter: Duration,
    times: Option<u64>,
    fixed_rate: bool,
    missed: MissedTickBehavior,
}

impl Repeat {
    /// Each run starts one `period` after the previous one *ended*.
    pub const fn fixed_delay(period: Duration) -> Self {
        Self {
            period,
            first: period,
            jitter: Duration::ZERO,
            times: None,
            fixed_rate: false,
            missed: MissedTickBehavior::Burst,
        }
    }

    /// Runs are due one `period` apart, on a grid that never drifts.
    pub const fn fixed_rate(period: Duration) -> Self {
        Self {
            fixed_rate: true,
            ..Self::fixed_delay(period)
        }
    }

    /// The delay before the first run. The default is one period.
    pub const fn first_after(self, delay: Duration) -> Self {
        Self {
            first: delay,
            ..self
        }
    }

    /// Ends the repeat after `runs` runs. By default it goes on until it breaks or is cancelled.
    pub const fn times(self, runs: u64) -> Self {
        Self {
            times: Some(runs),
            ..self
        }
    }

    /// What a fixed-rate repeat does after falling behind. It has no effect on a fixed delay.
    pub const fn missed(self, behavior: MissedTickBehavior) -> Self {
        Self {
            missed: behavior,
            ..self
        }
    }

    /// Postpones each run by a fresh random time from zero to `up_to`, so that repeats which start
    /// together do not stay together.
    ///
    /// A fixed rate counts each draw from its grid, which does not drift. A run that a `reset` has
    /// moved is not postponed. Under manual time the draws are the same each time the program runs.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// // Once between 10 and 12 s, once between 20 and 22 s, and so on.
    /// let health_check =
    ///     shardwheel::Repeat::fixed_rate(Duration::from_secs(10)).jitter(Duration::from_secs(2));
    /// ```
    pub const fn jitter(self, up_to: Duration) -> Self {
        Self {
            jitter: up_to,
            ..self
        }
    }

    /// What makes the plan impossible, if anything does.
    #[inline]
    pub(crate) fn fault(&self) -> Option<&'static str> {
        if self.period.is_zero() {
            Some("its period is 0, and must be positive")
        } else if self.times == Some(0) {
            Some("its `times` is 0, and must be at least 1")
        } else {
            None
        }
    }
}

/// A plan in progress. It has the plan's times in the clock's units, so that no run converts them.
pub(crate) struct Cadence {
    period: Nanos,
    jitter: Nanos,
    /// Absent if there is no limit.
    runs_left: Option<NonZeroU64>,
    fixed_rate: bool,
    missed: MissedTickBehavior,
    /// The exact time of the next run, before jitter.
    due: Nanos,
    /// The tick that the next run was armed for. A run on any other tick was moved by a reset.
    pub(crate) tick: Tick,
    random: Rng,
}

impl Cadence {
    /// `time_after` gives the time that is a delay from now, or a close upper bound.
    #[inline(always)]
    pub(crate) fn start(
        plan: &Repeat,
        clock: &Clock,
        time_after: impl FnOnce(Duration) -> Nanos,
    ) -> Self {
        let due = time_after(plan.first);
        // A seed costs more than all the rest, and only jitter needs one.
        let seed = if plan.jitter.is_zero() {
            0
        } else {
            clock.seed()
        };
        let mut cadence = Self {
            period: Nanos::of(plan.period),
            jitter: Nanos::of(plan.jitter),
            runs_left: plan.times.and_then(NonZeroU64::new),
            fixed_rate: plan.fixed_rate,
            missed: plan.missed,
            due,
            tick: Tick::NEVER,
            random: Rng::with_seed(seed),
        };
        let jitter = cadence.draw_jitter();
        cadence.tick = if jitter == Nanos::ZERO && plan.first.is_zero() {
            // As for a one-shot, a zero delay does not wait for the next tick.
            clock.current_tick()
        } else {
            clock.tick_at(cadence.due + jitter)
        };
        cadence
    }

    #[inline(always)]
    fn draw_jitter(&mut self) -> Nanos {
        if self.jitter == Nanos::ZERO {
            return Nanos::ZERO;
        }
        // Drawing from a copy lets `start` keep the cadence in registers.
        let mut random = self.random.clone();
        let jitter = Nanos(random.u64(..=self.jitter.0));
        self.random = random;
        jitter
    }

    /// Makes the run that came due on `tick`, by calling `run`, which returns whether the task
    /// wants to go on. Returns the next run's tick, or `None` if this was the last run.
    pub(crate) fn run(
        &mut self,
        tick: Tick,
        clock: &Clock,
        run: impl FnOnce() -> bool,
    ) -> Option<Tick> {
        let tick_start = clock.ticks.start(tick);
        let was_reset = tick != self.tick;
        let lateness_matters = self.fixed_rate && self.missed != MissedTickBehavior::Burst;
        // Reading the clock is a large part of a run's cost, and most plans do not need it.
        let started = if was_reset || lateness_matters {
            clock.now()
        } else {
            tick_start
        };
        if was_reset {
            // A reset starts a new grid, whose exact time is not recorded. A reset with no delay
            // was made somewhere inside this tick, so take the time within the tick that is nearest
            // to now.
            self.due = started.clamp(tick_start, tick_start + clock.ticks.length());
        }
        let wants_more = run();
        self.due = if self.fixed_rate {
            let behind = started.since(self.due);
            let late = started.since(tick_start);
            self.due + self.missed.stride(self.period, behind, late)
        } else {
            clock.now() + self.period
        };
        // Jitter longer than the period can draw a time before this run's. Waiting for this run
        // must not count as falling behind, which would move the grid.
        self.tick = clock.ticks.ceil(self.due + self.draw_jitter()).max(tick);
        if let Some(runs_left) = self.runs_left {
            if runs_left.get() == 1 {
                return None;
            }
            self.runs_left = NonZeroU64::new(runs_left.get() - 1);
        }
        if wants_more { Some(self.tick) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::MissedTickBehavior::{Burst, Delay, Skip};
    use super::*;

    const MS: u64 = 1_000_000;
    const PERIOD: Duration = Duration::from_millis(100);

    /// The tick after a first run that was due at 100 ms, starts at `start` and takes `length`.
    fn next(plan: Repeat, start: u64, length: u64) -> Option<u64> {
        let clock = Clock::manual(Duration::from_millis(1));
        let mut cadence = Cadence::start(&plan, &clock, Nanos::of);
        clock.advance_to(Nanos(start));
        cadence
            .run(Tick(100), &clock, || {
                clock.advance_to(Nanos(start + length));
                true
            })
            .map(|tick| tick.0)
    }

    #[test]
    fn missed_runs_follow_the_policy() {
        let after = |start| {
            [Burst, Delay, Skip]
                .map(|policy| next(Repeat::fixed_rate(PERIOD).missed(policy), start, 7 * MS))
        };
        assert_eq!(after(550 * MS), [200, 650, 600].map(Some));
        assert_eq!(after(105 * MS), [200, 200, 200].map(Some));
        assert_eq!(after(105 * MS + 1), [200, 206, 200].map(Some));
    }

    #[test]
    fn a_fixed_delay_counts_from_the_end_of_the_run() {
        assert_eq!(
            next(Repeat::fixed_delay(PERIOD), 110 * MS, 30 * MS),
            Some(240)
        );
        assert_eq!(
            next(Repeat::fixed_delay(PERIOD).times(1), 110 * MS, 0),
            None
        );
    }
}
