//! Turns a run's results into tables, a plot and a list of losses.

mod losses;
mod tables;

use anyhow::{Result, ensure};

use crate::catalog::{Case, Workload};
use crate::publish::Piece;
use crate::render::{Panel, plot};
use crate::results::{Metric, Results};

pub use losses::losses;
pub use tables::details;

/// Everything that the README and the docs show of a run.
pub fn pieces(results: &Results) -> Result<Vec<Piece>> {
    let faults = results.faults.join("\n");
    ensure!(faults.is_empty(), "the run had faults:\n{faults}");
    let under_plot = |folder, table| {
        format!("![Thousands of requests a second]({folder}/server.svg)\n\n{table}")
    };
    Ok(vec![
        Piece::Plot("server", server_plot(results)?),
        Piece::Text(
            "headline",
            under_plot("docs/plots", tables::headline(results)),
        ),
        Piece::Text("setting", format!("{}\n", results.setting)),
        Piece::Text("server", under_plot("plots", tables::server(results))),
        Piece::Text("programs", tables::programs(results)),
        Piece::Text("loops", tables::loops(results)),
        Piece::Text("lateness", tables::lateness(results)),
        Piece::Text("losses", losses(results)),
    ])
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
