//! The work that waits for a pool thread, in the order in which it came due.

use std::collections::VecDeque;
use std::mem;

use super::handoff::{Delivery, Handoff};
use crate::clock::Nanos;
use crate::raw::{Batch, DueTask, Panic, Shared};
use crate::sync::{Arc, Relaxed};

pub(super) enum Work {
    /// A task, and the batch that it came from, which may have more.
    Tasks(DueTask, Arc<Batch>),
    Report(Panic),
}

struct Queued {
    batch: Arc<Batch>,
    shard: usize,
    sent: Nanos,
    /// How many of its tasks the shard's backlog still counts. Threads take tasks without telling
    /// anybody, so this is brought up to date whenever the queue is used.
    counted: usize,
}

impl Queued {
    /// Takes off the backlog all but `remaining` of its tasks, and returns how many that was.
    fn count_down_to(&mut self, remaining: usize, shared: &Shared) -> usize {
        let gone = mem::replace(&mut self.counted, remaining) - remaining;
        shared.pool.backlog[self.shard].fetch_sub(gone as u64, Relaxed);
        gone
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// Only the first has had tasks taken from it.
    batches: VecDeque<Queued>,
    /// The sum of their `counted`.
    tasks: usize,
    /// Each with the time of its sending.
    panics: VecDeque<(Nanos, Panic)>,
    /// Empty between calls, and kept for its capacity.
    arrivals: Vec<Delivery>,
}

impl Queue {
    /// Takes in what the workers have sent, and forgets what has been taken.
    pub(super) fn refresh(&mut self, handoff: &Handoff, shared: &Shared) {
        handoff.collect(&mut self.arrivals);
        for delivery in self.arrivals.drain(..) {
            let counted = delivery.batch.remaining();
            self.tasks += counted;
            let panics = delivery.panics.into_iter();
            self.panics
                .extend(panics.map(|panic| (delivery.sent, panic)));
            self.batches.push_back(Queued {
                batch: Arc::new(delivery.batch),
                shard: delivery.shard,
                sent: delivery.sent,
                counted,
            });
        }
        self.drop_finished(shared);
    }

    fn drop_finished(&mut self, shared: &Shared) {
        while let Some(first) = self.batches.front_mut() {
            self.tasks -= first.count_down_to(first.batch.remaining(), shared);
            if first.counted != 0 {
                return;
            }
            self.batches.pop_front();
        }
    }

    /// The oldest work. A batch stays queued until it is empty, so that others can help with it.
    pub(super) fn next(&mut self, shared: &Shared) -> Option<Work> {
        if let Some((_, panic)) = self.panics.pop_front() {
            return Some(Work::Report(panic));
        }
        loop {
            let batch = Arc::clone(&self.batches.front()?.batch);
            let task = batch.take();
            self.drop_finished(shared);
            if let Some(task) = task {
                return Some(Work::Tasks(task, batch));
            }
        }
    }

    /// How many tasks and panics wait.
    pub(super) fn len(&self) -> usize {
        self.tasks + self.panics.len()
    }

    /// When the oldest waiting work was sent.
    pub(super) fn oldest(&self) -> Option<Nanos> {
        let task = self.batches.front().map(|first| first.sent);
        let panic = self.panics.front().map(|&(sent, _)| sent);
        task.into_iter().chain(panic).min()
    }

    /// Drops the jobs of cancelled tasks, which would otherwise keep their entries while the pool
    /// is blocked.
    pub(super) fn purge_cancelled(&mut self, shared: &Arc<Shared>) {
        self.batches.retain_mut(|queued| {
            let live = queued.batch.take_all();
            let live = live.into_iter().filter_map(|it| it.keep_if_live(shared));
            queued.batch = Arc::new(Batch::new(live, queued.batch.dispatched));
            self.tasks -= queued.count_down_to(queued.batch.remaining(), shared);
            queued.counted != 0
        });
    }

    /// Drops every job. The panics stay, to be reported.
    pub(super) fn clear(&mut self, shared: &Shared) {
        for mut queued in self.batches.drain(..) {
            self.tasks -= queued.count_down_to(0, shared);
        }
    }

    pub(super) fn take_panics(&mut self) -> Vec<Panic> {
        self.panics.drain(..).map(|(_, panic)| panic).collect()
    }
}
