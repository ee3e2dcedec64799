//! shardwheel's closures.

use std::hint::black_box;
use std::time::{Duration, Instant};

use shardwheel::{Timer, TimerHandle, TimerId};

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
        *slot = Some(schedule_probe(&self.0, at, probe));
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

/// Closures whose caller keeps an id in place of the handle.
#[derive(Debug)]
pub struct ById(pub Timer);

impl Timers for ById {
    type Handle = TimerId;

    #[inline]
    fn arm(&mut self, mut slot: Slot<'_, TimerId>, delay: Duration) {
        *slot = Some(schedule(&self.0, delay).id());
    }

    fn arm_probe(&mut self, mut slot: Slot<'_, TimerId>, at: Instant, probe: &'static Probe) {
        *slot = Some(schedule_probe(&self.0, at, probe).id());
    }

    #[inline]
    fn cancel(&mut self, mut slot: Slot<'_, TimerId>) {
        self.0.cancel(slot.take().expect("the slot is armed"));
    }

    /// An id cannot move its timer.
    #[inline]
    fn reset(&mut self, mut slot: Slot<'_, TimerId>, delay: Duration) {
        self.cancel(slot.as_mut());
        self.arm(slot, delay);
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

#[inline]
fn schedule_probe(timer: &Timer, at: Instant, probe: &'static Probe) -> TimerHandle {
    let scheduled = timer.schedule_at(at, || probe.run());
    scheduled.expect("the engine is running")
}
