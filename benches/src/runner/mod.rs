//! Starts each measured process, and reads it from outside. Both commands measure through this.

mod assignment;
mod jvm;
mod measure;
mod process;
mod programs;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::TempDir;

use crate::arguments::or_default;
use crate::catalog::{Case, Scale, Subject};
use crate::setting::Setting;
use programs::Programs;

pub use assignment::Assignment;
pub use measure::Measured;

/// A case, and the subjects that take turns at it.
#[derive(Debug)]
pub struct Lineup {
    pub case: Case,
    pub subjects: Vec<Subject>,
}

impl Lineup {
    /// The subjects that suit the workload, out of those `named`, or else out of the usual ones.
    pub fn new(case: Case, named: &[Subject], is_usual: impl Fn(Subject) -> bool) -> Lineup {
        let mut subjects = or_default(named, Subject::value_variants());
        subjects.retain(|&subject| case.workload.suits(subject));
        if named.is_empty() {
            subjects.retain(|&subject| is_usual(subject));
        }
        Lineup { case, subjects }
    }
}

#[derive(Debug)]
pub struct Runner {
    setting: Setting,
    programs: Programs,
    scratch: TempDir,
    progress: ProgressBar,
}

impl Runner {
    /// Builds what the lineups need. A peer that this machine cannot run is taken out of them, or
    /// is an error if the user `named` it.
    pub fn new(scale: Scale, lineups: &mut Vec<Lineup>, named: &[Subject]) -> Result<Runner> {
        ensure!(
            scale.is_rough() || !tokio_can_pause(),
            "this was built with tokio's `test-util`, which slows its clock: use the cargo alias"
        );
        let scratch = tempfile::tempdir()?;
        let java = jvm::version().ok();
        let mut left_out = Vec::new();
        for subject in [Subject::Netty, Subject::Jdk] {
            if !named.is_empty() && !named.contains(&subject) {
                continue;
            }
            match jvm::compile(subject, scratch.path()) {
                Ok(()) => {}
                Err(error) if named.contains(&subject) => return Err(error),
                Err(error) => {
                    eprintln!("Leaving out {subject}: {error:#}");
                    left_out.push(subject);
                }
            }
        }
        for lineup in lineups.iter_mut() {
            lineup
                .subjects
                .retain(|subject| !left_out.contains(subject));
        }
        lineups.retain(|lineup| !lineup.subjects.is_empty());
        ensure!(
            !lineups.is_empty(),
            "none of these subjects can run these workloads"
        );
        for subject in named {
            let is_used = |lineup: &Lineup| lineup.subjects.contains(subject);
            ensure!(
                lineups.iter().any(is_used),
                "{subject} can run none of these workloads"
            );
        }

        let subjects = lineups.iter().flat_map(|lineup| &lineup.subjects);
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} {elapsed_precise} {msg}")?;
        Ok(Runner {
            setting: Setting::here(scale, java.as_deref(), left_out)?,
            programs: Programs::build(subjects.copied())?,
            scratch,
            progress: ProgressBar::no_length()
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
        })
    }

    pub fn setting(&self) -> &Setting {
        &self.setting
    }

    /// Sets the length of the progress bar.
    pub fn expect_runs(&self, runs: usize) {
        self.progress.set_length(runs as u64);
    }

    /// Prints a line above the progress bar.
    pub fn say(&self, line: &str) {
        self.progress.suspend(|| eprintln!("{line}"));
    }

    /// Only the latest assignment can be measured, since they share a folder.
    pub fn assign(&self, case: Case, seed: u64) -> Result<Assignment> {
        Assignment::new(case, seed, self.setting.scale, self.scratch.path())
    }

    /// Fails if the subject crashes, hangs, fires a timer early or loses one.
    pub fn measure(&self, assignment: &Assignment, subject: Subject) -> Result<Measured> {
        let title = format!("{subject} on {}", assignment.case);
        self.progress.set_message(title.clone());
        let measured = measure::run(&self.programs, assignment, subject);
        self.progress.inc(1);
        measured.context(title)
    }
}

/// A glob import hides an outer item of the same name, and tokio has `pause` only with `test-util`.
#[allow(
    dead_code,
    unused_imports,
    reason = "one `pause` or the other is unused"
)]
fn tokio_can_pause() -> bool {
    fn pause() {}
    {
        use tokio::time::*;
        std::any::type_name_of_val(&pause).starts_with("tokio")
    }
}
