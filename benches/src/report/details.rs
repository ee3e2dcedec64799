//! The tables that show more of each case than the summary has room for.

use clap::ValueEnum;

use super::table::{Table, figure};
use crate::catalog::{Workload, description, name};
use crate::results::{Case, Cells, Latency, Metric, Percentiles, Results};

pub fn tables(results: &Results) -> Vec<Table> {
    let mut tables = Vec::new();
    for (&case, cells) in &results.cases {
        let latencies = Latency::value_variants().iter();
        tables.extend(latencies.map(|&l| latency(results, case, cells, l)));
    }
    if results.scale.rounds > 1 {
        tables.push(spread(results));
    }
    tables
}

fn latency(results: &Results, case: Case, cells: &Cells, latency: Latency) -> Table {
    let firing = latency == Latency::Lateness;
    let (unit, divisor) = if firing { ("ms", 1e6) } else { ("ns", 1.0) };
    let caption = match case.workload {
        _ if !firing => format!("{}.", description(&latency)),
        Workload::Load => format!("{}. CPU includes pacing the load.", results.load),
        workload => format!("{}.", description(&workload)),
    };
    let title = format!("{}: {}, {unit}", case.label(), name(&latency));
    let mut table = Table::new(
        &format!("{}-{}", case.slug(), name(&latency)),
        &title,
        &caption,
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
            table.push(subject.label(), figures);
        }
    }
    table
}

/// How far the rounds disagree, which says how much to trust a median.
fn spread(results: &Results) -> Table {
    let header = ["workload", "subject", "least", "median", "most"];
    let caption = "Over the runs, and before any baseline is subtracted.";
    let mut table = Table {
        labels: 2,
        ..Table::new("spread", "Spread of the costs, CPU ns", caption, &header)
    };
    for (case, cells) in results.cases_with(Metric::CpuNs) {
        for (subject, cell) in cells {
            let costs = || cell.runs.iter().filter_map(|run| run.get(Metric::CpuNs));
            let (least, most) = (costs().reduce(f64::min), costs().reduce(f64::max));
            let figures = [least, cell.median_of(Metric::CpuNs), most].map(figure);
            let labels = [case.label(), subject.label().into()];
            table.rows.push([&labels[..], &figures].concat());
        }
    }
    table
}
