//! Values that come out when their deadlines come.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

pub use shardwheel::Key;
use shardwheel::Wheel;
use tokio::task::coop;

use super::{Duration, Instant, Sleep, after, sleep_until};

const TICK: Duration = Duration::from_millis(1);

/// The queue keeps room for this many values, so that small bursts allocate nothing.
const KEEP: usize = 1024;

const STALE_KEY: &str = "invalid key: its value has come out of the queue or been removed";

/// A queue that yields each value once its deadline has come, as tokio-util's does.
///
/// Deadlines are rounded up to whole milliseconds from the queue's creation. Values that are due
/// together come out in the order in which they were inserted or last reset. It is also a `Stream`.
///
/// ```
/// use futures::StreamExt;
/// use shardwheel_tokio::time::{DelayQueue, Duration};
///
/// # #[tokio::main] async fn main() {
/// let mut deadlines = DelayQueue::new();
/// let answered = deadlines.insert("call 1", Duration::from_millis(5));
/// deadlines.insert("call 2", Duration::from_millis(10));
/// deadlines.remove(&answered);
///
/// assert_eq!(deadlines.next().await.unwrap().into_inner(), "call 2");
/// assert!(deadlines.next().await.is_none());
/// # }
/// ```
// The core crate's queue is tied to one timer from the start. This one has only a wheel until it is
// polled, so that it can be made outside a runtime, and can follow a clock that is paused later.
pub struct DelayQueue<T> {
    wheel: Wheel<T>,
    /// Where the wheel's ticks count from.
    origin: Instant,
    /// Values that are due by this instant may come out. It moves only when `alarm` completes.
    reached: Instant,
    /// What `reached` was when a poll last found nothing due.
    drained: Instant,
    /// While a task waits, this is set for no later than the earliest value.
    alarm: Option<Sleep>,
    /// The deadline of `alarm`, if there is one. Asking the sleep would take some arithmetic.
    alarm_at: Instant,
    /// The task that last found nothing to take.
    waiting: Option<Waker>,
    /// The capacity that was last asked for.
    reserved: usize,
}

/// A value that has left a [`DelayQueue`], with its key and deadline.
pub struct Expired<T> {
    value: T,
    /// As it was given. Few callers ask for it, so it is rounded up only then.
    deadline: Instant,
    /// Where the queue's ticks count from.
    origin: Instant,
    key: Key,
}

impl<T> DelayQueue<T> {
    /// An empty queue. It needs no runtime until it is polled.
    #[must_use]
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// An empty queue whose [`Self::capacity`] is `capacity`.
    #[must_use]
    pub fn with_capacity(capacity: usize) -> Self {
        let now = Instant::now();
        Self {
            wheel: Wheel::shrinking(now.into_std(), TICK, KEEP),
            origin: now,
            reached: now,
            drained: now,
            alarm: None,
            alarm_at: now,
            waiting: None,
            reserved: capacity,
        }
    }

    /// Adds `value`, to come out `timeout` from now. More than 30 years counts as 30.
    ///
    /// # Panics
    /// As [`Self::insert_at`] does.
    pub fn insert(&mut self, value: T, timeout: Duration) -> Key {
        self.insert_at(value, after(timeout))
    }

    /// Adds `value`, to come out at `when`.
    ///
    /// # Panics
    /// If the queue already holds four billion values.
    pub fn insert_at(&mut self, value: T, when: Instant) -> Key {
        let key = self.wheel.insert_at(value, when.into_std());
        self.wake_by(when);
        key
    }

    /// Moves a value's deadline to `timeout` from now.
    ///
    /// # Panics
    /// If the value has come out or been removed already.
    #[track_caller]
    pub fn reset(&mut self, key: &Key, timeout: Duration) {
        self.reset_at(key, after(timeout));
    }

    /// Moves a value's deadline to `when`.
    ///
    /// # Panics
    /// If the value has come out or been removed already.
    #[track_caller]
    pub fn reset_at(&mut self, key: &Key, when: Instant) {
        assert!(self.wheel.reset_at(*key, when.into_std()), "{STALE_KEY}");
        self.wake_by(when);
    }

    /// Takes a value out early.
    ///
    /// # Panics
    /// If the value has come out or been removed already. [`Self::try_remove`] does not.
    #[track_caller]
    pub fn remove(&mut self, key: &Key) -> Expired<T> {
        self.try_remove(key).expect(STALE_KEY)
    }

    /// Takes a value out early. `None` if it has come out or been removed already.
    pub fn try_remove(&mut self, key: &Key) -> Option<Expired<T>> {
        let removed = self.take(*key)?;
        if self.is_empty() {
            self.drop_alarm();
        }
        Some(removed)
    }

    /// Drops every value.
    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.drop_alarm();
        }
        self.wheel.clear();
    }

    /// When a value is due.
    ///
    /// # Panics
    /// If the value has come out or been removed already.
    #[must_use]
    #[track_caller]
    pub fn deadline(&self, key: &Key) -> Instant {
        let given = self.wheel.deadline(*key).expect(STALE_KEY);
        round_up(self.origin, given.into())
    }

    /// The key of the value that will come out next, whether or not it is due.
    #[must_use]
    pub fn peek(&self) -> Option<Key> {
        self.wheel.peek()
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

    /// The number of values that the queue holds, or the room last asked for if that is more.
    ///
    /// The queue takes and returns memory as it goes, so asking for room allocates nothing.
    #[must_use]
    pub fn capacity(&self) -> usize {
        self.reserved.max(self.len())
    }

    /// Raises [`Self::capacity`] to at least `additional` more than the queue holds.
    pub fn reserve(&mut self, additional: usize) {
        self.reserved = self.reserved.max(self.len().saturating_add(additional));
    }

    /// Returns the memory that the queue does not need. Keys stay good.
    pub fn shrink_to_fit(&mut self) {
        self.reserved = 0;
        self.wheel.shrink_to_fit();
    }

    /// The same as [`Self::shrink_to_fit`].
    pub fn compact(&mut self) {
        self.shrink_to_fit();
    }

    /// Takes out a value that is due. `Ready(None)` if the queue is empty.
    ///
    /// The queue stays usable after `None`, and the next insertion wakes the task that saw it.
    ///
    /// A burst of values spends tokio's cooperative budget, as in tokio-util, so other tasks run
    /// meanwhile. So does sorting many thousands of values, which a queue may have to do first when it
    /// has not been polled for long. To take all that is due with no yield, use `unconstrained`.
    ///
    /// # Panics
    /// If it has to wait outside a tokio runtime, or in one that has no time driver.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        let mut has_rung = false;
        loop {
            if let Some(key) = self.wheel.peek_expired(self.reached.into_std()) {
                // As in tokio-util, two kinds of value spend no budget: the first after an alarm, and
                // one that was inserted with a deadline that the queue had been drained past.
                if !has_rung && self.wheel.deadline(key) > Some(self.drained.into_std()) {
                    ready!(coop::poll_proceed(cx)).made_progress();
                }
                return Poll::Ready(self.take(key));
            }
            let waiting = self.waiting.get_or_insert_with(|| cx.waker().clone());
            waiting.clone_from(cx.waker());
            let next = self.wheel.next_wakeup().map(Instant::from_std);
            if next.is_some_and(|next| next <= self.reached) {
                // The wheel has more to sort.
                ready!(coop::poll_proceed(cx)).made_progress();
                continue;
            }
            self.drained = self.reached;
            let Some(next) = next else {
                self.alarm = None;
                return if self.is_empty() {
                    Poll::Ready(None)
                } else {
                    Poll::Pending
                };
            };
            let alarm = self.alarm.get_or_insert_with(|| sleep_until(next));
            if alarm.deadline() != next {
                Pin::new(&mut *alarm).reset(next);
            }
            self.alarm_at = next;
            // A queue that has waited spends no budget on its first value. Among thousands of queues
            // in one task, most would find none left, and be polled again and again.
            if !alarm.is_elapsed() {
                ready!(Pin::new(alarm).poll(cx));
            }
            has_rung = true;
            self.reached = next;
            self.alarm = None;
        }
    }

    fn take(&mut self, key: Key) -> Option<Expired<T>> {
        Some(Expired {
            deadline: self.wheel.deadline(key)?.into(),
            origin: self.origin,
            value: self.wheel.remove(key)?,
            key,
        })
    }

    /// Makes sure that a waiting task polls again by the first tick at or after `when`.
    fn wake_by(&mut self, when: Instant) {
        let Some(alarm) = &mut self.alarm else {
            self.drop_alarm();
            return;
        };
        // Most deadlines are after the alarm, and need no rounding to tell.
        if when >= self.alarm_at {
            return;
        }
        let due = round_up(self.origin, when);
        if due < self.alarm_at {
            self.alarm_at = due;
            Pin::new(&mut *alarm).reset(due);
            if alarm.is_elapsed() {
                self.drop_alarm();
            }
        }
    }

    /// Drops the alarm and wakes the waiting task, whose next poll sets a new one.
    fn drop_alarm(&mut self) {
        self.alarm = None;
        if let Some(waker) = self.waiting.take() {
            waker.wake();
        }
    }
}

/// The first tick at or after `when`, where ticks count from `origin`.
fn round_up(origin: Instant, when: Instant) -> Instant {
    let nanos = (when - origin).subsec_nanos();
    let rest = nanos.next_multiple_of(TICK.subsec_nanos()) - nanos;
    when.checked_add(Duration::from_nanos(rest.into()))
        .unwrap_or(when)
}

impl<T> Default for DelayQueue<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// The values are never pinned.
impl<T> Unpin for DelayQueue<T> {}

impl<T> futures_core::Stream for DelayQueue<T> {
    type Item = Expired<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        self.get_mut().poll_expired(cx)
    }
}

impl<T> fmt::Debug for DelayQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelayQueue")
            .field("len", &self.len())
            .field("alarm", &self.alarm)
            .finish_non_exhaustive()
    }
}

impl<T: fmt::Debug> fmt::Debug for Expired<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expired")
            .field("value", &self.value)
            .field("deadline", &self.deadline())
            .field("key", &self.key)
            .finish()
    }
}

impl<T> Expired<T> {
    /// The value.
    pub fn get_ref(&self) -> &T {
        &self.value
    }

    /// The value.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.value
    }

    /// The value.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// When the value was due.
    pub fn deadline(&self) -> Instant {
        round_up(self.origin, self.deadline)
    }

    /// The key that the value had.
    pub fn key(&self) -> Key {
        self.key
    }
}
