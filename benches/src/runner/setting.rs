//! The hardware and the circumstances of a run.

use std::time::Duration;
use std::{env, fs};

use anyhow::Result;

use super::options::Options;
use crate::meter::field;

pub fn describe(options: &Options, java: Option<String>, took: Duration) -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let mut text = format!(
        "{}, {} cores, Linux {}{}. Rounds: {}, in {:.1} minutes.",
        field(&processors, "model name").unwrap_or(env::consts::ARCH),
        crate::cores(),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        java.map_or(String::new(), |version| format!(", {version}")),
        options.scale().rounds,
        took.as_secs_f64() / 60.0,
    );
    if options.quick || cfg!(debug_assertions) {
        text += " **A quick run or a debug build: not for quoting.**";
    }
    Ok(text)
}
