//! The tables that set the subjects side by side. `docs/benchmarks.md` shows these.

use std::collections::BTreeSet;

use super::figures::{self, Row, cpu, qualified, rows};
use super::table::{Table, figure};
use crate::catalog::{Subject, Workload};
use crate::results::{Latency, Metric, Percentiles, Results, Run};

const RATIO: &str = "The other's figure divided by ours. Below 1, the other wins.";

pub fn tables(results: &Results) -> Vec<Table> {
    let programs = figures::programs(results);
    let parts = figures::parts(results);
    let firing = cpu(results, |workload| workload == Workload::Expiry);
    let loops = [figures::loops(results), firing].concat();
    let metric = |metric| rows(results, |_| true, move |run| run.get(metric));
    vec![
        side_by_side(
            "programs",
            "Whole programs, CPU ns",
            "Per replacement, call, message or wake. Net is what the timer adds to the program.",
            &programs,
        ),
        ratios(
            "program-ratios",
            "Whole programs, times less CPU",
            &programs,
        ),
        side_by_side(
            "gross",
            "Whole programs before subtracting, CPU ns",
            "A net figure is one of these, less the one with no timer.",
            &figures::gross(results),
        ),
        side_by_side(
            "heartbeats",
            "Lateness of heartbeats, ms",
            "From the deadline until the task runs.",
            &heartbeats(results),
        ),
        http(results),
        side_by_side(
            "parts",
            "Idle timeouts and wheels, CPU ns",
            "Per operation.",
            &parts,
        ),
        ratios(
            "part-ratios",
            "Idle timeouts and wheels, times less CPU",
            &parts,
        ),
        side_by_side(
            "loops",
            "Loops, CPU ns",
            "Per operation, deferred work included. An arm and its cancel are one operation.",
            &loops,
        ),
        ratios("loop-ratios", "Loops, times less CPU", &loops),
        losses(&[programs, parts, loops].concat()),
        side_by_side(
            "memory",
            "Bytes per timer",
            "Growth of the resident set, handles included. For the JVM and Go, of the live heap.",
            &metric(Metric::BytesPerTimer),
        ),
        side_by_side(
            "lateness",
            "Lateness at p99, ms",
            "From the deadline until the task starts, or the waker is woken.",
            &rows(
                results,
                |workload| !workload.is_heartbeats(),
                percentile(Latency::Lateness, |p| p.p99 / 1e6),
            ),
        ),
        early_and_lost(results),
        side_by_side(
            "calls",
            "Single calls under load, ns",
            "Each call is timed alone, which includes a clock reading.",
            &calls(results),
        ),
        side_by_side(
            "idle",
            "Context switches while idle",
            "Counted over all the threads of the process, a language runtime's own included.",
            &metric(Metric::ContextSwitches),
        ),
    ]
}

fn percentile(latency: Latency, pick: fn(&Percentiles) -> f64) -> impl Fn(&Run) -> Option<f64> {
    move |run| run.latency_ns.get(&latency).map(pick)
}

fn heartbeats(results: &Results) -> Vec<Row> {
    let at = |words, pick| {
        let measure = percentile(Latency::Lateness, pick);
        qualified(rows(results, Workload::is_heartbeats, measure), words)
    };
    let mut rows = [
        at(": p50", |p| p.p50 / 1e6),
        at(": p99", |p| p.p99 / 1e6),
        at(": p99.9", |p| p.p99_9 / 1e6),
    ]
    .concat();
    rows.sort_by_key(|row| row.case);
    rows
}

fn calls(results: &Results) -> Vec<Row> {
    let at =
        |words, latency, pick| qualified(rows(results, |_| true, percentile(latency, pick)), words);
    [
        at(": schedule, p50", Latency::Schedule, |p| p.p50),
        at(": schedule, p99", Latency::Schedule, |p| p.p99),
        at(": cancel, p50", Latency::Cancel, |p| p.p50),
        at(": cancel, p99", Latency::Cancel, |p| p.p99),
    ]
    .concat()
}

fn subjects_of(rows: &[Row]) -> BTreeSet<Subject> {
    rows.iter()
        .flat_map(|row| row.figures.keys().copied())
        .collect()
}

/// A column for each subject that has a figure in any of the rows.
fn side_by_side(name: &str, title: &str, caption: &str, rows: &[Row]) -> Table {
    let subjects = subjects_of(rows);
    let mut header = vec!["workload"];
    header.extend(subjects.iter().map(|subject| subject.label()));
    let mut table = Table::new(name, title, caption, &header);
    for row in rows {
        let figures = subjects.iter().map(|s| row.figures.get(s).copied());
        table.push(&row.label, figures);
    }
    table
}

/// Our subjects against each row's rivals.
fn ratios(name: &str, title: &str, rows: &[Row]) -> Table {
    let mut ours = subjects_of(rows);
    ours.retain(|subject| subject.is_ours());
    let mut header = vec!["workload", "against"];
    header.extend(ours.iter().map(|subject| subject.label()));
    let mut table = Table {
        labels: 2,
        ..Table::new(name, title, RATIO, &header)
    };
    for row in rows {
        for rival in rivals(row) {
            // The rival of an id is our own handle, and the rivals of the rest are peers.
            let compared = |subject| (subject == Subject::ShardwheelId) == rival.is_ours();
            let ratios: Vec<_> = ours
                .iter()
                .map(|&subject| row.ratio(subject, rival).filter(|_| compared(subject)))
                .collect();
            if ratios.iter().any(Option::is_some) {
                let labels = [row.label.clone(), rival.label().into()].into_iter();
                table
                    .rows
                    .push(labels.chain(ratios.into_iter().map(figure)).collect());
            }
        }
    }
    table
}

/// The peer that a user would otherwise choose for this job, the best peer, and our own handles.
fn rivals(row: &Row) -> Vec<Subject> {
    let usual = match row.case.workload {
        Workload::Touch => Some(Subject::Tokio),
        workload if workload.is_program() => Some(Subject::Tokio),
        workload if workload.is_for_wheels() => Some(Subject::Nexus),
        Workload::Fill => Some(Subject::DelayQueue),
        Workload::Expiry => Some(Subject::Netty),
        _ => None,
    };
    let rivals = [usual, row.best_peer(), Some(Subject::Shardwheel)];
    let mut rivals: Vec<_> = rivals.into_iter().flatten().collect();
    rivals.dedup();
    rivals
}

fn losses(rows: &[Row]) -> Table {
    let header = ["workload", "ours", "best peer", "ratio"];
    let mut table = Table {
        labels: 3,
        ..Table::new("losses", "Where a peer uses less CPU", RATIO, &header)
    };
    for row in rows {
        let Some(peer) = row.best_peer() else {
            continue;
        };
        for &subject in row.figures.keys().filter(|subject| subject.is_ours()) {
            if row.figures[&peer] < row.figures[&subject] {
                let labels = [&row.label, subject.label(), peer.label()].map(String::from);
                let ratio = figure(row.ratio(subject, peer));
                table.rows.push([&labels[..], &[ratio]].concat());
            }
        }
    }
    // A page that shows this table needs one even then.
    if table.rows.is_empty() && rows.iter().any(|row| row.best_peer().is_some()) {
        table.push("none", [None; 3]);
    }
    table
}

fn http(results: &Results) -> Table {
    let columns = [
        ("requests per second", Metric::RequestsPerSecond, 1.0),
        ("p99, ms", Metric::RequestP99Ns, 1e6),
        ("p99.9, ms", Metric::RequestP999Ns, 1e6),
        ("CPU per request, µs", Metric::CpuNs, 1e3),
        ("other wakes per second", Metric::OtherWakesPerSecond, 1.0),
    ];
    let mut header = vec!["workload", "timer"];
    header.extend(columns.map(|(heading, ..)| heading));
    let caption = "wrk is closed-loop, and shares the cores. The CPU time is the server's alone.";
    let mut table = Table {
        labels: 2,
        ..Table::new("http", "A hyper server", caption, &header)
    };
    for (case, cells) in results.cases_with(Metric::RequestsPerSecond) {
        for (subject, cell) in cells {
            let medians = columns.map(|(_, metric, unit)| Some(cell.median_of(metric)? / unit));
            let labels = [case.label(), subject.label().into()];
            table
                .rows
                .push([&labels[..], &medians.map(figure)].concat());
        }
    }
    table
}

fn early_and_lost(results: &Results) -> Table {
    let cells = || {
        results
            .cases_with(Metric::Early)
            .flat_map(|(_, cells)| cells)
    };
    let subjects: BTreeSet<_> = cells().map(|(&subject, _)| subject).collect();
    let mut header = vec!["timers"];
    header.extend(subjects.iter().map(|subject| subject.label()));
    let caption = "Totals over every round of every workload whose timers fire.";
    let mut table = Table::new("early-and-lost", "Timers early or lost", caption, &header);
    if !subjects.is_empty() {
        for (label, metric) in [("early", Metric::Early), ("lost", Metric::Lost)] {
            let total = |subject| {
                let own = cells().filter(|&(other, _)| other == subject);
                Some(own.map(|(_, cell)| cell.total(metric)).sum())
            };
            table.push(label, subjects.iter().map(total));
        }
    }
    table
}
