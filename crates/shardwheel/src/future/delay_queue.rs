//! Values that come out when their deadlines come.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::Sleep;
use crate::clock::{Estimate, Nanos, Tick};
use crate::timer::Timer;
use crate::wheel::{Key, Wheel};

/// A queue that yields each value once its deadline has come, in tick order.
///
/// It is a private [`Wheel`] behind one [`Sleep`], so a million deadlines cost the engine one
/// timer and need no closures. With the `futures-core` feature it is also a `Stream`.
///
/// ```
/// use std::time::Duration;
/// use shardwheel::DelayQueue;
///
/// let mut deadlines = DelayQueue::new(shardwheel::global());
/// let answered = deadlines.insert("call 1", Duration::from_millis(5));
/// deadlines.insert("call 2", Duration::from_millis(10));
/// deadlines.remove(answered);
///
/// let next = std::future::poll_fn(|cx| deadlines.poll_expired(cx));
/// assert_eq!(futures::executor::block_on(next), Some("call 2"));
/// ```
pub struct DelayQueue<T> {
    wheel: Wheel<T>,
    sleep: Sleep,
    /// The tick that `sleep` is set for.
    alarm: Tick,
    /// A tick that the clock has been seen to reach.
    reached: Tick,
    /// The task that last found nothing to take.
    waiting: Option<Waker>,
    estimate: Estimate,
}

impl<T> DelayQueue<T> {
    /// An empty queue on `timer`'s clock and tick.
    #[must_use]
    pub fn new(timer: &Timer) -> Self {
        let clock = &timer.shared.clock;
        let mut queue = Self {
            wheel: Wheel::with_grid(clock.ticks, 64),
            sleep: timer.sleep(Duration::MAX),
            alarm: Tick::NEVER,
            reached: clock.ticks.floor(clock.now()),
            waiting: None,
            estimate: Estimate::default(),
        };
        queue.wheel.pop_tick(queue.reached);
        queue
    }

    /// Adds `value`, to come out `delay` from now.
    pub fn insert(&mut self, value: T, delay: Duration) -> Key {
        let tick = self.tick_after(delay);
        self.wheel.insert_tick(value, tick)
    }

    /// Adds `value`, to come out at `deadline`.
    pub fn insert_at(&mut self, value: T, deadline: Instant) -> Key {
        let tick = self.tick_of(deadline);
        self.wheel.insert_tick(value, tick)
    }

    /// Takes a value out early. `None` if it has come out or been removed already.
    pub fn remove(&mut self, key: Key) -> Option<T> {
        let value = self.wheel.remove(key)?;
        if self.is_empty() {
            self.wake();
        }
        Some(value)
    }

    /// Moves a value's deadline to `delay` from now. False if the key is stale.
    pub fn reset(&mut self, key: Key, delay: Duration) -> bool {
        let tick = self.tick_after(delay);
        self.wheel.reset_tick(key, tick)
    }

    /// Moves a value's deadline to `deadline`. False if the key is stale.
    pub fn reset_at(&mut self, key: Key, deadline: Instant) -> bool {
        let tick = self.tick_of(deadline);
        self.wheel.reset_tick(key, tick)
    }

    /// How many values the queue holds.
    #[must_use]
    pub fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Whether the queue holds no value.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.wheel.is_empty()
    }

    /// Takes out a value that is due. `Ready(None)` if the queue is empty.
    ///
    /// The queue stays usable after `None`, and the next insertion wakes the task that saw it.
    ///
    /// # Panics
    /// As [`Sleep`] does, if it has to wait after shutdown.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        loop {
            if let Some(value) = self.wheel.pop_tick(self.reached) {
                return Poll::Ready(Some(value));
            }
            let clock = &self.sleep.shared().clock;
            let now = clock.ticks.floor(clock.now());
            if std::mem::replace(&mut self.reached, now) != now
                && let Some(value) = self.wheel.pop_tick(now)
            {
                return Poll::Ready(Some(value));
            }
            self.waiting
                .get_or_insert_with(|| cx.waker().clone())
                .clone_from(cx.waker());
            let next = self.wheel.next_tick().unwrap_or(Tick::NEVER);
            if std::mem::replace(&mut self.alarm, next) != next {
                self.sleep.reset_idle(clock.ticks.instant_of_tick(next));
            }
            if self.is_empty() {
                return Poll::Ready(None);
            }
            ready!(Pin::new(&mut self.sleep).poll(cx));
        }
    }

    fn tick_after(&mut self, delay: Duration) -> Tick {
        let clock = &self.sleep.shared().clock;
        let tick = match Nanos::of(delay) {
            Nanos::ZERO => clock.ticks.floor(clock.now()),
            delay => clock
                .ticks
                .ceil(clock.upper_bound(&mut self.estimate, || ()) + delay),
        };
        self.expect(tick)
    }

    fn tick_of(&mut self, deadline: Instant) -> Tick {
        let ticks = &self.sleep.shared().clock.ticks;
        self.expect(ticks.ceil(ticks.time_of(deadline)))
    }

    /// Sees to it that a waiting task polls again by `tick`, which it returns.
    fn expect(&mut self, tick: Tick) -> Tick {
        if self.is_empty() {
            self.wake();
        } else if tick < self.alarm && self.waiting.is_some() {
            self.alarm = tick;
            self.sleep
                .reset(self.sleep.shared().clock.ticks.instant_of_tick(tick));
        }
        tick
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waiting.take() {
            waker.wake();
        }
    }
}

/// The values are never pinned.
impl<T> Unpin for DelayQueue<T> {}

impl<T> fmt::Debug for DelayQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelayQueue")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "futures-core")]
impl<T> futures_core::Stream for DelayQueue<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.get_mut().poll_expired(cx)
    }
}
