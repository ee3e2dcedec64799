//! Tasks that each wake on a grid of their own, so every timer fires.

use std::time::Instant;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::child::replay::Replay;
use crate::job::{Job, Reply};
use crate::timers::{PlanClock, Sleeper};

/// When the beat after a task's last one is due. Arming it makes every wake cost one arm, and
/// keeps the task's exit out of the measurement.
const AFTER_THE_RUN: i64 = 3_600_000_000_000;

/// Each heartbeat is a tokio task that sleeps.
pub fn of_tasks<S: Sleeper>(
    job: &Job,
    runtime: &Runtime,
    connect: impl Fn() -> S,
) -> Result<Reply> {
    let beats = Replay::start(job)?;
    for &first in &beats.plan.armed {
        let sleeper = connect();
        runtime.spawn(keep_beating(beats, first, move |at| sleeper.at(at)));
    }
    beats.measure(job)
}

pub async fn keep_beating<F: Future>(
    beats: &Replay,
    mut beat: usize,
    sleep_until: impl Fn(Instant) -> F,
) {
    loop {
        sleep_until(deadline(beats, beat)).await;
        beat = record(beats, beat);
    }
}

/// Each heartbeat is a closure that schedules the next.
pub fn of_closures(job: &Job, runtime: &Runtime) -> Result<Reply> {
    fn schedule(beats: &'static Replay, beat: usize) {
        let task = move || schedule(beats, record(beats, beat));
        let scheduled = shardwheel::global().schedule_at(deadline(beats, beat), task);
        drop(scheduled.expect("the engine is running"));
    }

    let beats = Replay::start(job)?;
    for &first in &beats.plan.armed {
        // From tasks, as a server would, so that the timers spread over the shards.
        runtime.spawn(async move { schedule(beats, first) });
    }
    beats.measure(job)
}

fn deadline(beats: &Replay, beat: usize) -> Instant {
    PlanClock::instant(beats.plan.due.get(beat).copied().unwrap_or(AFTER_THE_RUN))
}

/// Notes that `beat` has come, and returns the same task's next one.
fn record(beats: &Replay, beat: usize) -> usize {
    beats.probes[beat].run();
    beat + beats.plan.armed.len()
}
