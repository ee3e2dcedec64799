//! The limits on a stream's reads, or on its writes.

use std::task::{Context, Poll, ready};
use std::{io, mem};

use super::limit::Limit;
use crate::last_look::LastLook;

/// Each direction has timers of its own, even for the idle limit that both share: the two halves
/// of a split stream wait in different tasks, and a timer wakes only one.
#[derive(Debug)]
pub(super) struct Direction {
    /// "read" or "write".
    name: &'static str,
    pub(super) idle: Option<Limit>,
    /// The limit on one wait. Progress never touches it, so it is kept out of the way.
    pub(super) wait: Option<Box<Limit>>,
    /// An operation has said `Pending`, and none has finished since.
    is_waiting: bool,
    last_look: LastLook,
}

impl Direction {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            idle: None,
            wait: None,
            is_waiting: false,
            last_look: LastLook::default(),
        }
    }

    /// Notes that bytes have moved, in either direction.
    #[inline]
    pub(super) fn touch(&mut self) {
        if let Some(idle) = &mut self.idle {
            idle.touch();
        }
    }

    /// Notes that an operation in this direction has finished.
    #[inline]
    pub(super) fn end_wait(&mut self) {
        self.is_waiting = false;
    }

    /// Waits for a limit to pass, after an operation in this direction has said `Pending`.
    ///
    /// `had_budget` is whether the task had any of tokio's budget before that operation.
    pub(super) fn poll_limits(
        &mut self,
        cx: &mut Context<'_>,
        had_budget: bool,
        other: &Self,
    ) -> Poll<io::Error> {
        if !mem::replace(&mut self.is_waiting, true) {
            self.last_look = LastLook::default();
            if let Some(wait) = &mut self.wait {
                wait.touch();
            }
        }
        let mut passed = |limit: &mut Limit| limit.poll(cx).is_ready().then(|| limit.length());
        let message = if let Some(limit) = self.wait.as_deref_mut().and_then(&mut passed) {
            ready!(self.last_look.poll(cx, had_budget));
            format!("{0} timeout: a {0} has waited for {limit:?}", self.name)
        } else if let Some(limit) = self.idle.as_mut().and_then(&mut passed) {
            // The other direction may have been woken with bytes to move, and not have run yet.
            if other.is_waiting {
                ready!(self.last_look.poll_once(cx));
            }
            ready!(self.last_look.poll(cx, had_budget));
            format!("idle timeout: no byte has moved for {limit:?}")
        } else {
            self.last_look = LastLook::default();
            return Poll::Pending;
        };
        self.end_wait();
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}
