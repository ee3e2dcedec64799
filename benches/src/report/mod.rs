//! Turns a run's results into tables, plots and a list of losses.

mod details;
mod losses;
mod tables;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::catalog::{Case, Subject, Workload, name};
use crate::latency::{self, Scenario};
use crate::publish::Piece;
use crate::render::{Panel, plot};
use crate::results::{Metric, Results};

pub use details::details;
pub use losses::losses;

/// The latency plot that the README shows.
const HEADLINE_SCENARIO: Scenario = Scenario::Expiry;

/// Fails if a published table would lack a row.
pub fn ensure_complete(results: &Results) -> Result<()> {
    for &workload in Workload::value_variants() {
        for &threads in workload.threads() {
            let case = Case { workload, threads };
            ensure!(
                results.rounds.contains(&case),
                "{case} has not been measured: run `cargo compare --replace -w {}`",
                name(&workload)
            );
        }
    }
    Ok(())
}

/// Everything that the README and the docs show.
pub fn pieces(results: &Results, latency: &latency::Report) -> Result<Vec<Piece>> {
    results.ensure_no_faults()?;
    latency.results.ensure_no_faults()?;
    let server_image = |folder| format!("![Thousands of requests a second]({folder}/server.svg)");
    let latency_name = |scenario| format!("latency-{}", name(&scenario));
    let latency_image = |folder, scenario| {
        let (workload, file) = (name(&scenario), latency_name(scenario));
        format!("![Lateness by percentile in {workload}]({folder}/{file}.svg)\n")
    };

    let mut pieces = vec![Piece::Plot("server".into(), server_plot(results)?)];
    let mut percentiles = String::new();
    if latency.results.setting.to_string() != results.setting.to_string() {
        percentiles += &format!("{}\n\n", latency.results.setting);
    }
    for (scenario, svg) in &latency.plots {
        pieces.push(Piece::Plot(latency_name(*scenario), svg.clone()));
        percentiles += &latency_image("plots", *scenario);
    }
    let headline = format!(
        "{}\n{}\n\n{}",
        latency_image("docs/plots", HEADLINE_SCENARIO),
        server_image("docs/plots"),
        tables::headline(results),
    );
    let server = format!("{}\n\n{}", server_image("plots"), tables::server(results));
    pieces.extend([
        Piece::Text("headline", headline),
        Piece::Text("setting", format!("{}\n", results.describe())),
        Piece::Text("server", server),
        Piece::Text("programs", tables::programs(results)),
        Piece::Text("loops", tables::loops(results)),
        Piece::Text("collections", tables::collections(results)),
        Piece::Text("maps", tables::maps(results)),
        Piece::Text("lateness", tables::lateness(results)),
        Piece::Text("percentiles", percentiles),
        Piece::Text("losses", losses(results)),
        Piece::Text("tail-losses", losses(&latency.results)),
    ]);
    Ok(pieces)
}

fn server_plot(results: &Results) -> Result<String> {
    let panel = |row @ (Case { workload, threads }, _)| {
        let pipelined = if workload == Workload::Pipelined {
            ", pipelined"
        } else {
            ""
        };
        let plural = if threads == 1 { "" } else { "s" };
        let bars = results
            .figures(row)
            .filter(|&(subject, _)| subject != Subject::NoTimerAlt)
            .map(|(subject, figure)| (subject.to_string(), subject, figure));
        Panel {
            title: format!("{threads} worker{plural}{pipelined}"),
            bars: bars.collect(),
        }
    };
    let rows = results
        .rows()
        .into_iter()
        .filter(|row| row.1 == Metric::Rate);
    let panels: Vec<_> = rows.map(panel).collect();
    plot(
        "A key-value server: thousands of requests a second",
        &panels,
    )
}
