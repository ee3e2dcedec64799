//! The tables of a report.

use std::collections::BTreeSet;

use clap::ValueEnum;

use super::table::{ABSENT, Table, figure};
use crate::catalog::{Workload, description, name};
use crate::results::{Case, Cells, Latency, Metric, Percentiles, Results};
use crate::targets::{Bound, Verdict};

pub fn all(results: &Results, verdicts: &[Verdict]) -> Vec<Table> {
    let by_case =
        |title, caption, only_with, metric| matrix(results, title, caption, only_with, metric);
    let mut tables = vec![
        by_case(
            "CPU per operation, ns",
            "Whole-process CPU time, deferred work included. An arm and its cancel are one operation.",
            Metric::WallNs,
            Metric::CpuNs,
        ),
        by_case(
            "Wall time per operation, ns",
            "Elapsed time divided by the operations of all the calling threads.",
            Metric::WallNs,
            Metric::WallNs,
        ),
        by_case(
            "Bytes per timer",
            "Growth of the resident set, handles included. For the JVM and Go, of the live heap.",
            Metric::BytesPerTimer,
            Metric::BytesPerTimer,
        ),
        by_case(
            "Context switches while idle",
            "Counted over all the threads of the process, a language runtime's own included.",
            Metric::ContextSwitches,
            Metric::ContextSwitches,
        ),
    ];
    for (&case, cells) in &results.cases {
        tables.extend(
            Latency::value_variants()
                .iter()
                .map(|&l| latency(results, case, cells, l)),
        );
        if case.workload == Workload::Http {
            tables.push(http(case, cells));
        }
    }
    tables.push(targets(verdicts));
    tables.retain(|table| !table.rows.is_empty());
    tables
}

/// A row for each case that has the metric `only_with`, and a column for each subject.
fn matrix(
    results: &Results,
    title: &str,
    caption: &str,
    only_with: Metric,
    metric: Metric,
) -> Table {
    let cases: Vec<_> = results.cases_with(only_with).collect();
    let subjects: BTreeSet<_> = cases.iter().flat_map(|(_, cells)| cells.keys()).collect();
    let mut table = Table::new(title, caption, &["workload"]);
    table
        .header
        .extend(subjects.iter().map(ToString::to_string));
    for (case, cells) in cases {
        table.push(
            case,
            subjects
                .iter()
                .map(|subject| cells.get(subject)?.median_of(metric)),
        );
    }
    table
}

fn latency(results: &Results, case: Case, cells: &Cells, latency: Latency) -> Table {
    let firing = latency == Latency::Lateness;
    let (unit, divisor) = if firing { ("ms", 1e6) } else { ("ns", 1.0) };
    let caption = match case.workload {
        _ if !firing => format!("{}.", description(&latency)),
        Workload::Load => format!("{}. CPU includes pacing the load.", results.load),
        workload => format!("{}.", description(&workload)),
    };
    let title = format!("{case}: {}, {unit}", name(&latency));
    let mut table = Table::new(
        title,
        caption,
        &["subject", "p50", "p90", "p99", "p99.9", "max"],
    );
    if firing {
        table
            .header
            .extend(["CPU ns per timer", "early in all", "lost in all"].map(String::from));
    }
    let columns: [fn(&Percentiles) -> f64; 5] =
        [|p| p.p50, |p| p.p90, |p| p.p99, |p| p.p99_9, |p| p.max];
    for (subject, cell) in cells {
        let median = |column: fn(&Percentiles) -> f64| {
            cell.median(|run| Some(column(run.latency_ns.get(&latency)?) / divisor))
        };
        let mut figures = columns.map(median).to_vec();
        if firing && cell.median_of(Metric::Early).is_some() {
            figures.push(cell.median_of(Metric::CpuNs));
            figures.extend([Metric::Early, Metric::Lost].map(|metric| Some(cell.total(metric))));
        }
        if figures.iter().any(Option::is_some) {
            table.push(subject, figures);
        }
    }
    table
}

fn http(case: Case, cells: &Cells) -> Table {
    let header = [
        "subject",
        "requests per second",
        "p99, ms",
        "server CPU per request, ns",
    ];
    let caption = format!("{}. wrk is closed-loop.", description(&case.workload));
    let mut table = Table::new(case.to_string(), caption, &header);
    for (subject, cell) in cells {
        let p99_ms = cell.median_of(Metric::RequestP99Ns).map(|ns| ns / 1e6);
        let rate = cell.median_of(Metric::RequestsPerSecond);
        table.push(subject, [rate, p99_ms, cell.median_of(Metric::CpuNs)]);
    }
    table
}

fn targets(verdicts: &[Verdict]) -> Table {
    let header = [
        "workload",
        "subject",
        "measure",
        "measured",
        "must reach",
        "goal",
    ];
    let caption =
        "A ratio is the median of the rounds' ratios. The best peer is the best in this run.";
    let mut table = Table {
        labels: 3,
        ..Table::new("Targets", caption, &header)
    };
    for verdict in verdicts {
        table.rows.push(vec![
            verdict.case.to_string(),
            verdict.subject.to_string(),
            verdict.measure.clone(),
            figure(verdict.value),
            standing(verdict.must_reach, verdict.value),
            standing(verdict.goal, verdict.value),
        ]);
    }
    table
}

fn standing(bound: Option<Bound>, value: Option<f64>) -> String {
    let Some(bound) = bound else {
        return ABSENT.into();
    };
    let outcome = match value {
        Some(value) if bound.holds(value) => "held",
        Some(_) => "MISSED",
        None => "not run",
    };
    match bound {
        Bound::Above(limit) => format!("> {limit}: {outcome}"),
        Bound::AtLeast(limit) => format!("≥ {limit}: {outcome}"),
        Bound::AtMost(limit) => format!("≤ {limit}: {outcome}"),
        Bound::Below(limit) => format!("< {limit}: {outcome}"),
    }
}
