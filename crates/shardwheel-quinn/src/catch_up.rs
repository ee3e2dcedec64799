//! Lets the executor read its sockets before a connection acts on a deadline.
//!
//! After a stall, a timer can wake a connection's task before the executor has seen the packets
//! that came in the meantime, and quinn then closes a live connection as idle. The timer cannot
//! prevent that by staying pending, because quinn compares the deadline with the clock itself. So
//! the whole task is held back, by the rule that `shardwheel::timeout` follows: if it is polled
//! late, it first waits about 4 ms more. Every task here is one of quinn's async tasks.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use shardwheel::TimeoutSleep;

use crate::clock::Clock;

/// A deadline that was set more recently than this is acted on at once, so that pacing and delayed
/// acknowledgements (25 ms by default) stay punctual. QUIC's idle timeout is at least three
/// probe timeouts, each of which includes that delay, so it counts as a long wait.
const LONG_WAIT: Duration = Duration::from_millis(50);

thread_local! {
    /// The deadline of the timer that the running task has polled.
///
/// quinn does not say which task a timer is for. But each connection's task has one timer, so
/// the timer leaves its deadline here, and [`CatchUp`] collects it after polling the task.
    static POLLED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Records that the running task waits for `deadline`.
pub(crate) fn note_deadline(deadline: Instant) {
    POLLED.set(Some(deadline));
}

/// A task's wait for one deadline.
struct Wait {
    deadline: Instant,
    /// From this instant on, a poll of the task must wait for `hold`. It is the deadline, or
    /// [`LONG_WAIT`] after the wait began if that is later.
    held_from: Instant,
    /// A timeout for `held_from`. It is made when the wait begins, although it is polled only
    /// afterwards, because a timeout that is made after its deadline gets no extension.
    hold: TimeoutSleep,
}

impl Wait {
    fn new(clock: &Clock, deadline: Instant) -> Self {
        let held_from = deadline.max(clock.now() + LONG_WAIT);
        Self {
            deadline,
            held_from,
            hold: TimeoutSleep::at(&clock.timer, held_from),
        }
    }
}

/// One of quinn's tasks. Once a long wait is over, the task is not polled until the executor has
/// had time to read its sockets.
pub(crate) struct CatchUp {
    task: Pin<Box<dyn Future<Output = ()> + Send>>,
    clock: Arc<Clock>,
    wait: Option<Wait>,
    /// Whether the task polled its timer when it last ran.
    polled_timer: bool,
}

impl CatchUp {
    pub(crate) fn new(clock: Arc<Clock>, task: Pin<Box<dyn Future<Output = ()> + Send>>) -> Self {
        Self {
            task,
            clock,
            wait: None,
            polled_timer: false,
        }
    }

    /// Ready if the task may be polled.
    fn poll_caught_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(wait) = &mut self.wait else {
            return Poll::Ready(());
        };
        if self.clock.now() >= wait.held_from {
            // After a shutdown there is nothing to wait on, and the task goes ahead.
            let _ = ready!(wait.hold.poll_elapsed(cx));
            self.wait = None;
        }
        Poll::Ready(())
    }

    /// Notes what the task waits for, given the deadline of the timer that it has just `polled`.
    fn record(&mut self, polled: Option<Instant>) {
        let deadline = match polled {
            Some(deadline) => Some(deadline),
            // When quinn has handled a deadline, it sets the next one only on its next poll. A
            // stall can come in between, so until then the next deadline is taken to be now.
            None if self.polled_timer => Some(self.clock.now()),
            None => None,
        };
        self.polled_timer = polled.is_some();
        if deadline != self.wait.as_ref().map(|wait| wait.deadline) {
            self.wait = deadline.map(|deadline| Wait::new(&self.clock, deadline));
        }
    }
}

impl Future for CatchUp {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.poll_caught_up(cx));
        POLLED.set(None);
        let outcome = self.task.as_mut().poll(cx);
        self.record(POLLED.take());
        outcome
    }
}
