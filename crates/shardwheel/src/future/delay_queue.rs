//! Values that come out when their deadlines come.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::Sleep;
use crate::clock::{Estimate, Nanos, Tick};
use crate::raw::{SetRef, ThreadContext};
use crate::timer::Timer;
use crate::wheel::{Deadline, Key, Wheel};

/// The queue keeps room for this many values, so that small bursts allocate nothing.
const KEEP: usize = 1024;

/// How many values in a row may be ready, before the queue yields. A caller that drains it by hand,
/// with no executor, takes a yield for the end, so this is large.
const MAX_IN_A_ROW: u16 = 4096;

/// A value that has come out of a [`DelayQueue`], from [`DelayQueue::poll_entry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expired<T> {
    /// The key that it had, which is now stale.
    pub key: Key,
    /// Its deadline, as [`DelayQueue::deadline`] gave it.
    pub deadline: Instant,
    /// The value itself.
    pub value: T,
}

/// A queue that yields each value once its deadline has come, in tick order.
///
/// It is a private [`Wheel`] behind one [`Sleep`], so a million deadlines cost the engine one
/// timer and need no closures. With the `futures-core` feature it is also a `Stream`.
///
/// On tokio, use `shardwheel-tokio`'s queue. It follows the cooperative budget, and so lets other
/// tasks run far sooner during a burst.
///
/// Values that are due on one tick come out in the order in which they were inserted or last reset.
/// After a spike the queue gives its memory back, a little with each value that leaves.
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
    /// The set of shards whose clock the wheel's ticks are on. The sleep may move to another set.
    set: SetRef,
    sleep: Sleep,
    /// The tick that `sleep` is set for.
    set_for: Tick,
    /// A tick that the clock has been seen to reach.
    reached: Tick,
    /// The task that last found nothing to take.
    waiting: Option<Waker>,
    /// Values taken since the last poll that gave none.
    in_a_row: u16,
    estimate: Estimate,
}

// It is here because the `wheel` module knows nothing of timers.
impl<T> Wheel<T> {
    /// As [`Self::shrinking`], with `timer`'s ticks.
    ///
    /// A task or sleep for [`Self::next_wakeup`] is then due at that very instant. With any other
    /// origin a deadline is rounded up twice, by the wheel and by the timer.
    #[must_use]
    pub fn for_timer(timer: &Timer, keep: usize) -> Self {
        let clock = &timer.shared.clock;
        let ticks = &clock.ticks;
        let mut wheel = Self::shrinking(ticks.origin(), ticks.length().duration(), keep);
        // Bring the cursor up to now, so that near deadlines are filed on the low levels.
        wheel.peek_tick(ticks.floor(clock.now()));
        wheel
    }
}

impl<T> DelayQueue<T> {
    /// An empty queue on `timer`'s clock and tick.
    #[must_use]
    pub fn new(timer: &Timer) -> Self {
        let clock = &timer.shared.clock;
        Self {
            wheel: Wheel::for_timer(timer, KEEP),
            set: ThreadContext::enter(&timer.shared).set_ref(),
            sleep: timer.sleep(Duration::MAX),
            set_for: Tick::NEVER,
            reached: clock.ticks.floor(clock.now()),
            waiting: None,
            in_a_row: 0,
            estimate: Estimate::default(),
        }
    }

    /// Adds `value`, to come out `delay` from now.
    pub fn insert(&mut self, value: T, delay: Duration) -> Key {
        let deadline = self.deadline_after(delay);
        self.wake_by(deadline);
        self.wheel.insert_deadline(value, deadline)
    }

    /// Adds `value`, to come out at `deadline`.
    pub fn insert_at(&mut self, value: T, deadline: Instant) -> Key {
        let deadline = self.deadline_at(deadline);
        self.wake_by(deadline);
        self.wheel.insert_deadline(value, deadline)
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
        self.wheel.prefetch(key);
        let deadline = self.deadline_after(delay);
        self.wake_by(deadline);
        self.wheel.reset_deadline(key, deadline)
    }

    /// Moves a value's deadline to `deadline`. False if the key is stale.
    pub fn reset_at(&mut self, key: Key, deadline: Instant) -> bool {
        self.wheel.prefetch(key);
        let deadline = self.deadline_at(deadline);
        self.wake_by(deadline);
        self.wheel.reset_deadline(key, deadline)
    }

    /// The key of the value that will come out next, due or not. `None` if the queue is empty.
    ///
    /// It costs what [`Wheel::peek`] does.
    #[must_use]
    pub fn peek(&self) -> Option<Key> {
        self.wheel.peek()
    }

    /// The value that `key` names. `None` if the key is stale.
    #[must_use]
    pub fn get(&self, key: Key) -> Option<&T> {
        self.wheel.get(key)
    }

    /// A value's deadline, as [`Sleep::deadline`] gives one. `None` if the key is stale.
    ///
    /// A deadline before the engine's start reads as that start.
    #[must_use]
    pub fn deadline(&self, key: Key) -> Option<Instant> {
        self.wheel.deadline(key)
    }

    /// Drops every value, which makes every key stale. A waiting task is woken, to get `None`.
    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.wake();
        }
        self.wheel.clear();
    }

    /// Frees at once the memory that the present values do not need. Their keys stay good.
    pub fn shrink_to_fit(&mut self) {
        self.wheel.shrink_to_fit();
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
    /// A poll does a bounded amount of work. If the queue has many thousands of values to sort
    /// first, as it may when it has not been polled for long, it wakes the task and is `Pending`.
    /// On a real clock it does so too after 4,096 polls in a row that gave a value, so that a loop
    /// round it cannot keep its thread for good. With no executor, use [`Self::pop_expired`].
    ///
    /// # Panics
    /// As [`Sleep`] does, if it has to wait.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let key = ready!(self.poll_key(cx));
        Poll::Ready(key.and_then(|key| self.wheel.remove_index(key.index())))
    }

    /// Takes out a value that is due, with no waiting and no yield. `None` if none is.
    ///
    /// It is for a loop that purges the queue now and then. As [`Wheel::pop_expired`] does, it sorts
    /// as many values as it must.
    ///
    /// ```
    /// let mut cache = shardwheel::DelayQueue::default();
    /// cache.insert("stale", std::time::Duration::ZERO);
    /// cache.insert("fresh", std::time::Duration::from_secs(3600));
    /// assert_eq!(cache.pop_expired(), Some("stale"));
    /// assert_eq!(cache.pop_expired(), None);
    /// ```
    pub fn pop_expired(&mut self) -> Option<T> {
        // The clock is read only once the values that are known to be due have gone.
        let mut value = self.wheel.pop_tick(self.reached);
        if value.is_none() {
            let clock = &self.set.shared().clock;
            self.reached = clock.ticks.floor(clock.now());
            value = self.wheel.pop_tick(self.reached);
        }
        if value.is_some() && self.is_empty() {
            self.wake();
        }
        value
    }

    /// As [`Self::poll_expired`], with the value's key and deadline.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let mut retries = shardwheel::DelayQueue::default();
    /// let at = Instant::now() + Duration::from_millis(5);
    /// let key = retries.insert_at("call 1", at);
    ///
    /// let next = std::future::poll_fn(|cx| retries.poll_entry(cx));
    /// let expired = futures::executor::block_on(next).unwrap();
    /// assert_eq!((expired.key, expired.deadline, expired.value), (key, at, "call 1"));
    /// ```
    ///
    /// # Panics
    /// As [`Sleep`] does, if it has to wait.
    pub fn poll_entry(&mut self, cx: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        let key = ready!(self.poll_key(cx));
        Poll::Ready(key.and_then(|key| self.take(key)))
    }

    fn take(&mut self, key: Key) -> Option<Expired<T>> {
        Some(Expired {
            key,
            deadline: self.wheel.deadline(key)?,
            value: self.wheel.remove(key)?,
        })
    }

    /// Waits for a value to be due, and gives its key.
    fn poll_key(&mut self, cx: &mut Context<'_>) -> Poll<Option<Key>> {
        let in_a_row = mem::take(&mut self.in_a_row);
        let mut has_read_clock = false;
        loop {
            if let Some(key) = self.wheel.peek_tick(self.reached) {
                if in_a_row < MAX_IN_A_ROW {
                    self.in_a_row = in_a_row + 1;
                } else if !self.set.shared().clock.is_exact() {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                return Poll::Ready(Some(key));
            }
            let next = self.wheel.next_tick().unwrap_or(Tick::NEVER);
            if next <= self.reached {
                // The wheel has more to sort. Other tasks run first.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let clock = &self.set.shared().clock;
            if !has_read_clock {
                has_read_clock = true;
                let now = clock.ticks.floor(clock.now());
                if now != self.reached {
                    self.reached = now;
                    continue;
                }
            }
            let waiting = self.waiting.get_or_insert_with(|| cx.waker().clone());
            waiting.clone_from(cx.waker());
            if next != self.set_for {
                self.set_for = next;
                self.sleep.reset(clock.ticks.instant_of_tick(next));
            }
            if self.is_empty() {
                return Poll::Ready(None);
            }
            ready!(Pin::new(&mut self.sleep).poll(cx));
            has_read_clock = false;
        }
    }

    fn deadline_after(&mut self, delay: Duration) -> Deadline {
        let clock = &self.set.shared().clock;
        match Nanos::of(delay) {
            Nanos::ZERO => Deadline::at_once(clock.now()),
            delay => Deadline::at(clock.upper_bound(&mut self.estimate) + delay),
        }
    }

    fn deadline_at(&self, instant: Instant) -> Deadline {
        Deadline::at(self.wheel.ticks().time_of(instant))
    }

    /// Makes sure that a waiting task polls again by `deadline`. Call it before the wheel changes.
    fn wake_by(&mut self, deadline: Deadline) {
        if self.waiting.is_none() {
            return;
        }
        let tick = deadline.tick(self.wheel.ticks());
        if self.is_empty() {
            // The task saw `None`, and did not poll the sleep.
            self.wake();
        } else if tick < self.set_for {
            self.set_for = tick;
            self.sleep.reset(self.wheel.ticks().instant_of_tick(tick));
        }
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
