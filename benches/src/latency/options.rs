//! What the user asks `cargo latency` to run.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::arguments::{count, duration, or_default};
use crate::catalog::{Case, Load, Scale, Subject, Workload};
use crate::runner::Lineup;

pub const FOLDER: &str = "target/latency";

/// The workloads that are reported. Any workload with a plan can be one.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Deserialize, Serialize)]
pub enum Scenario {
    /// Fire 2,000 timers a second, at random instants
    Sparse,
    /// Sparse, with a 10 µs tick
    SparseFine,
    /// 100,000 tasks each wake every 500 ms, on two threads
    Heartbeats,
    /// Fire 1,000,000 timers in one second
    Expiry,
    /// Sparse, while one task blocks for 500 ms
    SlowTask,
    /// 100,000 keys of a map expire in a second
    Leases,
}

impl Scenario {
    fn case(self) -> Case {
        let workload = match self {
            Self::Sparse => Workload::Sparse,
            Self::SparseFine => Workload::SparseFine,
            Self::Heartbeats => Workload::Heartbeats100k,
            Self::Expiry => Workload::Expiry,
            Self::SlowTask => Workload::SlowTask,
            Self::Leases => Workload::Leases,
        };
        let threads = workload.threads()[0];
        Case { workload, threads }
    }

    pub(super) fn of(case: Case) -> Scenario {
        let mut scenarios = Self::value_variants().iter();
        *scenarios
            .find(|scenario| scenario.case() == case)
            .expect("the case came from a scenario")
    }

    /// A peer with a tick of its own would only repeat sparse in sparse-fine. tokio stands for them.
    fn includes(self, subject: Subject) -> bool {
        use Subject::*;
        self != Self::SparseFine || subject.is_ours() || matches!(subject, Tokio | AsyncIo | Jdk)
    }
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Small, short runs: shows that everything works, not how late
    #[arg(long)]
    quick: bool,
    /// Workloads to run [default: all]
    #[arg(short, long, value_delimiter = ',')]
    workload: Vec<Scenario>,
    /// Subjects to run [default: all that suit the workload]
    #[arg(short, long, value_delimiter = ',')]
    pub(super) subject: Vec<Subject>,
    /// Timers that fire in a second [default: by workload]
    #[arg(long, value_parser = count(1..=20_000_000))]
    rate: Option<usize>,
    /// Timers that stay pending beside those that fire; in heartbeats, the tasks [default: none;
    /// in heartbeats, 100000]
    #[arg(long, value_parser = count(0..=20_000_000))]
    live: Option<usize>,
    /// shardwheel's tick, and Netty's if it is 1ms or more [default: 1ms; in sparse-fine, 10us]
    #[arg(long, value_parser = duration(Duration::from_micros(1)..=Duration::from_secs(1)))]
    tick: Option<Duration>,
    /// How long timers come due in each run [default: 5s in sparse and sparse-fine, or else 1s]
    #[arg(short, long, value_parser = duration(Duration::from_millis(1)..=Duration::from_secs(600)))]
    duration: Option<Duration>,
    /// The folder for the histograms, logs and plots
    #[arg(long, default_value = FOLDER)]
    pub(super) out: PathBuf,
}

impl Options {
    /// Whether it runs everything under the usual load, and so can be published.
    pub(super) fn is_whole_run(&self) -> bool {
        self.workload.is_empty() && self.subject.is_empty() && self.load() == Scale::LATENCY.load
    }

    fn load(&self) -> Load {
        Load {
            rate: self.rate,
            live: self.live,
            tick: self.tick,
        }
    }

    pub(super) fn scale(&self) -> Scale {
        let mut scale = if self.quick {
            Scale::QUICK
        } else {
            Scale::LATENCY
        };
        scale.load = self.load();
        if let Some(duration) = self.duration {
            scale.set_span(duration);
        }
        scale
    }

    pub(super) fn lineups(&self) -> Vec<Lineup> {
        let lineup = |scenario: &Scenario| {
            let is_usual = |subject| scenario.includes(subject);
            Lineup::new(scenario.case(), &self.subject, is_usual)
        };
        let scenarios = or_default(&self.workload, Scenario::value_variants());
        scenarios.iter().map(lineup).collect()
    }
}
