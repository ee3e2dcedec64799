//! Runs workloads on the simulated machine in `contention/`, and reports its counts.

#[path = "../../contention/machine/src/counts.rs"]
mod counts;
mod report;
mod sites;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::catalog::{Subject, name};
use crate::tool::output_of;
use counts::Counts;

pub use report::{details, goals, pieces, plot};
pub use sites::hot_spots;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Load {
    /// Pairs of tasks call each other, with a timeout at each end
    Rpc,
    /// Each task arms 64 sleeps of 20 ms, and cancels them one by one
    FanOut,
    /// 20,000 tasks each wake every 2 ms
    Heartbeats,
    /// Each thread schedules a closure, and cancels its oldest
    Cancel,
    /// The same, by id
    CancelById,
    /// The same from tasks, with shardwheel_tokio::timer() at every call
    CancelOnTokio,
    /// All threads together schedule 40 million closures a second, which all run
    Fire,
    /// One thread schedules 20,000 closures a second, which all run
    Trickle,
    /// Checks the model: every thread increments one counter, which must read 1
    SharedCounter,
    /// Checks the model: every thread increments its own counter, which must read 0
    PrivateCounter,
}

impl Load {
    pub const CHECKS: [Load; 2] = [Load::SharedCounter, Load::PrivateCounter];

    pub fn subjects(self) -> &'static [Subject] {
        match self {
            Self::Rpc | Self::FanOut | Self::Heartbeats => {
                &[Subject::ShardwheelTokio, Subject::Tokio]
            }
            Self::SharedCounter | Self::PrivateCounter => &[Subject::NoTimer],
            _ => &[Subject::Closures],
        }
    }

    /// The transfers for each operation, where they are known beforehand.
    fn known_answer(self) -> Option<f64> {
        match self {
            Self::SharedCounter => Some(1.0),
            Self::PrivateCounter => Some(0.0),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Run {
    load: Load,
    subject: Subject,
    cores: usize,
    counts: Counts,
}

impl Run {
    fn per_op(&self, count: u64) -> f64 {
        count as f64 / self.counts.ops as f64
    }

    fn transfers(&self) -> f64 {
        self.per_op(self.counts.transfers)
    }

    fn hottest(&self) -> f64 {
        self.per_op(self.counts.hottest.first().map_or(0, |line| line.0))
    }

    /// Operations in a simulated microsecond. It means something only beside another.
    fn rate(&self) -> f64 {
        1e3 / self.per_op(self.counts.nanos)
    }

    fn title(&self) -> String {
        let Run { subject, cores, .. } = self;
        format!("{}, {subject}, {cores} cores", name(&self.load))
    }
}

/// The instrumented program.
#[derive(Debug)]
pub struct Model(PathBuf);

impl Model {
    pub fn build() -> Result<Model> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the model needs x86-64 Linux"
        );
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/contention/build");
        Ok(Model(output_of(&mut Command::new(script))?.trim().into()))
    }

    pub fn run(&self, load: Load, subject: Subject, cores: usize) -> Result<Run> {
        let mut command = Command::new("setarch");
        // Fixed addresses, and a heap for each thread as on a big host, make every run alike.
        command.arg("--addr-no-randomize").arg(&self.0);
        command.env("MALLOC_ARENA_MAX", "4096");
        // Cargo's list would put a build of the machine with no optimisation first.
        command.env_remove("LD_LIBRARY_PATH");
        let arguments = [name(&load), name(&subject), cores.to_string()];
        let json = output_of(command.args(&arguments)).with_context(|| arguments.join(" "))?;
        let run = Run {
            load,
            subject,
            cores,
            counts: serde_json::from_str(&json)?,
        };
        let (title, found) = (run.title(), run.transfers());
        ensure!(run.counts.ops > 0, "{title}: no operation finished");
        if let Some(known) = load.known_answer() {
            ensure!(
                (found - known).abs() < 0.005,
                "the model is wrong: {title} reads {found:.3}, not {known}"
            );
        }
        Ok(run)
    }
}
