//! From flags to what is run.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::ValueEnum;

use crate::catalog::{Scale, Subject, Workload};
use crate::cli::{Cli, LoadFlags};
use crate::plan::Load;
use crate::results::Case;

pub const DEFAULT_TICK: Duration = Duration::from_millis(1);

pub fn cases(cli: &Cli) -> BTreeMap<Case, Vec<Subject>> {
    let mut workloads = cli.workload.clone();
    if cli.load != LoadFlags::default() {
        workloads.push(Workload::Load);
    }
    if workloads.is_empty() {
        workloads = Workload::value_variants().to_vec();
    }
    let mut cases = BTreeMap::new();
    for workload in workloads {
        let subjects = Subject::value_variants().iter().copied();
        let subjects: Vec<_> = subjects.filter(|&s| is_chosen(cli, workload, s)).collect();
        for threads in workload.thread_counts(&cli.threads, crate::cores()) {
            cases.insert(Case { workload, threads }, subjects.clone());
        }
    }
    cases
}

fn is_chosen(cli: &Cli, workload: Workload, subject: Subject) -> bool {
    let wanted = if cli.subject.is_empty() {
        workload.usually_includes(subject)
    } else {
        cli.subject.contains(&subject)
    };
    wanted && workload.suits(subject) && !cli.skip.contains(&subject)
}

pub fn load(flags: &LoadFlags, scale: &Scale) -> Load {
    Load {
        rate: flags.rate.unwrap_or(100_000),
        delay: flags
            .delay
            .unwrap_or((Duration::from_millis(10), Duration::from_millis(100))),
        cancelled: flags.cancelled.unwrap_or(0.9),
        tick: flags.tick.unwrap_or(DEFAULT_TICK),
        task_cost: flags.task_cost.unwrap_or_default(),
        span: scale.load_span,
    }
}
