//! The tables of a run.

use crate::catalog::{Case, Kind, Subject, Subject::*, Workload};
use crate::render::table;
use crate::results::{Metric, Results, Row};

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

fn rows(results: &Results, wanted: impl Fn(Workload, Metric) -> bool) -> impl Iterator<Item = Row> {
    let rows = results.rows().into_iter();
    rows.filter(move |(case, metric)| wanted(case.workload, *metric))
}

/// What a subject adds to the program without timers.
fn added(results: &Results, row: Row, subject: Subject) -> Option<String> {
    let added = results.added(row, subject)?;
    // Paced times its calls alone, so its figure without timers is not the program's.
    if row.0.workload == Workload::Paced {
        return Some(added.to_string());
    }
    let share = added.median / results.figure(row, NoTimer)?.median;
    Some(format!("{added} ({:.0}%)", 100.0 * share))
}

/// Every figure on a line of its own, for the terminal.
pub fn details(results: &Results) -> String {
    let lines = results.rows().into_iter().flat_map(|row| {
        results.figures(row).map(move |(subject, figure)| {
            vec![
                format!("{}, {}", row.0, row.1.label()),
                subject.to_string(),
                figure.to_string(),
                cell(added(results, row, subject).filter(|_| subject != NoTimer)),
                cell(
                    results
                        .gain(row, subject, built_in(row))
                        .filter(|_| subject != built_in(row)),
                ),
            ]
        })
    });
    let table = table(&["workload", "subject", "median", "adds", "gain"], lines);
    format!("{}\n\n{table}", results.setting)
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
        let figures = [NoTimer, ShardwheelTokio, Tokio].map(|it| cell(results.figure(row, it)));
        let gain = cell(results.gain(row, ShardwheelTokio, Tokio));
        [&[row.0.to_string()][..], &figures, &[gain]].concat()
    });
    table(
        &["workload", "no timer", "shardwheel-tokio", "tokio", "gain"],
        lines,
    )
}

/// The timer that the workload's runtime comes with.
fn built_in(row: Row) -> Subject {
    if row.0.workload.is_on_compio() {
        Compio
    } else {
        Tokio
    }
}

pub fn programs(results: &Results) -> String {
    let rows = rows(results, |workload, metric| {
        metric == Metric::Cpu && (workload.kind() == Kind::Program || workload.is_heartbeats())
    });
    let line = |row: Row, ours: Subject| {
        // Heartbeats do nothing but wait, so all of their time is the timer's.
        let whole = |subject| Some(results.figure(row, subject)?.to_string());
        let adds = |subject| cell(added(results, row, subject).or_else(|| whole(subject)));
        let gain = results.gain(row, ours, built_in(row));
        vec![
            format!("{}, {ours}", row.0),
            cell(whole(NoTimer)),
            adds(ours),
            adds(built_in(row)),
            cell(gain.filter(|_| row.0.workload != Workload::Paced)),
        ]
    };
    let lines = rows.flat_map(|row| {
        let ours = results.figures(row).filter(|it| it.0.is_ours());
        ours.map(move |(subject, _)| line(row, subject))
    });
    let header = [
        "workload",
        "no timer",
        "shardwheel adds",
        "the runtime's timer adds",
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

pub fn lateness(results: &Results) -> String {
    by_subject(
        results,
        rows(results, |_, metric| {
            matches!(metric, Metric::P99 | Metric::Switches)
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
        let others = results.figures(row).filter(|it| !COLUMNS.contains(&it.0));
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
