//! Loads a child's HTTP server with wrk, on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::launchers::output_of;
use super::measure::Sample;
use super::process::Process;
use crate::job::{BEGIN, END, Job};
use crate::results::Metric;

const CONNECTIONS_PER_THREAD: usize = 64;

#[derive(serde::Deserialize)]
struct Summary {
    requests: f64,
    duration_us: f64,
    p99_us: f64,
    p99_9_us: f64,
    errors: u64,
}

/// What this workload needs and does not have.
pub fn missing() -> Option<&'static str> {
    if !cfg!(feature = "peers") {
        return Some("--features peers");
    }
    Command::new("wrk")
        .arg("--version")
        .output()
        .is_err()
        .then_some("wrk on PATH")
}

pub fn measure(mut server: Process, job: &Job, scratch: &Path) -> Result<Sample> {
    let script = scratch.join("summary.lua");
    fs::write(&script, include_str!("../../drivers/summary.lua"))?;
    let port: u16 = server.line()?.parse()?;
    server.reach(BEGIN)?;
    // A loaded server never settles, and what any server defers is lost in a second's work.
    let before = server.meter.cpu()?;
    server.resume()?;

    let mut wrk = Command::new("wrk");
    // wrk shares the cores with the server, and one of its threads can load two of the server's.
    wrk.arg(format!("--threads={}", job.threads.div_ceil(2)))
        .arg(format!(
            "--connections={}",
            CONNECTIONS_PER_THREAD * job.threads
        ))
        .arg(format!(
            "--duration={}s",
            job.span_ns.div_ceil(1_000_000_000)
        ))
        .arg("--script")
        .arg(script)
        .arg(format!("http://127.0.0.1:{port}/"));
    let output = output_of(&mut wrk)?;
    server.reach(END)?;
    let cpu = server.meter.cpu()? - before;
    let other_wakes = server.finish()?.ops as f64;

    let summary: Summary = serde_json::from_str(output.lines().last().unwrap_or_default())?;
    ensure!(summary.errors == 0, "wrk met {} errors", summary.errors);
    ensure!(summary.requests > 0.0, "no request was answered");
    Ok(Sample::of([
        (
            Metric::RequestsPerSecond,
            summary.requests / summary.duration_us * 1e6,
        ),
        (Metric::RequestP99Ns, summary.p99_us * 1e3),
        (Metric::RequestP999Ns, summary.p99_9_us * 1e3),
        (
            Metric::OtherWakesPerSecond,
            other_wakes / summary.duration_us * 1e6,
        ),
        (Metric::CpuNs, cpu.as_nanos() as f64 / summary.requests),
    ]))
}
