//! The command line of `compare`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};
use humantime::parse_duration;

use crate::catalog::{Scale, Subject, Workload};
use crate::job::Job;

const HOUR: Duration = Duration::from_secs(3600);

/// Measures shardwheel beside other timers, each run in a fresh process.
#[derive(Debug, Parser)]
#[command(name = "compare", disable_help_subcommand = true)]
pub struct Cli {
    /// One round of small, short runs: shows that everything works, not how fast
    #[arg(long)]
    pub quick: bool,
    /// Workloads to run [default: the usual ones, or `load` when one of its flags is given]
    #[arg(short, long, value_delimiter = ',')]
    pub workload: Vec<Workload>,
    /// Subjects to run [default: the usual ones for each workload]
    #[arg(short, long, value_delimiter = ',')]
    pub subject: Vec<Subject>,
    /// Subjects to leave out
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "SUBJECT",
        hide_possible_values = true
    )]
    pub skip: Vec<Subject>,
    /// Numbers of calling threads [default: 1, 2, 4… up to the cores, or 1, by workload]
    #[arg(short, long, value_delimiter = ',', value_parser = count(1024))]
    pub threads: Vec<usize>,
    /// Interleaved rounds to take the medians over [default: 5, or 1 with --quick]
    #[arg(short, long, value_parser = count(1000))]
    pub rounds: Option<usize>,
    /// How long each program, cost loop, sparse run or load lasts [default: by workload]
    #[arg(long, value_parser = span)]
    pub duration: Option<Duration>,
    /// Folder for the reports
    #[arg(short, long, global = true, default_value = "target/bench-report")]
    pub out: PathBuf,
    #[command(flatten, next_help_heading = "Your own load")]
    pub load: LoadFlags,
    #[command(subcommand)]
    pub command: Option<Command>,
}

/// What the user says about the `load` workload.
#[derive(Args, Debug, Default, PartialEq)]
pub struct LoadFlags {
    /// Timers armed per second, over all threads [default: 100000]
    #[arg(long, value_parser = count(100_000_000))]
    pub rate: Option<usize>,
    /// Delay, or a range to draw it from [default: 10ms..100ms]
    #[arg(long, value_name = "MIN..MAX", value_parser = delay_range)]
    pub delay: Option<(Duration, Duration)>,
    /// Share of the timers cancelled before they are due, 0 to 1 [default: 0.9]
    #[arg(long, value_name = "SHARE", value_parser = share, allow_negative_numbers = true)]
    pub cancelled: Option<f64>,
    /// Tick of shardwheel and, down to 1ms, of Netty [default: 1ms]
    #[arg(long, value_parser = span)]
    pub tick: Option<Duration>,
    /// CPU time that each fired task uses [default: 0s]
    #[arg(long, value_parser = task_cost)]
    pub task_cost: Option<Duration>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Copy the last run's tables and plots into the pages that show them
    Publish {
        /// Markdown files
        #[arg(default_value = "docs/benchmarks.md")]
        pages: Vec<PathBuf>,
    },
    /// Be the measured process of one job.
    #[command(hide = true)]
    Child(Job),
}

impl Cli {
    pub fn scale(&self) -> Scale {
        let mut scale = if self.quick {
            Scale::QUICK
        } else {
            Scale::FULL
        };
        scale.rounds = self.rounds.unwrap_or(scale.rounds);
        if let Some(duration) = self.duration {
            scale.cost_span = duration;
            scale.program_span = duration;
            scale.heartbeat_span = duration;
            scale.sparse_span = duration;
            scale.load_span = duration;
            scale.http_span = duration;
        }
        scale
    }
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn duration_within(text: &str, least: Duration, most: Duration) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if (least..=most).contains(&duration) {
        Ok(duration)
    } else {
        Err(format!("must be from {least:?} to {most:?}"))
    }
}

fn span(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_micros(1), HOUR)
}

fn task_cost(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::ZERO, Duration::from_secs(1))
}

fn delay_range(text: &str) -> Result<(Duration, Duration), String> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    let least = duration_within(least, Duration::ZERO, HOUR)?;
    let most = duration_within(most, Duration::ZERO, HOUR)?;
    if least > most {
        return Err("the shorter delay must come first".into());
    }
    Ok((least, most))
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text
        .parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("must be a number from 0 to 1")
}
