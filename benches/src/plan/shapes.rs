//! The plans whose timers are all armed up front.

use std::time::Duration;

use fastrand::Rng;

use super::{Plan, PlannedTimer, Step, UP_FRONT, nanos};

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000 * MILLISECOND;
const SPARSE_PER_SECOND: f64 = 2_000.0;

pub fn expiry(count: usize, span: Duration, rng: &mut Rng) -> Plan {
    shuffled(evenly(count, span).collect(), rng)
}

/// The beats within `span` of tasks that each keep a grid of `period`, from a random phase. Only a
/// task's first beat has a step, since each beat arms the next.
pub fn heartbeats(tasks: usize, period: Duration, span: Duration, rng: &mut Rng) -> Plan {
    let (period, span) = (nanos(period), nanos(span));
    let phases = (0..tasks).map(|_| trivial(rng.i64(0..period.min(span))));
    let mut plan = shuffled(phases.collect(), rng);
    for earlier in 0.. {
        let due = plan.timers[earlier].due + period;
        if due >= span {
            break;
        }
        plan.timers.push(trivial(due));
    }
    plan
}

pub fn sparse(span: Duration, rng: &mut Rng) -> Plan {
    shuffled(at_random(span, rng), rng)
}

/// Sparse timers over `span`, and `count` background timers that are all due `at` one instant.
pub fn herd(count: usize, at: Duration, span: Duration, rng: &mut Rng) -> Plan {
    let mut timers = at_random(span, rng);
    timers.extend(vec![background(nanos(at), 0); count]);
    shuffled(timers, rng)
}

/// 1,000 trivial tasks over `span`, after one that blocks for `block`.
pub fn slow_task(block: Duration, span: Duration, rng: &mut Rng) -> Plan {
    let mut timers = vec![background(0, nanos(block))];
    timers.extend(evenly(1_000, span));
    shuffled(timers, rng)
}

pub fn blocked(rng: &mut Rng) -> Plan {
    let mut timers = vec![background(0, SECOND); 64];
    timers.push(trivial(MILLISECOND));
    shuffled(timers, rng)
}

pub fn idle(rng: &mut Rng) -> Plan {
    shuffled(vec![trivial(350 * SECOND)], rng)
}

fn trivial(due: i64) -> PlannedTimer {
    PlannedTimer {
        due,
        ..PlannedTimer::default()
    }
}

fn background(due: i64, block: i64) -> PlannedTimer {
    PlannedTimer {
        block,
        background: true,
        ..trivial(due)
    }
}

fn evenly(count: usize, span: Duration) -> impl Iterator<Item = PlannedTimer> {
    (1..=count as i64).map(move |rank| trivial(nanos(span) * rank / count as i64))
}

fn at_random(span: Duration, rng: &mut Rng) -> Vec<PlannedTimer> {
    let count = (span.as_secs_f64() * SPARSE_PER_SECOND).ceil() as usize;
    (0..count)
        .map(|_| trivial(rng.i64(0..nanos(span))))
        .collect()
}

fn shuffled(mut timers: Vec<PlannedTimer>, rng: &mut Rng) -> Plan {
    timers.sort_by_key(|timer| timer.due);
    let arm = |timer| Step {
        at: UP_FRONT,
        timer,
        cancel: false,
    };
    let mut steps: Vec<Step> = (0..timers.len()).map(arm).collect();
    rng.shuffle(&mut steps);
    Plan { timers, steps }
}
