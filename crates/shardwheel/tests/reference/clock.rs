//! The reference's time: signed nanoseconds since the engine's start, too wide to overflow.

use std::time::{Duration, Instant};

use crate::script::{Span, When};

pub type Time = i128;

const YEAR: Time = 31_557_600 * 1_000_000_000;
pub const HORIZON: Time = 100 * YEAR;
/// The tick of a deadline that means never.
pub const NEVER: Time = 1_000_000 * YEAR;

pub struct Clock {
    pub origin: Instant,
    pub tick: Time,
    pub now: Time,
    /// A task is running inside `advance`.
    pub in_task: bool,
    pub in_run_due: bool,
    /// Whose timer new tasks and sleeps are made on.
    pub chosen: Source,
    pub stopped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Engine,
    Port,
    DroppedPort,
}

/// A deadline, in the form that the engine is given it.
#[derive(Clone, Copy)]
pub enum Deadline {
    After(Duration),
    At(Instant),
}

/// The tick that a timer is due on, and the time at which it must fire: later, if that tick is past.
#[derive(Clone, Copy, Debug)]
pub struct Due {
    pub tick: Time,
    pub fires: Time,
}

pub fn nanos(duration: Duration) -> Time {
    duration.as_nanos() as Time
}

impl Clock {
    pub fn duration(&self, span: Span) -> Duration {
        let nanos = match span {
            Span::Nanos(nanos) => nanos.into(),
            Span::Ticks(ticks, nudge) => Time::from(ticks) * self.tick + Time::from(nudge),
            Span::Years(years) => Time::from(years) * YEAR,
            Span::ToHorizon(nudge) => HORIZON - self.now + Time::from(nudge),
            Span::Max => return Duration::MAX,
        };
        Duration::from_nanos(nanos.clamp(0, 300 * YEAR) as u64)
    }

    pub fn deadline(&self, when: When) -> Deadline {
        let length = |span| nanos(self.duration(span)).min(300 * YEAR);
        match when {
            When::After(span) => Deadline::After(self.duration(span)),
            When::Ahead(span) => Deadline::At(self.instant(self.floor() + length(span))),
            // Not every system can name an instant long before the engine's start.
            When::Ago(span) => {
                Deadline::At(self.instant((self.now - length(span)).max(-9_000_000)))
            }
        }
    }

    pub fn instant(&self, time: Time) -> Instant {
        let distance = Duration::from_nanos(time.unsigned_abs() as u64);
        if time < 0 {
            self.origin - distance
        } else {
            self.origin + distance
        }
    }

    pub fn time(&self, instant: Instant) -> Time {
        nanos(instant.saturating_duration_since(self.origin))
            - nanos(self.origin.saturating_duration_since(instant))
    }

    pub fn exact(&self, deadline: Deadline) -> Time {
        match deadline {
            Deadline::After(delay) => self.now + nanos(delay),
            Deadline::At(instant) => self.time(instant),
        }
    }

    fn floor(&self) -> Time {
        self.now - self.now % self.tick
    }

    pub fn ceil(&self, time: Time) -> Time {
        match (time.max(0) + self.tick - 1) / self.tick * self.tick {
            tick if tick > HORIZON => NEVER,
            tick => tick,
        }
    }

    /// Promise 1.
    pub fn tick_of(&self, deadline: Deadline) -> Time {
        match deadline {
            Deadline::After(Duration::ZERO) => self.floor(),
            _ => self.ceil(self.exact(deadline)),
        }
    }

    /// What a task asks for waits for the following tick at least.
    pub fn due(&self, deadline: Deadline) -> Due {
        let open = if self.in_task { self.now + 1 } else { 0 };
        self.on(self.tick_of(deadline).max(self.ceil(open)))
    }

    pub fn on(&self, tick: Time) -> Due {
        let fires = tick.max(self.now);
        Due { tick, fires }
    }

    /// Checks a deadline that the engine reports. Any past the horizon stands for never.
    #[track_caller]
    pub fn assert_reads(&self, reported: Instant, expected: Time) {
        let [reported, expected] = [self.time(reported), expected].map(|it| it.min(HORIZON + 1));
        assert_eq!(reported, expected, "the reported deadline");
    }
}

/// The time from one deadline of a fixed rate to the next, for a run that starts `now`.
pub fn stride(
    missed: shardwheel::MissedTickBehavior,
    period: Time,
    (deadline, tick): (Time, Time),
    now: Time,
) -> Time {
    use shardwheel::MissedTickBehavior::{Delay, Skip};
    let behind = (now - deadline).max(0);
    match (missed, now - tick > 5_000_000) {
        (Delay, true) => behind + period,
        (Skip, true) => (behind / period + 1) * period,
        _ => period,
    }
}
