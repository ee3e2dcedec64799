//! One case in one round: the work that every subject is given alike.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use super::selection::DEFAULT_TICK;
use crate::catalog::{Scale, Subject, Workload};
use crate::job::{Job, Routine};
use crate::plan::{Load, Plan, shapes};
use crate::results::Case;

pub struct Assignment {
    pub case: Case,
    pub round: usize,
    pub scale: Scale,
    pub plan: Option<Plan>,
    pub scratch: PathBuf,
    tick: Duration,
}

impl Assignment {
    pub fn new(
        case: Case,
        round: usize,
        scale: Scale,
        load: &Load,
        scratch: &Path,
    ) -> Result<Self> {
        let plan = plan(
            case.workload,
            &scale,
            load,
            &mut Rng::with_seed(round as u64),
        );
        let tick = match case.workload {
            Workload::SparseFine => Duration::from_micros(10),
            Workload::Load => load.tick,
            _ => DEFAULT_TICK,
        };
        if let Some(plan) = &plan {
            plan.write(&scratch.join("plan"))?;
        }
        Ok(Assignment {
            case,
            round,
            scale,
            plan,
            scratch: scratch.into(),
            tick,
        })
    }

    /// How long the measured loop runs, in a workload that has no plan.
    pub fn span(&self) -> Duration {
        match self.case.workload {
            workload if workload.is_net() => self.scale.program_span,
            Workload::Http | Workload::HttpLoaded => self.scale.http_span,
            _ => self.scale.cost_span,
        }
    }

    pub fn job(&self, subject: Subject) -> Job {
        let (Case { workload, threads }, scale) = (self.case, &self.scale);
        let warm_up = if subject.is_jvm() {
            scale.jvm_warm_up
        } else {
            scale.warm_up
        };
        let up_front = self.plan.as_ref().map_or(0, Plan::up_front_steps) as u64;
        Job {
            subject,
            routine: routine(workload),
            threads,
            live: match workload {
                Workload::Fill => scale.many / threads,
                Workload::FillHuge => 10 * scale.many / threads,
                Workload::Connections => scale.live / 10,
                Workload::Http => 0,
                Workload::HttpLoaded => scale.many,
                _ => scale.live,
            },
            tick_ns: self.tick.as_nanos() as u64,
            warm_up_ns: warm_up.as_nanos() as u64,
            span_ns: self.span().as_nanos() as u64,
            lead_ns: first_lead_ns(workload, subject, up_front),
            plan: self.scratch.join("plan"),
            outcome: self.scratch.join("outcome"),
        }
    }
}

/// A guess at how long settling and the up-front steps take. None of it is measured, and a run for
/// which it proves too short is done again.
fn first_lead_ns(workload: Workload, subject: Subject, up_front_steps: u64) -> u64 {
    let per_step = match subject {
        // Each step spawns a task.
        _ if workload.is_heartbeats() => 2_000,
        _ if subject.is_ours() => 500,
        Subject::Tokio | Subject::DelayQueue => 500,
        _ => 1_100,
    };
    80_000_000 + per_step * up_front_steps
}

fn routine(workload: Workload) -> Routine {
    match workload {
        Workload::Paced => Routine::Paced,
        Workload::Rpc => Routine::Rpc,
        Workload::Connections => Routine::Connections,
        Workload::Heartbeats | Workload::HeartbeatsMany => Routine::Heartbeats,
        Workload::Touch => Routine::Touch,
        Workload::WheelWindow => Routine::WheelWindow,
        Workload::WheelReset => Routine::WheelReset,
        Workload::WheelDrain => Routine::WheelDrain,
        Workload::Churn => Routine::Churn,
        Workload::Window | Workload::Crowd | Workload::WindowBusy => Routine::Window,
        Workload::Reset => Routine::Reset,
        Workload::Mixed => Routine::Mixed,
        Workload::Swing => Routine::Swing,
        Workload::Handoff => Routine::Handoff,
        Workload::Burst => Routine::Burst,
        Workload::Fill | Workload::FillHuge => Routine::Fill,
        Workload::Http | Workload::HttpLoaded => Routine::Serve,
        _ => Routine::Replay,
    }
}

fn plan(workload: Workload, scale: &Scale, load: &Load, rng: &mut Rng) -> Option<Plan> {
    let stall = scale.stall_span;
    let (period, beating) = (scale.heartbeat_period, scale.heartbeat_span);
    Some(match workload {
        Workload::Heartbeats => shapes::heartbeats(scale.live / 10, period, beating, rng),
        Workload::HeartbeatsMany => shapes::heartbeats(scale.live, period, beating, rng),
        Workload::Expiry => shapes::expiry(scale.many, scale.expiry_span, rng),
        Workload::Sparse | Workload::SparseFine | Workload::SparseBusy => {
            shapes::sparse(scale.sparse_span, rng)
        }
        Workload::MassExpiry => shapes::herd(scale.many, stall / 2, stall, rng),
        Workload::Cascade => shapes::herd(scale.many, stall + 2 * DEFAULT_TICK, stall, rng),
        Workload::SlowTask => shapes::slow_task(stall, stall, rng),
        Workload::NoSlowTask => shapes::slow_task(Duration::ZERO, stall, rng),
        Workload::Blocked => shapes::blocked(rng),
        Workload::Load => load.plan(rng),
        Workload::Idle => shapes::idle(rng),
        _ => return None,
    })
}
