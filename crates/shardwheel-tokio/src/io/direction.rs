//! The limits on a stream's reads, or on its writes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, mem};

use shardwheel::IdleTimeout;
use tokio::task::coop;
use tokio::time::Instant;

/// Each direction has timers of its own, even for the idle limit that both share: the two halves
/// of a split stream wait in different tasks, and a timer wakes only one.
#[derive(Debug, Default)]
pub(super) struct Direction {
    pub(super) idle: Option<IdleTimeout>,
    /// The limit on one wait. Progress never touches it, so it is kept out of the way.
    pub(super) wait: Option<Box<IdleTimeout>>,
    /// An operation has said `Pending`, and none has finished since.
    is_waiting: bool,
    /// The idle limit has fired, and starts again with the next wait.
    restarts_idle: bool,
    has_yielded: bool,
    /// A wait has been taken for dropped, and no byte has been read since.
    pub(super) has_forgiven: bool,
}

/// Gives `slot` a limit that counts from now. A task that waits on the old one is woken by then.
#[track_caller]
pub(super) fn set_limit(slot: &mut Option<IdleTimeout>, limit: Option<Duration>) {
    match (&mut *slot, limit) {
        (Some(timeout), Some(limit)) => {
            timeout.touch();
            timeout.set_limit(limit);
        }
        (_, Some(limit)) => *slot = Some(crate::runtime::with_timer(|it| it.idle_timeout(limit))),
        (_, None) => *slot = None,
    }
}

impl Direction {
    #[track_caller]
    pub(super) fn set_wait(&mut self, limit: Option<Duration>) {
        let mut wait = self.wait.take().map(|it| *it);
        set_limit(&mut wait, limit);
        self.wait = wait.map(Box::new);
    }

    /// Notes that bytes have moved, in either direction.
    #[inline]
    pub(super) fn touch(&mut self) {
        self.restarts_idle = false;
        if let Some(idle) = &mut self.idle {
            idle.touch();
        }
    }

    /// Notes that an operation in this direction has finished.
    #[inline]
    pub(super) fn end_wait(&mut self) {
        self.is_waiting = false;
    }

    /// Notes a write. A read whose limit has passed, and that has not failed, has been dropped.
    #[inline]
    pub(super) fn forgive_dropped_read(&mut self) {
        let has_passed = |wait: &IdleTimeout| wait.deadline() < Instant::now().into_std();
        if self.is_waiting && !self.has_forgiven && self.wait.as_deref().is_some_and(has_passed) {
            (self.is_waiting, self.has_forgiven) = (false, true);
        }
    }

    /// Waits for a limit to pass, after an operation called `name` has said `Pending`.
    ///
    /// `had_budget` is whether the task had any of tokio's budget before that operation.
    pub(super) fn poll_limits(
        &mut self,
        cx: &mut Context<'_>,
        name: &str,
        had_budget: bool,
        other: &mut Self,
    ) -> Poll<io::Error> {
        if !mem::replace(&mut self.is_waiting, true) {
            self.wait.as_deref_mut().map(IdleTimeout::touch);
            if self.restarts_idle {
                self.touch();
            }
        }
        if !had_budget {
            // Even a ready socket would have said `Pending`. This has the task polled again.
            drop(ready!(coop::poll_proceed(cx)));
        }
        let mut passed =
            |it: &mut IdleTimeout| Pin::new(&mut *it).poll(cx).is_ready().then(|| it.limit());
        let message = if let Some(limit) = self.wait.as_deref_mut().and_then(&mut passed) {
            format!("{name} timeout: a {name} has waited for {limit:?}")
        } else if let Some(limit) = self.idle.as_mut().and_then(&mut passed) {
            // The other direction may have been woken with bytes to move, and not have run yet.
            if other.is_waiting && !mem::replace(&mut self.has_yielded, true) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            (self.restarts_idle, other.restarts_idle) = (true, true);
            format!("idle timeout: no byte has moved for {limit:?}")
        } else {
            self.has_yielded = false;
            return Poll::Pending;
        };
        (self.is_waiting, self.has_yielded) = (false, false);
        // A loop of operations that fail at once must come to the end of its budget.
        let _ = coop::poll_proceed(cx).map(|budget| budget.made_progress());
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}
