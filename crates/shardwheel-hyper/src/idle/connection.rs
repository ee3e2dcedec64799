//! Driving a connection, and ending it when it is idle.
//!
//! Requests never move the timer. When it fires, the task works out how much of the limit is left
//! and sleeps for that, so a busy connection sets a timer once per limit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use shardwheel::{TimeoutSleep, Timer};

use super::activity::Activity;

/// The least time between looks at a request in flight, so that a limit of zero does not spin.
const LEAST_WAIT: Duration = Duration::from_millis(1);

pin_project_lite::pin_project! {
    /// A connection that is shut down when idle, from
    /// [`IdleShutdown::watch`](crate::IdleShutdown::watch).
    ///
    /// Its output is the connection's, or `Ok` if it gave up on a dead peer. Dropping it closes the
    /// socket.
    ///
    /// # Panics
    /// As [`HyperTimer`](crate::HyperTimer)'s sleeps do, if the engine shuts down first.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct IdleConnection<C> {
        #[pin]
        connection: C,
        graceful_shutdown: fn(Pin<&mut C>),
        activity: Arc<Activity>,
        limit: Duration,
        sleep: TimeoutSleep,
        // What `Activity::idle_since` gave when `sleep` was set.
        idle_since: Option<Instant>,
        // Present once the shutdown has begun.
        closing: Option<Arc<TouchOnWake>>,
        timed_out: bool,
    }
}

/// The waker of a connection that is shutting down. It may still be writing the end of a response
/// to a slow reader, and the only sign of that is that its socket wakes it.
#[derive(Debug)]
struct TouchOnWake {
    activity: Arc<Activity>,
    task: Waker,
}

impl TouchOnWake {
    fn new(activity: &Arc<Activity>, task: &Waker) -> Arc<Self> {
        let (activity, task) = (Arc::clone(activity), task.clone());
        Arc::new(Self { activity, task })
    }
}

impl Wake for TouchOnWake {
    fn wake(self: Arc<Self>) {
        self.activity.touch();
        self.task.wake_by_ref();
    }
}

/// A sleep until the connection could first have been idle for `limit`.
fn next_look(timer: &Timer, idle_since: Option<Instant>, limit: Duration) -> TimeoutSleep {
    match idle_since.and_then(|since| since.checked_add(limit)) {
        Some(deadline) => TimeoutSleep::at(timer, deadline),
        None => TimeoutSleep::after(timer, limit.max(LEAST_WAIT)),
    }
}

impl<C> IdleConnection<C> {
    pub(super) fn new(
        connection: C,
        graceful_shutdown: fn(Pin<&mut C>),
        activity: Arc<Activity>,
        limit: Duration,
    ) -> Self {
        let idle_since = activity.idle_since();
        Self {
            connection,
            graceful_shutdown,
            sleep: next_look(&activity.timer, idle_since, limit),
            idle_since,
            activity,
            limit,
            closing: None,
            timed_out: false,
        }
    }

    /// Begins the graceful shutdown now, as when the server stops. Go on polling until it ends.
    pub fn graceful_shutdown(self: Pin<&mut Self>) {
        let this = self.project();
        if this.closing.is_none() {
            (this.graceful_shutdown)(this.connection);
            this.activity.touch();
            *this.closing = Some(TouchOnWake::new(this.activity, Waker::noop()));
        }
    }

    /// Whether the shutdown began because the connection was idle.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.timed_out
    }

    /// Ready once the connection has been idle for the limit.
    fn poll_idle(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        loop {
            ready!(Pin::new(&mut *this.sleep).poll(cx));
            // A deadline that has moved gets a new sleep even if it has passed too. That may have
            // been in a stall, and the old sleep vouches only for what came by its own deadline.
            let idle_since = this.activity.idle_since();
            if idle_since.is_some() && idle_since == *this.idle_since {
                return Poll::Ready(());
            }
            *this.idle_since = idle_since;
            *this.sleep = next_look(&this.activity.timer, idle_since, *this.limit);
        }
    }
}

impl<C: Future> IdleConnection<C> {
    fn poll_connection(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<C::Output> {
        let this = self.project();
        let Some(closing) = this.closing else {
            return this.connection.poll(cx);
        };
        if !closing.task.will_wake(cx.waker()) {
            *closing = TouchOnWake::new(this.activity, cx.waker());
        }
        let waker = Waker::from(Arc::clone(closing));
        this.connection.poll(&mut Context::from_waker(&waker))
    }
}

impl<C, E> Future for IdleConnection<C>
where
    C: Future<Output = Result<(), E>>,
{
    type Output = Result<(), E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            // The connection goes first, so that a request that has just come is counted.
            if let Poll::Ready(outcome) = self.as_mut().poll_connection(cx) {
                return Poll::Ready(outcome);
            }
            ready!(self.as_mut().poll_idle(cx));
            if self.closing.is_none() {
                *self.as_mut().project().timed_out = true;
                self.as_mut().graceful_shutdown();
            } else if self.activity.may_have_tunnel() {
                return Poll::Pending;
            } else {
                return Poll::Ready(Ok(()));
            }
        }
    }
}
