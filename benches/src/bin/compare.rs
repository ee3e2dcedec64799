//! Measures shardwheel and its peers, and publishes the results.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use shardwheel_benches::job::Job;
use shardwheel_benches::publish::publish;
use shardwheel_benches::runner::{self, Options};
use shardwheel_benches::{child, report};

/// Measures shardwheel beside other timers, each run in a fresh process.
#[derive(Parser)]
#[command(name = "compare", disable_help_subcommand = true)]
struct Cli {
    #[command(flatten)]
    options: Options,
    /// The file of every run's figures. A run of chosen workloads or subjects leaves it alone
    #[arg(long, global = true, default_value = "target/compare.json")]
    results: PathBuf,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Write the last whole run's tables and plots into README.md and docs/
    Publish {
        /// The folder that holds those
        #[arg(default_value = ".")]
        root: PathBuf,
    },
    /// Be the measured process of one job
    #[command(hide = true)]
    Child(Job),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let file = cli.results.display();
    match &cli.command {
        Some(Command::Child(job)) => child::run(job),
        Some(Command::Publish { root }) => {
            let json = fs::read(&cli.results).with_context(|| format!("cannot read {file}"))?;
            publish(root, &report::pieces(&serde_json::from_slice(&json)?)?)
        }
        None => {
            let results = runner::run(&cli.options)?;
            println!(
                "{}\n{}",
                report::details(&results),
                report::losses(&results)
            );
            if cli.options.is_whole_run() {
                fs::write(&cli.results, serde_json::to_vec(&results)?)
                    .with_context(|| format!("cannot write {file}"))?;
            }
            ensure!(results.faults.is_empty(), "{}", results.faults.join("\n"));
            Ok(())
        }
    }
}
