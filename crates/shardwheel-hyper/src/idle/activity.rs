//! What a connection's requests tell its task.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hyper::Version;
use shardwheel::Timer;

use super::countdown::Countdown;

/// One connection's requests. With HTTP/2 they run in tasks of their own, hence the mutex. No other
/// connection takes it.
#[derive(Debug)]
pub(super) struct Activity(Mutex<State>);

#[derive(Debug)]
struct State {
    /// How many [`Guard`]s there are.
    guards: usize,
    /// Runs while there is no guard.
    idle: Countdown,
    /// How many of the guards are for chunks that HTTP/2's flow control can hold back.
    unsent: usize,
    /// Runs while there are such chunks, and restarts when a byte of one is written.
    stall: Option<Countdown>,
    is_http1: bool,
    has_had_tunnel: bool,
}

impl Activity {
    pub(super) fn new(timer: &Timer, limit: Duration) -> Self {
        Self(Mutex::new(State {
            guards: 0,
            idle: Countdown::running(timer, limit),
            unsent: 0,
            stall: None,
            is_http1: false,
            has_had_tunnel: false,
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change, and wakes the task that it returns once the lock is free.
    fn update(&self, change: impl FnOnce(&mut State) -> Option<Waker>) {
        let task = change(&mut self.state());
        if let Some(task) = task {
            task.wake();
        }
    }

    pub(super) fn begin_request(self: &Arc<Self>, version: Version) -> Guard {
        let mut state = self.state();
        state.guards += 1;
        state.idle.stop();
        state.is_http1 = version < Version::HTTP_2;
        Guard {
            activity: Arc::clone(self),
            is_unsent: false,
        }
    }

    /// Gives a connection that is idle the whole limit again.
    pub(super) fn restart_idle(&self) {
        self.update(|state| (state.guards == 0).then(|| state.idle.restart())?);
    }

    /// Ready once no request has been in flight for the limit.
    pub(super) fn poll_idle(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.state().idle.poll(cx)
    }

    /// Completes once HTTP/2 responses have had bytes to send for `limit`, and none has been written.
    #[cfg(feature = "serve")]
    pub(super) fn stalled(
        self: Arc<Self>,
        timer: &Timer,
        limit: Duration,
    ) -> impl Future<Output = ()> + Unpin + use<> {
        self.state().stall = Some(Countdown::stopped(timer, limit));
        std::future::poll_fn(move |cx| {
            let stall = &mut self.state().stall;
            stall.as_mut().map_or(Poll::Pending, |it| it.poll(cx))
        })
    }

    /// Whether dropping the connection could lose the service's bytes, although no request is in flight.
    ///
    /// - hyper does not say when an HTTP/2 tunnel ends, so one may still be open.
    /// - If an HTTP/1 socket has no vectored writes, hyper copies each chunk into its own buffer and
    ///   drops it unsent. Waiting is safe here: after a request, HTTP/1's graceful shutdown closes the
    ///   connection as soon as that buffer is empty, whatever the peer sends.
    pub(super) fn may_carry_data(&self) -> bool {
        let state = self.state();
        state.has_had_tunnel || state.is_http1
    }
}

/// Keeps a request in flight. Its future, its response's body and each chunk of that body have one.
#[derive(Debug)]
pub(super) struct Guard {
    activity: Arc<Activity>,
    /// Whether it is counted in `State::unsent`.
    is_unsent: bool,
}

impl Guard {
    pub(super) fn open_tunnel(&self) {
        self.activity.state().has_had_tunnel = true;
    }

    /// Another guard, for a chunk of the response.
    pub(super) fn for_chunk(&self) -> Self {
        let mut is_unsent = false;
        self.activity.update(|state| {
            state.guards += 1;
            let stall = state.stall.as_mut().filter(|_| !state.is_http1)?;
            is_unsent = true;
            state.unsent += 1;
            (state.unsent == 1).then(|| stall.restart())?
        });
        Self {
            activity: Arc::clone(&self.activity),
            is_unsent,
        }
    }

    /// Notes that some of this guard's chunk has been written.
    pub(super) fn made_progress(&self) {
        if self.is_unsent {
            self.activity
                .update(|state| state.stall.as_mut()?.restart());
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.activity.update(|state| {
            state.unsent -= usize::from(self.is_unsent);
            if let (0, Some(stall)) = (state.unsent, &mut state.stall) {
                stall.stop();
            }
            state.guards -= 1;
            (state.guards == 0).then(|| state.idle.restart())?
        });
    }
}
