//! `cargo latency`: the whole distribution of each subject's lateness, from one longer run.

mod formats;
mod options;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::catalog::{Subject, name};
use crate::lateness::{Lateness, milliseconds};
use crate::render::{Curve, percentile_plot, table};
use crate::results::{Metric, Results};
use crate::runner::{Assignment, Lineup, Runner};
use crate::saved;

pub use options::{FOLDER, Options, Scenario};

const REPORT_FILE: &str = "report.json";
const HEADER: [&str; 9] = [
    "workload", "subject", "timers", "p50", "p90", "p99", "p99.9", "p99.99", "max",
];
const QUANTILES: [f64; 6] = [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0];

/// What the pages show of a whole run.
#[derive(Debug, Deserialize, Serialize)]
pub struct Report {
    /// The 99.9th percentiles, for the list of losses.
    pub results: Results,
    /// Each is an SVG image.
    pub plots: Vec<(Scenario, String)>,
}

impl Report {
    pub fn load(folder: &Path) -> Result<Report> {
        saved::load(&folder.join(REPORT_FILE))
    }
}

/// One subject's run of a scenario.
struct Run {
    subject: Subject,
    lateness: Lateness,
}

pub fn run(options: &Options) -> Result<()> {
    let mut lineups = options.lineups();
    let runner = Runner::new(options.scale(), &mut lineups, &options.subject)?;
    // A load that is too large for the last workload should not cost the time of the others.
    for lineup in &lineups {
        runner.assign(lineup.case, 0)?;
    }
    fs::create_dir_all(&options.out)
        .with_context(|| format!("cannot make the folder {}", options.out.display()))?;
    runner.expect_runs(lineups.iter().map(|lineup| lineup.subjects.len()).sum());

    let mut report = Report {
        results: Results::new(runner.setting().clone()),
        plots: Vec::new(),
    };
    let mut lines = Vec::new();
    for lineup in &lineups {
        let scenario = Scenario::of(lineup.case);
        let assignment = runner.assign(lineup.case, 0)?;
        let runs = measure(&runner, &assignment, lineup, &mut report.results);
        let plot = plot(scenario, &assignment, &runs)?;
        write_files(&options.out, scenario, &runs, &plot)?;
        runner.say(&format!("Finished {}", name(&scenario)));
        report.plots.push((scenario, plot));
        lines.extend(runs.iter().map(|run| table_line(scenario, run)));
    }
    drop(runner);

    println!("{}\n\nLateness in milliseconds:\n", report.results.setting);
    println!("{}", table(&HEADER, lines));
    println!("The histograms and plots are in {}", options.out.display());
    if options.is_whole_run() {
        saved::save(&options.out.join(REPORT_FILE), &report)?;
    }
    report.results.ensure_no_faults()
}

fn measure(
    runner: &Runner,
    assignment: &Assignment,
    lineup: &Lineup,
    results: &mut Results,
) -> Vec<Run> {
    let mut runs = Vec::new();
    for &subject in &lineup.subjects {
        match runner.measure(assignment, subject) {
            Ok(measured) => {
                let lateness = measured.lateness.expect("every scenario has a plan");
                let row = (lineup.case, Metric::P999);
                results.values.push((row, subject, lateness.ms_at(0.999)));
                runs.push(Run { subject, lateness });
            }
            Err(error) => results.faults.push((lineup.case, format!("{error:#}"))),
        }
    }
    runs
}

fn table_line(scenario: Scenario, run: &Run) -> Vec<String> {
    let timers = run.lateness.whole.len().to_string();
    let mut line = vec![name(&scenario), name(&run.subject), timers];
    line.extend(QUANTILES.map(|quantile| format!("{:.3}", run.lateness.ms_at(quantile))));
    line
}

fn plot(scenario: Scenario, assignment: &Assignment, runs: &[Run]) -> Result<String> {
    let curve = |run: &Run| {
        // The minimum is a matter of luck, and would only stretch the axis.
        let steps = run.lateness.whole.iter_quantiles(5).skip(1);
        let points = steps.map(|step| {
            let lateness = milliseconds(step.value_iterated_to());
            (step.quantile_iterated_to(), lateness)
        });
        Curve {
            subject: run.subject,
            points: points.collect(),
        }
    };
    let plan = assignment.plan.as_ref().expect("every scenario has a plan");
    let timers = plan.due.len();
    let mut title = format!(
        "Lateness in {}: {timers} timers in {:.1} s",
        name(&scenario),
        plan.span().as_secs_f64()
    );
    if assignment.scale.is_rough() {
        title += " (a quick run or a debug build)";
    }
    let curves: Vec<_> = runs.iter().map(curve).collect();
    percentile_plot(&title, timers, &curves)
}

fn write_files(folder: &Path, scenario: Scenario, runs: &[Run], plot: &str) -> Result<()> {
    let workload = name(&scenario);
    for run in runs {
        let file = folder.join(format!("{workload}-{}.hgrm", name(&run.subject)));
        saved::write(&file, formats::distribution(&run.lateness.whole))?;
    }
    let log = formats::interval_log(runs)?;
    saved::write(&folder.join(format!("{workload}.hlog")), log)?;
    saved::write(&folder.join(format!("{workload}.svg")), plot)
}
