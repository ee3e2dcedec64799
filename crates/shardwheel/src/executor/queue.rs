//! One shard's work that waits for a pool thread, in the order in which it came due.
//!
//! A worker adds to it without a lock. Pool threads take the lock once for each batch, and then
//! draw tasks from that batch one at a time. It stays queued until it is empty, so that other
//! threads can help with it, and a task that blocks strands none.

use std::collections::VecDeque;
use std::mem;

use crate::clock::Nanos;
use crate::raw::{Batch, DueTask, Panic, Shared};
use crate::sync::{Arc, AtomicU64, Mailbox, Mutex, MutexGuard, Relaxed, lock};

pub(super) enum Work {
    /// A task, and the batch that it came from, which may have more.
    Tasks(DueTask, Arc<Batch>),
    Report(Panic),
}

/// What one pass of a worker has for the pool.
struct Delivery {
    batch: Arc<Batch>,
    /// Caught on the worker, where even dropping one would run user code.
    panics: VecDeque<Panic>,
    sent: Nanos,
    /// Its part of the backlog. Threads draw tasks without telling anybody, so this is brought up
    /// to date whenever the lock is taken.
    counted: u64,
}

impl Delivery {
    /// Takes what has gone off `backlog`. False if nothing is left.
    fn recount(&mut self, backlog: &AtomicU64) -> bool {
        let left = (self.batch.remaining() + self.panics.len()) as u64;
        backlog.fetch_sub(mem::replace(&mut self.counted, left) - left, Relaxed);
        left != 0
    }
}

pub(super) struct Queue {
    arrivals: Mailbox<Delivery>,
    /// Only the first has had work taken from it.
    waiting: Mutex<VecDeque<Delivery>>,
    shared: Arc<Shared>,
    index: usize,
}

impl Queue {
    pub(super) fn new(shared: &Arc<Shared>, index: usize) -> Self {
        Self {
            arrivals: Mailbox::default(),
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

    /// Takes the lock and the arrivals, unless nothing waits.
    fn open(&self) -> Option<MutexGuard<'_, VecDeque<Delivery>>> {
        let mut waiting = (self.len() != 0).then(|| lock(&self.waiting))?;
        self.arrivals.take_into(&mut waiting);
        self.drop_finished(&mut waiting);
        Some(waiting)
    }

    fn drop_finished(&self, waiting: &mut VecDeque<Delivery>) {
        while (waiting.front_mut()).is_some_and(|it| !it.recount(self.backlog())) {
            waiting.pop_front();
        }
    }

    /// Takes the oldest work.
    pub(super) fn next(&self) -> Option<Work> {
        let mut waiting = self.open()?;
        loop {
            let Delivery { batch, panics, .. } = waiting.front_mut()?;
            let task = || Some(Work::Tasks(batch.take()?, Arc::clone(batch)));
            let work = panics.pop_front().map(Work::Report).or_else(task);
            self.drop_finished(&mut waiting);
            if work.is_some() {
                return work;
            }
        }
    }

    /// When the oldest work was sent.
    pub(super) fn oldest(&self) -> Option<Nanos> {
        Some(self.open()?.front()?.sent)
    }

    /// Drops the jobs of cancelled tasks, which would otherwise keep their entries while the pool
    /// is blocked.
    pub(super) fn purge_cancelled(&self) {
        let Some(mut waiting) = self.open() else {
            return;
        };
        waiting.retain_mut(|delivery| {
            let jobs = delivery.batch.take_all().into_iter();
            let live = jobs.filter_map(|it| it.keep_if_live(&self.shared));
            delivery.batch = Arc::new(Batch::new(live, delivery.batch.dispatched));
            delivery.recount(self.backlog())
        });
    }
}
