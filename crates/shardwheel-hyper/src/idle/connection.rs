//! Driving a connection, and ending it when it is idle.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::activity::Activity;

pin_project_lite::pin_project! {
    /// A connection that is shut down when idle, from
    /// [`IdleShutdown::watch`](crate::IdleShutdown::watch).
    ///
    /// Its output is the connection's, or `Ok` if it gave up on a peer that ignored the shutdown.
    /// Dropping it closes the socket.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct IdleConnection<C> {
        #[pin]
        connection: C,
        graceful_shutdown: fn(Pin<&mut C>),
        activity: Arc<Activity>,
        is_closing: bool,
        timed_out: bool,
    }
}

impl<C> IdleConnection<C> {
    pub(super) fn new(
        connection: C,
        graceful_shutdown: fn(Pin<&mut C>),
        activity: Arc<Activity>,
    ) -> Self {
        Self {
            connection,
            graceful_shutdown,
            activity,
            is_closing: false,
            timed_out: false,
        }
    }

    /// Begins the graceful shutdown now, as when the server stops. Go on polling until it ends.
    pub fn graceful_shutdown(self: Pin<&mut Self>) {
        let this = self.project();
        if !std::mem::replace(this.is_closing, true) {
            (this.graceful_shutdown)(this.connection);
            this.activity.restart_idle();
        }
    }

    /// Whether the shutdown began because the connection was idle.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.timed_out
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
            if let Poll::Ready(outcome) = self.as_mut().project().connection.poll(cx) {
                return Poll::Ready(outcome);
            }
            ready!(self.activity.poll_idle(cx));
            if !self.is_closing {
                *self.as_mut().project().timed_out = true;
                self.as_mut().graceful_shutdown();
            } else if self.activity.may_carry_data() {
                return Poll::Pending;
            } else {
                return Poll::Ready(Ok(()));
            }
        }
    }
}
