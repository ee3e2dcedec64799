//! Lets the executor read its sockets before a connection acts on a deadline.
//!
//! After a stall, a timer can wake a connection's task before the executor has seen the packets
//! that came in the meantime, and quinn then closes a live connection as idle. The timer cannot
//! prevent that by staying pending, because quinn compares the deadline with the clock itself. So
//! the whole task is held back, by the rule that `shardwheel::timeout` follows.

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
    /// The deadline of the timer that the running task has polled. quinn does not say which task a
    /// timer is for, and has one timer for each connection's task.
    static POLLED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Records that the running task waits for `deadline`.
pub(crate) fn note_deadline(deadline: Instant) {
    POLLED.set(Some(deadline));
}

#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    deadline: Instant,
}

/// One of quinn's tasks, which is not polled past a long wait until the executor has caught up.
pub(crate) struct CatchUp {
    task: Pin<Box<dyn Future<Output = ()> + Send>>,
    clock: Arc<Clock>,
    wait: Option<Wait>,
    /// Whether the task polled its timer when it last ran.
    polled_timer: bool,
    hold: Option<TimeoutSleep>,
}

impl CatchUp {
    pub(crate) fn new(clock: Arc<Clock>, task: Pin<Box<dyn Future<Output = ()> + Send>>) -> Self {
        Self {
            task,
            clock,
            wait: None,
            polled_timer: false,
            hold: None,
        }
    }

    fn poll_caught_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(Wait { since, deadline }) = self.wait else {
            return Poll::Ready(());
        };
        if self.clock.now() >= deadline.max(since + LONG_WAIT) {
            let start = || TimeoutSleep::at(&self.clock.timer, deadline);
            // After a shutdown there is nothing to wait on, and the task goes ahead.
            let _ = ready!(self.hold.get_or_insert_with(start).poll_elapsed(cx));
            self.hold = None;
        }
        Poll::Ready(())
    }

    fn record(&mut self, polled: Option<Instant>) {
        // When quinn has handled a deadline, it sets the next one only on its next poll. A stall
        // can come in between, so until then the next deadline is taken to be now.
        let deadline = polled.or_else(|| self.polled_timer.then(|| self.clock.now()));
        self.polled_timer = polled.is_some();
        if deadline != self.wait.map(|wait| wait.deadline) {
            self.wait = deadline.map(|deadline| Wait {
                since: self.clock.now(),
                deadline,
            });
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
