//! What a connection's requests tell its task.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use shardwheel::Timer;

/// One connection's requests. With HTTP/2 they end in tasks of their own, hence the mutex. No other
/// connection takes it, and it is held for a few instructions.
#[derive(Debug)]
pub(super) struct Activity {
    pub(super) timer: Timer,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    in_flight: usize,
    last_active: Instant,
    may_have_tunnel: bool,
}

impl Activity {
    pub(super) fn new(timer: Timer) -> Self {
        let state = Mutex::new(State {
            in_flight: 0,
            last_active: timer.now(),
            may_have_tunnel: false,
        });
        Self { timer, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin_request(self: &Arc<Self>, is_connect: bool) -> RequestGuard {
        let mut state = self.state();
        state.in_flight += 1;
        state.may_have_tunnel |= is_connect;
        RequestGuard(Arc::clone(self))
    }

    /// Makes the idle time count from now.
    pub(super) fn touch(&self) {
        drop(self.touched());
    }

    fn touched(&self) -> MutexGuard<'_, State> {
        let now = self.timer.now();
        let mut state = self.state();
        state.last_active = state.last_active.max(now);
        state
    }

    /// When the connection became idle, or `None` if a request is in flight.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let state = self.state();
        (state.in_flight == 0).then_some(state.last_active)
    }

    /// An HTTP/2 tunnel outlives its request and response, and hyper does not say when it ends.
    pub(super) fn may_have_tunnel(&self) -> bool {
        self.state().may_have_tunnel
    }
}

/// A request is in flight until this is dropped.
#[derive(Debug)]
pub(super) struct RequestGuard(Arc<Activity>);

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.touched().in_flight -= 1;
    }
}
