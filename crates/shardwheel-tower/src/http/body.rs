//! A body with two limits and one timer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use http_body::{Body, Frame, SizeHint};
use shardwheel::TimeoutSleep;
use tower::BoxError;

use super::error::{Limit, TimeoutError};
use super::layers::Limits;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Deadline {
    at: Instant,
    limit: Limit,
}

/// One body's deadlines, and the sleep that waits for the earlier.
#[derive(Debug)]
pub(super) struct Deadlines {
    sleep: TimeoutSleep,
    /// The deadline that `sleep` is set to.
    sleep_is_for: Option<Deadline>,
    frame: Duration,
    /// The limit on the whole body, until the first poll turns it into `end`.
    total: Option<Duration>,
    /// The deadline for the whole body, if it has one.
    end: Option<Deadline>,
    /// Whether the reader has found the body pending since its last frame.
    is_waiting: bool,
    /// Whether the total has run out and the sleep has not said so yet. A port's sleep cannot
    /// until its runtime gets a turn, which a body that is always ready would never give it.
    must_yield: bool,
}

impl Deadlines {
    /// They hold a sleep, since cloning a `Timer` for each body would contend on its reference count.
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            sleep: limits.timer.sleep(Duration::MAX),
            sleep_is_for: None,
            frame: limits.frame,
            total: limits.total,
            end: None,
            is_waiting: false,
            must_yield: false,
        }
    }

    /// `None` if it is too far off for an `Instant`, which means never.
    fn deadline(&self, after: Duration, limit: fn(Duration) -> Limit) -> Option<Deadline> {
        let at = self.sleep.now().checked_add(after)?;
        let limit = limit(after);
        Some(Deadline { at, limit })
    }

    /// Starts the total, if this is the first poll. Until the body is read, flow control or
    /// `Expect: 100-continue` may keep its sender waiting.
    fn start(&mut self) {
        if let Some(total) = self.total.take() {
            self.end = self.deadline(total, Limit::Total);
        }
    }

    /// Ready if the body, which has no frame yet, has run out of time.
    fn poll_while_pending(&mut self, cx: &mut Context<'_>) -> Poll<BoxError> {
        let deadline = if self.is_waiting {
            self.sleep_is_for
        } else {
            self.is_waiting = true;
            let both = [self.end, self.deadline(self.frame, Limit::Frame)];
            both.into_iter()
                .flatten()
                .min_by_key(|deadline| deadline.at)
        };
        self.poll_until(deadline, cx)
    }

    /// Ready if the body, which has given a frame and has more, has run out of time. One that is
    /// always ready must end too.
    fn poll_after_frame(&mut self, cx: &mut Context<'_>) -> Poll<BoxError> {
        self.is_waiting = false;
        let passed = self.end.filter(|end| end.at <= self.sleep.now());
        let failure = self.poll_until(passed, cx);
        self.must_yield = passed.is_some() && failure.is_pending();
        failure
    }

    fn poll_until(&mut self, deadline: Option<Deadline>, cx: &mut Context<'_>) -> Poll<BoxError> {
        let is_new = std::mem::replace(&mut self.sleep_is_for, deadline) != deadline;
        let Some(Deadline { at, limit }) = deadline else {
            return Poll::Pending;
        };
        if is_new {
            self.sleep.reset(at);
        }
        Poll::Ready(match ready!(self.sleep.poll_elapsed(cx)) {
            Ok(()) => TimeoutError(limit).into(),
            Err(shut_down) => shut_down.into(),
        })
    }
}

pin_project_lite::pin_project! {
    /// A body with a limit between frames, and perhaps one in total, from a
    /// [`RequestBodyTimeoutLayer`](super::RequestBodyTimeoutLayer) or a
    /// [`ResponseBodyTimeoutLayer`](super::ResponseBodyTimeoutLayer).
    ///
    /// The limit between frames counts only while the reader waits, so a slow reader does not trip
    /// it. The total counts all the time from the first poll. Both share one timer, which is armed
    /// only when the reader has to wait. A body that nobody polls cannot fail, so limit the socket's
    /// writes as well.
    ///
    /// Nothing can tell an endless body from a long one that came while the executor was stalled.
    /// So once the total has passed, even a body that is ready has only a few more milliseconds to finish.
    ///
    /// # Errors
    /// It fails with one of these, boxed:
    ///
    /// - The inner body's error.
    /// - [`TimeoutError`], if a limit ran out.
    /// - [`ShutDown`](shardwheel::ShutDown), if it has to wait after the engine has shut down.
    #[derive(Debug)]
    pub struct TimeoutBody<B> {
        #[pin]
        body: B,
        // `None` for an empty body, as most requests have.
        deadlines: Option<Deadlines>,
    }
}

impl<B: Body> TimeoutBody<B> {
    pub(super) fn new(body: B, deadlines: impl FnOnce() -> Deadlines) -> Self {
        let deadlines = if body.is_end_stream() {
            None
        } else {
            Some(deadlines())
        };
        Self { body, deadlines }
    }
}

impl<B: Default> Default for TimeoutBody<B> {
    /// The default body with no limits, for a [`Timeout`](super::Timeout) further out to answer with.
    fn default() -> Self {
        Self {
            body: B::default(),
            deadlines: None,
        }
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for TimeoutBody<B> {
    type Data = B::Data;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, BoxError>>> {
        let mut this = self.project();
        if let Some(deadlines) = this.deadlines {
            deadlines.start();
            if std::mem::take(&mut deadlines.must_yield) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let frame = this.body.as_mut().poll_frame(cx).map_err(Into::into);
        let failure = match (&frame, this.deadlines) {
            (Poll::Pending, Some(deadlines)) => deadlines.poll_while_pending(cx),
            (Poll::Ready(Some(Ok(_))), Some(deadlines)) if !this.body.is_end_stream() => {
                deadlines.poll_after_frame(cx)
            }
            _ => Poll::Pending,
        };
        match failure {
            Poll::Ready(error) => Poll::Ready(Some(Err(error))),
            Poll::Pending => frame,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
