//! Moving a pinned worker off a core that another thread hogs.
//!
//! A real-time thread that busy-polls never gives up its core, and the system may not move a pinned
//! thread. So the supervisor, which is not pinned, sends an overdue worker to the other cores.
//! Moving the worker, and not its timers, also helps when the worker was preempted in the middle of
//! a pass, where no other thread could take over its driver.
//!
//! Only the supervisor runs this code. `raw/watch.rs` has the protocol by which it learns that a
//! worker is overdue.

use std::sync::mpsc::Receiver;

use crate::clock::Nanos;
use crate::os::{self, ThreadId};
use crate::raw::Shared;

/// How long a worker stays away from its core the first time. The absence doubles each time, since
/// every return to a core that is still hogged makes the worker's timers late again.
const FIRST_ABSENCE: Nanos = Nanos(1_000_000_000);

/// What the watchdog knows of one pinned worker.
pub(super) struct PinnedWorker {
    shard: usize,
    thread: ThreadId,
    /// The core that the engine pinned the worker to.
    core: usize,
    /// When the worker is to return to `core`. `None` while it is there.
    away_until: Option<Nanos>,
    /// How long the worker's next absence will last.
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

    /// Moves an overdue worker to the other cores, if it is confined to one. A worker that has
    /// several cores needs no help, since the system can move it.
    fn send_away(&mut self, shared: &Shared, now: Nanos) {
        let [hogged] = os::cores_of(self.thread)[..] else {
            return;
        };
        // If the start hook or an operator has pinned the worker elsewhere, leave it there.
        let is_our_choice = hogged == self.core || self.away_until.is_some();
        let mut others = os::cores_of(os::THIS_THREAD);
        others.retain(|&core| core != hogged);
        if !is_our_choice {
            return;
        }
        let was_moved = os::set_cores(self.thread, &others);
        if was_moved && self.away_until.is_none() {
            self.away_until = Some(now + self.absence);
            self.absence = Nanos::HORIZON.min(self.absence + self.absence);
            shared.gauges(self.shard).set_core(None);
        }
    }

    /// Pins the worker to its own core again, unless the process has lost that core meanwhile.
    fn bring_back(&self, shared: &Shared) {
        let is_allowed = os::cores_of(os::THIS_THREAD).contains(&self.core);
        if is_allowed && os::set_cores(self.thread, &[self.core]) {
            shared.gauges(self.shard).set_core(Some(self.core));
        }
    }
}

/// Returns the supervisor's check of the workers. Each worker registers through `pinned` as it
/// starts.
pub(super) fn watchdog(pinned: Receiver<PinnedWorker>) -> impl FnMut(&Shared) {
    let mut workers = Vec::new();
    move |shared| {
        workers.extend(pinned.try_iter());
        let now = shared.clock.now();
        let is_overdue = |shard: &usize| shared.services().watch.take_overdue(*shard, now);
        let overdue = Vec::from_iter((0..shared.shard_count()).filter(is_overdue));
        for worker in &mut workers {
            // A seccomp filter added since the engine started might kill the process for a move.
            if overdue.contains(&worker.shard) {
                if !os::seccomp::was_added() {
                    worker.send_away(shared, now);
                }
            } else if worker.away_until.is_some_and(|until| until <= now) {
                worker.away_until = None;
                if !os::seccomp::was_added() {
                    worker.bring_back(shared);
                }
            }
        }
    }
}
