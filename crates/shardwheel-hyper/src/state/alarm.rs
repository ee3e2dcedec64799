//! A connection's one timer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use shardwheel::{TimeoutSleep, Timer};

/// Waits for a deadline that may differ at each poll.
///
/// A busy connection's deadline moves on with each request. So the sleep is moved only when it would
/// be late, or once it has completed early, and a request costs no operation on the timer.
#[derive(Debug)]
pub(crate) struct Alarm {
    sleep: TimeoutSleep,
    /// What `sleep` is set for. `None` if it has completed, or has never been set.
    set_for: Option<Instant>,
}

impl Alarm {
    pub(crate) fn new(timer: &Timer) -> Self {
        Self {
            sleep: TimeoutSleep::after(timer, Duration::MAX),
            set_for: None,
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.sleep.now()
    }

    /// Whether the alarm is set, and has not rung. If so, the task is woken when it does.
    pub(crate) fn is_pending(&mut self, cx: &mut Context<'_>) -> bool {
        self.set_for.is_some() && Pin::new(&mut self.sleep).poll(cx).is_pending()
    }

    pub(crate) fn poll_until(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            if self.set_for.is_none_or(|set_for| deadline < set_for) {
                self.sleep.reset(deadline);
                self.set_for = Some(deadline);
            }
            ready!(Pin::new(&mut self.sleep).poll(cx));
            if self.set_for.take() == Some(deadline) {
                return Poll::Ready(());
            }
        }
    }
}
