//! Subjects whose timer is a future. Each is polled once after it is made or reset, which arms it.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use super::{Probe, Slot, Timers};

pub trait Sleeper: Send + 'static {
    type Sleep: Future + Send + 'static;

    fn after(&self, delay: Duration) -> Self::Sleep;

    fn at(&self, deadline: Instant) -> Self::Sleep {
        self.after(deadline.saturating_duration_since(Instant::now()))
    }

    #[inline]
    fn reset(&self, mut sleep: Pin<&mut Self::Sleep>, delay: Duration) {
        sleep.set(self.after(delay));
    }
}

#[derive(Debug)]
pub struct Sleeps<S> {
    sleeper: S,
    waker: Waker,
}

impl<S> Sleeps<S> {
    /// `waker` should be a real task's, so that cloning it costs what it does in an application.
    pub fn new(sleeper: S, waker: Waker) -> Self {
        Sleeps { sleeper, waker }
    }
}

#[inline]
fn is_ready(slot: Slot<'_, impl Future>, waker: &Waker) -> bool {
    let sleep = slot.as_pin_mut().expect("the slot is armed");
    sleep.poll(&mut Context::from_waker(waker)).is_ready()
}

impl<S: Sleeper> Timers for Sleeps<S> {
    type Handle = S::Sleep;

    #[inline]
    fn arm(&mut self, mut slot: Slot<'_, S::Sleep>, delay: Duration) {
        slot.set(Some(self.sleeper.after(delay)));
        is_ready(slot, &self.waker);
    }

    #[inline]
    fn arm_probe(&mut self, mut slot: Slot<'_, S::Sleep>, at: Instant, probe: &'static Probe) {
        slot.set(Some(self.sleeper.at(at)));
        if is_ready(slot, &probe.waker()) {
            probe.run();
        }
    }

    #[inline]
    fn cancel(&mut self, mut slot: Slot<'_, S::Sleep>) {
        slot.set(None);
    }

    #[inline]
    fn reset(&mut self, mut slot: Slot<'_, S::Sleep>, delay: Duration) {
        self.sleeper.reset(
            slot.as_mut().as_pin_mut().expect("the slot is armed"),
            delay,
        );
        is_ready(slot, &self.waker);
    }

    #[inline]
    fn touch(&mut self, slot: Slot<'_, S::Sleep>, delay: Duration) {
        let sleep = slot.as_pin_mut().expect("the slot is armed");
        self.sleeper.reset(sleep, delay);
    }
}

impl Sleeper for shardwheel::Timer {
    type Sleep = shardwheel::Sleep;

    #[inline]
    fn after(&self, delay: Duration) -> Self::Sleep {
        self.sleep(delay)
    }

    #[inline]
    fn at(&self, deadline: Instant) -> Self::Sleep {
        self.sleep_until(deadline)
    }

    #[inline]
    fn reset(&self, sleep: Pin<&mut Self::Sleep>, delay: Duration) {
        sleep.get_mut().reset_after(delay);
    }
}

/// shardwheel's `IdleTimeout`.
#[derive(Clone, Debug)]
pub struct IdleTimeouts(pub shardwheel::Timer);

impl Sleeper for IdleTimeouts {
    type Sleep = shardwheel::IdleTimeout;

    #[inline]
    fn after(&self, limit: Duration) -> Self::Sleep {
        self.0.idle_timeout(limit)
    }

    /// It keeps the limit that it was made with, so it suits only workloads with a single delay.
    #[inline]
    fn reset(&self, timeout: Pin<&mut Self::Sleep>, _limit: Duration) {
        timeout.get_mut().touch();
    }
}
