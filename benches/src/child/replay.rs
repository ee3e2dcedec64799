//! Carries out a plan. A thread that falls behind catches up; the deadlines stay as planned.

use std::future::pending;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::crew::Crew;
use super::mark;
use crate::job::{END, Job, Reply};
use crate::plan::{NOT_CALLED, NOT_FIRED, Outcome, Plan, Step, UP_FRONT};
use crate::timers::{BATCH, Probe, Slots, Stage, Timers, breathe, driving};

/// How long, beyond two ticks, to wait for the next overdue timer before the rest count as lost.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn replay<T: Timers>(job: &Job, crew: &Crew<T>) -> Result<Reply> {
    let plan: &Plan = Box::leak(Box::new(Plan::read(&job.plan)?));
    let probes: &[Probe] = Vec::leak(plan.timers.iter().map(Probe::new).collect());
    let stage = Stage::start(job.lead_ns, crew.runtime.clone());
    let threads = job.threads;
    let (send_calls, timed_calls) = mpsc::channel();
    for thread in 0..threads {
        let send_calls = send_calls.clone();
        crew.spawn(move |timers, gate| async move {
            let slots = Slots::new(probes.len().div_ceil(threads));
            let mut player = Player {
                timers,
                slots,
                plan,
                probes,
                stage,
                thread,
                threads,
            };
            player.up_front().await;
            gate.begin().await;
            let calls = player.paced().await;
            send_calls
                .send(calls)
                .expect("the main thread waits for these");
            driving(&mut player.timers, pending::<()>()).await;
        });
    }
    crew.begin()?;
    let overran = stage.now() > 0;
    let timed_calls: Vec<_> = timed_calls.iter().take(threads).collect();
    await_fires(job, plan, probes, stage);
    mark(END)?;

    let mut calls = vec![NOT_CALLED; plan.steps.len()];
    for (step, took) in timed_calls.into_iter().flatten() {
        calls[step] = took;
    }
    Outcome {
        fired: probes.iter().map(Probe::fired).collect(),
        calls,
    }
    .write(&job.outcome)?;
    Ok(Reply {
        ops: probes.len() as u64,
        overran,
        ..Reply::default()
    })
}

/// Returns once every timer that was not cancelled has fired, or counts as lost.
pub fn await_fires(job: &Job, plan: &Plan, probes: &[Probe], stage: &Stage) {
    let patience = PATIENCE + 2 * Duration::from_nanos(job.tick_ns);
    stage.sleep_until(plan.last_due());
    for (timer, probe) in plan.timers.iter().zip(probes) {
        let mut waiting_since = None;
        while probe.fired() == NOT_FIRED && !timer.cancelled {
            if waiting_since.get_or_insert_with(Instant::now).elapsed() > patience {
                return;
            }
            thread::sleep(Duration::from_millis(5));
        }
    }
}

/// One thread's part in the plan.
struct Player<T: Timers> {
    timers: T,
    slots: Slots<T::Handle>,
    plan: &'static Plan,
    probes: &'static [Probe],
    stage: &'static Stage,
    thread: usize,
    threads: usize,
}

impl<T: Timers> Player<T> {
    fn own_steps(&self, skip: usize) -> impl Iterator<Item = (usize, &'static Step)> + use<T> {
        let (thread, threads) = (self.thread, self.threads);
        let steps = self.plan.steps.iter().enumerate().skip(skip);
        steps.filter(move |(_, step)| step.timer % threads == thread)
    }

    async fn up_front(&mut self) {
        let steps = self
            .own_steps(0)
            .take_while(|(_, step)| step.at == UP_FRONT);
        for (done, (_, step)) in steps.enumerate() {
            let timer = step.timer;
            let deadline = self.stage.instant(self.plan.timers[timer].due);
            self.timers.arm_probe(
                self.slots.at(timer / self.threads),
                deadline,
                &self.probes[timer],
            );
            if done.is_multiple_of(BATCH) {
                breathe(&mut self.timers).await;
            }
        }
    }

    /// Returns each step's index and how long its call took.
    async fn paced(&mut self) -> Vec<(usize, i64)> {
        let stage = self.stage;
        let mut calls = Vec::new();
        for (index, step) in self.own_steps(self.plan.up_front_steps()) {
            if stage.now() < step.at {
                // Another thread sleeps, so the pace owes nothing to the subject and this thread
                // is free to run the runtime's timer.
                let pause = spawn_blocking(move || stage.sleep_until(step.at));
                driving(&mut self.timers, pause)
                    .await
                    .expect("sleeping does not panic");
            } else if calls.len().is_multiple_of(BATCH) {
                breathe(&mut self.timers).await;
            }
            calls.push((index, self.timed_call(step)));
        }
        calls
    }

    fn timed_call(&mut self, step: &Step) -> i64 {
        let probe = &self.probes[step.timer];
        let deadline = self.stage.instant(self.plan.timers[step.timer].due);
        let slot = self.slots.at(step.timer / self.threads);
        if step.cancel && probe.fired() != NOT_FIRED {
            return NOT_CALLED;
        }
        let started = Instant::now();
        if step.cancel {
            self.timers.cancel(slot);
        } else {
            self.timers.arm_probe(slot, deadline, probe);
        }
        started.elapsed().as_nanos() as i64
    }
}
