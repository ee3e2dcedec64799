//! One shard's work that waits for a pool thread, in the order in which it came due.
//!
//! A worker adds to it without a lock. Pool threads take the lock once for each batch, and then
//! draw tasks from that batch one at a time. A batch stays queued until it is empty, so other
//! threads can help with it, and a task that blocks does not strand the tasks behind it.
//!
//! The *backlog* counts the work in the queue. It is raised before a push and lowered only after
//! work is taken, so it can be too high but never too low, and a backlog of zero needs no lock.

use std::collections::VecDeque;

use crate::clock::Nanos;
use crate::raw::{Batch, DueTask, Panic, Shared};
use crate::sync::{Arc, AtomicList, AtomicU64, Mutex, MutexGuard, Relaxed, lock};

pub(super) enum Work {
    /// A task, and the batch that it came from, which may have more.
    Tasks(DueTask, Arc<Batch>),
    /// A panic that a worker caught, to give to the user's handler.
    Report(Panic),
}

/// What one pass of a worker has for the pool.
struct Delivery {
    batch: Arc<Batch>,
    /// Panics that the worker caught. It cannot even drop them, since that runs user code.
    panics: VecDeque<Panic>,
    sent: Nanos,
    /// How much this delivery has added to the backlog. Threads draw tasks from the batch without
    /// counting them, so this is brought up to date whenever the lock is taken.
    counted: u64,
}

impl Delivery {
    /// Subtracts from `backlog` the work that has been taken since the last count. False if no work
    /// is left.
    fn recount(&mut self, backlog: &AtomicU64) -> bool {
        let left = (self.batch.remaining() + self.panics.len()) as u64;
        backlog.fetch_sub(self.counted - left, Relaxed);
        self.counted = left;
        left != 0
    }
}

pub(super) struct Queue {
    /// Deliveries that have been pushed, and not yet moved to `waiting`.
    arrivals: AtomicList<Delivery>,
    /// Oldest first. Only the first delivery has had work taken from it.
    waiting: Mutex<VecDeque<Delivery>>,
    shared: Arc<Shared>,
    index: usize,
}

impl Queue {
    pub(super) fn new(shared: &Arc<Shared>, index: usize) -> Self {
        Self {
            arrivals: AtomicList::default(),
            waiting: Mutex::default(),
            shared: Arc::clone(shared),
            index,
        }
    }

    fn backlog(&self) -> &AtomicU64 {
        &self.shared.services().pool.backlog[self.index]
    }

    /// How many tasks and panics wait, at most.
    pub(super) fn len(&self) -> usize {
        self.backlog().load(Relaxed) as usize
    }

    pub(super) fn push(&self, batch: Batch, panics: Vec<Panic>, sent: Nanos) {
        let counted = (batch.remaining() + panics.len()) as u64;
        self.backlog().fetch_add(counted, Relaxed);
        self.arrivals.push(Delivery {
            batch: Arc::new(batch),
            panics: panics.into(),
            sent,
            counted,
        });
    }

    /// Locks `waiting`, and moves the arrivals into it. `None` if the backlog is zero.
    fn lock_waiting(&self) -> Option<MutexGuard<'_, VecDeque<Delivery>>> {
        if self.len() == 0 {
            return None;
        }
        let mut waiting = lock(&self.waiting);
        self.arrivals.take_into(&mut waiting);
        self.drop_finished(&mut waiting);
        Some(waiting)
    }

    fn drop_finished(&self, waiting: &mut VecDeque<Delivery>) {
        while let Some(oldest) = waiting.front_mut() {
            if oldest.recount(self.backlog()) {
                break;
            }
            waiting.pop_front();
        }
    }

    /// Takes the oldest work.
    pub(super) fn next(&self) -> Option<Work> {
        let mut waiting = self.lock_waiting()?;
        loop {
            let Delivery { batch, panics, .. } = waiting.front_mut()?;
            let work = match panics.pop_front() {
                Some(panic) => Some(Work::Report(panic)),
                // Threads draw from a batch without the lock, so it may be empty by now.
                None => batch
                    .take()
                    .map(|task| Work::Tasks(task, Arc::clone(batch))),
            };
            self.drop_finished(&mut waiting);
            if work.is_some() {
                return work;
            }
        }
    }

    /// When the oldest work was sent.
    pub(super) fn oldest(&self) -> Option<Nanos> {
        Some(self.lock_waiting()?.front()?.sent)
    }

    /// Drops the jobs of cancelled tasks, which would otherwise keep their entries while the pool
    /// is blocked.
    pub(super) fn purge_cancelled(&self) {
        let Some(mut waiting) = self.lock_waiting() else {
            return;
        };
        waiting.retain_mut(|delivery| {
            let jobs = delivery.batch.take_all().into_iter();
            let live = jobs.filter_map(|job| job.keep_if_due(&self.shared));
            delivery.batch = Arc::new(Batch::new(live, delivery.batch.dispatched));
            delivery.recount(self.backlog())
        });
    }
}
