//! Measures one subject on one assignment, in a fresh process.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::assignment::Assignment;
use super::process::Process;
use super::programs::Programs;
use crate::catalog::{Kind, Subject, Workload};
use crate::job::{BEGIN, END, Job, Reply};
use crate::lateness::Lateness;
use crate::plan::read_outcome;
use crate::results::Metric;

const LEAD_DOUBLINGS: usize = 6;
/// A warm fill may fault in this many bytes for each timer, which is an eighth of the least of any cold fill.
const WARM_FILL_GROWTH: f64 = 8.0;

#[derive(Debug)]
pub struct Measured {
    pub figures: Vec<(Metric, f64)>,
    /// Only a workload with a plan has this.
    pub lateness: Option<Lateness>,
}

pub fn run(programs: &Programs, assignment: &Assignment, subject: Subject) -> Result<Measured> {
    let mut job = assignment.job(subject);
    let kind = job.workload.kind();
    if kind == Kind::Idle {
        return idle(start(programs, &job)?, assignment.scale.firing_span);
    }
    let usage = Usage::with_enough_lead(programs, &mut job)?;
    let ops = usage.reply.ops as f64;
    let cpu_ns = usage.cpu.as_nanos() as f64 - usage.reply.untimed_ns as f64;
    let bytes = usage.reply.heap_bytes.unwrap_or(usage.resident_bytes) as f64 / ops;

    let mut figures = usage.reply.figures;
    match kind {
        Kind::Server => figures.push((Metric::Rate, ops / usage.wall.as_secs_f64() / 1e3)),
        Kind::Lateness | Kind::Collection => {}
        _ => figures.push((Metric::Cpu, cpu_ns / ops)),
    }
    if job.workload == Workload::Fill {
        figures.push((Metric::Bytes, bytes));
    }
    // In a rough run, the pages of the program's own code would count for too much.
    if job.workload == Workload::FillWarm && !subject.is_jvm() && !assignment.scale.is_rough() {
        ensure!(
            bytes < WARM_FILL_GROWTH,
            "the memory was not warm: {bytes:.0} bytes were faulted in for each timer"
        );
    }
    let lateness = match &assignment.plan {
        Some(plan) => Some(Lateness::of(plan, &read_outcome(&job.folder)?)?),
        None => None,
    };
    if let Some(lateness) = &lateness {
        figures.push((Metric::P99, lateness.ms_at(0.99)));
    }
    Ok(Measured { figures, lateness })
}

/// Starts the job's process, and waits until it is ready to be measured.
fn start(programs: &Programs, job: &Job) -> Result<Process> {
    let mut process = Process::start(&mut programs.command(job), job.lead + job.span)?;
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
    fn with_enough_lead(programs: &Programs, job: &mut Job) -> Result<Usage> {
        for _ in 0..=LEAD_DOUBLINGS {
            let usage = Usage::of(start(programs, job)?)?;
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

fn idle(mut process: Process, span: Duration) -> Result<Measured> {
    process.resume()?;
    // Time for whatever start-up work a subject does on a delay.
    thread::sleep(span);
    let switches = process.meter.context_switches_over(span)?;
    Ok(Measured {
        figures: vec![(Metric::Switches, switches as f64 / span.as_secs_f64())],
        lateness: None,
    })
}
