//! hyper's own timeouts.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt;
use shardwheel::{TimeoutSleep, Timer};

use crate::default_timer::with_default_timer;

/// A [`hyper::rt::Timer`] on a shardwheel engine.
///
/// [`HyperTimer::default`] looks up the [default timer](crate#the-default-timer) for each sleep.
///
/// As with [`shardwheel::Timeout`], a sleep that is polled late after a stall waits a moment more, so
/// that a header or a ping's answer that came in time can be read.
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
/// Its sleeps do as [`shardwheel::Sleep`] does, once a manual engine has shut down. The default
/// timer panics in a tokio runtime that has no time driver.
#[derive(Clone, Debug, Default)]
pub struct HyperTimer {
    timer: Option<Timer>,
}

impl HyperTimer {
    /// A timer on `timer`'s engine. It does not keep that engine running.
    #[must_use]
    pub fn new(timer: Timer) -> Self {
        Self { timer: Some(timer) }
    }

    #[inline]
    fn with_timer<T>(&self, make: impl Fn(&Timer) -> T) -> T {
        match &self.timer {
            Some(timer) => make(timer),
            None => with_default_timer(make),
        }
    }
}

impl rt::Timer for HyperTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        let sleep = self.with_timer(|timer| TimeoutSleep::after(timer, duration));
        Box::pin(HyperSleep(sleep))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        let sleep = self.with_timer(|timer| TimeoutSleep::at(timer, deadline));
        Box::pin(HyperSleep(sleep))
    }

    fn now(&self) -> Instant {
        self.with_timer(Timer::now)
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
