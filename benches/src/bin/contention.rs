//! Counts the cache lines that move between the cores of a simulated machine.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use shardwheel_benches::catalog::{Subject, name};
use shardwheel_benches::contention::{self, Load, Model};
use shardwheel_benches::publish::publish;

/// Runs the real code on a simulated machine, and counts the cache lines that move between cores.
#[derive(Parser)]
#[command(name = "contention")]
struct Cli {
    /// Workloads to run. The model's checks always run [default: all]
    #[arg(short, long, value_delimiter = ',')]
    workload: Vec<Load>,
    /// Numbers of cores
    #[arg(short, long, value_delimiter = ',', default_value = "2,8,32")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(2..=64))]
    cores: Vec<usize>,
    /// Leave out tokio's timer
    #[arg(long)]
    no_tokio: bool,
    /// Also name the hottest lines, and the code that moves most
    #[arg(long)]
    hot_spots: bool,
    /// Where to write the plot
    #[arg(long, default_value = "target/contention/cores.svg")]
    plot: PathBuf,
    /// Also write the table and the plot into docs/ under this folder
    #[arg(long, value_name = "ROOT", num_args = 0..=1, default_missing_value = ".")]
    #[arg(conflicts_with_all = ["workload", "no_tokio"])]
    publish: Option<PathBuf>,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let model = Model::build()?;
    let mut runs = Vec::new();
    for &load in Load::value_variants() {
        if cli.workload.is_empty() || cli.workload.contains(&load) || Load::CHECKS.contains(&load) {
            let subjects = load.subjects().iter();
            for &subject in subjects.filter(|&&subject| !cli.no_tokio || subject != Subject::Tokio)
            {
                for &cores in &cli.cores {
                    eprintln!("{}, {subject}, {cores} cores", name(&load));
                    runs.push(model.run(load, subject, cores)?);
                }
            }
        }
    }
    println!("{}", contention::details(&runs));
    println!("{}", contention::goals(&runs));
    if cli.hot_spots {
        println!("{}", contention::hot_spots(&model, &runs)?);
    }
    let plot = cli.plot.display();
    fs::write(&cli.plot, contention::plot(&runs)?)
        .with_context(|| format!("cannot write {plot}"))?;
    println!("The plot is in {plot}");
    match &cli.publish {
        Some(root) => publish(root, &contention::pieces(&runs)?),
        None => Ok(()),
    }
}
