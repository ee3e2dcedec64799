//! An engine's clock, kept running after the engine has stopped.

use std::sync::OnceLock;
use std::time::Instant;

use shardwheel::Timer;

/// The clock that quinn reads. A manual engine's clock stops for good at shutdown, and quinn would
/// then never see a deadline come. So from then on this clock advances with the system's.
#[derive(Debug)]
pub(crate) struct Clock {
    pub(crate) timer: Timer,
    /// Set once a timer has found the engine shut down.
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

    /// Advances with the system's clock from now on, starting from the engine's present time.
    pub(crate) fn hand_over(&self) {
        self.handover.get_or_init(|| {
            let before = Instant::now();
            let engine = self.timer.now();
            let after = Instant::now();
            // A reading that falls between the two shows that the engine is on the system's clock.
            // The two clocks must then stay equal, however long this thread was preempted here.
            let system = if (before..=after).contains(&engine) {
                engine
            } else {
                after
            };
            Handover { engine, system }
        });
    }
}
