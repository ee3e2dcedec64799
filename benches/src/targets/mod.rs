//! How a run compares with the project's targets.

mod list;

use serde::Serialize;

use crate::catalog::Subject;
use crate::results::{Case, Cell, Latency, Metric, Results, Run, median};

pub use list::verdicts;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Above(f64),
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
}

impl Bound {
    pub fn holds(self, value: f64) -> bool {
        match self {
            Bound::Above(bound) => value > bound,
            Bound::AtLeast(bound) => value >= bound,
            Bound::AtMost(bound) => value <= bound,
            Bound::Below(bound) => value < bound,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub case: Case,
    pub subject: Subject,
    pub measure: String,
    /// `None` when the run lacks a cell that the measure needs.
    pub value: Option<f64>,
    pub must_reach: Option<Bound>,
    pub goal: Option<Bound>,
}

type Figure = fn(&Run) -> Option<f64>;

fn cpu(run: &Run) -> Option<f64> {
    run.get(Metric::CpuNs)
}

fn bytes(run: &Run) -> Option<f64> {
    run.get(Metric::BytesPerTimer)
}

fn p99_ms(run: &Run) -> Option<f64> {
    Some(run.latency_ns.get(&Latency::Lateness)?.p99 / 1e6)
}

/// The median of `combine` over the rounds that both cells ran in. Runs in one round are close in
/// time, so this cancels much of the machine's drift.
fn paired(
    (a, b): (Option<&Cell>, Option<&Cell>),
    figure: Figure,
    combine: fn(f64, f64) -> f64,
) -> Option<f64> {
    let (a, b) = (a?, b?);
    median(a.runs.iter().filter_map(|run| {
        let other = b.runs.iter().find(|other| other.round == run.round)?;
        Some(combine(figure(run)?, figure(other)?))
    }))
}

fn ratio(a: Option<&Cell>, b: Option<&Cell>, figure: Figure) -> Option<f64> {
    paired((a, b), figure, |a, b| a / b)
}

/// The peer with the lowest median CPU.
fn best_peer(results: &Results, case: Case) -> Option<(Subject, &Cell)> {
    let peers = results
        .cases
        .get(&case)?
        .iter()
        .filter(|(subject, _)| subject.is_peer());
    let costs = peers.filter_map(|(&subject, cell)| Some((cell.median(cpu)?, subject, cell)));
    costs
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, subject, cell)| (subject, cell))
}
