//! Tasks that each wake on a grid of their own, so every timer fires.
//!
//! The plan's timers are the beats. Its steps give each task's first one, and with `n` tasks the
//! beat after timer `i` is timer `i + n`.

use std::time::{Duration, Instant};

use anyhow::Result;
use shardwheel::Timer;
use tokio::runtime::Runtime;

use crate::child::mark;
use crate::child::replay::await_fires;
use crate::job::{BEGIN, END, Job, Reply};
use crate::plan::{NOT_CALLED, Outcome, Plan};
use crate::timers::{Probe, Sleeper, Stage};

/// When the beat after a task's last one is due. Arming it makes every wake cost one arm, and
/// keeps the task's exit out of the measurement.
const AFTER_THE_RUN: Duration = Duration::from_secs(3600);

/// Each heartbeat is a tokio task that sleeps.
pub fn of_tasks<S>(job: &Job, runtime: &Runtime, sleeper: &S) -> Result<Reply>
where
    S: Sleeper + Clone,
{
    let beats = Beats::load(job, runtime)?;
    for step in &beats.plan.steps {
        let (sleeper, mut beat) = (sleeper.clone(), step.timer);
        runtime.spawn(async move {
            loop {
                sleeper.at(beats.deadline(beat)).await;
                beat = beats.record(beat);
            }
        });
    }
    beats.measure(job)
}

/// Each heartbeat is a closure that schedules the next.
pub fn of_closures(job: &Job, runtime: &Runtime, timer: Timer) -> Result<Reply> {
    // One reference for both keeps the closure at two words, which need no allocation.
    fn schedule(shared: &'static (&Beats, Timer), beat: usize) {
        let (beats, timer) = shared;
        let task = move || schedule(shared, shared.0.record(beat));
        let scheduled = timer.schedule_at(beats.deadline(beat), task);
        drop(scheduled.expect("the engine is running"));
    }

    let beats = Beats::load(job, runtime)?;
    let shared = &*Box::leak(Box::new((beats, timer)));
    for step in &beats.plan.steps {
        // From tasks, as a server would, so that the timers spread over the shards.
        runtime.spawn(async move { schedule(shared, step.timer) });
    }
    beats.measure(job)
}

struct Beats {
    plan: Plan,
    probes: Vec<Probe>,
    stage: &'static Stage,
}

impl Beats {
    fn load(job: &Job, runtime: &Runtime) -> Result<&'static Beats> {
        let plan = Plan::read(&job.plan)?;
        Ok(Box::leak(Box::new(Beats {
            probes: plan.timers.iter().map(Probe::new).collect(),
            plan,
            stage: Stage::start(job.lead_ns, runtime.handle().clone()),
        })))
    }

    fn deadline(&self, beat: usize) -> Instant {
        match self.plan.timers.get(beat) {
            Some(timer) => self.stage.instant(timer.due),
            None => self.stage.instant(self.plan.last_due()) + AFTER_THE_RUN,
        }
    }

    /// Notes that `beat` has come, and returns the same task's next one.
    fn record(&self, beat: usize) -> usize {
        self.probes[beat].run();
        beat + self.plan.steps.len()
    }

    fn measure(&self, job: &Job) -> Result<Reply> {
        // The runner answers once the process is idle, so by then every first beat is armed.
        mark(BEGIN)?;
        let overran = self.stage.now() > 0;
        await_fires(job, &self.plan, &self.probes, self.stage);
        mark(END)?;
        let outcome = Outcome {
            fired: self.probes.iter().map(Probe::fired).collect(),
            calls: vec![NOT_CALLED; self.plan.steps.len()],
        };
        outcome.write(&job.outcome)?;
        Ok(Reply {
            ops: self.probes.len() as u64,
            overran,
            ..Reply::default()
        })
    }
}
