//! Rows of medians, and what is derived from them.
//!
//! A figure here is already rounded as it will be printed. So a net cost is exactly the difference
//! of two printed figures, and a ratio is exactly their quotient.

use std::collections::BTreeMap;

use super::table::as_printed;
use crate::catalog::{Subject, Workload};
use crate::results::{Case, Metric, Results, Run};

/// One measure of one case, for each subject that ran it.
#[derive(Clone, Debug)]
pub struct Row {
    pub case: Case,
    pub label: String,
    pub figures: BTreeMap<Subject, f64>,
}

/// A row of the medians of `measure` for each case of the chosen workloads that has it.
pub fn rows(
    results: &Results,
    chosen: impl Fn(Workload) -> bool,
    measure: impl Fn(&Run) -> Option<f64>,
) -> Vec<Row> {
    let mut rows = Vec::new();
    for (&case, cells) in results
        .cases
        .iter()
        .filter(|(case, _)| chosen(case.workload))
    {
        let medians = cells
            .iter()
            .filter_map(|(&subject, cell)| Some((subject, as_printed(cell.median(&measure)?))));
        rows.push(Row {
            case,
            label: case.label(),
            figures: medians.collect(),
        });
    }
    rows.retain(|row| !row.figures.is_empty());
    rows
}

pub fn cpu(results: &Results, chosen: impl Fn(Workload) -> bool) -> Vec<Row> {
    rows(results, chosen, |run| run.get(Metric::CpuNs))
}

/// Adds `words` to each row's label.
pub fn qualified(mut rows: Vec<Row>, words: &str) -> Vec<Row> {
    rows.iter_mut().for_each(|row| row.label += words);
    rows
}

/// The cost of the programs that have a baseline, before it is subtracted.
pub fn gross(results: &Results) -> Vec<Row> {
    let is_paced = |workload| workload == Workload::Paced;
    [
        rows(results, is_paced, |run| run.get(Metric::CallNs)),
        qualified(cpu(results, is_paced), ", with the other threads"),
        cpu(results, |workload| workload.is_net() && !is_paced(workload)),
    ]
    .concat()
}

/// What the timer costs in each whole program.
pub fn programs(results: &Results) -> Vec<Row> {
    let net = gross(results).into_iter().filter_map(Row::net);
    net.chain(cpu(results, Workload::is_heartbeats)).collect()
}

/// The cost of idle timeouts, and of wheels with no engine.
pub fn parts(results: &Results) -> Vec<Row> {
    let is_part = |workload: Workload| workload == Workload::Touch || workload.is_for_wheels();
    cpu(results, is_part)
}

/// The cost of the loops that call as fast as they can.
pub fn loops(results: &Results) -> Vec<Row> {
    cpu(results, Workload::is_loop)
}

impl Row {
    /// Each figure less the one with no timer. `None` if that was not run.
    fn net(mut self) -> Option<Row> {
        let baseline = self.figures.remove(&Subject::NoTimer)?;
        for figure in self.figures.values_mut() {
            *figure = as_printed(*figure - baseline);
        }
        self.label += ", net";
        Some(self)
    }

    /// The peer with the lowest figure.
    pub fn best_peer(&self) -> Option<Subject> {
        let peers = self.figures.iter().filter(|(subject, _)| subject.is_peer());
        peers
            .min_by(|a, b| a.1.total_cmp(b.1))
            .map(|(&peer, _)| peer)
    }

    /// How many times less `subject` costs than `rival`. Noise can leave a net cost at zero or
    /// below, and that has no ratio.
    pub fn ratio(&self, subject: Subject, rival: Subject) -> Option<f64> {
        let positive = |subject| self.figures.get(&subject).filter(|&&figure| figure > 0.0);
        Some(positive(rival)? / positive(subject)?)
    }
}
