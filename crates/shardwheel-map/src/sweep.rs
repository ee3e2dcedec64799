//! The map's task on the timer: it hands the entries that are due to `on_expire`.
//!
//! A sweep visits the shard with the earliest work, again and again, so entries leave in tick order.
//! It takes one entry for each hold of a lock, so `remove` can win an entry until the last moment, and
//! a panic in `on_expire` has no other entry to lose.
//!
//! `on_expire` may block. So before calling it, a sweep sets the alarm for whatever is left, but no
//! sooner than the next tick. If the sweep is still running then, another one joins it.

use std::sync::Arc;
use std::time::Duration;

use crate::alarm::Visit;
use crate::clock::Time;
use crate::shared::Shared;

/// After this long a sweep leaves the rest to a new task, so that an event loop can serve its sockets.
///
/// The limit is a time and not a count, so that one `advance` of a manual clock expires everything.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// A reading of the clock costs a good part of a step, so it is taken once in this many. It is also
/// taken after each of a sweep's first steps, to notice at once that `on_expire` is slow.
const STEPS_PER_READING: u32 = 8;

pub(crate) fn run<K: Send + 'static, V: Send + 'static>(shared: &Arc<Shared<K, V>>) {
    let mut alarm = shared.alarm();
    let cleared = alarm.clear();
    let has_begun = alarm.begin_sweep();
    drop(alarm);
    drop(cleared);
    if !has_begun {
        return;
    }
    let now = shared.clock.now();
    let mut sweep = Sweep {
        shared,
        now,
        stop_at: now.plus(TIME_SLICE),
        steps: 0,
        claimed: None,
    };
    while sweep.has_time() {
        let visit = shared.alarm().first_visit();
        if visit.time > sweep.now {
            break;
        }
        sweep.visit(&visit);
    }
}

/// Dropping it sets the alarm for what is left, also after a panic in `on_expire`.
struct Sweep<'a, K: Send + 'static, V: Send + 'static> {
    shared: &'a Arc<Shared<K, V>>,
    /// The last reading of the clock.
    now: Time,
    stop_at: Time,
    steps: u32,
    /// A shard that still has work due. Its visit has been put off to the next tick, so that other
    /// sweeps go to other shards and do not fight this one for the lock.
    claimed: Option<usize>,
}

impl<K: Send + 'static, V: Send + 'static> Sweep<'_, K, V> {
    fn has_time(&self) -> bool {
        self.now < self.stop_at
    }

    fn visit(&mut self, visit: &Visit) {
        let shared = self.shared;
        let mut has_set_alarm = false;
        while self.has_time() {
            let mut shard = shared.shard(visit.shard);
            let step = shard.sweep_step(&shared.clock, visit.time);
            if !step.has_more {
                let next_visit = shard.next_visit(&shared.clock);
                shared.plan_visit(visit.shard, &mut shard, next_visit);
                self.claimed = None;
            } else if self.claimed.is_none() {
                shared.plan_visit(visit.shard, &mut shard, self.now.next_tick());
                self.claimed = Some(visit.shard);
            }
            drop(shard);

            if let Some(entry) = step.expired {
                if !has_set_alarm {
                    has_set_alarm = true;
                    self.set_alarm_for_next_tick();
                }
                (shared.on_expire)(entry.key, entry.value);
            }
            self.count_step();
            if !step.has_more {
                return;
            }
        }
    }

    fn set_alarm_for_next_tick(&self) {
        let change = self.shared.alarm().bring_forward(self.now.next_tick());
        if let Some(change) = change {
            change.apply(self.shared);
        }
    }

    fn count_step(&mut self) {
        self.steps = self.steps.wrapping_add(1);
        if self.steps < STEPS_PER_READING || self.steps % STEPS_PER_READING == 0 {
            self.now = self.shared.clock.now();
        }
    }
}

impl<K: Send + 'static, V: Send + 'static> Drop for Sweep<'_, K, V> {
    fn drop(&mut self) {
        let shared = self.shared;
        if let Some(number) = self.claimed {
            let mut shard = shared.shard(number);
            let next_visit = shard.next_visit(&shared.clock);
            shared.plan_visit(number, &mut shard, next_visit);
        }
        let change = shared.alarm().end_sweep();
        if let Some(change) = change {
            change.apply(shared);
        }
    }
}
