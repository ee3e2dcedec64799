//! `cargo compare`: every chosen subject on every chosen case, round by round.

mod options;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::catalog::{Case, Kind};
use crate::results::Results;
use crate::runner::{Lineup, Runner};
use crate::{report, saved};

pub use options::Options;

/// Measures, prints the tables, and keeps the figures in `file` if they belong there.
pub fn run(options: &Options, file: &Path) -> Result<()> {
    let mut lineups = options.lineups();
    let runner = Runner::new(options.scale(), &mut lineups, &options.subject)?;
    let mut results = starting_point(options, file, &runner, &lineups)?;

    let runs_in = |round, case: Case| match case.workload.kind() {
        _ if round >= case.workload.max_rounds() => 0,
        Kind::Server | Kind::Program => options.scale().program_runs,
        _ => 1,
    };
    let mut runs = 0;
    for round in 0..options.rounds() {
        for lineup in &lineups {
            runs += runs_in(round, lineup.case) * lineup.subjects.len();
        }
    }
    runner.expect_runs(runs);

    let started = Instant::now();
    for round in 0..options.rounds() {
        for lineup in &mut lineups {
            let runs = runs_in(round, lineup.case);
            if runs > 0 {
                run_round(&runner, lineup, runs, &mut results)?;
            }
        }
        if options.is_saved() {
            saved::save(file, &results)?;
        }
        runner.say(&format!(
            "Round {} of {} ended at {:.0?}",
            round + 1,
            options.rounds(),
            started.elapsed()
        ));
    }
    drop(runner);
    println!("{}", report::details(&results));
    println!("{}", report::losses(&results));
    results.ensure_no_faults()
}

/// No figures, or those of the file that this run keeps.
fn starting_point(
    options: &Options,
    file: &Path,
    runner: &Runner,
    lineups: &[Lineup],
) -> Result<Results> {
    let setting = runner.setting().clone();
    if !(options.add || options.replace) || !file.exists() {
        return Ok(Results::new(setting));
    }
    let mut results: Results = saved::load(file)?;
    ensure!(
        results.setting == setting,
        "{} was measured in another setting, so its figures cannot be pooled with these:\n\
         there: {:?}\nhere:  {setting:?}",
        file.display(),
        results.setting,
    );
    if options.replace {
        for lineup in lineups {
            results.forget(lineup.case);
        }
    }
    Ok(results)
}

fn run_round(
    runner: &Runner,
    lineup: &mut Lineup,
    runs: usize,
    results: &mut Results,
) -> Result<()> {
    let case = lineup.case;
    let earlier_rounds = results.rounds.iter().filter(|&&other| other == case);
    let assignment = runner.assign(case, earlier_rounds.count() as u64)?;
    for _ in 0..runs {
        for &subject in &lineup.subjects {
            match runner.measure(&assignment, subject) {
                Ok(measured) => {
                    for (metric, value) in measured.figures {
                        results.values.push(((case, metric), subject, value));
                    }
                }
                Err(error) => results.faults.push((case, format!("{error:#}"))),
            }
        }
        // No subject always goes first, or always follows the same case.
        lineup.subjects.rotate_left(1);
    }
    results.rounds.push(case);
    Ok(())
}
