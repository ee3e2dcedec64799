//! What the pool's lock guards: the work that waits, and the threads that do it.

use std::collections::VecDeque;
use std::mem;
use std::sync::OnceLock;
use std::thread::JoinHandle;

use crossbeam_utils::CachePadded;

use crate::os::ThreadProbe;
use crate::raw::Shared;
use crate::raw::{Batch, Panic};
use crate::sync::Parker;
use crate::sync::{Arc, Gauge, Relaxed};

/// What others can see of one pool thread.
#[derive(Default)]
pub(crate) struct ThreadSlot {
    pub(super) parker: Parker,
    /// Rises at each task's start and end, so it is odd during a task.
    task_seq: CachePadded<Gauge>,
    pub(super) probe: OnceLock<ThreadProbe>,
}

impl ThreadSlot {
    #[inline]
    pub(super) fn task_seq(&self) -> u64 {
        self.task_seq.load(Relaxed)
    }

    pub(super) fn is_in_task(&self) -> bool {
        self.task_seq() % 2 == 1
    }

    /// Only the slot's own thread calls this.
    #[inline]
    pub(super) fn during_task(&self, task: impl FnOnce()) {
        let task_seq = self.task_seq();
        self.task_seq.store(task_seq + 1, Relaxed);
        task();
        self.task_seq.store(task_seq + 2, Relaxed);
    }
}

pub(super) struct Member {
    pub(super) slot: Arc<ThreadSlot>,
    /// Absent until the supervisor has started it, and once shutdown has taken it.
    pub(super) thread: Option<JoinHandle<()>>,
}

pub(super) enum Work {
    Jobs(Arc<Batch>),
    Report(Panic),
}

/// Whose bells to ring, once the lock is free.
#[must_use]
#[derive(Default)]
pub(super) struct Calls {
    pub(super) thread: Option<Arc<ThreadSlot>>,
    pub(super) supervisor: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    batches: VecDeque<Arc<Batch>>,
    /// How many batches have ever left the front of `batches`.
    finished: u64,
    panics: VecDeque<Panic>,
    pub(super) members: Vec<Member>,
    /// The most recent is woken first, so that the others can retire.
    pub(super) idle: Vec<Arc<ThreadSlot>>,
    /// The supervisor will look again without being rung.
    pub(super) watched: bool,
    pub(super) closed: bool,
}

impl Queue {
    pub(super) fn push(&mut self, shared: &Shared, batch: Batch, panics: &mut Vec<Panic>) -> Calls {
        let count = batch.remaining() + panics.len();
        self.panics.extend(panics.drain(..));
        if self.closed || count == 0 {
            return Calls::default();
        }
        shared
            .pool
            .backlog
            .fetch_add(batch.remaining() as u64, Relaxed);
        self.batches.push_back(Arc::new(batch));
        let thread = self.idle.pop();
        let may_wait = count > 1 || thread.is_none();
        let supervisor = may_wait && !mem::replace(&mut self.watched, true);
        Calls { thread, supervisor }
    }

    fn drop_finished(&mut self) {
        while self
            .batches
            .front()
            .is_some_and(|batch| batch.remaining() == 0)
        {
            self.batches.pop_front();
            self.finished += 1;
        }
    }

    /// The oldest work. A batch stays queued until it is empty, so that others can help with it.
    pub(super) fn next(&mut self, shared: &Shared) -> Option<Work> {
        self.drop_finished();
        if self.batches.is_empty() {
            shared.pool.backlog.store(0, Relaxed);
        }
        let report = self.panics.pop_front().map(Work::Report);
        report.or_else(|| self.batches.front().cloned().map(Work::Jobs))
    }

    /// How many jobs and panics wait.
    pub(super) fn backlog(&mut self, shared: &Shared) -> usize {
        self.drop_finished();
        let jobs: usize = self.batches.iter().map(|batch| batch.remaining()).sum();
        shared.pool.backlog.store(jobs as u64, Relaxed);
        jobs + self.panics.len()
    }

    /// The numbers of the queued batches, which count up from the first ever.
    pub(super) fn span(&self) -> std::ops::Range<u64> {
        self.finished..self.finished + self.batches.len() as u64
    }

    pub(super) fn take_batches(&mut self) -> VecDeque<Arc<Batch>> {
        mem::take(&mut self.batches)
    }

    /// Puts back, in front, what is left of the batches that were taken.
    pub(super) fn restore(&mut self, batch: Batch) {
        if !self.closed {
            self.batches.push_front(Arc::new(batch));
        }
    }

    pub(super) fn add_member(&mut self, shared: &Shared) -> Arc<ThreadSlot> {
        let slot = Arc::new(ThreadSlot::default());
        self.members.push(Member {
            slot: Arc::clone(&slot),
            thread: None,
        });
        shared
            .pool
            .threads
            .store(self.members.len() as u64, Relaxed);
        slot
    }

    pub(super) fn remove_member(&mut self, shared: &Shared, slot: &Arc<ThreadSlot>) {
        self.members
            .retain(|member| !Arc::ptr_eq(&member.slot, slot));
        shared
            .pool
            .threads
            .store(self.members.len() as u64, Relaxed);
    }

    /// Takes `slot` off the idle list. False if someone else has, to wake it.
    pub(super) fn leave_idle(&mut self, slot: &Arc<ThreadSlot>) -> bool {
        let found = self.idle.iter().rposition(|idle| Arc::ptr_eq(idle, slot));
        found.map(|index| self.idle.remove(index)).is_some()
    }

    pub(super) fn close(
        &mut self,
        shared: &Shared,
    ) -> (Vec<Arc<ThreadSlot>>, VecDeque<Arc<Batch>>) {
        self.closed = true;
        shared.pool.backlog.store(0, Relaxed);
        shared.pool.threads.store(0, Relaxed);
        (mem::take(&mut self.idle), self.take_batches())
    }

    pub(super) fn take_threads(&mut self) -> Vec<(Arc<ThreadSlot>, JoinHandle<()>)> {
        let members = mem::take(&mut self.members).into_iter();
        members
            .filter_map(|member| Some((member.slot, member.thread?)))
            .collect()
    }

    pub(super) fn take_panics(&mut self) -> VecDeque<Panic> {
        mem::take(&mut self.panics)
    }
}
