//! What others can see of one pool thread, without a lock.

use crossbeam_utils::CachePadded;

use crate::sync::{Gauge, Parker, Relaxed};

/// When its thread retires, a slot is kept for the next one.
#[derive(Default)]
pub(super) struct ThreadSlot {
    pub(super) parker: Parker,
    /// Rises at each task's start and end, so it is odd during a task.
    task_seq: CachePadded<Gauge>,
}

impl ThreadSlot {
    #[inline]
    pub(super) fn task_seq(&self) -> u64 {
        self.task_seq.load(Relaxed)
    }

    pub(super) fn is_in_task(&self) -> bool {
        self.task_seq() % 2 == 1
    }

    /// How many tasks its threads have finished.
    pub(super) fn completed(&self) -> u64 {
        self.task_seq() / 2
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
