//! Measures one subject on one assignment, in a fresh process.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::assignment::Assignment;
use super::http;
use super::launchers::Launchers;
use super::process::Process;
use crate::catalog::{Subject, Workload};
use crate::histogram::{self, Histogram};
use crate::job::{BEGIN, END, Job, Reply, Routine};
use crate::plan::{Lateness, Outcome, Plan, read_words};
use crate::results::{Latency, Metric, Run};

const PATIENCE: Duration = Duration::from_secs(120);
const LEAD_DOUBLINGS: usize = 6;
/// Time for whatever start-up work a subject does on a delay.
const IDLE_GRACE: Duration = Duration::from_secs(1);
/// A paced call that takes this long was stopped for another process's time slice. One such call
/// would outweigh thousands, so it is left out of the mean. It stays in the histogram.
const PREEMPTED_NS: i64 = 500_000;

#[derive(Default)]
pub struct Sample {
    pub run: Run,
    pub histograms: Vec<(Latency, Histogram)>,
    pub lateness: Lateness,
}

impl Sample {
    pub fn of<const N: usize>(metrics: [(Metric, f64); N]) -> Sample {
        Sample {
            run: Run {
                metrics: metrics.into(),
                ..Run::default()
            },
            ..Sample::default()
        }
    }
}

pub fn sample(launchers: &Launchers, assignment: &Assignment, subject: Subject) -> Result<Sample> {
    let Assignment {
        case,
        scale,
        plan,
        scratch,
        ..
    } = assignment;
    let planned = plan.as_ref().map_or(assignment.span(), Plan::serial_length);
    let start = |job: &Job| Process::start(launchers.command(job), PATIENCE + planned);
    let mut job = assignment.job(subject);
    match (case.workload, plan) {
        (Workload::Idle, _) => idle(start(&job)?, scale.idle_span),
        (Workload::Http | Workload::HttpLoaded, _) => http::measure(start(&job)?, &job, scratch),
        (Workload::Paced, _) => paced(&job, &Usage::of(start(&job)?)?),
        (_, None) => Ok(cost(&job, &Usage::of(start(&job)?)?)),
        (_, Some(plan)) => {
            for _ in 0..=LEAD_DOUBLINGS {
                let usage = Usage::of(start(&job)?)?;
                if !usage.reply.overran {
                    return replayed(&job, plan, &usage);
                }
                job.lead_ns *= 2;
            }
            bail!("could not arm the timers before the first was due")
        }
    }
}

/// What a process used between its two marks.
struct Usage {
    cpu: Duration,
    wall: Duration,
    resident_bytes: i64,
    reply: Reply,
}

impl Usage {
    fn of(mut process: Process) -> Result<Usage> {
        let meter = process.meter;
        process.reach(BEGIN)?;
        let (cpu, resident_bytes) = (meter.settled_cpu()?, meter.resident_bytes()?);
        let started = Instant::now();
        process.resume()?;
        process.reach(END)?;
        Ok(Usage {
            wall: started.elapsed(),
            cpu: meter.settled_cpu()? - cpu,
            resident_bytes: meter.resident_bytes()? - resident_bytes,
            reply: process.finish()?,
        })
    }

    fn per_op(&self, time: Duration) -> f64 {
        time.as_nanos() as f64 / self.reply.ops as f64
    }
}

fn cost(job: &Job, usage: &Usage) -> Sample {
    let (cpu, wall) = (usage.per_op(usage.cpu), usage.per_op(usage.wall));
    let mut sample = Sample::of([(Metric::CpuNs, cpu), (Metric::WallNs, wall)]);
    if job.routine == Routine::Fill {
        let bytes = usage.reply.heap_bytes.unwrap_or(usage.resident_bytes);
        sample
            .run
            .metrics
            .insert(Metric::BytesPerTimer, bytes as f64 / usage.reply.ops as f64);
    }
    sample
}

fn paced(job: &Job, usage: &Usage) -> Result<Sample> {
    let timings = read_words(&job.outcome)?;
    let undisturbed = || timings.iter().filter(|&&took| took < PREEMPTED_NS);
    let mean = undisturbed().sum::<i64>() as f64 / undisturbed().count() as f64;
    let caller = Duration::from_nanos(usage.reply.caller_cpu_ns);
    let other_threads = usage.per_op(usage.cpu.saturating_sub(caller));
    let all = histogram::of(timings.iter().map(|&took| took as u64));
    Ok(Sample {
        histograms: vec![(Latency::Replace, all)],
        ..Sample::of([
            (Metric::CallNs, mean),
            (Metric::CpuNs, mean + other_threads),
        ])
    })
}

fn replayed(job: &Job, plan: &Plan, usage: &Usage) -> Result<Sample> {
    let outcome = Outcome::read(&job.outcome, plan)?;
    let lateness = outcome.lateness(plan);
    let counts = Sample::of([
        (Metric::CpuNs, usage.per_op(usage.cpu)),
        (Metric::Early, lateness.early as f64),
        (Metric::Lost, lateness.lost as f64),
    ]);
    let histograms = vec![
        (Latency::Lateness, lateness.histogram()),
        (Latency::Schedule, outcome.call_latency(plan, false)),
        (Latency::Cancel, outcome.call_latency(plan, true)),
    ];
    Ok(Sample {
        histograms,
        lateness,
        ..counts
    })
}

fn idle(mut process: Process, span: Duration) -> Result<Sample> {
    process.reach(BEGIN)?;
    process.resume()?;
    thread::sleep(IDLE_GRACE);
    let switches = process.meter.context_switches_over(span)?;
    Ok(Sample::of([(Metric::ContextSwitches, switches as f64)]))
}
