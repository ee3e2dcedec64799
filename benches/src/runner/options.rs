//! What the user asks to be run.

use std::time::Duration;

use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;

use crate::catalog::{Case, Scale, Subject, Workload};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// One round of small, short runs: shows that everything works, not how fast
    #[arg(long)]
    pub quick: bool,
    /// Workloads to run [default: all]
    #[arg(short, long, value_delimiter = ',')]
    pub workload: Vec<Workload>,
    /// Subjects to run [default: the published ones for each workload]
    #[arg(short, long, value_delimiter = ',')]
    pub subject: Vec<Subject>,
    /// Numbers of calling threads, where the workload allows a choice [default: by workload]
    #[arg(short, long, value_delimiter = ',', value_parser = count())]
    pub threads: Vec<usize>,
    /// Interleaved rounds to take the medians over [default: 7]
    #[arg(short, long, value_parser = count())]
    pub rounds: Option<usize>,
    /// How long each run is measured [default: 100ms, or 1s where timers fire]
    #[arg(short, long, value_parser = span)]
    pub duration: Option<Duration>,
}

impl Options {
    /// Whether it gives every figure that is published.
    pub fn is_whole_run(&self) -> bool {
        self.workload.is_empty() && self.subject.is_empty() && self.threads.is_empty()
    }

    pub fn scale(&self) -> Scale {
        let mut scale = if self.quick {
            Scale::QUICK
        } else {
            Scale::FULL
        };
        scale.rounds = self.rounds.unwrap_or(scale.rounds);
        if let Some(duration) = self.duration {
            (scale.span, scale.firing_span) = (duration, duration);
        }
        scale
    }

    /// Each case that has a subject to run, with its subjects.
    pub fn cases(&self) -> Vec<(Case, Vec<Subject>)> {
        let mut cases = Vec::new();
        for &workload in or_else(&self.workload, Workload::value_variants()) {
            let asked = if workload.scales() {
                &self.threads[..]
            } else {
                &[]
            };
            for &threads in or_else(asked, workload.threads()) {
                let case = Case { workload, threads };
                let mut subjects = or_else(&self.subject, Subject::value_variants()).to_vec();
                subjects.retain(|&it| {
                    workload.suits(it) && (!self.subject.is_empty() || case.includes(it))
                });
                cases.extend((!subjects.is_empty()).then_some((case, subjects)));
            }
        }
        cases
    }
}

fn or_else<'a, T>(asked: &'a [T], usual: &'a [T]) -> &'a [T] {
    if asked.is_empty() { usual } else { asked }
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1000)
}

fn span(text: &str) -> Result<Duration, String> {
    let span = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    // The loops' timers must not come due during a run, and the shortest are of 5 s.
    let allowed = Duration::from_millis(1)..=Duration::from_secs(4);
    allowed
        .contains(&span)
        .then_some(span)
        .ok_or(format!("must be within {allowed:?}"))
}
