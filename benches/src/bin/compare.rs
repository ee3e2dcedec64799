//! Runs the workloads for shardwheel and its peers, and writes the reports.

use anyhow::{Result, ensure};
use clap::Parser;
use shardwheel_benches::cli::{Cli, Role};
use shardwheel_benches::{child, report, runner};

fn main() -> Result<()> {
    let cli = Cli::parse();
    if let Some(Role::Child(job)) = &cli.role {
        return child::run(job);
    }
    let results = runner::run(&cli)?;
    report::write(&results, &cli.out)?;
    let faults = results.faults();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
