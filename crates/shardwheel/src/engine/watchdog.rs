//! Moving a pinned worker off a core that another thread hogs.
//!
//! A real-time thread that busy-polls never gives up its core, and the system may not move a pinned
//! thread. So the supervisor, which is not pinned, sends an overdue worker to the other cores. That
//! also frees one that was preempted in mid-pass, whose shard no other thread could take over.

use std::sync::mpsc::Receiver;

use crate::clock::Nanos;
use crate::os::{self, ThreadId};
use crate::raw::Shared;
use crate::sync::Relaxed;

/// How long a worker first stays away. It doubles each time, since a hog that is still there makes
/// the worker's timers late once more.
const FIRST_ABSENCE: Nanos = Nanos(1_000_000_000);

pub(super) struct PinnedWorker {
    shard: usize,
    thread: ThreadId,
    core: usize,
    away_until: Option<Nanos>,
    absence: Nanos,
}

impl PinnedWorker {
    /// The calling worker.
    pub(super) fn new(shard: usize, core: usize) -> Self {
        Self {
            shard,
            thread: os::thread_id(),
            core,
            away_until: None,
            absence: FIRST_ABSENCE,
        }
    }

    /// Sends it away if it is confined to one core. With more, the system can move it.
    fn free(&mut self, shared: &Shared, now: Nanos) {
        let [hogged] = os::cores_of(self.thread)[..] else {
            return;
        };
        // The start hook or an operator may have chosen another core for it.
        let is_our_choice = hogged == self.core || self.away_until.is_some();
        let mut others = os::cores_of(os::THIS_THREAD);
        others.retain(|&core| core != hogged);
        if is_our_choice && os::set_cores(self.thread, &others) && self.away_until.is_none() {
            self.away_until = Some(now + self.absence);
            self.absence = Nanos::HORIZON.min(self.absence + self.absence);
            shared.gauges(self.shard).core.store(0, Relaxed);
        }
    }

    fn bring_back(&self, shared: &Shared) {
        let is_allowed = os::cores_of(os::THIS_THREAD).contains(&self.core);
        if is_allowed && os::set_cores(self.thread, &[self.core]) {
            (shared.gauges(self.shard).core).store(self.core as u64 + 1, Relaxed);
        }
    }
}

/// The supervisor's check of the workers, each of which sends itself as it starts.
pub(super) fn watchdog(pinned: Receiver<PinnedWorker>) -> impl FnMut(&Shared) {
    let mut workers = Vec::new();
    move |shared| {
        workers.extend(pinned.try_iter());
        let now = shared.clock.now();
        let is_overdue = |shard: &usize| shared.services().watch.take_overdue(*shard, now);
        let overdue = Vec::from_iter((0..shared.shard_count()).filter(is_overdue));
        for worker in &mut workers {
            let is_overdue = overdue.contains(&worker.shard);
            let returns = !is_overdue && worker.away_until.take_if(|at| *at <= now).is_some();
            if !(is_overdue || returns) || os::seccomp::was_added() {
                continue;
            }
            if returns {
                worker.bring_back(shared);
            } else {
                worker.free(shared, now);
            }
        }
    }
}
