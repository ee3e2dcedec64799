//! Every run's figures.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::catalog::{Case, Subject};
use crate::figure::Figure;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Deserialize, Serialize)]
pub enum Metric {
    /// Thousands of requests a second: the one metric of which more is better.
    Rate,
    /// CPU nanoseconds for each operation.
    Cpu,
    /// Bytes for each timer.
    Bytes,
    /// The 99th percentile of lateness, in milliseconds.
    P99,
    /// Context switches in a second.
    Switches,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "k requests/s",
            Self::Cpu => "CPU ns",
            Self::Bytes => "bytes",
            Self::P99 => "p99 ms",
            Self::Switches => "switches/s",
        }
    }
}

/// What the subjects are compared on, in one row of a table.
pub type Row = (Case, Metric);

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Results {
    /// The hardware and the circumstances.
    pub setting: String,
    /// Runs that crashed, hung, or had a timer fire early or never.
    pub faults: Vec<String>,
    /// In the order in which they were measured.
    pub values: Vec<(Row, Subject, f64)>,
}

impl Results {
    pub fn rows(&self) -> BTreeSet<Row> {
        self.values.iter().map(|&(row, ..)| row).collect()
    }

    fn runs(&self, row: Row, subject: Subject) -> impl Iterator<Item = f64> {
        let own = self
            .values
            .iter()
            .filter(move |it| (it.0, it.1) == (row, subject));
        own.map(|&(.., value)| value)
    }

    pub fn figure(&self, row: Row, subject: Subject) -> Option<Figure> {
        Figure::of(self.runs(row, subject))
    }

    /// The figure of each subject that ran.
    pub fn figures(&self, row: Row) -> impl Iterator<Item = (Subject, Figure)> {
        let subjects = <Subject as clap::ValueEnum>::value_variants().iter();
        subjects.filter_map(move |&subject| Some((subject, self.figure(row, subject)?)))
    }

    /// What the subject adds to the program without timers. Each run is set against the one beside
    /// it, so that a drift in the machine's speed cancels out.
    pub fn added(&self, row: Row, subject: Subject) -> Option<Figure> {
        let pairs = self
            .runs(row, subject)
            .zip(self.runs(row, Subject::NoTimer));
        Figure::of(pairs.map(|(with, without)| with - without))
    }

    /// How many times better `ours` did than `peer`, or "level".
    pub fn gain(&self, row: Row, ours: Subject, peer: Subject) -> Option<String> {
        let (ours, peer) = (self.figure(row, ours)?, self.figure(row, peer)?);
        Some(match row.1 {
            Metric::Rate => ours.times(peer),
            _ => peer.times(ours),
        })
    }
}
