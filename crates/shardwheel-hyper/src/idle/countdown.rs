//! An idle timeout that can be stopped.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use shardwheel::{IdleTimeout, Timer};

/// A limit that counts only while it is running.
///
/// Stopping leaves the timeout armed, so a short stop moves no timer and wakes no task. Only if
/// the timeout completes during a stop does the task have to be woken by the next restart.
#[derive(Debug)]
pub(super) struct Countdown {
    timeout: IdleTimeout,
    is_running: bool,
    /// The task that polls this, while `timeout` is not armed to wake it.
    waiting: Option<Waker>,
}

impl Countdown {
    pub(super) fn running(timer: &Timer, limit: Duration) -> Self {
        Self {
            timeout: timer.idle_timeout(limit),
            is_running: true,
            waiting: None,
        }
    }

    /// One that arms no timer until it is restarted.
    #[cfg(feature = "serve")]
    pub(super) fn stopped(timer: &Timer, limit: Duration) -> Self {
        Self {
            timeout: timer.idle_timeout(limit),
            is_running: false,
            // While a task is waiting, `poll` only replaces it, and leaves the timeout unarmed.
            waiting: Some(Waker::noop().clone()),
        }
    }

    pub(super) fn stop(&mut self) {
        self.is_running = false;
    }

    /// Counts the whole limit from now. The caller must wake the task that this returns.
    #[must_use]
    pub(super) fn restart(&mut self) -> Option<Waker> {
        self.is_running = true;
        self.timeout.touch();
        self.waiting.take()
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(waiting) = &mut self.waiting {
            waiting.clone_from(cx.waker());
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.timeout).poll(cx));
        if self.is_running {
            return Poll::Ready(());
        }
        self.waiting = Some(cx.waker().clone());
        Poll::Pending
    }
}
