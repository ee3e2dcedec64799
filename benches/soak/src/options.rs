//! The command line.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

pub const USAGE: &str = "\
usage: shardwheel-soak [--seconds N] [--operations N] [--seed N] [--threads N] [--no-rss-check]

  --seconds N      stop after this long (10, unless --operations is given)
  --operations N   stop after this many operations
  --seed N         repeat a run's choices (random by default)
  --threads N      calling threads (four for each core by default)
  --no-rss-check   judge memory by the heap alone, as under a sanitizer or valgrind";

pub struct Options {
    pub duration: Option<Duration>,
    pub operations: u64,
    pub seed: u64,
    pub threads: u64,
    pub check_rss: bool,
}

impl Options {
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self {
            duration: None,
            operations: u64::MAX,
            seed: RandomState::new().hash_one(()),
            threads: 4 * std::thread::available_parallelism().map_or(2, usize::from) as u64,
            check_rss: true,
        };
        while let Some(flag) = args.next() {
            let mut number = |least: u64| {
                let text = args.next().unwrap_or_default();
                let number = text.replace('_', "").parse().ok().filter(|&it| it >= least);
                number.ok_or_else(|| {
                    format!("{flag} needs a whole number from {least}, not {text:?}")
                })
            };
            match flag.as_str() {
                "--seconds" => options.duration = Some(Duration::from_secs(number(1)?)),
                "--operations" => options.operations = number(1)?,
                "--seed" => options.seed = number(0)?,
                "--threads" => options.threads = number(1)?,
                "--no-rss-check" => options.check_rss = false,
                _ => return Err(format!("unknown option {flag:?}")),
            }
        }
        if options.operations == u64::MAX {
            options.duration.get_or_insert(Duration::from_secs(10));
        }
        Ok(options)
    }
}
