//! Wheels and queues of values, which one task owns.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use tokio::task::yield_now;

use crate::job::USUAL_TICK as TICK;

pub trait Collection {
    type Key;

    fn insert(&mut self, value: u64, delay: Duration) -> Self::Key;

    /// Inserts a value that can only expire.
    fn insert_and_forget(&mut self, value: u64, delay: Duration) {
        self.insert(value, delay);
    }

    fn reset(&mut self, key: Self::Key, delay: Duration) -> Self::Key;

    fn remove(&mut self, key: Self::Key) -> u64;

    /// Returns once [`Self::expire`] would not have to wait for values of up to `delay`. It spins,
    /// since a thread that has slept starts slowly.
    async fn wait(&mut self, delay: Duration) {
        let end = Instant::now() + delay + 3 * TICK;
        while Instant::now() < end {
            yield_now().await;
        }
    }

    /// Takes out `count` values as they expire, and returns their sum.
    async fn expire(&mut self, count: usize) -> u64;
}

/// shardwheel's wheel, on a simulated clock that moves a tick at a time.
pub struct OurWheel {
    wheel: shardwheel::Wheel<u64>,
    now: Instant,
}

impl OurWheel {
    pub fn new() -> Self {
        let now = Instant::now();
        let wheel = shardwheel::Wheel::new(now, TICK);
        OurWheel { wheel, now }
    }
}

impl Collection for OurWheel {
    type Key = shardwheel::Key;

    #[inline]
    fn insert(&mut self, value: u64, delay: Duration) -> Self::Key {
        self.wheel.insert_at(value, self.now + delay)
    }

    #[inline]
    fn reset(&mut self, key: Self::Key, delay: Duration) -> Self::Key {
        assert!(self.wheel.reset_at(key, self.now + delay));
        key
    }

    #[inline]
    fn remove(&mut self, key: Self::Key) -> u64 {
        self.wheel.remove(key).expect("the value is there")
    }

    async fn wait(&mut self, _delay: Duration) {}

    async fn expire(&mut self, mut count: usize) -> u64 {
        let mut sum = 0;
        while count > 0 {
            self.now += TICK;
            while let Some(value) = self.wheel.pop_expired(self.now) {
                sum += value;
                count -= 1;
            }
        }
        sum
    }
}

/// nexus-timer's wheel with its default settings, on the same simulated clock.
pub struct NexusWheel {
    wheel: nexus_timer::Wheel<u64>,
    now: Instant,
    expired: Vec<u64>,
}

impl NexusWheel {
    pub fn new() -> Self {
        let now = Instant::now();
        NexusWheel {
            wheel: nexus_timer::Wheel::unbounded(4096, now),
            now,
            expired: Vec::new(),
        }
    }
}

impl Collection for NexusWheel {
    type Key = nexus_timer::TimerHandle<u64>;

    #[inline]
    fn insert(&mut self, value: u64, delay: Duration) -> Self::Key {
        self.wheel.schedule(self.now + delay, value)
    }

    fn insert_and_forget(&mut self, value: u64, delay: Duration) {
        self.wheel.schedule_forget(self.now + delay, value);
    }

    #[inline]
    fn reset(&mut self, key: Self::Key, delay: Duration) -> Self::Key {
        self.wheel.reschedule(key, self.now + delay)
    }

    #[inline]
    fn remove(&mut self, key: Self::Key) -> u64 {
        self.wheel.cancel(key).expect("the value is there")
    }

    async fn wait(&mut self, _delay: Duration) {}

    async fn expire(&mut self, mut count: usize) -> u64 {
        let mut sum = 0;
        while count > 0 {
            self.now += TICK;
            count -= self.wheel.poll_and_rebalance(self.now, &mut self.expired);
            sum += self.expired.drain(..).sum::<u64>();
        }
        sum
    }
}

pub type CoreQueue = shardwheel::DelayQueue<u64>;

impl Collection for CoreQueue {
    type Key = shardwheel::Key;

    #[inline]
    fn insert(&mut self, value: u64, delay: Duration) -> Self::Key {
        Self::insert(self, value, delay)
    }

    #[inline]
    fn reset(&mut self, key: Self::Key, delay: Duration) -> Self::Key {
        assert!(Self::reset(self, key, delay));
        key
    }

    #[inline]
    fn remove(&mut self, key: Self::Key) -> u64 {
        Self::remove(self, key).expect("the value is there")
    }

    async fn expire(&mut self, count: usize) -> u64 {
        let mut sum = 0;
        for _ in 0..count {
            let value = poll_fn(|cx| self.poll_expired(cx)).await;
            sum += value.expect("a value is left");
        }
        sum
    }
}

/// tokio-util's queue and shardwheel-tokio's are called by the same code.
macro_rules! like_tokio_util {
    ($library:ident) => {
        impl Collection for $library::time::DelayQueue<u64> {
            type Key = $library::time::delay_queue::Key;

            #[inline]
            fn insert(&mut self, value: u64, delay: Duration) -> Self::Key {
                Self::insert(self, value, delay)
            }

            #[inline]
            fn reset(&mut self, key: Self::Key, delay: Duration) -> Self::Key {
                Self::reset(self, &key, delay);
                key
            }

            #[inline]
            fn remove(&mut self, key: Self::Key) -> u64 {
                Self::remove(self, &key).into_inner()
            }

            async fn expire(&mut self, count: usize) -> u64 {
                let mut sum = 0;
                for _ in 0..count {
                    let expired = poll_fn(|cx| self.poll_expired(cx)).await;
                    sum += expired.expect("a value is left").into_inner();
                }
                sum
            }
        }
    };
}

like_tokio_util!(tokio_util);
like_tokio_util!(shardwheel_tokio);
