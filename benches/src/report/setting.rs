//! The hardware and the circumstances of a run.

use std::{env, fs};

use anyhow::Result;

use crate::meter::{field, number};
use crate::results::Results;

#[derive(serde::Serialize)]
pub struct Setting {
    cpu: String,
    cores: usize,
    memory_gib: f64,
    kernel: String,
    clock_source: String,
    command: String,
    rounds: usize,
    minutes: f64,
    notes: Vec<String>,
}

impl Setting {
    pub fn of(results: &Results) -> Result<Setting> {
        let read =
            |path| fs::read_to_string(path).map_or("unknown".into(), |s| s.trim().to_owned());
        let mut notes = [results.notes.clone(), results.faults()].concat();
        if results.scale.quick {
            notes
                .push("Quick mode: smaller and shorter than described, so not for quoting.".into());
        }
        if cfg!(debug_assertions) {
            notes.push("Built without --release, so not for quoting.".into());
        }
        Ok(Setting {
            cpu: field(&read("/proc/cpuinfo"), "model name")
                .unwrap_or(env::consts::ARCH)
                .into(),
            cores: crate::cores(),
            memory_gib: number(&read("/proc/meminfo"), "MemTotal")? as f64 / f64::from(1 << 20),
            kernel: read("/proc/sys/kernel/osrelease"),
            clock_source: read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
            command: env::args()
                .skip(1)
                .fold("cargo compare".into(), |line, word| line + " " + &word),
            rounds: results.scale.rounds,
            minutes: results.seconds.values().sum::<f64>() / 60.0,
            notes,
        })
    }

    pub fn lines(&self) -> Vec<String> {
        let Setting {
            cpu,
            cores,
            memory_gib,
            kernel,
            clock_source,
            command,
            rounds,
            minutes,
            notes,
        } = self;
        let mut lines = vec![
            format!(
                "{cpu}, {cores} cores, {memory_gib:.0} GiB, Linux {kernel}, {clock_source} clock."
            ),
            format!("`{command}` took {minutes:.1} minutes."),
            format!("Figures are medians over interleaved rounds ({rounds}) of fresh processes."),
        ];
        lines.extend_from_slice(notes);
        lines
    }
}
