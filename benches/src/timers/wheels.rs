//! Wheels that have one owner, who passes in every deadline.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// The tick of `DelayQueue`, and nexus-timer's default.
const TICK: Duration = Duration::from_millis(1);
const VALUE: u64 = 0;

pub trait OwnedWheel {
    type Key;

    fn new(origin: Instant) -> Self;

    fn insert(&mut self, deadline: Instant) -> Self::Key;

    /// Inserts a value that will be neither removed nor reset.
    fn insert_for_good(&mut self, deadline: Instant) {
        self.insert(deadline);
    }

    fn remove(&mut self, key: Self::Key);

    fn reset(&mut self, key: Self::Key, deadline: Instant) -> Self::Key;

    /// Takes out, tick by tick, the values due within `span` of `origin`, and counts them.
    fn drain(&mut self, origin: Instant, span: Duration) -> impl Future<Output = usize>;
}

/// Every tick from `origin` to the first one after `span`.
fn ticks(origin: Instant, span: Duration) -> impl Iterator<Item = Instant> {
    (0..=span.div_duration_f64(TICK) as u32 + 1).map(move |tick| origin + tick * TICK)
}

impl OwnedWheel for shardwheel::Wheel<u64> {
    type Key = shardwheel::Key;

    fn new(origin: Instant) -> Self {
        Self::new(origin, TICK)
    }

    #[inline]
    fn insert(&mut self, deadline: Instant) -> Self::Key {
        self.insert_at(VALUE, deadline)
    }

    #[inline]
    fn remove(&mut self, key: Self::Key) {
        assert!(Self::remove(self, key).is_some());
    }

    #[inline]
    fn reset(&mut self, key: Self::Key, deadline: Instant) -> Self::Key {
        assert!(self.reset_at(key, deadline));
        key
    }

    async fn drain(&mut self, origin: Instant, span: Duration) -> usize {
        let due_at = |now| std::iter::from_fn(|| black_box(self.pop_expired(now))).count();
        ticks(origin, span).map(due_at).sum()
    }
}

#[cfg(feature = "peers")]
impl OwnedWheel for nexus_timer::Wheel<u64> {
    type Key = nexus_timer::TimerHandle<u64>;

    fn new(origin: Instant) -> Self {
        // The chunk size of the crate's own examples.
        Self::unbounded(4096, origin)
    }

    #[inline]
    fn insert(&mut self, deadline: Instant) -> Self::Key {
        self.schedule(deadline, VALUE)
    }

    fn insert_for_good(&mut self, deadline: Instant) {
        self.schedule_forget(deadline, VALUE);
    }

    #[inline]
    fn remove(&mut self, key: Self::Key) {
        assert!(self.cancel(key).is_some());
    }

    #[inline]
    fn reset(&mut self, key: Self::Key, deadline: Instant) -> Self::Key {
        self.reschedule(key, deadline)
    }

    async fn drain(&mut self, origin: Instant, span: Duration) -> usize {
        let mut values = Vec::new();
        let due_at = |now| {
            values.clear();
            self.poll_and_rebalance(now, black_box(&mut values))
        };
        ticks(origin, span).map(due_at).sum()
    }
}

#[cfg(feature = "peers")]
impl OwnedWheel for tokio_util::time::DelayQueue<u64> {
    type Key = tokio_util::time::delay_queue::Key;

    fn new(_origin: Instant) -> Self {
        Self::new()
    }

    #[inline]
    fn insert(&mut self, deadline: Instant) -> Self::Key {
        self.insert_at(VALUE, deadline.into())
    }

    #[inline]
    fn remove(&mut self, key: Self::Key) {
        Self::remove(self, &key);
    }

    #[inline]
    fn reset(&mut self, key: Self::Key, deadline: Instant) -> Self::Key {
        self.reset_at(&key, deadline.into());
        key
    }

    /// It reads the clock and steps through the ticks by itself.
    async fn drain(&mut self, _origin: Instant, _span: Duration) -> usize {
        let mut count = 0;
        while let Some(value) = std::future::poll_fn(|cx| self.poll_expired(cx)).await {
            black_box(value);
            count += 1;
        }
        count
    }
}
