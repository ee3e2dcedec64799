//! What tokio has no call for, found out from how it behaves.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{OnceLock, mpsc};
use std::task::{Context, Poll, RawWakerVTable, Waker};
use std::time::Duration;

use tokio::task::LocalSet;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};

/// The step of tokio's timer.
pub(super) const TICK: Duration = Duration::from_millis(1);

/// Whether tokio has its `test-util` feature, which any crate in the build may have turned on.
///
/// The glob import hides the outer `pause` only if tokio has one, which is a function of no size.
#[allow(
    unused,
    non_upper_case_globals,
    reason = "one of the two is always hidden"
)]
pub(super) const CAN_PAUSE: bool = {
    const pause: u8 = 0;
    {
        use tokio::time::*;
        size_of_val(&pause) == 0
    }
};

/// The tick that the current runtime's wheel stands at: the latest deadline that it has reached.
///
/// A port's ticks count from there. If they did not line up with tokio's, each deadline would be
/// rounded up twice. That is the only harm if a busy runtime moves on during every search.
pub(super) fn last_tick() -> Instant {
    let next = |tick| tick + Duration::from_nanos(1);
    let mut searches = std::iter::repeat_with(search).take(3);
    (searches.find(|&tick| !has_reached(next(tick)))).unwrap_or_else(search)
}

fn search() -> Instant {
    let (now, nanosecond) = (Instant::now(), Duration::from_nanos(1));
    let (mut reached, mut unreached) = (now, now + nanosecond);
    while !has_reached(reached) {
        let Some(earlier) = reached.checked_sub(2 * (now - reached) + TICK) else {
            return reached;
        };
        (reached, unreached) = (earlier, reached);
    }
    loop {
        match reached + (unreached - reached) / 2 {
            middle if middle == reached => return reached,
            middle if has_reached(middle) => reached = middle,
            middle => unreached = middle,
        }
    }
}

/// A reset registers a sleep, which elapses at once only if the wheel has reached its deadline.
/// Unlike a poll, it does not panic after the runtime's shutdown.
fn has_reached(deadline: Instant) -> bool {
    let mut sleep = pin!(sleep_until(deadline));
    sleep.as_mut().reset(deadline);
    sleep.is_elapsed()
}

/// The table of functions in the wakers of tokio's tasks, from a task that is run on the spot.
pub(super) fn task_waker() -> Option<&'static RawWakerVTable> {
    static FOUND: OnceLock<Option<&RawWakerVTable>> = OnceLock::new();
    *FOUND.get_or_init(|| {
        let (tasks, (tell, told)) = (LocalSet::new(), mpsc::channel());
        tasks.spawn_local(poll_fn(move |cx| {
            Poll::Ready(tell.send(cx.waker().vtable()))
        }));
        let _ = pin!(unconstrained(tasks)).poll(&mut Context::from_waker(Waker::noop()));
        told.try_recv().ok()
    })
}
