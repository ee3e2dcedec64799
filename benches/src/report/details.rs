//! Every figure on a line of its own, for the terminal.

use super::tables::{added, built_in, cell, share};
use crate::catalog::Subject;
use crate::render::table;
use crate::results::{Results, Row};

pub fn details(results: &Results) -> String {
    let mut lines = Vec::new();
    for row @ (case, metric) in results.rows() {
        for (subject, figure) in results.figures(row) {
            let is_built_in = subject == built_in(row);
            lines.push(vec![
                format!("{case}, {}", metric.label()),
                subject.to_string(),
                figure.to_string(),
                cell(added(results, row, subject)),
                cell(share(results, row, subject).filter(|_| !is_built_in)),
                gains(results, row, subject),
            ]);
        }
    }
    let header = [
        "workload",
        "subject",
        "median",
        "adds ns",
        "share",
        "times better than",
    ];
    format!("{}\n\n{}", results.describe(), table(&header, lines))
}

/// How one of ours did beside each peer.
fn gains(results: &Results, row: Row, subject: Subject) -> String {
    if !subject.is_ours() {
        return String::new();
    }
    let peers = results.figures(row).filter(|(peer, _)| peer.is_peer());
    let gains: Vec<_> = peers
        .map(|(peer, _)| format!("{peer} {}", cell(results.gain(row, subject, peer))))
        .collect();
    gains.join(", ")
}
