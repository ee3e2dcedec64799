//! The cost loops: one task's live timers, and the patterns of calls that it makes on them.

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;

use super::{Slots, Timers, breathe};

/// Operations between two yields to the runtime.
pub const BATCH: usize = 250;
pub const TIMEOUT: Duration = Duration::from_secs(30);
const BURST: usize = 4 * BATCH;

/// See the [`Workload`](crate::catalog::Workload) of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    Churn,
    Window,
    Reset,
    Touch,
    Mixed,
    Swing,
    Burst,
}

#[derive(Debug)]
pub struct Ring<T: Timers> {
    timers: T,
    pattern: Pattern,
    slots: Slots<T::Handle>,
    _earlier: Slots<T::Handle>,
    next: usize,
    rng: Rng,
}

impl<T: Timers> Ring<T> {
    /// Arms the timers that `pattern` starts with.
    pub async fn new(mut timers: T, pattern: Pattern, live: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut earlier = Slots::new(1);
        let (count, armed) = match pattern {
            Pattern::Churn => (1, 0),
            Pattern::Burst => (BURST, 0),
            _ => (live, live),
        };
        if armed == 0 {
            timers.arm(earlier.at(0), TIMEOUT - Duration::from_secs(1));
        }
        let mut slots = Slots::new(count);
        for index in 0..armed {
            let delay = match pattern {
                Pattern::Mixed | Pattern::Swing => random_delay(&mut rng, 5),
                _ => TIMEOUT,
            };
            timers.arm(slots.at(index), delay);
            if index.is_multiple_of(BATCH) {
                breathe(&mut timers).await;
            }
        }
        Ring {
            timers,
            pattern,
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
        match self.pattern {
            Pattern::Churn => (0..BATCH).for_each(|_| {
                timers.arm(slots.at(0), timeout);
                timers.cancel(slots.at(0));
            }),
            Pattern::Window => (0..BATCH).for_each(|_| {
                timers.cancel(slots.at(*next));
                timers.arm(slots.at(*next), timeout);
                *next = if *next + 1 == count { 0 } else { *next + 1 };
            }),
            Pattern::Reset => (0..BATCH).for_each(|_| {
                timers.reset(slots.at(random_index(rng, count)), timeout);
            }),
            Pattern::Touch => (0..BATCH).for_each(|_| {
                timers.touch(slots.at(random_index(rng, count)), timeout);
            }),
            Pattern::Mixed => (0..BATCH).for_each(|_| {
                let index = random_index(rng, count);
                timers.cancel(slots.at(index));
                timers.arm(slots.at(index), random_delay(rng, 5));
            }),
            Pattern::Swing => (0..BATCH).for_each(|_| {
                timers.reset(slots.at(random_index(rng, count)), random_delay(rng, 5));
            }),
            Pattern::Burst => {
                // An operation is two calls, so a batch is half of the arms or half of the cancels.
                let calls = *next..*next + 2 * BATCH;
                *next = calls.end % (2 * BURST);
                if calls.start < BURST {
                    calls.for_each(|call| timers.arm(slots.at(call), timeout));
                } else {
                    calls.for_each(|call| timers.cancel(slots.at(call - BURST)));
                }
            }
        }
    }
}

/// Maps 32 random bits onto `0..bound` without dividing.
#[inline]
fn below(bits: u32, bound: u64) -> u64 {
    (u64::from(bits) * bound) >> 32
}

#[inline]
pub fn random_index(rng: &mut Rng, count: usize) -> usize {
    below(rng.u32(..), count as u64) as usize
}

/// A delay of `least_secs` and up to 50 s more.
#[inline]
pub fn random_delay(rng: &mut Rng, least_secs: u64) -> Duration {
    let bits = rng.u64(..);
    let nanos = below((bits >> 32) as u32, 1_000_000_000);
    Duration::new(least_secs + below(bits as u32, 50), nanos as u32)
}
