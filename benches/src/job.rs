//! What the runner and a measured process, in either language, say to each other.
//!
//! The process gets a [`Job`] as `--name=value` arguments. It sets up and prints [`BEGIN`], does
//! the measured work and prints [`END`]. After each of the two it waits for a line on its standard
//! input, while the runner lets it settle and reads its meters. Last it prints a [`Reply`] as JSON.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::catalog::{Subject, Workload, name};
use crate::results::Metric;

pub const BEGIN: &str = "begin";
pub const END: &str = "end";
/// The tick that shardwheel has by default, and that the peers with a tick have.
pub const USUAL_TICK: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, clap::Args)]
pub struct Job {
    #[arg(long)]
    pub subject: Subject,
    #[arg(long)]
    pub workload: Workload,
    #[arg(long)]
    pub threads: usize,
    /// Live timers per thread. Beside a plan, these are more timers, which never come due.
    #[arg(long)]
    pub live: usize,
    #[arg(long, value_parser = nanoseconds)]
    pub tick: Duration,
    #[arg(long, value_parser = nanoseconds)]
    pub warm_up: Duration,
    #[arg(long, value_parser = nanoseconds)]
    pub span: Duration,
    /// The time allowed for arming a plan's timers, before its clock reads zero. In sessions, the time
    /// to live.
    #[arg(long, value_parser = nanoseconds)]
    pub lead: Duration,
    /// The folder of the plan and its outcome.
    #[arg(long)]
    pub folder: PathBuf,
}

fn nanoseconds(text: &str) -> Result<Duration> {
    Ok(Duration::from_nanos(text.parse()?))
}

impl Job {
    pub fn arguments(&self) -> [String; 9] {
        [
            format!("--subject={}", name(&self.subject)),
            format!("--workload={}", name(&self.workload)),
            format!("--threads={}", self.threads),
            format!("--live={}", self.live),
            format!("--tick={}", self.tick.as_nanos()),
            format!("--warm-up={}", self.warm_up.as_nanos()),
            format!("--span={}", self.span.as_nanos()),
            format!("--lead={}", self.lead.as_nanos()),
            format!("--folder={}", self.folder.display()),
        ]
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Reply {
    /// Operations done. An arm and its cancel count as one.
    pub ops: u64,
    /// CPU time that is not part of the figure, because it went on the work between timed calls.
    pub untimed_ns: u64,
    /// Growth of the JVM's live heap, since its resident size includes garbage.
    pub heap_bytes: Option<i64>,
    /// The plan's clock passed zero before measuring began, so the run needs a longer lead.
    pub overran: bool,
    /// The figures that the process took itself.
    pub figures: Vec<(Metric, f64)>,
}

impl Reply {
    pub fn of(ops: u64) -> Reply {
        Reply {
            ops,
            ..Reply::default()
        }
    }
}

/// Tells the runner that `point` is reached, and waits until it has read its meters.
pub fn mark(point: &str) -> Result<()> {
    println!("{point}");
    ensure!(
        io::stdin().read_line(&mut String::new())? > 0,
        "the runner has gone"
    );
    Ok(())
}
