//! The loops: one task's live timers, and the calls that it makes on them.

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;

use crate::catalog::Workload;
use crate::timers::{Slots, Timers, breathe};

/// Operations between two yields to the runtime.
pub const BATCH: usize = 250;
pub const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Ring<T: Timers> {
    timers: T,
    workload: Workload,
    slots: Slots<T::Handle>,
    _earlier: Slots<T::Handle>,
    next: usize,
    rng: Rng,
}

impl<T: Timers> Ring<T> {
    /// Arms the timers that `workload` starts with.
    pub async fn new(mut timers: T, workload: Workload, live: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut earlier = Slots::new(1);
        let (count, armed) = match workload {
            Workload::Churn | Workload::Repeat | Workload::CancelById => (1, 0),
            _ => (live, live),
        };
        if armed == 0 {
            timers.arm(earlier.at(0), TIMEOUT - Duration::from_secs(1));
        }
        let mut slots = Slots::new(count);
        for index in 0..armed {
            let delay = match workload {
                Workload::Mixed | Workload::Swing => random_delay(&mut rng, 5),
                _ => TIMEOUT,
            };
            timers.arm(slots.at(index), delay);
            if index.is_multiple_of(BATCH) {
                breathe(&mut timers).await;
            }
        }
        Ring {
            timers,
            workload,
            slots,
            _earlier: earlier,
            next: 0,
            rng,
        }
    }

    /// Does [`BATCH`] operations, then yields.
    pub async fn batch(&mut self) {
        self.operate();
        breathe(&mut self.timers).await;
    }

    fn operate(&mut self) {
        let Ring {
            timers,
            slots,
            next,
            rng,
            ..
        } = self;
        let timeout = black_box(TIMEOUT);
        let count = slots.count();
        match self.workload {
            Workload::Churn | Workload::Repeat | Workload::CancelById => {
                (0..BATCH).for_each(|_| {
                    timers.arm(slots.at(0), timeout);
                    timers.cancel(slots.at(0));
                })
            }
            Workload::Window => (0..BATCH).for_each(|_| {
                timers.cancel(slots.at(*next));
                timers.arm(slots.at(*next), timeout);
                *next = if *next + 1 == count { 0 } else { *next + 1 };
            }),
            Workload::Reset => (0..BATCH).for_each(|_| {
                timers.reset(slots.at(random_index(rng, count)), timeout);
            }),
            Workload::Touch => (0..BATCH).for_each(|_| {
                timers.touch(slots.at(random_index(rng, count)), timeout);
            }),
            Workload::Mixed => (0..BATCH).for_each(|_| {
                let index = random_index(rng, count);
                timers.cancel(slots.at(index));
                timers.arm(slots.at(index), random_delay(rng, 5));
            }),
            Workload::Swing => (0..BATCH).for_each(|_| {
                timers.reset(slots.at(random_index(rng, count)), random_delay(rng, 5));
            }),
            other => unreachable!("{other:?} has no ring"),
        }
    }
}

/// Maps 32 random bits onto `0..bound` without dividing.
#[inline]
fn below(bits: u32, bound: u64) -> u64 {
    (u64::from(bits) * bound) >> 32
}

#[inline]
fn random_index(rng: &mut Rng, count: usize) -> usize {
    below(rng.u32(..), count as u64) as usize
}

/// A delay of `least_secs` and up to 50 s more.
#[inline]
pub fn random_delay(rng: &mut Rng, least_secs: u64) -> Duration {
    let bits = rng.u64(..);
    let nanos = below((bits >> 32) as u32, 1_000_000_000);
    Duration::new(least_secs + below(bits as u32, 50), nanos as u32)
}
