//! What the runner and a measured process, in any language, say to each other.
//!
//! The process gets a [`Job`] as `--name=value` arguments. It sets up and prints [`BEGIN`], does
//! the measured work and prints [`END`]. After each of the two it waits for a line on its standard
//! input, while the runner lets it settle and reads its meters. Last it prints a [`Reply`] as JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::catalog::{Subject, name};

pub const BEGIN: &str = "begin";
pub const END: &str = "end";

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Routine {
    Paced,
    Rpc,
    Connections,
    Heartbeats,
    Touch,
    WheelWindow,
    WheelReset,
    WheelDrain,
    Churn,
    Window,
    Reset,
    Mixed,
    Swing,
    Burst,
    Handoff,
    Fill,
    /// Carry out a [`Plan`](crate::plan::Plan).
    Replay,
    /// Serve HTTP on loopback. The port is printed before [`BEGIN`].
    Serve,
}

impl Routine {
    pub fn is_whole_program(self) -> bool {
        matches!(
            self,
            Self::Paced | Self::Rpc | Self::Connections | Self::Heartbeats | Self::Serve
        )
    }

    pub fn is_for_wheels(self) -> bool {
        matches!(
            self,
            Self::WheelWindow | Self::WheelReset | Self::WheelDrain
        )
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Job {
    #[arg(long)]
    pub subject: Subject,
    #[arg(long)]
    pub routine: Routine,
    #[arg(long)]
    pub threads: usize,
    /// Live timers per thread, or for a server the timers beside its own.
    #[arg(long)]
    pub live: usize,
    #[arg(long)]
    pub tick_ns: u64,
    #[arg(long)]
    pub warm_up_ns: u64,
    #[arg(long)]
    pub span_ns: u64,
    /// The time allowed for a plan's up-front steps, before its clock reads zero.
    #[arg(long)]
    pub lead_ns: u64,
    #[arg(long)]
    pub plan: PathBuf,
    /// Where to write the plan's [`Outcome`](crate::plan::Outcome), or the timings of paced calls.
    #[arg(long)]
    pub outcome: PathBuf,
}

impl Job {
    pub fn arguments(&self) -> [String; 10] {
        [
            format!("--subject={}", self.subject),
            format!("--routine={}", name(&self.routine)),
            format!("--threads={}", self.threads),
            format!("--live={}", self.live),
            format!("--tick-ns={}", self.tick_ns),
            format!("--warm-up-ns={}", self.warm_up_ns),
            format!("--span-ns={}", self.span_ns),
            format!("--lead-ns={}", self.lead_ns),
            format!("--plan={}", self.plan.display()),
            format!("--outcome={}", self.outcome.display()),
        ]
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Reply {
    /// Operations done. An arm and its cancel count as one.
    pub ops: u64,
    /// The CPU time of the thread that made paced calls.
    pub caller_cpu_ns: u64,
    /// Growth of the live heap, from collected languages, whose resident size includes garbage.
    pub heap_bytes: Option<i64>,
    /// The plan's clock passed zero before measuring began, so the run needs a longer lead.
    pub overran: bool,
}
