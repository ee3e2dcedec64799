//! shardwheel's closures.

use std::hint::black_box;
use std::time::{Duration, Instant};

use shardwheel::{Timer, TimerHandle};

use super::{Probe, Slot, Timers};

#[derive(Debug)]
pub struct Closures(pub Timer);

impl Timers for Closures {
    type Handle = TimerHandle;

    #[inline]
    fn arm(&mut self, mut slot: Slot<'_, TimerHandle>, delay: Duration) {
        *slot = Some(schedule(&self.0, delay));
    }

    #[inline]
    fn arm_probe(&mut self, mut slot: Slot<'_, TimerHandle>, at: Instant, probe: &'static Probe) {
        let scheduled = self.0.schedule_at(at, || probe.run());
        *slot = Some(scheduled.expect("the engine is running"));
    }

    #[inline]
    fn cancel(&mut self, mut slot: Slot<'_, TimerHandle>) {
        slot.take().expect("the slot is armed").cancel();
    }

    #[inline]
    fn reset(&mut self, slot: Slot<'_, TimerHandle>, delay: Duration) {
        let moved = (*slot).as_ref().is_some_and(|handle| handle.reset(delay));
        if !moved {
            self.arm(slot, delay);
        }
    }
}

/// Schedules a task that captures two words, and does nothing with them.
#[inline]
fn schedule(timer: &Timer, delay: Duration) -> TimerHandle {
    let two_words = [delay.as_secs() as usize; 2];
    let task = move || {
        black_box(two_words);
    };
    timer.schedule(delay, task).expect("the engine is running")
}
