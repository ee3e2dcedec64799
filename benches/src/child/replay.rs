//! Carries out a plan, and records when each of its timers fires.

use std::future::pending;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cost::arm_many;
use super::crew::Crew;
use super::ring::BATCH;
use crate::job::{BEGIN, END, Job, Reply, mark};
use crate::plan::{NOT_FIRED, Plan, write_outcome};
use crate::timers::{PlanClock, Probe, Slots, Timers, breathe, driving};

/// How long to wait for the next overdue timer before the rest count as lost.
const PATIENCE: Duration = Duration::from_secs(5);
/// The least delay of the timers that are only there to be pending.
const AFTER_THE_RUN_SECS: u64 = 3_600;

pub struct Replay {
    pub plan: Plan,
    pub probes: Vec<Probe>,
}

impl Replay {
    /// Reads the job's plan, and starts its clock.
    pub fn start(job: &Job) -> Result<&'static Replay> {
        let plan = Plan::read(&job.folder)?;
        let probe = |timer| Probe::new(if timer == 0 { plan.block } else { 0 });
        let probes = (0..plan.due.len()).map(probe).collect();
        PlanClock::start(job.lead);
        Ok(Box::leak(Box::new(Replay { plan, probes })))
    }

    /// Measures timers that spawned tasks are arming.
    pub fn measure(&self, job: &Job) -> Result<Reply> {
        // The runner answers once the process is idle, so by then every task has armed its timer.
        mark(BEGIN)?;
        self.finish(job)
    }

    /// Called as measuring begins. Ends it once every timer has fired, or one counts as lost.
    fn finish(&self, job: &Job) -> Result<Reply> {
        let overran = PlanClock::now() >= 0;
        let last = PlanClock::instant(0) + self.plan.span();
        thread::sleep(last.saturating_duration_since(Instant::now()));
        'probes: for probe in &self.probes {
            let mut waiting_since = None;
            while probe.fired() == NOT_FIRED {
                if waiting_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    break 'probes;
                }
                thread::sleep(Duration::from_millis(5));
            }
        }
        mark(END)?;
        write_outcome(&job.folder, self.probes.iter().map(Probe::fired))?;
        Ok(Reply {
            overran,
            ..Reply::of(self.probes.len() as u64)
        })
    }
}

/// Arms every timer from one task.
pub fn run<T: Timers>(job: &Job, crew: &Crew<T>) -> Result<Reply> {
    let replay = Replay::start(job)?;
    let live = job.live;
    crew.spawn(move |mut timers, gate| async move {
        let _pending = arm_many(&mut timers, live, AFTER_THE_RUN_SECS, 0).await;
        let mut slots = Slots::new(replay.probes.len());
        for batch in replay.plan.armed.chunks(BATCH) {
            for &timer in batch {
                let deadline = PlanClock::instant(replay.plan.due[timer]);
                timers.arm_probe(slots.at(timer), deadline, &replay.probes[timer]);
            }
            breathe(&mut timers).await;
        }
        gate.begin().await;
        driving(&mut timers, pending::<()>()).await;
    });
    crew.begin()?;
    replay.finish(job)
}
