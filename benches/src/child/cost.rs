//! The workloads that call as fast as they can.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use shardwheel::Engine;

use super::crew::{Crew, receive};
use super::ring::{BATCH, Ring, TIMEOUT, random_delay};
use crate::catalog::Workload;
use crate::job::{BEGIN, END, Job, Reply, mark};
use crate::timers::{Slots, Timers, breathe, schedule};

/// Timers change threads in parcels, so that the channel costs next to nothing per timer.
const PARCEL: usize = 16 * BATCH;
const PARCELS: usize = 4;
/// The memory that is faulted in for each timer of a warm fill.
const WARM_BYTES: usize = 256;

pub fn steady<T: Timers>(job: &Job, crew: &Crew<T>) -> Result<Reply> {
    let &Job {
        workload,
        live,
        warm_up,
        span,
        ..
    } = job;
    for thread in 0..job.threads {
        crew.spawn(move |timers, gate| async move {
            let mut ring = Ring::new(timers, workload, live, thread as u64).await;
            turn_for(&mut ring, warm_up).await;
            gate.begin().await;
            let ops = turn_for(&mut ring, span).await;
            gate.end(ops).await;
        });
    }
    crew.measure()
}

async fn turn_for(ring: &mut Ring<impl Timers>, span: Duration) -> usize {
    let end = Instant::now() + span;
    let mut ops = 0;
    while ops == 0 || Instant::now() < end {
        ring.batch().await;
        ops += BATCH;
    }
    ops
}

pub fn fill<T: Timers>(job: &Job, crew: &Crew<T>) -> Result<Reply> {
    let count = job.live.next_multiple_of(BATCH);
    if job.workload == Workload::FillWarm {
        // The runner has told the allocator to keep what is freed.
        drop(black_box(vec![1_u8; WARM_BYTES * count * job.threads]));
    }
    for thread in 0..job.threads {
        crew.spawn(move |mut timers, gate| async move {
            gate.begin().await;
            let _pending = arm_many(&mut timers, count, 1, thread as u64).await;
            gate.end(count).await;
        });
    }
    crew.measure()
}

/// The handles are allocated as it goes, so both a fill's time and its memory include them.
pub async fn arm_many<T: Timers>(
    timers: &mut T,
    count: usize,
    least_secs: u64,
    seed: u64,
) -> Vec<Slots<T::Handle>> {
    let mut rng = Rng::with_seed(seed);
    let mut batches = Vec::with_capacity(count.div_ceil(BATCH));
    for start in (0..count).step_by(BATCH) {
        let mut slots = Slots::new(BATCH.min(count - start));
        for index in 0..slots.count() {
            timers.arm(slots.at(index), random_delay(&mut rng, least_secs));
        }
        batches.push(slots);
        breathe(timers).await;
    }
    batches
}

/// The time includes dropping the tasks that are handed back.
pub fn shutdown(job: &Job) -> Result<Reply> {
    let engine = Engine::new()?;
    let mut rng = Rng::with_seed(0);
    for _ in 0..job.live {
        schedule(engine.timer(), random_delay(&mut rng, 60));
    }
    mark(BEGIN)?;
    let unfired = engine.shutdown().unfired.len();
    mark(END)?;
    ensure!(unfired == job.live, "only {unfired} tasks came back");
    Ok(Reply::of(unfired as u64))
}

pub fn handoff<T: Timers>(job: &Job, crew: &Crew<T>) -> Result<Reply> {
    let &Job { warm_up, span, .. } = job;
    let (send_armed, armed) = mpsc::channel();
    let (send_empty, empty) = mpsc::channel();
    for _ in 0..PARCELS {
        send_empty
            .send(Slots::new(PARCEL))
            .expect("the receiver is here");
    }
    crew.spawn(move |timers, gate| async move {
        let mut armer = Armer {
            timers,
            empty,
            send_armed,
        };
        armer.arm_for(warm_up).await;
        gate.begin().await;
        let ops = armer.arm_for(span).await;
        gate.end(ops).await;
    });
    crew.spawn(move |timers, gate| async move {
        let mut canceller = Canceller {
            timers,
            armed,
            send_empty,
        };
        canceller.cancel_all().await;
        gate.begin().await;
        canceller.cancel_all().await;
        gate.end(0).await;
    });
    crew.measure()
}

struct Armer<T: Timers> {
    timers: T,
    empty: mpsc::Receiver<Slots<T::Handle>>,
    /// `None` ends a phase.
    send_armed: mpsc::Sender<Option<Slots<T::Handle>>>,
}

impl<T: Timers> Armer<T> {
    async fn arm_for(&mut self, span: Duration) -> usize {
        let end = Instant::now() + span;
        let timeout = black_box(TIMEOUT);
        let mut ops = 0;
        while ops == 0 || Instant::now() < end {
            let mut parcel = receive(&mut self.empty).await;
            for start in (0..PARCEL).step_by(BATCH) {
                (start..start + BATCH).for_each(|index| self.timers.arm(parcel.at(index), timeout));
                breathe(&mut self.timers).await;
            }
            self.send_armed
                .send(Some(parcel))
                .expect("the canceller never ends");
            ops += PARCEL;
        }
        self.send_armed
            .send(None)
            .expect("the canceller never ends");
        ops
    }
}

struct Canceller<T: Timers> {
    timers: T,
    armed: mpsc::Receiver<Option<Slots<T::Handle>>>,
    send_empty: mpsc::Sender<Slots<T::Handle>>,
}

impl<T: Timers> Canceller<T> {
    async fn cancel_all(&mut self) {
        while let Some(mut parcel) = receive(&mut self.armed).await {
            (0..PARCEL).for_each(|index| self.timers.cancel(parcel.at(index)));
            self.send_empty.send(parcel).expect("the armer never ends");
            breathe(&mut self.timers).await;
        }
    }
}
