//! Driving a connection, and ending it when it is idle.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::IdleShutdown;
use crate::state::{FRAME_SIZE, Requests, Step, Wait};

pin_project_lite::pin_project! {
    /// A connection that is shut down when idle, from [`IdleShutdown::watch`].
    ///
    /// Its output is the connection's, or `Ok` if it gave up on a peer that ignored the shutdown.
    /// Dropping it closes the socket.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct IdleConnection<C> {
        #[pin]
        connection: C,
        graceful_shutdown: fn(Pin<&mut C>),
        idle: IdleShutdown,
        // Counts the connection's wakes, and passes them on to the task.
        waker: Waker,
        // The requests at the last look.
        seen: Requests,
        is_asked_to_close: bool,
        timed_out: bool,
    }
}

impl<C> IdleConnection<C> {
    pub(super) fn new(
        connection: C,
        graceful_shutdown: fn(Pin<&mut C>),
        idle: IdleShutdown,
    ) -> Self {
        Self {
            connection,
            graceful_shutdown,
            waker: Waker::from(Arc::clone(&idle.activity)),
            idle,
            seen: Requests::default(),
            is_asked_to_close: false,
            timed_out: false,
        }
    }

    /// Begins the graceful shutdown now, as when the server stops. Go on polling until it ends.
    ///
    /// An HTTP/1 connection that is between requests waits a second for one that may be on its way,
    /// and answers it with `Connection: close`.
    pub fn graceful_shutdown(self: Pin<&mut Self>) {
        let this = self.project();
        if !std::mem::replace(this.is_asked_to_close, true) {
            this.idle.activity.announce_close(|| true);
            this.idle.state.hurried = Some(this.idle.alarm.now());
        }
    }

    /// Whether the shutdown began because the connection was idle.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.timed_out
    }

    /// Begins hyper's graceful shutdown, which ends an HTTP/1 connection between requests at once.
    fn close(self: Pin<&mut Self>) {
        let this = self.project();
        (this.graceful_shutdown)(this.connection);
        let state = &mut this.idle.state;
        state.closed = Some(this.idle.alarm.now());
        *this.timed_out = !*this.is_asked_to_close;
        // With no request yet, a first head may have begun unseen, so it keeps the whole limit.
        if this.seen.version.is_none() || this.seen.has_had_upload {
            state.hurried = None;
        }
    }

    /// Brings the state up to date with the requests.
    fn look(self: Pin<&mut Self>) {
        let this = self.project();
        let requests = this.idle.activity.look();
        let before = std::mem::replace(this.seen, requests);
        let state = &mut this.idle.state;
        let is_closed = state.closed.is_some();
        let has_served = requests.ended != before.ended;
        let was_woken = requests.wakes != before.wakes;

        // Without vectored writes, hyper copies an HTTP/1 response into a buffer of its own, which
        // no guard covers. Its graceful shutdown ends as soon as that is empty, whatever the peer sends.
        let may_carry_data = requests.is_http1() || requests.has_had_tunnel;
        let wait = if requests.in_flight > 0 || (is_closed && may_carry_data) {
            Wait::App
        } else if requests.is_http1() && !has_served && (was_woken || state.wait == Wait::Head) {
            Wait::Head
        } else {
            Wait::Request
        };
        // The peer may still be reading a response, so it keeps the whole limit to answer the ping.
        if is_closed && !requests.is_http1() && requests.response_bytes >= FRAME_SIZE {
            state.hurried = None;
        }
        let may_be_streaming = requests.has_had_tunnel || (is_closed && requests.has_had_upload);
        if wait != state.wait || has_served || (was_woken && may_be_streaming) {
            state.begin(wait, this.idle.alarm.now());
        }
        if wait == Wait::Head && was_woken {
            state.heard = Some(this.idle.alarm.now());
        }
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
            let this = self.as_mut().project();
            this.idle.activity.begin_poll(cx.waker());
            if let Poll::Ready(outcome) = this.connection.poll(&mut Context::from_waker(this.waker))
            {
                return Poll::Ready(outcome);
            }
            self.as_mut().look();

            let is_closed = self.idle.state.closed.is_some();
            let is_http2 = self.seen.version.is_some() && !self.seen.is_http1();
            // HTTP/2's graceful shutdown is an announcement, and loses no request.
            if self.is_asked_to_close && is_http2 && !is_closed {
                self.as_mut().close();
                continue;
            }
            let Some(due) = self.idle.state.next() else {
                return Poll::Pending;
            };
            ready!(self.as_mut().project().idle.alarm.poll_until(due.at, cx));
            if due.step == Step::GiveUp && is_closed {
                return Poll::Ready(Ok(()));
            }
            self.as_mut().close();
        }
    }
}
