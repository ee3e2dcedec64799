//! What a map's handles share with its task on the timer, and the locks on it.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use shardwheel::Timer;

use crate::alarm::Alarm;
use crate::clock::{Clock, Time};
use crate::reentry::Mark;
use crate::shard::{Expiry, Shard};

/// A power of two. With several for each core, two threads seldom want the same lock. The limit is
/// there because each shard that is used takes some kilobytes.
static SHARDS: LazyLock<usize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    (4 * cores).next_power_of_two().clamp(16, 64)
});

/// A lock that shares no cache line with another.
type Lock<T> = CachePadded<Mutex<T>>;

/// A locked shard. While it lives, this thread panics if it asks for any shard of the same map.
pub(crate) struct ShardGuard<'a, K, V> {
    shard: MutexGuard<'a, Shard<K, V>>,
    _mark: Mark,
}

impl<K, V> Deref for ShardGuard<'_, K, V> {
    type Target = Shard<K, V>;

    #[inline]
    fn deref(&self) -> &Shard<K, V> {
        &self.shard
    }
}

impl<K, V> DerefMut for ShardGuard<'_, K, V> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Shard<K, V> {
        &mut self.shard
    }
}

pub(crate) struct Shared<K, V> {
    shards: Box<[Lock<Shard<K, V>>]>,
    alarm: Lock<Alarm>,
    pub(crate) clock: Clock,
    pub(crate) on_expire: Box<dyn Fn(K, V) + Send + Sync>,
}

impl<K, V> Shared<K, V> {
    pub(crate) fn new(timer: &Timer, on_expire: Box<dyn Fn(K, V) + Send + Sync>) -> Self {
        let clock = Clock::new(timer);
        let new_shard = |_| CachePadded::new(Mutex::new(Shard::new(&clock)));
        Self {
            shards: (0..*SHARDS).map(new_shard).collect(),
            alarm: CachePadded::new(Mutex::new(Alarm::new(*SHARDS))),
            clock,
            on_expire,
        }
    }

    #[inline]
    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Poison is ignored, because the user's code never runs while a shard is half changed.
    #[inline(always)]
    pub(crate) fn shard(&self, number: usize) -> ShardGuard<'_, K, V> {
        let mark = Mark::new(self);
        let locked = self.shards[number].lock();
        ShardGuard {
            shard: locked.unwrap_or_else(PoisonError::into_inner),
            _mark: mark,
        }
    }

    pub(crate) fn alarm(&self) -> MutexGuard<'_, Alarm> {
        self.alarm.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records when shard `number`, which is locked as `shard`, next needs a visit.
    pub(crate) fn plan_visit(&self, number: usize, shard: &mut Shard<K, V>, time: Time) {
        shard.visit_by = time;
        self.alarm().plan_visit(number, time);
    }

    #[inline]
    pub(crate) fn expiry(&self, now: Time, ttl: Duration) -> Expiry {
        let deadline = now.plus(ttl);
        // A manual clock stands still during a sweep. If `on_expire` could insert an entry for that
        // same sweep to take, the sweep might never end.
        let sweep_at = if ttl.is_zero() && self.alarm().is_sweeping() {
            deadline.next_tick()
        } else {
            deadline
        };
        Expiry { deadline, sweep_at }
    }

    pub(crate) fn len(&self) -> usize {
        let numbers = 0..self.shard_count();
        numbers.map(|number| self.shard(number).len()).sum()
    }

    /// Swaps every shard for an empty one, and takes the task off the timer.
    pub(crate) fn take_shards(&self) -> Vec<Shard<K, V>> {
        let mut taken = Vec::with_capacity(self.shard_count());
        for number in 0..self.shard_count() {
            let empty = Shard::new(&self.clock);
            let mut shard = self.shard(number);
            taken.push(mem::replace(&mut *shard, empty));
            self.plan_visit(number, &mut shard, Time::NEVER);
        }
        let cleared = self.alarm().clear_if_idle();
        drop(cleared);
        taken
    }
}
