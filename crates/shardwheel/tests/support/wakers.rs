//! Polling futures by hand.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use shardwheel::{Sleep, Timer};

use super::Counter;

/// A waker that calls `action`, and drops it with its last clone.
pub fn waker(action: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Action<F>(F);

    impl<F: Fn()> Wake for Action<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    Arc::new(Action(action)).into()
}

pub fn poll_with<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// Polls for a task that nobody needs to wake.
pub fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    poll_with(future, Waker::noop())
}

/// A sleep that holds the only clone of a waker which calls `action` after `delay`.
///
/// It is armed far off and then reset, so a stalled thread cannot find it ready at first poll.
pub fn armed(timer: &Timer, delay: Duration, action: impl Fn() + Send + Sync + 'static) -> Sleep {
    let mut sleep = timer.sleep(Duration::MAX);
    assert!(poll_with(&mut sleep, &waker(action)).is_pending());
    sleep.reset_after(delay);
    sleep
}

/// Stands for an async task, and counts its wake-ups.
pub struct Waiter {
    pub wakes: Counter,
    waker: Waker,
}

impl Waiter {
    pub fn new() -> Self {
        let wakes = Counter::new();
        let waker = waker(wakes.task());
        Self { wakes, waker }
    }

    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    pub fn poll<F: Future + Unpin>(&self, future: &mut F) -> Poll<F::Output> {
        poll_with(future, &self.waker)
    }
}
