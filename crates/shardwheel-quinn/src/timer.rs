//! One connection's timer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use quinn::AsyncTimer;
use shardwheel::Sleep;

use crate::catch_up;
use crate::clock::Clock;

/// A sleep that moves to the global engine if its own engine shuts down.
#[derive(Debug)]
pub(crate) struct QuinnTimer {
    clock: Arc<Clock>,
    sleep: Sleep,
    /// Whether `sleep` has moved to the global engine, whose clock may differ from `clock`.
    has_moved: bool,
}

impl QuinnTimer {
    pub(crate) fn new(clock: Arc<Clock>, deadline: Instant) -> Self {
        Self {
            sleep: clock.timer.sleep_until(deadline),
            clock,
            has_moved: false,
        }
    }

    fn time_until(&self, deadline: Instant) -> Duration {
        deadline.saturating_duration_since(self.clock.now())
    }
}

impl AsyncTimer for QuinnTimer {
    fn reset(mut self: Pin<&mut Self>, deadline: Instant) {
        if self.has_moved {
            let delay = self.time_until(deadline);
            self.sleep.reset_after(delay);
        } else {
            self.sleep.reset(deadline);
        }
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if !self.has_moved {
            catch_up::note_deadline(self.sleep.deadline());
            if ready!(self.sleep.poll_elapsed(cx)).is_ok() {
                return Poll::Ready(());
            }
            // The engine has shut down. Awaiting a manual engine's sleep would now panic, and quinn
            // polls this under a lock that its destructors take too, so that could abort the process.
            self.clock.hand_over();
            let delay = self.time_until(self.sleep.deadline());
            self.sleep = shardwheel::global().sleep(delay);
            self.has_moved = true;
        }
        Pin::new(&mut self.sleep).poll(cx)
    }
}
