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
        let all = Workload::value_variants().iter();
        workloads.extend(all.filter(|workload| workload.is_usual()));
    }
    let mut cases = BTreeMap::new();
    for workload in workloads {
        for threads in workload.thread_counts(&cli.threads, crate::cores()) {
            let case = Case { workload, threads };
            cases.insert(case, subjects(cli, case));
        }
    }
    cases
}

fn subjects(cli: &Cli, Case { workload, threads }: Case) -> Vec<Subject> {
    let may_run = |subject: &Subject| workload.suits(*subject) && !cli.skip.contains(subject);
    let mut subjects = Subject::value_variants().to_vec();
    subjects.retain(may_run);
    if cli.subject.is_empty() {
        subjects.retain(|&subject| workload.usually_includes(subject, threads));
    } else if subjects.iter().any(|subject| cli.subject.contains(subject)) {
        // A net figure needs its baseline, so that runs without being named.
        subjects.retain(|subject| cli.subject.contains(subject) || *subject == Subject::NoTimer);
    } else {
        subjects.clear();
    }
    subjects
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
