//! When a repeating timer runs.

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
    /// The time from one deadline to the next, for a run that starts `behind` its deadline and
    /// `late` after its tick.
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
    pub(crate) fn fault(&self) -> Option<&'static str> {
        if self.period.is_zero() {
            Some("its period is 0, and must be positive")
        } else {
            (self.times == Some(0)).then_some("its `times` is 0, and must be at least 1")
        }
    }
}

/// A plan in progress.
pub(crate) struct Cadence {
    plan: Repeat,
    /// The exact time of the next run before jitter, and the tick that it was armed for.
    due: Nanos,
    pub(crate) tick: Tick,
    /// Absent if the plan has no jitter.
    random: Option<Rng>,
}

impl Cadence {
    pub(crate) fn start(plan: Repeat, clock: &Clock) -> Self {
        let mut cadence = Self {
            plan,
            due: clock.now() + Nanos::of(plan.first),
            tick: Tick::NEVER,
            random: (!plan.jitter.is_zero()).then(|| Rng::with_seed(clock.seed())),
        };
        cadence.tick = match cadence.draw_jitter() {
            Nanos::ZERO if plan.first.is_zero() => clock.current_tick(),
            jitter => clock.tick_at(cadence.due + jitter),
        };
        cadence
    }

    fn draw_jitter(&mut self) -> Nanos {
        let Nanos(most) = Nanos::of(self.plan.jitter);
        Nanos(self.random.as_mut().map_or(0, |it| it.u64(..=most)))
    }

    /// Makes the run that came due on `tick`. Returns the next run's tick, if there is a next:
    /// `run` says whether it wants one.
    pub(crate) fn run(
        &mut self,
        tick: Tick,
        clock: &Clock,
        run: impl FnOnce() -> bool,
    ) -> Option<Tick> {
        let tick_start = clock.ticks.start(tick);
        let started = clock.now();
        if tick != self.tick {
            // A reset starts a new grid. One with no delay was made somewhere inside this tick.
            self.due = started.clamp(tick_start, tick_start + clock.ticks.length());
        }
        let again = run();
        let period = Nanos::of(self.plan.period);
        self.due = if self.plan.fixed_rate {
            let [behind, late] = [self.due, tick_start].map(|at| started.since(at));
            self.due + self.plan.missed.stride(period, behind, late)
        } else {
            clock.now() + period
        };
        // Jitter longer than the period can draw a time before this run's. Waiting for this run
        // must not count as falling behind, which would move the grid.
        self.tick = clock.ticks.ceil(self.due + self.draw_jitter()).max(tick);
        self.plan.times = self.plan.times.map(|left| left - 1);
        (again && self.plan.times != Some(0)).then_some(self.tick)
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
        let mut cadence = Cadence::start(plan, &clock);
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
                .map(|it| next(Repeat::fixed_rate(PERIOD).missed(it), start, 7 * MS))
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
