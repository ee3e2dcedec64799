//! One limit of a stream.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use shardwheel::IdleTimeout;

use crate::runtime::{self, PauseWatch};
use crate::time::{Sleep, sleep_until};

/// An idle timeout that completes only once the runtime has looked at its sockets.
pub(super) struct Limit {
    timeout: IdleTimeout,
    length: Duration,
    /// Decides in place of `timeout` until the next touch, in two rare cases: `timeout` completed
    /// while the runtime was behind, or it was made anew when the clock was paused.
    stand_in: Option<Box<Sleep>>,
    /// There has been a touch since the last poll. A touch leaves `stand_in` in place, because the
    /// other direction's task may be counting on it to be woken.
    touched: bool,
    pause: PauseWatch,
}

impl Limit {
    #[track_caller]
    pub(super) fn new(length: Duration) -> Self {
        let (timeout, pause) = runtime::with_timer(|timer| timer.idle_timeout(length));
        Self {
            timeout,
            length,
            stand_in: None,
            touched: false,
            pause,
        }
    }

    pub(super) fn length(&self) -> Duration {
        self.length
    }

    /// Makes the limit count from now.
    #[inline]
    pub(super) fn touch(&mut self) {
        self.follow_pause(false);
        self.timeout.touch();
        self.touched = true;
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.follow_pause(true);
        if mem::take(&mut self.touched) {
            self.stand_in = None;
        }
        if let Some(stand_in) = &mut self.stand_in {
            return stand_in.poll_deadline(cx);
        }
        if Pin::new(&mut self.timeout).poll(cx).is_pending() {
            self.pause.wake_at(cx, || self.timeout.deadline().into());
            return Poll::Pending;
        }
        let deadline = self.timeout.deadline().into();
        if !runtime::is_behind(deadline) {
            return Poll::Ready(());
        }
        let stand_in = self.stand_in.insert(Box::new(sleep_until(deadline)));
        stand_in.poll_deadline(cx)
    }

    #[inline]
    fn follow_pause(&mut self, is_polling: bool) {
        if let Some(timer) = self.pause.take_timer(is_polling) {
            self.stand_in = Some(Box::new(Sleep::paused(&timer, self.timeout.deadline())));
            self.timeout = timer.idle_timeout(self.length);
            self.touched = false;
        }
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.length.fmt(f)
    }
}
