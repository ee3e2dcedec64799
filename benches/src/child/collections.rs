//! Times each call on a collection that one task owns.
//!
//! A cycle inserts the values, resets them and removes them, the last two in random orders. It then
//! inserts them again, and lets them expire. Each figure is the median over the cycles.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use tokio::runtime::Builder;
use tokio::task::unconstrained;

use super::ring::random_delay;
use crate::catalog::{Subject, Workload};
use crate::figure::Figure;
use crate::job::{BEGIN, END, Job, Reply, mark};
use crate::meter::thread_cpu;
use crate::results::Metric;
use crate::timers::{Collection, CoreQueue, NexusWheel, OurWheel};

pub fn run(job: &Job) -> Result<Reply> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    // tokio's budget would make the queues yield, at a cost that is not theirs.
    runtime.block_on(unconstrained(async {
        match job.subject {
            Subject::Wheel => measure(job, OurWheel::new()).await,
            Subject::NexusTimer => measure(job, NexusWheel::new()).await,
            Subject::CoreQueue => measure(job, CoreQueue::new(shardwheel::global())).await,
            Subject::ShardwheelTokio => {
                measure(job, shardwheel_tokio::time::DelayQueue::new()).await
            }
            Subject::TokioUtil => measure(job, tokio_util::time::DelayQueue::new()).await,
            other => bail!("{other} is not a collection"),
        }
    }))
}

async fn measure(job: &Job, mut collection: impl Collection) -> Result<Reply> {
    let mut phases = Phases {
        values: job.live,
        costs: BTreeMap::new(),
    };
    let mut rng = Rng::with_seed(0);
    mark(BEGIN)?;
    let end = Instant::now() + job.span;
    while phases.costs.is_empty() || Instant::now() < end {
        cycle(job, &mut collection, &mut phases, &mut rng).await?;
    }
    mark(END)?;
    let median = |(metric, costs)| Some((metric, Figure::of(costs)?.median));
    Ok(Reply {
        figures: phases.costs.into_iter().filter_map(median).collect(),
        ..Reply::default()
    })
}

async fn cycle<C: Collection>(
    job: &Job,
    collection: &mut C,
    phases: &mut Phases,
    rng: &mut Rng,
) -> Result<()> {
    let values = 0..job.live as u64;
    let mut keys = Vec::new();
    keys.resize_with(job.live, || None);

    let started = phases.now();
    for (value, key) in values.clone().zip(&mut keys) {
        *key = Some(collection.insert(value, random_delay(rng, 5)));
    }
    phases.end(Metric::Insert, started);

    rng.shuffle(&mut keys);
    let started = phases.now();
    for key in &mut keys {
        let old = key.take().expect("every value is inserted");
        *key = Some(collection.reset(old, random_delay(rng, 5)));
    }
    phases.end(Metric::Reset, started);

    rng.shuffle(&mut keys);
    let mut removed = 0;
    let started = phases.now();
    for key in keys.drain(..).flatten() {
        removed += collection.remove(key);
    }
    phases.end(Metric::Remove, started);

    let spread = expiry_spread(job);
    for value in values.clone() {
        collection.insert_and_forget(value, spread.mul_f64(rng.f64()));
    }
    collection.wait(spread).await;
    let started = phases.now();
    let expired = collection.expire(job.live).await;
    phases.end(Metric::Expire, started);

    let inserted: u64 = values.sum();
    ensure!(
        removed == inserted && expired == inserted,
        "the values that left are not those that were inserted"
    );
    Ok(())
}

/// The time within which the values come due. A wheel's clock is simulated, and a queue's is real.
fn expiry_spread(job: &Job) -> Duration {
    match job.workload {
        Workload::Wheel100 => Duration::from_millis(100),
        Workload::Wheel1m => Duration::from_secs(50),
        Workload::Queue100 => Duration::from_millis(5),
        _ => 2 * job.span,
    }
}

/// The nanoseconds for each value, in each phase of each cycle.
struct Phases {
    values: usize,
    costs: BTreeMap<Metric, Vec<f64>>,
}

enum Reading {
    Wall(Instant),
    Cpu(Duration),
}

impl Phases {
    /// Reading the CPU clock takes a system call, which would outweigh a short phase. Few short
    /// phases are preempted, and the median leaves those out.
    fn now(&self) -> Reading {
        if self.values <= 1_000 {
            Reading::Wall(Instant::now())
        } else {
            Reading::Cpu(thread_cpu())
        }
    }

    fn end(&mut self, phase: Metric, started: Reading) {
        let took = match started {
            Reading::Wall(started) => started.elapsed(),
            Reading::Cpu(started) => thread_cpu() - started,
        };
        let cost = took.as_nanos() as f64 / self.values as f64;
        self.costs.entry(phase).or_default().push(cost);
    }
}
