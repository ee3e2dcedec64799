//! Seeing inside an engine, without blocking any of its threads.

use super::Timer;
use crate::metrics::Event;
use crate::raw::Shared;
use crate::sync::Relaxed;

/// The counts of an engine and its ports since it started, from [`Timer::stats`].
///
/// They are exact when no call is in progress.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Tasks accepted.
    pub scheduled: u64,
    /// Tasks started. Each run of a repeat counts.
    pub fired: u64,
    /// Tasks cancelled, or ended by shutdown.
    pub cancelled: u64,
    /// Tasks refused.
    pub rejected: u64,
    /// Panics caught in tasks, destructors, wakers, hooks and a user's executor.
    pub panicked: u64,
    /// How many times a sleep has begun to wait. One that was ready at once does not count.
    pub sleeps_armed: u64,
    /// Sleeps that have begun to wait, and have not yet completed or been dropped. Each timeout,
    /// interval or queue that is waiting has one.
    pub sleeps_pending: usize,
    /// How many waits have ended with the sleep completing. On every kind of timer, a sleep counts
    /// when it completes, and not when its task is woken.
    pub sleeps_fired: u64,
    /// One for each shard.
    pub shards: Vec<ShardStats>,
    /// Threads in the built-in pool. With a user's executor, at most the one that calls it.
    pub pool_threads: usize,
    /// About how many due tasks wait for a pool thread, or for an async runtime to run them. It
    /// lags by up to 20 ms.
    pub pool_backlog: usize,
}

/// One shard's part of [`Stats`]. The entries and pages of ports are shared out among the shards.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardStats {
    /// The core that its worker is pinned to.
    pub core: Option<usize>,
    /// How many times its worker has woken.
    pub wakeups: u64,
    /// Entries in its wheel after the last pass. That includes sleeps, and cancelled
    /// timers that a handle or a thread's cache still holds.
    pub linked: usize,
    /// Pages of entries that it has allocated, each of 1 to 8 KiB.
    pub pages: usize,
}

impl ShardStats {
    fn read(shared: &Shared, shard: usize) -> Self {
        let gauges = shared.gauges(shard);
        Self {
            core: gauges.core(),
            wakeups: gauges.wakeups.load(Relaxed),
            linked: gauges.linked.load(Relaxed) as usize,
            pages: gauges.pages.load(Relaxed) as usize,
        }
    }
}

impl Timer {
    /// The engine's counts and gauges. It takes no lock, and works after shutdown.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let engine = shardwheel::Engine::new()?;
    /// engine.timer().schedule(Duration::from_secs(30), || ())?.cancel();
    /// let stats = engine.timer().stats();
    /// assert_eq!((stats.scheduled, stats.cancelled, stats.fired), (1, 1, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn stats(&self) -> Stats {
        let engine = Shared::engine(&self.shared);
        let services = engine.services();
        let total = |event| services.counters.total(event);
        let in_pool = services
            .pool
            .backlog
            .iter()
            .map(|queue| queue.load(Relaxed));
        Stats {
            // A task is scheduled before it ends. So with the endings read first, they seldom add
            // up to more than `scheduled`, even while other threads are at work.
            fired: total(Event::Started) + total(Event::Repeated),
            cancelled: total(Event::Cancelled),
            scheduled: total(Event::Scheduled),
            rejected: total(Event::Rejected),
            panicked: total(Event::Panicked),
            shards: (0..engine.shard_count())
                .map(|shard| ShardStats::read(engine, shard))
                .collect(),
            sleeps_armed: total(Event::SleepArmed),
            sleeps_pending: services.counters.sleeps_pending() as usize,
            sleeps_fired: total(Event::SleepFired),
            pool_threads: services.pool.threads.load(Relaxed) as usize,
            pool_backlog: (in_pool.sum::<u64>() + services.counters.queued()) as usize,
        }
    }
}

/// How late timers have been since the engine started, from [`Timer::lateness`].
///
/// Values are nanoseconds, at most 4% high, and clamped at an hour. Subtract an earlier histogram
/// to see an interval.
#[cfg(feature = "hdrhistogram")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lateness {
    /// From the tick that a task or sleep was due on, until it was woken or handed to the pool.
    pub dispatch: hdrhistogram::Histogram<u64>,
    /// From that hand-off to the task's start. A manual engine records nothing here.
    pub start: hdrhistogram::Histogram<u64>,
}

#[cfg(feature = "hdrhistogram")]
impl Timer {
    /// Live histograms of lateness. It needs the `hdrhistogram` feature, and takes no lock.
    #[must_use]
    pub fn lateness(&self) -> Lateness {
        use crate::metrics::lateness::Buckets;
        let shards = || self.shared.services().lateness.iter();
        Lateness {
            dispatch: Buckets::merge(shards().map(|shard| &shard.dispatch)),
            start: Buckets::merge(shards().map(|shard| &shard.start)),
        }
    }
}
