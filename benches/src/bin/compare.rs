//! Measures shardwheel and its peers, and publishes the results.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use shardwheel_benches::job::Job;
use shardwheel_benches::publish::publish;
use shardwheel_benches::{child, compare, latency, report, saved};

const RESULTS: &str = "target/compare.json";

/// Measures shardwheel beside other timers, each run in a fresh process.
#[derive(Parser)]
#[command(bin_name = "cargo compare", disable_help_subcommand = true)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    options: compare::Options,
    /// The file of every run's figures, written after each round. A run of chosen workloads or
    /// subjects leaves it alone, unless it has --add or --replace
    #[arg(long, default_value = RESULTS)]
    results: PathBuf,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Report how late each timer fires, with HdrHistogram. `cargo latency` is short for this
    #[command(override_usage = "cargo latency [OPTIONS]")]
    Latency(latency::Options),
    /// Write the saved tables and plots, those of `cargo latency` too, into README.md and docs/
    Publish {
        /// The folder that holds those
        #[arg(default_value = ".")]
        root: PathBuf,
        /// The figures of `cargo compare`
        #[arg(long, default_value = RESULTS)]
        results: PathBuf,
        /// The folder that `cargo latency` wrote to
        #[arg(long, default_value = latency::FOLDER)]
        latency: PathBuf,
    },
    /// Be the measured process of one job
    #[command(hide = true)]
    Child(Job),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    match &cli.command {
        None => compare::run(&cli.options, &cli.results),
        Some(Command::Latency(options)) => latency::run(options),
        Some(Command::Child(job)) => child::run(job),
        Some(Command::Publish {
            root,
            results,
            latency,
        }) => {
            let results = saved::load(results).context("run `cargo compare` first")?;
            let latency = latency::Report::load(latency).context("run `cargo latency` first")?;
            report::ensure_complete(&results)?;
            publish(root, &report::pieces(&results, &latency)?)
        }
    }
}
