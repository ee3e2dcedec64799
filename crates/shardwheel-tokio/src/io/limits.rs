//! A stream's three limits: when each starts, and which one fails an operation.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use shardwheel::IdleTimeout;
use tokio::task::coop;

use super::wait::WaitLimit;
use crate::runtime::{HAS_TEST_UTIL, with_timer};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Read,
    Write,
    /// A flush or a shutdown. Both come under the limit on writes.
    Flush,
}

/// A limit that has passed, and its length.
enum Expired {
    Wait(Duration),
    Idle(Duration),
}

#[derive(Debug, Default)]
pub(super) struct Limits {
    reads: Direction,
    writes: Direction,
    /// A flush or shutdown has said `Pending`, and none has finished since.
    is_flushing: bool,
}

impl Limits {
    #[track_caller]
    pub(super) fn set_idle(&mut self, limit: Option<Duration>) {
        self.reads.set_idle(limit);
        self.writes.set_idle(limit);
    }

    #[track_caller]
    pub(super) fn set_wait(&mut self, operation: Operation, limit: Option<Duration>) {
        match operation {
            Operation::Read => self.reads.set_wait(limit),
            Operation::Write | Operation::Flush => self.writes.set_wait(limit),
        }
    }

    #[inline]
    pub(super) fn read_ended(&mut self, has_moved_bytes: bool) {
        self.reads.end_wait();
        if has_moved_bytes {
            self.reads.wait_was_restarted = false;
            self.restart_idle();
        }
    }

    #[inline]
    pub(super) fn write_ended(&mut self, has_moved_bytes: bool) {
        self.writes.end_wait();
        if has_moved_bytes {
            self.writes.wait_was_restarted = false;
            // A read that was still waiting would have failed when its limit passed. Unlike an
            // unanswered wake, this shows even if the task has kept the runtime from firing timers.
            self.reads.forget_wait_if(WaitLimit::has_passed);
            self.restart_idle();
        }
    }

    #[inline]
    pub(super) fn flush_ended(&mut self, has_succeeded: bool) {
        // Callers such as hyper flush on every poll, even while a write is stuck. Only a flush that
        // had to wait has moved any bytes.
        if self.is_flushing {
            self.is_flushing = false;
            self.write_ended(has_succeeded);
        }
    }

    #[inline]
    fn restart_idle(&mut self) {
        self.reads.restart_idle();
        self.writes.restart_idle();
    }

    /// Waits for a limit to pass, after `operation` has said `Pending`.
    ///
    /// `had_budget` is whether the task had any of tokio's budget before that operation.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        operation: Operation,
        had_budget: bool,
    ) -> Poll<io::Error> {
        self.is_flushing |= operation == Operation::Flush;
        let (own, other, name) = match operation {
            Operation::Read => (&mut self.reads, &mut self.writes, "read"),
            Operation::Write | Operation::Flush => (&mut self.writes, &mut self.reads, "write"),
        };
        own.begin_or_continue_wait();
        if !had_budget {
            // Even a ready socket would have said `Pending`. This has the task polled again.
            drop(ready!(coop::poll_proceed(cx)));
        }
        let Poll::Ready(expired) = own.poll(cx) else {
            own.has_yielded = false;
            return Poll::Pending;
        };
        let message = match expired {
            Expired::Wait(limit) => format!("{name} timeout: a {name} has waited for {limit:?}"),
            // The other direction may have been woken with bytes to move, and not have run yet. Only
            // its own poll can tell, so this is the one place where a task with budget left yields.
            Expired::Idle(_) if other.is_waiting && !own.has_yielded => {
                own.has_yielded = true;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Expired::Idle(limit) => {
                own.idle_has_fired = true;
                other.idle_has_fired = true;
                format!("idle timeout: no byte has moved for {limit:?}")
            }
        };
        own.is_waiting = false;
        own.has_yielded = false;
        // A loop of operations that fail at once must run out of budget, or it would never yield.
        if let Poll::Ready(budget) = coop::poll_proceed(cx) {
            budget.made_progress();
        }
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}

/// The limits on reads, or on writes.
///
/// Each direction has timers of its own, even for the idle limit that both share: the two halves
/// of a split stream wait in different tasks, and a timer wakes only one.
#[derive(Debug, Default)]
struct Direction {
    idle: Option<IdleTimeout>,
    /// Progress never touches this limit, so it is kept out of the way.
    wait: Option<Box<WaitLimit>>,
    /// An operation has said `Pending`, and none has finished since.
    is_waiting: bool,
    /// The idle limit has failed an operation, and starts again with the next wait.
    idle_has_fired: bool,
    /// The idle limit has passed, and the other direction has been given a chance to run.
    has_yielded: bool,
    /// An operation has been judged to be dropped, and no byte has moved this way since.
    wait_was_restarted: bool,
}

impl Direction {
    /// The new limit counts from now. A task that waits on the old one is woken by then.
    #[track_caller]
    fn set_idle(&mut self, limit: Option<Duration>) {
        match (&mut self.idle, limit) {
            (_, None) => self.idle = None,
            (None, Some(limit)) => self.idle = Some(with_timer(|timer| timer.idle_timeout(limit))),
            (Some(idle), Some(limit)) => {
                idle.touch();
                idle.set_limit(limit);
            }
        }
    }

    /// As [`Self::set_idle`].
    #[track_caller]
    fn set_wait(&mut self, limit: Option<Duration>) {
        match (&mut self.wait, limit) {
            (_, None) => self.wait = None,
            (None, Some(limit)) => {
                self.wait = Some(with_timer(|timer| Box::new(WaitLimit::new(timer, limit))));
            }
            (Some(wait), Some(limit)) => wait.set_limit(limit),
        }
    }

    #[inline]
    fn restart_idle(&mut self) {
        self.idle_has_fired = false;
        if let Some(idle) = &mut self.idle {
            idle.touch();
        }
    }

    /// The wait's timer is usually left armed for the next wait. But a paused clock would jump to it.
    #[inline]
    fn end_wait(&mut self) {
        if HAS_TEST_UTIL && self.is_waiting {
            if let Some(wait) = &mut self.wait {
                wait.disarm();
            }
        }
        self.is_waiting = false;
    }

    /// Ends the wait of an operation that `was_dropped`, so that the next has the whole limit.
    ///
    /// It does so only once between two bytes. Otherwise a loop that keeps dropping operations, or
    /// a runtime that is always slow to poll them, would never notice a dead peer.
    #[inline]
    fn forget_wait_if(&mut self, was_dropped: impl FnOnce(&WaitLimit) -> bool) {
        let may_forget = self.is_waiting && !self.wait_was_restarted;
        if may_forget && self.wait.as_deref().is_some_and(was_dropped) {
            self.is_waiting = false;
            self.wait_was_restarted = true;
        }
    }

    fn begin_or_continue_wait(&mut self) {
        self.forget_wait_if(WaitLimit::has_unanswered_wake);
        if self.is_waiting {
            return;
        }
        self.is_waiting = true;
        if let Some(wait) = &mut self.wait {
            wait.restart();
        }
        if self.idle_has_fired {
            self.restart_idle();
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Expired> {
        if let Some(wait) = &mut self.wait {
            if wait.poll(cx).is_ready() {
                return Poll::Ready(Expired::Wait(wait.limit()));
            }
        }
        if let Some(idle) = &mut self.idle {
            if Pin::new(&mut *idle).poll(cx).is_ready() {
                return Poll::Ready(Expired::Idle(idle.limit()));
            }
        }
        Poll::Pending
    }
}
