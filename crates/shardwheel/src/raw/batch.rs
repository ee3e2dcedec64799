//! One pass's jobs, handed to the pool together, which any number of threads can take from.
//!
//! The jobs are written before the batch is shared, and never change. A thread claims an index by
//! adding to one counter, and moves that job out. No two additions return the same index, so each
//! job has one taker, and the counter need order no other memory.

use std::mem::ManuallyDrop;

use super::job::DueTask;
use crate::metrics::lateness::Stamp;
use crate::sync::{AtomicU64, Relaxed};

/// How many jobs are prefetched together.
const PREFETCH_GROUP: usize = 16;

pub(crate) struct Batch {
    /// Each job is moved out by the thread that claims its index.
    jobs: Vec<ManuallyDrop<DueTask>>,
    /// The first index that nobody has claimed.
    next: AtomicU64,
    /// When the worker handed the batch over, for the lateness statistics.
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

    /// Clamps a value of the counter, which goes on past the last job. With 64 bits the counter
    /// never wraps around to a job again.
    #[inline]
    fn index(&self, claimed: u64) -> usize {
        claimed.min(self.jobs.len() as u64) as usize
    }

    /// How many jobs nobody had taken a moment ago.
    pub(crate) fn remaining(&self) -> usize {
        self.jobs.len() - self.index(self.next.load(Relaxed))
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<DueTask> {
        let index = self.index(self.next.fetch_add(1, Relaxed));
        if index % PREFETCH_GROUP == 0 {
            for job in self.jobs.iter().skip(index).take(PREFETCH_GROUP) {
                job.prefetch();
            }
        }
        let job = self.jobs.get(index)?;
        // SAFETY: each index is claimed once. Other threads read the original only to prefetch.
        Some(unsafe { std::ptr::read(&raw const **job) })
    }

    /// Takes all the remaining jobs at once, so that no other thread can take one out of order.
    pub(crate) fn take_all(&self) -> Vec<DueTask> {
        let first = self.index(self.next.fetch_add(self.jobs.len() as u64, Relaxed));
        let rest = self.jobs.iter().skip(first);
        // SAFETY: as in `take`: the addition claimed each of these indices.
        Vec::from_iter(rest.map(|job| unsafe { std::ptr::read(&raw const **job) }))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        while self.take().is_some() {}
    }
}
