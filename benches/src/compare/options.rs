//! What the user asks `cargo compare` to run.

use std::time::Duration;

use clap::ValueEnum;

use crate::arguments::{count, duration, or_default};
use crate::catalog::{Case, Scale, Subject, Workload};
use crate::runner::Lineup;

/// The loops' timers must not come due during a run, and the shortest are of 5 s.
const LONGEST_RUN: Duration = Duration::from_secs(4);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// One round of small, short runs: shows that everything works, not how fast
    #[arg(long)]
    quick: bool,
    /// Workloads to run [default: all]
    #[arg(short, long, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// Subjects to run [default: the published ones for each workload]
    #[arg(short, long, value_delimiter = ',')]
    pub(super) subject: Vec<Subject>,
    /// Numbers of calling threads, where the workload allows a choice [default: by workload]
    #[arg(short, long, value_delimiter = ',', value_parser = count(1..=1000))]
    threads: Vec<usize>,
    /// Interleaved rounds to take the medians over [default: 7]
    #[arg(short, long, value_parser = count(1..=1000))]
    rounds: Option<usize>,
    /// How long each run is measured [default: 100ms, or up to 1s where timers fire]
    #[arg(short, long, value_parser = duration(Duration::from_millis(1)..=LONGEST_RUN))]
    duration: Option<Duration>,
    // Neither of these takes a choice of subjects, since a figure means something only beside
    // those that were measured in turn with it.
    /// Add these rounds to those in the results file
    #[arg(long, conflicts_with_all = ["subject", "replace"])]
    pub(super) add: bool,
    /// Replace these workloads' figures in the results file, and keep the others
    #[arg(long, conflicts_with = "subject")]
    pub(super) replace: bool,
}

impl Options {
    pub(super) fn is_saved(&self) -> bool {
        let is_whole_run =
            self.workload.is_empty() && self.subject.is_empty() && self.threads.is_empty();
        is_whole_run || self.add || self.replace
    }

    pub(super) fn rounds(&self) -> usize {
        self.rounds.unwrap_or(if self.quick { 1 } else { 7 })
    }

    pub(super) fn scale(&self) -> Scale {
        let mut scale = if self.quick {
            Scale::QUICK
        } else {
            Scale::FULL
        };
        if let Some(duration) = self.duration {
            scale.set_span(duration);
        }
        scale
    }

    pub(super) fn lineups(&self) -> Vec<Lineup> {
        let mut lineups = Vec::new();
        for workload in or_default(&self.workload, Workload::value_variants()) {
            let asked = if workload.scales() {
                &self.threads[..]
            } else {
                &[]
            };
            for threads in or_default(asked, workload.threads()) {
                let case = Case { workload, threads };
                let is_usual = |subject| case.includes(subject);
                lineups.push(Lineup::new(case, &self.subject, is_usual));
            }
        }
        lineups
    }
}
