//! One case in one round: the work that every subject is given alike.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::catalog::{Case, Scale, Subject, Workload};
use crate::job::{Job, USUAL_TICK};
use crate::plan::Plan;

const FINE_TICK: Duration = Duration::from_micros(10);
const SPARSE_RATE: usize = 2_000;
const SLOW_TASK: Duration = Duration::from_millis(500);
/// Every timer of a plan is in memory at once, and the largest subjects need 200 bytes for each.
const MAX_PLANNED: usize = 20_000_000;
const MAX_PERIOD: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Assignment {
    pub case: Case,
    pub scale: Scale,
    pub plan: Option<Plan>,
    folder: PathBuf,
}

impl Assignment {
    pub(super) fn new(case: Case, seed: u64, scale: Scale, folder: &Path) -> Result<Self> {
        let plan = plan(case.workload, &scale, &mut Rng::with_seed(seed))?;
        if let Some(plan) = &plan {
            plan.write(folder)?;
        }
        Ok(Assignment {
            case,
            scale,
            plan,
            folder: folder.into(),
        })
    }

    pub(super) fn job(&self, subject: Subject) -> Job {
        let Case { workload, threads } = self.case;
        let scale = &self.scale;
        let live = match workload {
            Workload::Fill | Workload::FillWarm | Workload::Shutdown => 10 * scale.live / threads,
            Workload::Wheel100 | Workload::Queue100 => 100,
            Workload::Wheel1m | Workload::Queue1m => 10 * scale.live,
            Workload::Sessions | Workload::SessionsString => 10 * scale.live / threads,
            Workload::Sessions10m => 100 * scale.live / threads,
            Workload::Calls => scale.live / 10 / threads,
            _ if workload.is_heartbeats() => 0,
            _ if self.plan.is_some() => scale.load.live.unwrap_or(0),
            _ => scale.live,
        };
        // A guess at how long arming takes. A run for which it proves too short is done again.
        let arming = Duration::from_nanos(match subject {
            _ if workload.has_a_task_for_each_timer() => 2_000,
            Subject::ExpiryMap => 800,
            Subject::LockedQueue | Subject::Moka => 3_000,
            Subject::Pingora | Subject::AsyncIo | Subject::Netty | Subject::Jdk => 1_000,
            _ => 500,
        });
        let armed = match &self.plan {
            Some(plan) => plan.armed.len() + live,
            None if workload.is_on_a_map() => live * threads,
            None => 0,
        };
        let tick = match workload {
            Workload::SparseFine => FINE_TICK,
            _ => USUAL_TICK,
        };
        Job {
            subject,
            workload,
            threads,
            live,
            tick: scale.load.tick.unwrap_or(tick),
            warm_up: if subject.is_jvm() {
                scale.jvm_warm_up
            } else {
                scale.warm_up
            },
            span: self.plan.as_ref().map_or(scale.span, Plan::span),
            lead: Duration::from_millis(80) + arming * armed as u32,
            folder: self.folder.clone(),
        }
    }
}

fn plan(workload: Workload, scale: &Scale, rng: &mut Rng) -> Result<Option<Plan>> {
    let plan = match workload {
        Workload::Sparse | Workload::SparseFine => {
            at_random(SPARSE_RATE, scale.sparse_span, scale, rng)?
        }
        Workload::SlowTask => {
            let span = scale.sparse_span.min(scale.firing_span);
            Plan {
                block: SLOW_TASK.min(span).as_nanos() as i64,
                ..at_random(SPARSE_RATE, span, scale, rng)?
            }
        }
        Workload::Expiry => at_random(10 * scale.live, scale.firing_span, scale, rng)?,
        Workload::Leases => at_random(scale.live, scale.firing_span, scale, rng)?,
        Workload::Heartbeats10k => heartbeats(scale.live / 10, scale, rng)?,
        Workload::Heartbeats100k | Workload::CompioHeartbeats => {
            heartbeats(scale.live, scale, rng)?
        }
        Workload::Outage => Plan::of(vec![0; 3 * scale.live], rng),
        Workload::Idle => Plan::of(vec![350_000_000_000], rng),
        _ => return Ok(None),
    };
    Ok(Some(plan))
}

fn at_random(usual_rate: usize, span: Duration, scale: &Scale, rng: &mut Rng) -> Result<Plan> {
    let rate = scale.load.rate.unwrap_or(usual_rate);
    Ok(Plan::at_random(timers_in(span, rate as f64)?, span, rng))
}

fn heartbeats(usual_tasks: usize, scale: &Scale, rng: &mut Rng) -> Result<Plan> {
    let tasks = scale.load.live.unwrap_or(usual_tasks);
    ensure!(tasks > 0, "heartbeats needs at least one live timer");
    let period = match scale.load.rate {
        Some(rate) => Duration::from_secs_f64(tasks as f64 / rate as f64),
        None => scale.heartbeat_period,
    };
    ensure!(
        period <= MAX_PERIOD,
        "at this rate, {tasks} heartbeats would take {period:.0?} to beat once: raise the rate, or \
         lower the number of live timers"
    );
    timers_in(scale.firing_span, tasks as f64 / period.as_secs_f64())?;
    Ok(Plan::heartbeats(tasks, period, scale.firing_span, rng))
}

/// Fails if they are too many to plan.
fn timers_in(span: Duration, rate: f64) -> Result<usize> {
    let count = (rate * span.as_secs_f64()).ceil() as usize;
    ensure!(
        count <= MAX_PLANNED,
        "{rate:.0} timers a second for {span:?} are more than the {MAX_PLANNED} that a run can \
         hold: lower the rate or the duration"
    );
    Ok(count)
}
