//! Runs every chosen subject on every chosen case, round by round.

mod assignment;
mod http;
mod launchers;
mod measure;
mod process;
mod selection;
mod spinners;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use crate::catalog::{Subject, Workload};
use crate::cli::Cli;
use crate::report::IntervalLog;
use crate::results::{Case, Results};
use assignment::Assignment;
use launchers::Launchers;
use measure::Sample;
use spinners::Spinners;

pub fn run(cli: &Cli) -> Result<Results> {
    let scale = cli.scale();
    let load = selection::load(&cli.load, &scale);
    let mut cases = selection::cases(cli);
    if cases.keys().any(|case| case.workload == Workload::Load) {
        load.check_size()?;
    }
    let out = cli.out.display();
    fs::create_dir_all(&cli.out).with_context(|| format!("cannot create the folder {out}"))?;
    let scratch = tempfile::tempdir()?;

    let mut notes = Vec::new();
    if let Some(need) = http::missing()
        && cases
            .extract_if(.., |case, _| case.workload.is_http())
            .count()
            > 0
    {
        notes.push(format!("Skipped http: it needs {need}."));
    }
    let subjects: BTreeSet<Subject> = cases.values().flatten().copied().collect();
    let launchers = Launchers::prepare(&subjects, scratch.path(), &mut notes);
    cases.retain(|_, subjects| {
        subjects.retain(|&subject| launchers.has(subject));
        !subjects.is_empty()
    });
    ensure!(
        !cases.is_empty(),
        "none of these subjects can run these workloads. {}",
        notes.join(" ")
    );

    let runs_per_round = cases
        .iter()
        .map(|(case, subjects)| subjects.len() * scale.runs_per_round(case.workload));
    let mut runner = Runner {
        launchers,
        log: IntervalLog::create(&cli.out)?,
        progress: progress_bar(scale.rounds * runs_per_round.sum::<usize>()),
        results: Results {
            scale,
            load,
            cases: BTreeMap::new(),
            notes,
            failures: Vec::new(),
            seconds: BTreeMap::new(),
        },
    };
    for round in 0..scale.rounds {
        if runner.progress.is_hidden() {
            eprintln!("Round {} of {}", round + 1, scale.rounds);
        }
        for (&case, subjects) in &mut cases {
            let started = Instant::now();
            let assignment = Assignment::new(case, round, scale, &load, scratch.path())?;
            for _ in 0..scale.runs_per_round(case.workload) {
                runner.run_case(&assignment, subjects)?;
                // No subject always goes first, or always follows the same case.
                subjects.rotate_left(1);
            }
            *runner.results.seconds.entry(case).or_default() += started.elapsed().as_secs_f64();
        }
    }
    runner.progress.finish_and_clear();
    Ok(runner.results)
}

struct Runner {
    launchers: Launchers,
    log: IntervalLog,
    progress: ProgressBar,
    results: Results,
}

impl Runner {
    fn run_case(&mut self, assignment: &Assignment, subjects: &[Subject]) -> Result<()> {
        let case = assignment.case;
        let _spinners = case.workload.keeps_cores_busy().then(Spinners::start);
        // Idle processes cannot disturb each other's count of context switches.
        let at_once = if case.workload == Workload::Idle {
            subjects.len()
        } else {
            1
        };
        for group in subjects.chunks(at_once) {
            self.progress.set_message(format!("{case}: {}", group[0]));
            let launchers = &self.launchers;
            let samples: Vec<Result<Sample>> = thread::scope(|scope| {
                let start = |&s| scope.spawn(move || measure::sample(launchers, assignment, s));
                let running: Vec<_> = group.iter().map(start).collect();
                running
                    .into_iter()
                    .map(|run| run.join().expect("measuring panicked"))
                    .collect()
            });
            for (&subject, sample) in group.iter().zip(samples) {
                self.record(case, subject, assignment.round, sample)?;
            }
        }
        Ok(())
    }

    fn record(
        &mut self,
        case: Case,
        subject: Subject,
        round: usize,
        sample: Result<Sample>,
    ) -> Result<()> {
        self.progress.inc(1);
        match sample {
            Ok(mut sample) => {
                self.log
                    .append(&format!("{}-{subject}", case.slug()), &sample.lateness)?;
                sample.run.round = round;
                let cell = self
                    .results
                    .cases
                    .entry(case)
                    .or_default()
                    .entry(subject)
                    .or_default();
                cell.add(sample.run, sample.histograms);
            }
            Err(error) => {
                let Results {
                    notes, failures, ..
                } = &mut self.results;
                let list = if subject.is_peer() { notes } else { failures };
                list.push(format!(
                    "{subject} failed on {case} in round {}: {error:#}.",
                    round + 1
                ));
            }
        }
        Ok(())
    }
}

fn progress_bar(runs: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}");
    ProgressBar::new(runs as u64).with_style(style.expect("the template is valid"))
}
