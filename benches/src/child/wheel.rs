//! The routines of a wheel that has one owner and no engine. They run on the main thread.

use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;

use super::mark;
use crate::job::{BEGIN, END, Job, Reply, Routine};
use crate::timers::{BATCH, OwnedWheel, TIMEOUT, random_index};

/// One wheel drains in a few milliseconds, which is too short to measure from outside.
const DRAINED_WHEELS: usize = 10;
/// The time over which a drained wheel's values come due.
const DRAIN_SPAN: Duration = Duration::from_millis(500);

pub async fn run<W: OwnedWheel>(job: &Job) -> Result<Reply> {
    let ops = match job.routine {
        Routine::WheelWindow => {
            let mut oldest = 0;
            steady::<W>(job, |wheel, keys, deadline| {
                wheel.remove(keys[oldest].take().expect("every key is live"));
                keys[oldest] = Some(wheel.insert(deadline));
                oldest = if oldest + 1 == keys.len() {
                    0
                } else {
                    oldest + 1
                };
            })?
        }
        Routine::WheelReset => {
            let mut rng = Rng::with_seed(0);
            steady::<W>(job, |wheel, keys, deadline| {
                let key = &mut keys[random_index(&mut rng, keys.len())];
                *key = Some(wheel.reset(key.take().expect("every key is live"), deadline));
            })?
        }
        Routine::WheelDrain => drain::<W>(job).await?,
        other => bail!("a wheel has no {other:?} routine"),
    };
    Ok(Reply {
        ops: ops as u64,
        ..Reply::default()
    })
}

/// Repeats `operate` among live values. Like an event loop, it reads the clock once for a batch.
fn steady<W: OwnedWheel>(
    job: &Job,
    mut operate: impl FnMut(&mut W, &mut [Option<W::Key>], Instant),
) -> Result<usize> {
    let mut wheel = W::new(Instant::now());
    let keys = (0..job.live).map(|_| Some(wheel.insert(Instant::now() + TIMEOUT)));
    // nexus-timer's keys must not be dropped while they are live.
    let mut keys = ManuallyDrop::new(keys.collect::<Vec<_>>());
    let mut operate_for = |nanoseconds| {
        let mut now = Instant::now();
        let end = now + Duration::from_nanos(nanoseconds);
        let mut ops = 0;
        while now < end {
            let deadline = now + TIMEOUT;
            // Hidden from the compiler, which could otherwise convert it once for the batch.
            (0..BATCH).for_each(|_| operate(&mut wheel, &mut keys, black_box(deadline)));
            ops += BATCH;
            now = Instant::now();
        }
        ops
    };
    operate_for(job.warm_up_ns);
    mark(BEGIN)?;
    let ops = operate_for(job.span_ns);
    mark(END)?;
    Ok(ops)
}

async fn drain<W: OwnedWheel>(job: &Job) -> Result<usize> {
    let mut rng = Rng::with_seed(0);
    let fill = |_| {
        let origin = Instant::now();
        let mut wheel = W::new(origin);
        (0..job.live).for_each(|_| wheel.insert_for_good(origin + DRAIN_SPAN.mul_f64(rng.f64())));
        (wheel, origin)
    };
    let mut wheels: Vec<_> = (0..DRAINED_WHEELS).map(fill).collect();
    // `DelayQueue` cannot be told the time, so the values must really be due.
    std::thread::sleep(DRAIN_SPAN);

    mark(BEGIN)?;
    for (wheel, origin) in &mut wheels {
        let drained = wheel.drain(*origin, DRAIN_SPAN).await;
        ensure!(drained == job.live, "{drained} of {} came out", job.live);
    }
    mark(END)?;
    Ok(DRAINED_WHEELS * job.live)
}
