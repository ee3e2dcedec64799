//! Every run's figures.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::catalog::{Case, Subject};
use crate::figure::Figure;
use crate::setting::Setting;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Deserialize, Serialize)]
pub enum Metric {
    /// Thousands of requests a second: the one metric of which more is better.
    Rate,
    /// CPU nanoseconds for each operation.
    Cpu,
    /// This and the next three are the nanoseconds of one call on a collection.
    Insert,
    Reset,
    Remove,
    Expire,
    /// Bytes for each timer.
    Bytes,
    /// The 99th percentile of lateness, in milliseconds.
    P99,
    P999,
    /// Context switches in a second.
    Switches,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "k requests/s",
            Self::Cpu => "CPU ns",
            Self::Insert => "insert",
            Self::Reset => "reset",
            Self::Remove => "remove",
            Self::Expire => "expire",
            Self::Bytes => "bytes",
            Self::P99 => "p99 ms",
            Self::P999 => "p99.9 ms",
            Self::Switches => "switches/s",
        }
    }
}

/// What the subjects are compared on, in one row of a table.
pub type Row = (Case, Metric);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Results {
    pub setting: Setting,
    /// A case, once for each round that it has run.
    pub rounds: Vec<Case>,
    /// Runs that crashed, hung, or had a timer fire early or never.
    pub faults: Vec<(Case, String)>,
    /// In the order in which they were measured.
    pub values: Vec<(Row, Subject, f64)>,
}

impl Results {
    pub fn new(setting: Setting) -> Results {
        Results {
            setting,
            rounds: Vec::new(),
            faults: Vec::new(),
            values: Vec::new(),
        }
    }

    /// The hardware and the circumstances, in a line.
    pub fn describe(&self) -> String {
        let rounds_of = |case| self.rounds.iter().filter(|&other| other == case).count();
        let fewest = self.rounds.iter().map(rounds_of).min().unwrap_or(0);
        let most = self.rounds.iter().map(rounds_of).max().unwrap_or(0);
        if fewest == most {
            format!("{} Rounds: {most}.", self.setting)
        } else {
            format!("{} Rounds: {fewest} to {most}.", self.setting)
        }
    }

    pub fn ensure_no_faults(&self) -> Result<()> {
        let faults: Vec<&str> = self.faults.iter().map(|(_, text)| text.as_str()).collect();
        ensure!(
            faults.is_empty(),
            "the run had faults:\n{}",
            faults.join("\n")
        );
        Ok(())
    }

    /// Drops all that is known of `case`.
    pub fn forget(&mut self, case: Case) {
        self.rounds.retain(|&other| other != case);
        self.faults.retain(|&(other, _)| other != case);
        self.values.retain(|&((other, _), ..)| other != case);
    }

    pub fn rows(&self) -> BTreeSet<Row> {
        self.values.iter().map(|&(row, ..)| row).collect()
    }

    fn runs(&self, row: Row, subject: Subject) -> impl Iterator<Item = f64> {
        self.values
            .iter()
            .filter(move |&&(of_row, of_subject, _)| of_row == row && of_subject == subject)
            .map(|&(.., value)| value)
    }

    pub fn figure(&self, row: Row, subject: Subject) -> Option<Figure> {
        Figure::of(self.runs(row, subject))
    }

    /// The figure of each subject that ran.
    pub fn figures(&self, row: Row) -> impl Iterator<Item = (Subject, Figure)> {
        let subjects = <Subject as clap::ValueEnum>::value_variants().iter();
        subjects.filter_map(move |&subject| Some((subject, self.figure(row, subject)?)))
    }

    /// The nanoseconds that the subject adds to each operation of the program without timers. Each
    /// run is set against the one beside it, so that a drift in the machine's speed cancels out.
    pub fn added(&self, row: Row, subject: Subject) -> Option<Figure> {
        if subject.is_baseline() {
            return None;
        }
        let nanoseconds = |value: f64| match row.1 {
            Metric::Rate => 1e6 / value,
            _ => value,
        };
        let pairs = self
            .runs(row, subject)
            .zip(self.runs(row, subject.baseline()));
        Figure::of(pairs.map(|(with, without)| nanoseconds(with) - nanoseconds(without)))
    }

    /// What `subject` adds, as a share of what `peer` adds.
    pub fn share(&self, row: Row, subject: Subject, peer: Subject) -> Option<f64> {
        Some(self.added(row, subject)?.median / self.added(row, peer)?.median)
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
