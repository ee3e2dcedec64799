//! When the supervisor will next check the engine, and how any thread makes that sooner.
//!
//! The supervisor has two reasons to check: tasks that wait for the pool, and a pinned worker that
//! should have run by now. With neither, it sleeps until it is unparked.
//!
//! **A new reason against the supervisor's going to sleep.** A thread publishes its reason, fences,
//! and reads the time of the next check. The supervisor publishes that time, fences, and reads the
//! reasons again. If the thread's fence is first, the supervisor finds the reason. Otherwise the
//! thread reads the new time, and unparks the supervisor if that is too late.

use crossbeam_utils::CachePadded;

use crate::clock::{Clock, Nanos};
use crate::sync::{AtomicU64, Gauge, ParkToken, Parker, Relaxed, SeqCst, fence};

/// How late a worker is before it counts as kept off its core. A fair scheduler takes far less.
const OVERDUE: u64 = 40_000_000;
/// The lowest bit of a worker's time: the worker has been unparked since its last pass.
const UNPARKED: u64 = 1;
/// The time of a worker that is parked with no deadline.
const NEVER: u64 = !UNPARKED;

#[derive(Default)]
pub(crate) struct Watch {
    next_check: CachePadded<AtomicU64>,
    /// Parks the supervisor.
    pub(crate) parker: Parker,
    /// Not zero if workers are watched, which only pinned ones need.
    has_workers: Gauge,
    /// For each worker, the time from which it should be running.
    workers: Box<[CachePadded<AtomicU64>]>,
}

/// The supervisor's side.
impl Watch {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            workers: (0..shards).map(|_| AtomicU64::new(NEVER).into()).collect(),
            ..Self::default()
        }
    }

    /// Turns on the watching of workers. Call it before the first worker starts.
    pub(crate) fn include_workers(&self) {
        self.has_workers.store(1, Relaxed);
    }

    /// Publishes the time of the next check. The supervisor must then read its reasons again.
    pub(crate) fn announce(&self, next_check: Nanos) -> ParkToken {
        let token = self.parker.prepare_park();
        self.next_check.store(next_check.0, Relaxed);
        fence(SeqCst);
        token
    }

    /// When the first worker will be overdue, unless it runs before.
    pub(crate) fn first_overdue(&self) -> Option<Nanos> {
        if !self.has_workers() {
            return None;
        }
        let first = self.workers.iter().map(|since| since.load(Relaxed)).min()?;
        first.checked_add(OVERDUE).map(Nanos)
    }

    /// Whether a worker is overdue. If so, its time restarts from `now`, so that it is reported
    /// again only after being as late once more.
    pub(crate) fn take_overdue(&self, shard: usize, now: Nanos) -> bool {
        let renew = |since: u64| {
            if now.0.saturating_sub(since) >= OVERDUE {
                Some(now.0 | UNPARKED)
            } else {
                None
            }
        };
        self.workers[shard]
            .fetch_update(Relaxed, Relaxed, renew)
            .is_ok()
    }
}

/// Every other thread's side.
impl Watch {
    fn has_workers(&self) -> bool {
        self.has_workers.load(Relaxed) != 0
    }

    /// Makes the supervisor check by time `latest`, for a reason that has just been published.
    pub(crate) fn request(&self, latest: Nanos) {
        fence(SeqCst);
        if self.next_check.load(Relaxed) > latest.0 {
            self.parker.unpark();
        }
    }

    /// Notes a worker's pass.
    pub(crate) fn worker_ran(&self, shard: usize, now: Nanos) {
        if self.has_workers() {
            self.workers[shard].store(now.0 & !UNPARKED, Relaxed);
            self.request(Nanos(now.0 + OVERDUE));
        }
    }

    /// Notes that a worker is about to park. False if a caller has unparked it since its last pass,
    /// so that it must make another pass first.
    pub(crate) fn worker_parks(&self, shard: usize, until: Option<Nanos>) -> bool {
        if !self.has_workers() {
            return true;
        }
        let until = until.map_or(NEVER, |until| until.0 & !UNPARKED);
        let park = |since| {
            if since & UNPARKED == 0 {
                Some(until)
            } else {
                None
            }
        };
        self.workers[shard]
            .fetch_update(Relaxed, Relaxed, park)
            .is_ok()
    }

    /// Whether a worker has been unparked since its last pass.
    pub(super) fn is_unparked(&self, shard: usize) -> bool {
        self.workers[shard].load(Relaxed) & UNPARKED != 0
    }

    /// Notes that a worker is about to be unparked. The caller records this, because a worker that
    /// is kept off its core could not.
    pub(super) fn worker_unparked(&self, shard: usize, clock: &Clock) {
        if self.has_workers() {
            let now = clock.now().0 | UNPARKED;
            let mark = |since: u64| {
                if since & UNPARKED == 0 {
                    Some(now.min(since | UNPARKED))
                } else {
                    None
                }
            };
            let _ = self.workers[shard].fetch_update(Relaxed, Relaxed, mark);
            self.request(Nanos(now + OVERDUE));
        }
    }
}
