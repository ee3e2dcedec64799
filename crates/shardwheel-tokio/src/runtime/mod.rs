//! Ties timers to the tokio runtime that makes them.
//!
//! Each runtime gets one port of the global engine, on first use. `current` finds it, `driver` runs
//! it, and `paused` stands in for it once a test has paused the runtime's clock.

mod current;
mod driver;
#[cfg_attr(not(feature = "test-util"), path = "unpaused.rs")]
mod paused;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use shardwheel::Timer;
use tokio::runtime::{Handle, Id, RuntimeFlavor};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};

use driver::Driver;
use paused::Pausable;
pub(crate) use paused::PauseWatch;

/// What this crate keeps for one tokio runtime.
struct Runtime {
    id: Id,
    is_multi_thread: bool,
    /// The timer of the runtime's port.
    timer: Timer,
    driver: Arc<Driver>,
    pausable: Pausable,
}

impl Runtime {
    /// Opens a port for the current runtime, whose handle is given. Its driver is yet to be started.
    #[track_caller]
    fn new(handle: &Handle) -> Self {
        let port = shardwheel::global().port();
        let pausable = Pausable::new(handle);
        Self {
            id: handle.id(),
            is_multi_thread: handle.runtime_flavor() == RuntimeFlavor::MultiThread,
            timer: port.timer().clone(),
            driver: Driver::new(port, pausable.real_clock()),
            pausable,
        }
    }

    /// An id may be used again once its runtime has shut down.
    #[inline]
    fn is(&self, id: Id) -> bool {
        self.id == id && !self.driver.has_stopped()
    }
}

/// Makes a future on the current runtime's timer, and a watch that tells it of a later pause.
///
/// This and its callers are always inlined, so that the future is built where it will stay. Copying
/// it out of a call makes the processor wait for the stores that have just built it.
#[inline(always)]
#[track_caller]
pub(crate) fn with_timer<T>(make: impl FnOnce(&Timer) -> T) -> (T, PauseWatch) {
    let runtime = current::get();
    let paused = paused::timer(&runtime);
    let watch = PauseWatch::new(&runtime, paused.is_some());
    (make(paused.unwrap_or(&runtime.timer)), watch)
}

#[track_caller]
pub(crate) fn timer() -> Timer {
    let runtime = current::look_up();
    paused::timer(&runtime).unwrap_or(&runtime.timer).clone()
}

/// Whether the current runtime has yet to look at its sockets since `deadline`.
///
/// If so, a reply that came before the deadline may still be unseen, and it is too soon to report
/// the deadline as reached. False outside a runtime, where there is nothing to wait for.
#[cold]
pub(crate) fn is_behind(deadline: Instant) -> bool {
    current::has_port() && !tokio_has_reached(deadline)
}

/// tokio moves its own wheel forwards just after it has looked at its sockets, and a new sleep is
/// ready at once only if the wheel has reached its deadline.
fn tokio_has_reached(deadline: Instant) -> bool {
    let sleep = pin!(unconstrained(sleep_until(deadline)));
    let mut cx = Context::from_waker(Waker::noop());
    sleep.poll(&mut cx).is_ready()
}

/// Whether the current runtime's clock has never been paused. If so it is the real clock, and a real
/// reading falls between two of its own.
fn keeps_real_time() -> bool {
    let (before, real) = (Instant::now(), std::time::Instant::now());
    (before..=Instant::now()).contains(&real.into())
}
