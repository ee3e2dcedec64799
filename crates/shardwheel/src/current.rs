//! The timer that a thread uses when none is named, and the free functions that use it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::engine::global;
use crate::future::{DelayQueue, IdleTimeout, Interval, Sleep, Timeout, TimeoutSleep};
use crate::timer::Timer;

// This is the standard library's thread-local even under loom, since no other thread depends on it.
// It may be gone while the thread exits, and then the thread counts as having entered no timer.
std::thread_local! {
    /// The timers that this thread has entered, the latest last.
    static ENTERED: RefCell<Vec<Rc<Timer>>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a timer current on this thread, from [`Timer::enter`].
#[derive(Debug)]
#[must_use = "the timer is current only until this is dropped"]
pub struct Entered(Rc<Timer>);

impl Timer {
    /// Until the guard drops, the free futures ([`sleep`], [`timeout`], ..) and the adapters'
    /// defaults use this timer on this thread.
    ///
    /// Guards may be dropped in any order. The current timer is that of the latest guard still
    /// alive.
    ///
    /// ```
    /// use std::time::Duration;
    /// use futures::FutureExt;
    ///
    /// let mut engine = shardwheel::Engine::builder().build_manual()?;
    /// let _entered = engine.timer().enter();
    /// let sleep = shardwheel::sleep(Duration::from_secs(3600));
    /// engine.advance(Duration::from_secs(3600));
    /// assert!(sleep.now_or_never().is_some());
    /// # Ok::<(), shardwheel::BuildError>(())
    /// ```
    pub fn enter(&self) -> Entered {
        let timer = Rc::new(self.clone());
        let _ = ENTERED.try_with(|entered| entered.borrow_mut().push(Rc::clone(&timer)));
        Entered(timer)
    }

    /// Whether this thread has [entered](Self::enter) a timer.
    #[must_use]
    #[inline]
    pub fn is_entered() -> bool {
        entered().is_some()
    }

    /// Lends `act` the timer that this thread has [entered](Self::enter), or else the [`global`] one.
    #[inline]
    pub fn with_current<R>(act: impl FnOnce(&Self) -> R) -> R {
        act(entered().as_deref().unwrap_or_else(|| global()))
    }
}

#[inline]
fn entered() -> Option<Rc<Timer>> {
    let latest = ENTERED.try_with(|entered| entered.borrow().last().cloned());
    latest.unwrap_or(None)
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = ENTERED.try_with(|entered| {
            entered
                .borrow_mut()
                .retain(|timer| !Rc::ptr_eq(timer, &self.0));
        });
    }
}

/// [`Timer::sleep`] on the [current](Timer::with_current) timer.
#[inline]
pub fn sleep(delay: Duration) -> Sleep {
    Timer::with_current(|timer| timer.sleep(delay))
}

/// [`Timer::sleep_until`] on the [current](Timer::with_current) timer.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Timer::with_current(|timer| timer.sleep_until(deadline))
}

/// [`Timer::timeout`] on the [current](Timer::with_current) timer.
#[inline]
pub fn timeout<F: IntoFuture>(delay: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout::new(
        Timer::with_current(|timer| TimeoutSleep::after(timer, delay)),
        future,
    )
}

/// [`Timer::timeout_at`] on the [current](Timer::with_current) timer.
#[inline]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout::new(
        Timer::with_current(|timer| TimeoutSleep::at(timer, deadline)),
        future,
    )
}

/// [`Timer::idle_timeout`] on the [current](Timer::with_current) timer.
pub fn idle_timeout(limit: Duration) -> IdleTimeout {
    Timer::with_current(|timer| timer.idle_timeout(limit))
}

/// [`Timer::interval`] on the [current](Timer::with_current) timer.
///
/// # Panics
/// If `period` is zero.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    // The call is outside the closure, so that a panic names this function's caller.
    Timer::with_current(Timer::clone).interval(period)
}

/// [`Timer::interval_at`] on the [current](Timer::with_current) timer.
///
/// # Panics
/// If `period` is zero.
#[track_caller]
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Timer::with_current(Timer::clone).interval_at(start, period)
}

impl<T> Default for DelayQueue<T> {
    /// An empty queue on the [current](Timer::with_current) timer.
    fn default() -> Self {
        Timer::with_current(Self::new)
    }
}
