//! One case in one round: the work that every subject is given alike.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;

use crate::catalog::{Case, Scale, Subject, Workload};
use crate::job::Job;
use crate::plan::Plan;

pub struct Assignment {
    pub case: Case,
    pub scale: Scale,
    pub plan: Option<Plan>,
    folder: PathBuf,
}

impl Assignment {
    pub fn new(case: Case, round: usize, scale: Scale, folder: &Path) -> Result<Self> {
        let plan = plan(case.workload, &scale, &mut Rng::with_seed(round as u64));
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

    pub fn job(&self, subject: Subject) -> Job {
        let (Case { workload, threads }, scale) = (self.case, &self.scale);
        // A guess at how long arming takes. A run for which it proves too short is done again.
        let arming = Duration::from_nanos(match subject {
            _ if workload.is_heartbeats() => 2_000,
            Subject::Pingora | Subject::AsyncIo | Subject::Netty | Subject::Jdk => 1_000,
            _ => 500,
        });
        let armed = self.plan.as_ref().map_or(0, |plan| plan.armed.len());
        Job {
            subject,
            workload,
            threads,
            live: match workload {
                Workload::Fill => 10 * scale.live / threads,
                _ => scale.live,
            },
            warm_up: if subject.is_jvm() {
                scale.jvm_warm_up
            } else {
                scale.warm_up
            },
            span: scale.span,
            lead: Duration::from_millis(80) + arming * armed as u32,
            folder: self.folder.clone(),
        }
    }
}

fn plan(workload: Workload, scale: &Scale, rng: &mut Rng) -> Option<Plan> {
    let Scale {
        live,
        firing_span: span,
        heartbeat_period: period,
        ..
    } = *scale;
    let mut sparse = || Plan::at_random(span.as_millis() as usize, span / 2, rng);
    Some(match workload {
        Workload::Sparse | Workload::SparseFine => sparse(),
        Workload::SlowTask => Plan {
            block: span.as_nanos() as i64 / 2,
            ..sparse()
        },
        Workload::Heartbeats10k => Plan::heartbeats(live / 10, period, span, rng),
        Workload::Heartbeats100k | Workload::CompioHeartbeats => {
            Plan::heartbeats(live, period, span, rng)
        }
        Workload::Expiry => Plan::at_random(10 * live, span, rng),
        Workload::Idle => Plan::of(vec![350_000_000_000], rng),
        _ => return None,
    })
}
