//! The model's tables and plot. Only counts are published, since its times are guesses.

use anyhow::Result;

use super::{Load, Run};
use crate::catalog::{Subject, Subject::*, name};
use crate::figure::Figure;
use crate::publish::Piece;
use crate::render::{self, Panel, table};

/// The runs of each workload and subject.
fn series(runs: &[Run]) -> impl Iterator<Item = &[Run]> {
    runs.chunk_by(|a, b| (a.load, a.subject) == (b.load, b.subject))
}

/// Every run on a line of its own, for the terminal.
pub fn details(runs: &[Run]) -> String {
    let header = [
        "for each operation",
        "transfers",
        "of the hottest line",
        "wake-ups",
        "simulated ops/µs",
    ];
    let line = |run: &Run| {
        let wake_ups = run.per_op(run.counts.wake_ups);
        let figures = [run.transfers(), run.hottest(), wake_ups, run.rate()];
        let figures = figures.map(|figure| format!("{figure:.3}"));
        [&[run.title()][..], &figures].concat()
    };
    table(&header, runs.iter().map(line))
}

/// The project's goals on 32 cores, for which these runs have the figures.
pub fn goals(runs: &[Run]) -> String {
    let run = |load: Load, subject: Subject, cores: usize| {
        runs.iter()
            .find(|run| (run.load, run.subject, run.cores) == (load, subject, cores))
    };
    let ours = |load: Load| run(load, load.subjects()[0], 32);
    let speed_up = |load, other: Option<&Run>| Some(ours(load)?.rate() / other?.rate());
    let growth = |run: &Run| run.counts.peak_bytes[1] as f64 / run.counts.peak_bytes[0] as f64;
    let goals = [
        (
            "fire: simulated rate over that on 2 cores",
            speed_up(Load::Fire, run(Load::Fire, Closures, 2)),
            "≥ 2.5",
        ),
        (
            "heartbeats: simulated rate over tokio's",
            speed_up(Load::Heartbeats, run(Load::Heartbeats, Tokio, 32)),
            "≥ 2",
        ),
        (
            "rpc: transfers of the hottest line",
            ours(Load::Rpc).map(Run::hottest),
            "≤ 0.3",
        ),
        (
            "fan-out: transfers of the hottest line",
            ours(Load::FanOut).map(Run::hottest),
            "≤ 0.2",
        ),
        (
            "fan-out: peak heap at the end over that halfway",
            ours(Load::FanOut).map(growth),
            "1",
        ),
    ];
    let lines = goals.into_iter().filter_map(|(label, found, goal)| {
        Some(vec![label.into(), format!("{:.2}", found?), goal.into()])
    });
    table(&["on 32 cores", "found", "goal"], lines)
}

/// The workloads that tokio's timer runs too.
pub fn plot(runs: &[Run]) -> Result<String> {
    let bar = |run: &Run| {
        let who = if run.subject == Tokio {
            "tokio"
        } else {
            "shardwheel"
        };
        let label = format!("{who}, {}", run.cores);
        Some((label, run.subject, Figure::of([run.transfers()])?))
    };
    let panel = |runs: &[Run]| Panel {
        title: name(&runs[0].load),
        bars: runs.iter().filter_map(bar).collect(),
    };
    let loads = runs.chunk_by(|a, b| a.load == b.load);
    let loads = loads.filter(|runs| runs[0].load.subjects().contains(&Tokio));
    render::plot(
        "Cache lines moved for each timer, by number of simulated cores (fewer is better)",
        &Vec::from_iter(loads.map(panel)),
    )
}

/// What the docs show of a run of every workload.
pub fn pieces(runs: &[Run]) -> Result<Vec<Piece>> {
    let first = series(runs).next().unwrap_or_default();
    let cores = Vec::from_iter(first.iter().map(|run| format!("{} cores", run.cores)));
    let mut header = vec!["workload"];
    header.extend(cores.iter().map(String::as_str));
    let line = |runs: &[Run]| {
        let label = match &runs[0] {
            run if run.subject == NoTimer => name(&run.load),
            run => format!("{}, {}", name(&run.load), run.subject),
        };
        let cell = |run: &Run| format!("{:.2} ({:.2})", run.transfers(), run.hottest());
        [label].into_iter().chain(runs.iter().map(cell)).collect()
    };
    let table = table(&header, series(runs).map(line));
    let text = format!("![Cache lines moved for each timer](plots/cores.svg)\n\n{table}");
    Ok(vec![
        Piece::Plot("cores".into(), plot(runs)?),
        Piece::Text("cores", text),
    ])
}
