//! What happened when a plan was carried out.

use std::io;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Plan, read_words, write_words};
use crate::histogram::{self, Histogram};

pub const NOT_FIRED: i64 = i64::MIN;
/// Stands for an up-front step, or a cancel that was left out because its timer had fired.
pub const NOT_CALLED: i64 = -1;

#[derive(Debug)]
pub struct Outcome {
    /// For each timer, when its task started or its waker was woken.
    pub fired: Vec<i64>,
    /// For each step, how long the call took.
    pub calls: Vec<i64>,
}

#[derive(Debug, Default)]
pub struct Lateness {
    /// The deadline and lateness of each timer in the foreground, in order of deadline.
    pub samples: Vec<(i64, u64)>,
    pub early: u64,
    pub lost: u64,
}

impl Outcome {
    pub fn write(&self, path: &Path) -> io::Result<()> {
        write_words(path, self.fired.iter().chain(&self.calls).copied())
    }

    pub fn read(path: &Path, plan: &Plan) -> Result<Outcome> {
        let mut fired = read_words(path)?;
        let expected = plan.timers.len() + plan.steps.len();
        ensure!(
            fired.len() == expected,
            "the outcome does not match the plan"
        );
        let calls = fired.split_off(plan.timers.len());
        Ok(Outcome { fired, calls })
    }

    pub fn lateness(&self, plan: &Plan) -> Lateness {
        let mut lateness = Lateness::default();
        for (timer, &fired) in plan.timers.iter().zip(&self.fired) {
            if fired == NOT_FIRED {
                lateness.lost += u64::from(!timer.cancelled);
            } else if fired < timer.due {
                lateness.early += 1;
            } else if !timer.background {
                lateness
                    .samples
                    .push((timer.due, fired.abs_diff(timer.due)));
            }
        }
        lateness
    }

    /// The latency of the calls that cancel, or else of those that schedule.
    pub fn call_latency(&self, plan: &Plan, cancel: bool) -> Histogram {
        let calls = plan.steps.iter().zip(&self.calls);
        let timed = calls.filter(|&(step, &took)| took != NOT_CALLED && step.cancel == cancel);
        histogram::of(timed.map(|(_, &took)| took as u64))
    }
}

impl Lateness {
    pub fn histogram(&self) -> Histogram {
        histogram::of(self.samples.iter().map(|&(_, late)| late))
    }
}
