//! When the supervisor will next look at the engine, and how any thread makes that sooner.
//!
//! It has two reasons to look: tasks that wait for the pool, and a pinned worker that should have
//! run by now. With neither it sleeps for good.
//!
//! **The race that matters** is a new reason against the supervisor's going to sleep. A thread
//! publishes its reason, fences, and reads the time of the next look. The supervisor publishes that
//! time, fences, and reads the reasons again. If the thread's fence is first, the supervisor finds
//! the reason. Otherwise the thread reads the new time, and unparks it if that is too late.

use crossbeam_utils::CachePadded;

use crate::clock::{Clock, Nanos};
use crate::sync::{AtomicU64, Gauge, ParkToken, Parker, Relaxed, SeqCst, fence};

/// How late a worker is before it counts as kept off its core. A fair scheduler takes far less.
const OVERDUE: u64 = 40_000_000;
/// The lowest bit of a worker's time: it has been unparked since its last pass.
const CALLED: u64 = 1;
const NEVER: u64 = !CALLED;

#[derive(Default)]
pub(crate) struct Watch {
    next_look: CachePadded<AtomicU64>,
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

    /// Comes before the first worker starts.
    pub(crate) fn include_workers(&self) {
        self.has_workers.store(1, Relaxed);
    }

    /// Publishes the time of the next look. The reasons to look must then be read again.
    pub(crate) fn announce(&self, next_look: Nanos) -> ParkToken {
        let token = self.parker.prepare_park();
        self.next_look.store(next_look.0, Relaxed);
        fence(SeqCst);
        token
    }

    /// When the first worker will be overdue, unless it runs before.
    pub(crate) fn first_overdue(&self) -> Option<Nanos> {
        let workers = self.has_workers().then_some(&self.workers)?;
        let first = workers.iter().map(|it| it.load(Relaxed)).min()?;
        first.checked_add(OVERDUE).map(Nanos)
    }

    /// Whether a worker is overdue. If so it is given the same time again.
    pub(crate) fn take_overdue(&self, shard: usize, now: Nanos) -> bool {
        let renew = |since: u64| (now.0.saturating_sub(since) >= OVERDUE).then_some(now.0 | CALLED);
        (self.workers[shard].fetch_update(Relaxed, Relaxed, renew)).is_ok()
    }
}

/// Every other thread's side.
impl Watch {
    fn has_workers(&self) -> bool {
        self.has_workers.load(Relaxed) != 0
    }

    /// Makes the supervisor look by time `latest`, for a reason that has just been published.
    pub(crate) fn request(&self, latest: Nanos) {
        fence(SeqCst);
        if self.next_look.load(Relaxed) > latest.0 {
            self.parker.unpark();
        }
    }

    /// Notes a worker's pass.
    pub(crate) fn worker_ran(&self, shard: usize, now: Nanos) {
        if self.has_workers() {
            self.workers[shard].store(now.0 & !CALLED, Relaxed);
            self.request(Nanos(now.0 + OVERDUE));
        }
    }

    /// Notes that a worker is about to park. False if it has been called, and must pass again.
    pub(crate) fn worker_parks(&self, shard: usize, until: Option<Nanos>) -> bool {
        let until = until.map_or(NEVER, |it| it.0 & !CALLED);
        let park = |since| (since & CALLED == 0).then_some(until);
        !self.has_workers() || (self.workers[shard].fetch_update(Relaxed, Relaxed, park)).is_ok()
    }

    /// Whether a worker has been called since its last pass.
    pub(super) fn is_called(&self, shard: usize) -> bool {
        self.workers[shard].load(Relaxed) & CALLED != 0
    }

    /// Notes that a worker is about to be unparked. It may never get the core to say so itself.
    pub(super) fn worker_called(&self, shard: usize, clock: &Clock) {
        if self.has_workers() {
            let now = clock.now().0 | CALLED;
            let call = |since: u64| (since & CALLED == 0).then(|| now.min(since | CALLED));
            let _ = self.workers[shard].fetch_update(Relaxed, Relaxed, call);
            self.request(Nanos(now + OVERDUE));
        }
    }
}
