//! An engine's clock, kept running after the engine has stopped.

use std::sync::OnceLock;
use std::time::Instant;

use shardwheel::Timer;

#[derive(Debug)]
pub(crate) struct Clock {
    pub(crate) timer: Timer,
    handover: OnceLock<Handover>,
}

/// One moment after the shutdown, on the engine's clock and on the system's.
#[derive(Debug)]
struct Handover {
    engine: Instant,
    system: Instant,
}

impl Clock {
    pub(crate) fn new(timer: Timer) -> Self {
        Self {
            timer,
            handover: OnceLock::new(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        match self.handover.get() {
            None => self.timer.now(),
            Some(handover) => handover.engine + handover.system.elapsed(),
        }
    }

    /// Follows the system's clock from now on, with no jump.
    pub(crate) fn hand_over(&self) {
        self.handover.get_or_init(|| {
            let before = Instant::now();
            let engine = self.timer.now();
            let after = Instant::now();
            // A threaded engine's clock is the system's, and falls between the two readings. Its
            // offset must be zero, however long this thread was preempted between them.
            let system = if (before..=after).contains(&engine) {
                engine
            } else {
                after
            };
            Handover { engine, system }
        });
    }
}
