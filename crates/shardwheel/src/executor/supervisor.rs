//! The thread that grows the pool. It wakes only while work is waiting.
//!
//! At each look it sorts the threads that are still in the task they were in last time:
//!
//! - One that the system has put to sleep is *blocked*, and two more are called for it. So a crowd
//!   of blocking tasks is met in a few doublings.
//! - One that is runnable may only be waiting for a core, and more threads would make that worse.
//!   It counts as making progress until it has been in that task for [`HOG_AFTER`].
//!
//! Beyond that, a backlog gets one more thread per look, up to one making progress for each core.

use std::collections::HashMap;
use std::io;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::queue::{Member, ThreadSlot};
use super::{Executor, Pool, Runner};
use crate::raw::Batch;
use crate::sync::{Arc, MODEL, lock};

/// The time between looks, and so the least that a task waits behind a blocked one.
const PATIENCE: Duration = if MODEL {
    // A model must not depend on how fast it is run.
    Duration::from_secs(3600)
} else {
    Duration::from_micros(300)
};
/// The longest time between looks, when no thread can be added.
const RESIGNED: Duration = Duration::from_millis(20);
const HOG_AFTER: Duration = Duration::from_millis(20);
/// How often cancelled jobs are weeded out of a backlog that is not moving.
const WEEDING: Duration = Duration::from_millis(200);

/// Starts a thread for a runner. Loom's threads have no handle of this type.
pub(crate) trait Spawn: FnMut(Runner) -> io::Result<Option<JoinHandle<()>>> {}

impl<F: FnMut(Runner) -> io::Result<Option<JoinHandle<()>>>> Spawn for F {}

/// One thread's task, as last seen.
struct Sighting {
    task_seq: u64,
    since: Instant,
    stalled: bool,
}

pub(crate) struct Supervisor {
    pool: Arc<Pool>,
    executor: Option<Executor>,
    cores: usize,
    /// By the address of the slot.
    sightings: HashMap<usize, Sighting>,
    /// Batches numbered below this were waiting at the last look.
    seen_batches: u64,
    warned: bool,
}

impl Supervisor {
    pub(crate) fn new(pool: &Arc<Pool>, executor: Option<Executor>, cores: usize) -> Self {
        Self {
            pool: Arc::clone(pool),
            executor,
            cores: cores.max(2),
            sightings: HashMap::new(),
            seen_batches: 0,
            warned: false,
        }
    }

    /// Works until the pool closes, starting threads with `spawn`.
    pub(crate) fn run(mut self, mut spawn: impl Spawn) {
        let (mut pause, mut weeded) = (PATIENCE, Instant::now());
        while let Some(backlog) = self.wait_for_backlog() {
            if self.look(backlog, &mut spawn) {
                (pause, weeded) = (PATIENCE, Instant::now());
            } else {
                pause = RESIGNED.min(2 * pause);
                if weeded.elapsed() >= WEEDING {
                    self.purge_cancelled();
                    weeded = Instant::now();
                }
            }
            let queue = lock(&self.pool.queue);
            let (ticket, closed) = (self.pool.supervisor.prepare_park(), queue.closed);
            drop(queue);
            if !closed {
                self.pool
                    .supervisor
                    .park(ticket, Some(Instant::now() + pause));
            }
        }
    }

    fn wait_for_backlog(&self) -> Option<usize> {
        loop {
            let mut queue = lock(&self.pool.queue);
            let backlog = queue.backlog(&self.pool.shared);
            queue.watched = backlog != 0;
            if queue.closed || queue.watched {
                return (!queue.closed).then_some(backlog);
            }
            let ticket = self.pool.supervisor.prepare_park();
            drop(queue);
            self.pool.supervisor.park(ticket, None);
        }
    }

    /// Calls as many threads as the backlog needs. False if there are no more to be had.
    fn look(&mut self, backlog: usize, spawn: &mut impl Spawn) -> bool {
        let queue = lock(&self.pool.queue);
        let (members, idle, span) = (queue.members.len(), queue.idle.len(), queue.span());
        let in_task = queue
            .members
            .iter()
            .filter(|member| member.slot.is_in_task());
        let in_task: Vec<_> = in_task.map(|member| Arc::clone(&member.slot)).collect();
        drop(queue);

        let behind = span.start < std::mem::replace(&mut self.seen_batches, span.end);
        let (stalled, newly_blocked) = self.sort(&in_task);
        let progressing = (members - idle).saturating_sub(stalled);
        let one_more = progressing == 0 || (behind && progressing < self.cores);
        let wanted = (2 * newly_blocked).max(usize::from(one_more)).min(backlog);
        let wanted = wanted.max(self.pool.threads.start().saturating_sub(members));
        let has_room = idle != 0 || members < *self.pool.threads.end();
        (0..wanted).all(|_| self.call_thread(spawn)) && has_room
    }

    /// How many of these threads are stalled, and how many of those have only now blocked.
    fn sort(&mut self, in_task: &[Arc<ThreadSlot>]) -> (usize, usize) {
        let (now, mut before) = (Instant::now(), std::mem::take(&mut self.sightings));
        let mut newly_blocked = 0;
        for slot in in_task {
            let (address, task_seq) = (Arc::as_ptr(slot).addr(), slot.task_seq());
            let same_task = before.remove(&address).filter(|it| it.task_seq == task_seq);
            let mut sighting = same_task.unwrap_or(Sighting {
                task_seq,
                since: now,
                stalled: false,
            });
            if !sighting.stalled && now - sighting.since >= PATIENCE {
                let blocked = !slot.probe.get().is_some_and(|probe| probe.is_runnable());
                newly_blocked += usize::from(blocked);
                sighting.stalled = blocked || now - sighting.since >= HOG_AFTER;
            }
            self.sightings.insert(address, sighting);
        }
        (
            self.sightings.values().filter(|it| it.stalled).count(),
            newly_blocked,
        )
    }

    /// Wakes an idle thread, or starts a new one. False if it can do neither.
    fn call_thread(&mut self, spawn: &mut impl Spawn) -> bool {
        let pool = &self.pool;
        let mut queue = lock(&pool.queue);
        if queue.members.len() >= *pool.threads.start()
            && let Some(slot) = queue.idle.pop()
        {
            drop(queue);
            slot.parker.unpark();
            return true;
        }
        if queue.closed || queue.members.len() >= *pool.threads.end() {
            return false;
        }
        let slot = queue.add_member(&pool.shared);
        drop(queue);
        let executor = self.executor.clone();
        let spawned = spawn(Runner {
            pool: Arc::clone(pool),
            slot: Arc::clone(&slot),
            executor,
        });
        let mut queue = lock(&pool.queue);
        match spawned {
            Ok(thread) => {
                let is_new = |member: &&mut Member| Arc::ptr_eq(&member.slot, &slot);
                if let Some(member) = queue.members.iter_mut().rfind(is_new) {
                    member.thread = thread;
                }
                true
            }
            Err(error) => {
                queue.remove_member(&pool.shared, &slot);
                let idle = queue.idle.pop();
                drop(queue);
                idle.iter().for_each(|slot| slot.parker.unpark());
                if !std::mem::replace(&mut self.warned, true) {
                    log::warn!(
                        "could not spawn a timer pool thread, and will keep trying: {error}"
                    );
                }
                false
            }
        }
    }

    /// Drops the jobs of cancelled tasks, which would otherwise keep their entries while the pool
    /// is blocked.
    fn purge_cancelled(&self) {
        let batches = lock(&self.pool.queue).take_batches();
        let Some(oldest) = batches.front() else {
            return;
        };
        let jobs = batches
            .iter()
            .flat_map(|batch| std::iter::from_fn(|| batch.take()));
        let live = jobs.filter_map(|job| job.keep_if_live(&self.pool.shared));
        let batch = Batch::new(live, oldest.dispatched);
        lock(&self.pool.queue).restore(batch);
    }
}
