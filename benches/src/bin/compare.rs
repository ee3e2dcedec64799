//! Runs the workloads for shardwheel and its peers, and writes the reports.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use shardwheel_benches::cli::{Cli, Command};
use shardwheel_benches::{child, report, runner};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match &cli.command {
        Some(Command::Child(job)) => child::run(job),
        Some(Command::Publish { pages }) => report::publish(&cli.out, pages),
        None => compare(&cli),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn compare(cli: &Cli) -> Result<()> {
    let results = runner::run(cli)?;
    report::write(&results, &cli.out)?;
    let faults = results.faults();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
