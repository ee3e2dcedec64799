//! The figures of every run, and their medians.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::catalog::{Scale, Subject, Workload};
use crate::histogram::{self, Histogram};
use crate::plan::Load;

/// A workload on a number of calling threads.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Case {
    pub workload: Workload,
    pub threads: usize,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// Whole-process CPU time per operation, timer or request. For a paced call, its own time and
    /// the other threads' CPU time.
    CpuNs,
    /// The mean time of a paced call, with one clock reading.
    CallNs,
    /// Wall time divided by the operations of all threads.
    WallNs,
    BytesPerTimer,
    Early,
    Lost,
    ContextSwitches,
    RequestsPerSecond,
    RequestP99Ns,
    RequestP999Ns,
    /// How often the tasks beside a loaded server woke.
    OtherWakesPerSecond,
}

/// Something of which a run gives a whole histogram.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Latency {
    /// Firing lateness
    Lateness,
    /// Latency of the schedule call, with one clock reading
    Schedule,
    /// Latency of the cancel call, with one clock reading
    Cancel,
    /// Latency of replacing a timer, with one clock reading
    Replace,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

/// What one process gave.
#[derive(Debug, Default, Serialize)]
pub struct Run {
    pub round: usize,
    #[serde(flatten)]
    pub metrics: BTreeMap<Metric, f64>,
    pub latency_ns: BTreeMap<Latency, Percentiles>,
}

/// The runs of one subject on one case.
#[derive(Debug, Default)]
pub struct Cell {
    pub runs: Vec<Run>,
    /// The samples of all the runs together.
    pub histograms: BTreeMap<Latency, Histogram>,
}

pub type Cells = BTreeMap<Subject, Cell>;

#[derive(Debug)]
pub struct Results {
    pub scale: Scale,
    pub load: Load,
    pub cases: BTreeMap<Case, Cells>,
    /// The versions of other languages' toolchains, what was skipped, and which peers failed.
    pub notes: Vec<String>,
    /// Runs of shardwheel that did not finish.
    pub failures: Vec<String>,
    /// How long all the rounds of each case took.
    pub seconds: BTreeMap<Case, f64>,
}

impl Results {
    pub fn cases_with(&self, metric: Metric) -> impl Iterator<Item = (&Case, &Cells)> {
        let has_metric = move |cell: &Cell| cell.median_of(metric).is_some();
        self.cases
            .iter()
            .filter(move |(_, cells)| cells.values().any(has_metric))
    }

    /// Everything that shardwheel got wrong. Being slow is not among it.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = self.failures.clone();
        for (case, cells) in &self.cases {
            for (subject, cell) in cells.iter().filter(|(subject, _)| !subject.is_peer()) {
                let (early, lost) = (cell.total(Metric::Early), cell.total(Metric::Lost));
                if early + lost > 0.0 {
                    faults.push(format!("{subject} on {case}: {early} early, {lost} lost"));
                }
            }
        }
        faults
    }
}

impl Cell {
    pub fn add(&mut self, mut run: Run, histograms: Vec<(Latency, Histogram)>) {
        for (latency, samples) in histograms.into_iter().filter(|(_, h)| !h.is_empty()) {
            run.latency_ns.insert(latency, Percentiles::of(&samples));
            *self
                .histograms
                .entry(latency)
                .or_insert_with(histogram::empty) += samples;
        }
        self.runs.push(run);
    }

    pub fn median(&self, figure: impl Fn(&Run) -> Option<f64>) -> Option<f64> {
        median(self.runs.iter().filter_map(figure))
    }

    pub fn median_of(&self, metric: Metric) -> Option<f64> {
        self.median(|run| run.get(metric))
    }

    pub fn total(&self, metric: Metric) -> f64 {
        self.runs
            .iter()
            .filter_map(|run| run.get(metric))
            .fold(0.0, |sum, count| sum + count)
    }
}

impl Run {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.metrics.get(&metric).copied()
    }
}

impl Percentiles {
    fn of(histogram: &Histogram) -> Percentiles {
        let [p50, p90, p99, p99_9, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|q| histogram.value_at_quantile(q) as f64);
        Percentiles {
            p50,
            p90,
            p99,
            p99_9,
            max,
        }
    }
}

impl Case {
    /// Its name in tables and plots.
    pub fn label(&self) -> String {
        match self.threads {
            1 => self.workload.label(),
            threads => format!("{}, {threads} threads", self.workload.label()),
        }
    }

    /// A name for files and tags.
    pub fn slug(&self) -> String {
        format!("{}-{}t", self.workload, self.threads)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}T", self.workload, self.threads)
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}
