//! Measures one subject on one assignment, in a fresh process.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail, ensure};

use super::assignment::Assignment;
use super::jvm;
use super::process::Process;
use crate::catalog::{Kind, Subject, Workload};
use crate::job::{BEGIN, END, Job, Reply};
use crate::plan::read_outcome;
use crate::results::Metric;

const LEAD_DOUBLINGS: usize = 6;

pub fn run(assignment: &Assignment, subject: Subject) -> Result<Vec<(Metric, f64)>> {
    let mut job = assignment.job(subject);
    let kind = job.workload.kind();
    if kind == Kind::Idle {
        return idle(&job, assignment.scale.firing_span);
    }
    let usage = Usage::with_enough_lead(&mut job)?;
    let ops = usage.reply.ops as f64;
    let cpu_ns = usage.cpu.as_nanos() as f64 - usage.reply.untimed_ns as f64;

    let mut values = Vec::new();
    match kind {
        Kind::Server => values.push((Metric::Rate, ops / usage.wall.as_secs_f64() / 1e3)),
        Kind::Lateness => {}
        _ => values.push((Metric::Cpu, cpu_ns / ops)),
    }
    if job.workload == Workload::Fill {
        let bytes = usage.reply.heap_bytes.unwrap_or(usage.resident_bytes);
        values.push((Metric::Bytes, bytes as f64 / ops));
    }
    if let Some(plan) = &assignment.plan {
        let lateness = plan.lateness(&read_outcome(&job.folder)?)?;
        let (early, lost) = (lateness.early, lateness.lost);
        ensure!(early + lost == 0, "{early} early, {lost} lost");
        values.push((Metric::P99, lateness.p99_ms));
    }
    Ok(values)
}

/// Starts the job's process, and waits until it is ready to be measured.
fn start(job: &Job) -> Result<Process> {
    let mut command = if job.subject.is_jvm() {
        jvm::command(job)
    } else {
        let mut this_program = Command::new(env::current_exe()?);
        this_program.arg("child");
        this_program
    };
    let mut process = Process::start(command.args(job.arguments()))?;
    process.reach(BEGIN)?;
    Ok(process)
}

/// What a process used between its two marks.
struct Usage {
    cpu: Duration,
    wall: Duration,
    resident_bytes: i64,
    reply: Reply,
}

impl Usage {
    fn with_enough_lead(job: &mut Job) -> Result<Usage> {
        for _ in 0..=LEAD_DOUBLINGS {
            let usage = Usage::of(start(job)?)?;
            if !usage.reply.overran {
                return Ok(usage);
            }
            job.lead *= 2;
        }
        bail!("could not arm the timers before the first was due")
    }

    fn of(mut process: Process) -> Result<Usage> {
        let meter = process.meter;
        let (cpu, resident_bytes) = (meter.settled_cpu()?, meter.resident_bytes()?);
        let started = Instant::now();
        process.resume()?;
        process.reach(END)?;
        let (wall, cpu) = (started.elapsed(), meter.settled_cpu()? - cpu);
        Ok(Usage {
            wall,
            cpu,
            resident_bytes: meter.resident_bytes()? - resident_bytes,
            reply: process.finish()?,
        })
    }
}

fn idle(job: &Job, span: Duration) -> Result<Vec<(Metric, f64)>> {
    let mut process = start(job)?;
    process.resume()?;
    // Time for whatever start-up work a subject does on a delay.
    thread::sleep(span);
    let switches = process.meter.context_switches_over(span)?;
    Ok(vec![(
        Metric::Switches,
        switches as f64 / span.as_secs_f64(),
    )])
}
