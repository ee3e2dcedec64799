//! Promise 6 for `DelayQueue`, and what a `Wheel` keeps.

use std::task::{Context, Poll, Waker};
use std::time::Instant;

use shardwheel::{DelayQueue, Wheel};

use crate::KIB;
use crate::counting::{Baseline, allocations};
use crate::support::*;

const SPIKE: u64 = 200_000;

type Value = [u64; 4];

/// Takes a value that is due. The queue may yield first, while it sorts.
fn pop(queue: &mut DelayQueue<Value>) -> Option<Value> {
    let mut cx = Context::from_waker(Waker::noop());
    (0..SPIKE).find_map(|_| match queue.poll_expired(&mut cx) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    })?
}

#[test]
fn a_spike_is_given_back_in_small_steps_whichever_values_outlive_it() {
    isolated(|| {
        for (every, by_key) in [(u64::MAX, false), (SPIKE, false), (100, false), (100, true)] {
            let mut sim = Sim::new();
            let (mut queue, mut random) = (DelayQueue::new(&sim.timer), Random(5));
            let mut keys = Vec::with_capacity(SPIKE as usize);
            let baseline = Baseline::now();
            for value in 1..=SPIKE {
                if value % every == 0 {
                    queue.insert([value; 4], HOUR);
                } else {
                    keys.push(queue.insert([value; 4], ms(random.below(1000))));
                }
            }
            let (peak, mut held) = (baseline.growth(), baseline.growth());
            sim.advance(secs(1));
            for &key in &keys {
                assert!(
                    if by_key {
                        queue.remove(key)
                    } else {
                        pop(&mut queue)
                    }
                    .is_some()
                );
                let before = std::mem::replace(&mut held, baseline.growth());
                assert!(before <= held + 512 * KIB, "from {before} to {held}");
            }
            assert!(held < peak / 20, "{held} of {peak} bytes");
            sim.advance(HOUR);
            let survivors = std::iter::from_fn(|| pop(&mut queue)).map(|value| value[0]);
            assert!(survivors.eq((1..=SPIKE).filter(|value| value % every == 0)));
            assert!(baseline.growth() < 128 * KIB, "{}", baseline.growth());
        }
    });
}

#[test]
fn a_spike_of_passed_deadlines_is_given_back_when_drained_or_cleared() {
    isolated(|| {
        for clears in [false, true] {
            let mut sim = Sim::new();
            sim.advance(HOUR);
            let (mut queue, baseline) = (DelayQueue::new(&sim.timer), Baseline::now());
            for value in 0..SPIKE / 4 {
                queue.insert_at([value; 4], sim.start + ms(value % 1000));
            }
            if clears {
                queue.clear();
            }
            while pop(&mut queue).is_some() {}
            assert!(baseline.growth() < 128 * KIB, "{}", baseline.growth());
        }
    });
}

#[test]
fn a_wheel_keeps_its_capacity_until_it_is_told_to_shrink() {
    isolated(|| {
        let (start, baseline) = (Instant::now(), Baseline::now());
        let mut wheel = Wheel::new(start, ms(1));
        let mut round = |number: u32| {
            let now = start + HOUR * number;
            assert_eq!(wheel.pop_expired(now), None);
            for value in 0..20_000 {
                wheel.insert_at(value, now + ms(value) - secs(5));
            }
            while wheel.pop_expired(now + secs(10)).is_some() {}
            wheel.clear();
        };
        round(1);
        assert_eq!(allocations(|| (2..5).for_each(round)), 0);
        wheel.insert_at(0, start);
        wheel.shrink_to_fit();
        assert!(baseline.growth() < KIB, "{}", baseline.growth());
    });
}
