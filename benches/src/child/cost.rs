//! The workloads that call as fast as they can.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use super::crew::Crew;
use super::ring::{BATCH, Ring, TIMEOUT, random_delay};
use crate::job::{Job, Reply};
use crate::timers::{Slots, Timers, breathe};

/// Timers change threads in parcels, so that the channel costs next to nothing per timer.
const PARCEL: usize = 16 * BATCH;
const PARCELS: usize = 4;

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

/// The handles are allocated as the fill goes, so both its time and its memory include them.
pub fn fill<T: Timers>(job: &Job, crew: &Crew<T>) -> Result<Reply> {
    let batches = job.live.div_ceil(BATCH);
    for thread in 0..job.threads {
        crew.spawn(move |mut timers, gate| async move {
            let mut rng = Rng::with_seed(thread as u64);
            let mut kept = Vec::with_capacity(batches);
            gate.begin().await;
            for _ in 0..batches {
                let mut slots = Slots::new(BATCH);
                (0..BATCH).for_each(|index| timers.arm(slots.at(index), random_delay(&mut rng, 1)));
                kept.push(slots);
                breathe(&mut timers).await;
            }
            gate.end(batches * BATCH).await;
        });
    }
    crew.measure()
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
            let mut parcel = self.empty.recv().expect("the canceller never ends");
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
        while let Some(mut parcel) = self.armed.recv().expect("the armer never ends") {
            (0..PARCEL).for_each(|index| self.timers.cancel(parcel.at(index)));
            self.send_empty.send(parcel).expect("the armer never ends");
            breathe(&mut self.timers).await;
        }
    }
}
