//! A load described by the user: timers that arrive at random instants at a set rate.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::{Plan, PlannedTimer, Step, nanos};

/// A plan is held in memory, by the runner and by the measured process.
const MOST_TIMERS: usize = 20_000_000;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Load {
    pub rate: usize,
    pub delay: (Duration, Duration),
    pub cancelled: f64,
    pub tick: Duration,
    pub task_cost: Duration,
    pub span: Duration,
}

impl Load {
    fn timers(&self) -> usize {
        (self.span.as_secs_f64() * self.rate as f64).ceil() as usize
    }

    pub fn check_size(&self) -> Result<()> {
        let timers = self.timers();
        ensure!(
            timers <= MOST_TIMERS,
            "--rate times --duration makes {timers} timers; the most is {MOST_TIMERS}"
        );
        Ok(())
    }

    /// A cancelled timer is cancelled at a random point in the first half of its delay.
    pub fn plan(&self, rng: &mut Rng) -> Plan {
        let delays = nanos(self.delay.0)..=nanos(self.delay.1);
        let mut lives: Vec<(i64, i64)> = (0..self.timers())
            .map(|_| {
                let armed = rng.i64(0..nanos(self.span));
                (armed + rng.i64(delays.clone()), armed)
            })
            .collect();
        lives.sort_unstable();

        let (mut timers, mut steps) = (Vec::new(), Vec::new());
        for (timer, (due, armed)) in lives.into_iter().enumerate() {
            let cancelled = rng.f64() < self.cancelled;
            let spin = nanos(self.task_cost);
            timers.push(PlannedTimer {
                due,
                spin,
                cancelled,
                ..PlannedTimer::default()
            });
            steps.push(Step {
                at: armed,
                timer,
                cancel: false,
            });
            if cancelled {
                let at = rng.i64(armed..=armed.midpoint(due));
                steps.push(Step {
                    at,
                    timer,
                    cancel: true,
                });
            }
        }
        steps.sort_by_key(|step| step.at);
        Plan { timers, steps }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load {
            rate,
            delay: (least, most),
            tick,
            task_cost,
            span,
            ..
        } = self;
        let percent = self.cancelled * 100.0;
        write!(
            f,
            "{rate} timers a second for {span:?}, delays of {least:?} to {most:?}, \
             {percent:.1}% cancelled, tick {tick:?}, task cost {task_cost:?}"
        )
    }
}
