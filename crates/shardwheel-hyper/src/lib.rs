//! Runs [hyper]'s timeouts on a [shardwheel] engine.
//!
//! Give a [`HyperTimer`] to any builder that takes a timer: hyper's own, or hyper-util's server
//! and client. hyper itself then needs no time driver from the async runtime. hyper-util's client
//! still does, because its connector calls `tokio::time`, and its pool takes the timer separately,
//! through `pool_timer`.
//!
//! ```
//! use std::time::Duration;
//! use shardwheel_hyper::HyperTimer;
//!
//! let mut http = hyper::server::conn::http1::Builder::new();
//! http.timer(HyperTimer::default()).header_read_timeout(Duration::from_secs(5));
//! ```
//!
//! [`IdleShutdown`] closes a server's connection once it has had no request in flight for a while.
//!
//! `axum::serve` takes no timer, so an axum server needs its own accept loop. The `axum_server`
//! example has one.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod idle;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt;
use shardwheel::{TimeoutSleep, Timer};

pub use idle::{IdleConnection, IdleService, IdleShutdown, InFlight};

/// A [`hyper::rt::Timer`] on a shardwheel engine.
///
/// As with [`shardwheel::Timeout`], a header or a ping's answer that came in time wins, even if the
/// executor stalled past the deadline.
///
/// When hyper resets a sleep, as recent versions do once per request, that happens in place, with
/// no lock and no allocation. hyper also reads the time here, so it follows a manual clock:
///
/// ```
/// use std::task::{Context, Waker};
/// use std::time::Duration;
/// use hyper::rt::Timer;
/// use shardwheel_hyper::HyperTimer;
///
/// let mut engine = shardwheel::Engine::builder().build_manual()?;
/// let timer = HyperTimer::new(engine.timer());
/// let mut sleep = timer.sleep_until(timer.now() + Duration::from_secs(30));
///
/// let mut cx = Context::from_waker(Waker::noop());
/// assert!(sleep.as_mut().poll(&mut cx).is_pending());
/// engine.advance(Duration::from_secs(30));
/// assert!(sleep.as_mut().poll(&mut cx).is_ready());
/// # Ok::<(), shardwheel::BuildError>(())
/// ```
///
/// # Panics
/// If the engine shuts down, each task that waits on one of its sleeps is woken and panics with a
/// message that names the shutdown, which closes that task's connection. hyper's sleeps cannot
/// fail, so the alternatives are a false timeout and a connection that never times out. Shut the
/// engine down after the connections, or use [`HyperTimer::default`], whose engine never stops.
#[derive(Clone, Debug)]
pub struct HyperTimer {
    timer: Timer,
}

impl HyperTimer {
    /// A timer on `timer`'s engine. It does not keep that engine running.
    #[must_use]
    pub fn new(timer: Timer) -> Self {
        Self { timer }
    }
}

impl Default for HyperTimer {
    /// A timer on the [global](shardwheel::global) engine.
    ///
    /// # Panics
    /// If that engine cannot start.
    fn default() -> Self {
        Self::new(shardwheel::global().clone())
    }
}

impl rt::Timer for HyperTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(HyperSleep(TimeoutSleep::after(&self.timer, duration)))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(HyperSleep(TimeoutSleep::at(&self.timer, deadline)))
    }

    fn now(&self) -> Instant {
        self.timer.now()
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<HyperSleep>() {
            Some(ours) => ours.get_mut().0.reset(deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

/// hyper takes a completed sleep for a timeout, and closes the connection.
struct HyperSleep(TimeoutSleep);

impl Future for HyperSleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl rt::Sleep for HyperSleep {}
