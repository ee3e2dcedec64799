//! The tables of a run.

use std::collections::BTreeSet;

use crate::catalog::{Case, Kind, Subject, Subject::*, Workload};
use crate::render::table;
use crate::results::{Metric, Results, Row};

pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn rows(results: &Results, wanted: impl Fn(Workload, Metric) -> bool) -> impl Iterator<Item = Row> {
    let rows = results.rows().into_iter();
    rows.filter(move |(case, metric)| wanted(case.workload, *metric))
}

/// What a subject adds to the program without timers.
pub fn added(results: &Results, row: Row, subject: Subject) -> Option<String> {
    let added = results.added(row, subject)?;
    // Paced times its calls alone, so its figure without timers is not the program's.
    if row.0.workload == Workload::Paced || row.1 == Metric::Rate {
        return Some(added.to_string());
    }
    let growth = added.median / results.figure(row, subject.baseline())?.median;
    Some(format!("{added} ({:.0}%)", 100.0 * growth))
}

/// What a subject adds, as a share of what the runtime's own timer adds.
pub fn share(results: &Results, row: Row, subject: Subject) -> Option<String> {
    let share = results.share(row, subject, built_in(row))?;
    Some(format!("{share:.2}"))
}

/// The README's table.
pub fn headline(results: &Results) -> String {
    let lines = [
        ("calls between tasks, each with timeouts", Workload::Rpc, 2),
        (
            "a task for each request, with timeouts",
            Workload::Requests,
            2,
        ),
        ("100,000 heartbeats", Workload::Heartbeats100k, 2),
        ("arm and cancel", Workload::Window, 1),
        ("reset", Workload::Reset, 1),
        ("arm a million", Workload::Fill, 1),
        ("fire a million", Workload::Expiry, 1),
    ];
    let lines = lines.map(|(label, workload, threads)| {
        let row = (Case { workload, threads }, Metric::Cpu);
        let gain = |ours| cell(results.gain(row, ours, Tokio));
        vec![label.into(), gain(ShardwheelTokio), gain(Closures)]
    });
    table(
        &[
            "times less CPU than with tokio's timer",
            "shardwheel-tokio",
            "closures",
        ],
        lines,
    )
}

pub fn server(results: &Results) -> String {
    let lines = rows(results, |_, metric| metric == Metric::Rate).map(|row| {
        let mut line = vec![row.0.to_string()];
        for subject in [NoTimer, ShardwheelTokio, Tokio, TokioAlt] {
            line.push(cell(results.figure(row, subject)));
        }
        line.push(cell(share(results, row, ShardwheelTokio)));
        line.push(cell(results.gain(row, ShardwheelTokio, Tokio)));
        line
    });
    let header = [
        "workload",
        "no timer",
        "shardwheel-tokio",
        "tokio",
        "tokio-alt",
        "share",
        "gain",
    ];
    table(&header, lines)
}

/// The timer that the workload's runtime comes with.
pub fn built_in(row: Row) -> Subject {
    if row.0.workload.is_on_compio() {
        Compio
    } else {
        Tokio
    }
}

pub fn programs(results: &Results) -> String {
    let rows = rows(results, |workload, metric| {
        metric == Metric::Cpu
            && (workload.kind() == Kind::Program || workload.has_a_task_for_each_timer())
    });
    let line = |row: Row, ours: Subject| {
        // Heartbeats and an outage do nothing but wait, so all of their time is the timer's.
        let whole = |subject| Some(results.figure(row, subject)?.to_string());
        let adds = |subject| cell(added(results, row, subject).or_else(|| whole(subject)));
        let gain = results.gain(row, ours, built_in(row));
        vec![
            format!("{}, {ours}", row.0),
            cell(whole(NoTimer)),
            adds(ours),
            adds(built_in(row)),
            adds(TokioAlt),
            cell(share(results, row, ours)),
            cell(gain.filter(|_| row.0.workload != Workload::Paced)),
        ]
    };
    let lines = rows.flat_map(|row| {
        let ours = results
            .figures(row)
            .filter(|(subject, _)| subject.is_ours());
        ours.map(move |(subject, _)| line(row, subject))
    });
    let header = [
        "workload",
        "no timer",
        "shardwheel adds",
        "the runtime's timer adds",
        "tokio-alt adds",
        "share",
        "gain",
    ];
    table(&header, lines)
}

pub fn loops(results: &Results) -> String {
    let rows = rows(results, |workload, metric| {
        (workload.kind() == Kind::Loop || workload == Workload::Expiry) && metric != Metric::P99
    });
    by_subject(results, rows)
}

/// A line for each subject, and a column for each of its figures.
pub fn collections(results: &Results) -> String {
    let rows: Vec<_> = rows(results, |workload, _| workload.kind() == Kind::Collection).collect();
    let metrics: BTreeSet<_> = rows.iter().map(|&(_, metric)| metric).collect();
    let mut runners = BTreeSet::new();
    for &row in &rows {
        runners.extend(results.figures(row).map(|(subject, _)| (row.0, subject)));
    }
    let lines = runners.into_iter().map(|(case, subject)| {
        let mut line = vec![format!("{case}, {subject}")];
        for &metric in &metrics {
            line.push(cell(results.figure((case, metric), subject)));
        }
        line
    });
    let mut header = vec!["workload"];
    header.extend(metrics.iter().map(|metric| metric.label()));
    table(&header, lines)
}

pub fn maps(results: &Results) -> String {
    let rows = rows(results, |workload, _| workload.is_on_a_map());
    let lines = rows.map(|row @ (case, metric)| {
        let mut line = vec![format!("{case}, {}", metric.label())];
        for subject in [ExpiryMap, LockedQueue, Moka] {
            line.push(cell(results.figure(row, subject)));
        }
        line
    });
    table(&["workload", "ExpiryMap", "locked queue", "moka"], lines)
}

pub fn lateness(results: &Results) -> String {
    by_subject(
        results,
        rows(results, |workload, metric| {
            matches!(metric, Metric::P99 | Metric::Switches) && !workload.is_on_a_map()
        }),
    )
}

/// A column for each of ours and for tokio, and one that names the other peers.
fn by_subject(results: &Results, rows: impl Iterator<Item = Row>) -> String {
    const COLUMNS: [Subject; 4] = [Closures, Sleep, ShardwheelTokio, Tokio];
    let lines = rows.map(|row @ (case, metric)| {
        let label = match metric {
            Metric::Bytes | Metric::Switches => format!("{case}, {}", metric.label()),
            _ => case.to_string(),
        };
        let figures = COLUMNS.map(|subject| cell(results.figure(row, subject)));
        let others = results
            .figures(row)
            .filter(|(subject, _)| !COLUMNS.contains(subject));
        let others: Vec<_> = others
            .map(|(peer, figure)| format!("{peer} {figure}"))
            .collect();
        [&[label][..], &figures, &[others.join(", ")]].concat()
    });
    table(
        &[
            "workload",
            "closures",
            "Sleep",
            "shardwheel-tokio",
            "tokio",
            "others",
        ],
        lines,
    )
}
