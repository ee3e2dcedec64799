//! shardwheel's closures.

use std::hint::black_box;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use shardwheel::{Repeat, Timer, TimerHandle, TimerId};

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

/// Closures that repeat, with the delay as their period.
#[derive(Debug)]
pub struct Repeats(pub Timer);

impl Timers for Repeats {
    type Handle = TimerHandle;

    #[inline]
    fn arm(&mut self, mut slot: Slot<'_, TimerHandle>, period: Duration) {
        let work = task(period);
        let scheduled = self.0.repeat(Repeat::fixed_rate(period), move || {
            work();
            ControlFlow::Continue(())
        });
        *slot = Some(scheduled.expect("the engine is running"));
    }

    #[inline]
    fn cancel(&mut self, mut slot: Slot<'_, TimerHandle>) {
        slot.take().expect("the slot is armed").cancel();
    }
}

/// Closures of which the caller keeps only the id.
#[derive(Debug)]
pub struct Ids(pub Timer);

impl Timers for Ids {
    type Handle = TimerId;

    #[inline]
    fn arm(&mut self, mut slot: Slot<'_, TimerId>, delay: Duration) {
        *slot = Some(schedule(&self.0, delay).id());
    }

    #[inline]
    fn cancel(&mut self, mut slot: Slot<'_, TimerId>) {
        assert!(self.0.cancel(slot.take().expect("the slot is armed")));
    }
}

#[inline]
pub fn schedule(timer: &Timer, delay: Duration) -> TimerHandle {
    let scheduled = timer.schedule(delay, task(delay));
    scheduled.expect("the engine is running")
}

/// A task that captures two words, and does nothing with them.
#[inline]
fn task(delay: Duration) -> impl Fn() + Send + 'static {
    let two_words = [delay.as_secs() as usize; 2];
    move || {
        black_box(two_words);
    }
}
