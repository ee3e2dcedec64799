//! One pass's jobs, handed to the pool together, which any number of threads can take from.

use std::mem::ManuallyDrop;

use super::job::DueTask;
use crate::metrics::lateness::Stamp;
use crate::sync::{AtomicU64, Relaxed};

/// How many jobs are prefetched together.
const GROUP: usize = 16;

pub(crate) struct Batch {
    /// Written before the batch is shared. Each is moved out by whoever draws its index.
    jobs: Vec<ManuallyDrop<DueTask>>,
    next: AtomicU64,
    pub(crate) dispatched: Stamp,
}

impl Batch {
    pub(crate) fn new(jobs: impl IntoIterator<Item = DueTask>, dispatched: Stamp) -> Self {
        Self {
            jobs: jobs.into_iter().map(ManuallyDrop::new).collect(),
            next: AtomicU64::new(0),
            dispatched,
        }
    }

    /// The counter goes on past the end. With 64 bits it never wraps round to a job again.
    #[inline]
    fn index(&self, drawn: u64) -> usize {
        drawn.min(self.jobs.len() as u64) as usize
    }

    /// How many jobs nobody had taken a moment ago.
    pub(crate) fn remaining(&self) -> usize {
        self.jobs.len() - self.index(self.next.load(Relaxed))
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<DueTask> {
        let index = self.index(self.next.fetch_add(1, Relaxed));
        if index % GROUP == 0 {
            let group = self.jobs.iter().skip(index).take(GROUP);
            group.for_each(|job| job.prefetch());
        }
        // SAFETY: each index is drawn once. Others read the original only for its address.
        self.jobs
            .get(index)
            .map(|job| unsafe { std::ptr::read(&raw const **job) })
    }

    /// Takes all that are left in one step, so that no other thread takes one out of its turn.
    pub(crate) fn take_all(&self) -> Vec<DueTask> {
        let first = self.index(self.next.fetch_add(self.jobs.len() as u64, Relaxed));
        let rest = self.jobs.iter().skip(first);
        // SAFETY: as in `take`: the addition drew each of these indices.
        Vec::from_iter(rest.map(|job| unsafe { std::ptr::read(&raw const **job) }))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        while self.take().is_some() {}
    }
}
