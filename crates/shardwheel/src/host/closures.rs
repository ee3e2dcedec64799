//! The closures of a hosted port that are due, and the async task that runs them.
//!
//! They cannot run inside the alarm's waker: the runtime counts that thread as parked, so a closure
//! could not use all of the runtime's API there. So they wait in a queue, in the order in which they
//! came due. One task empties the queue and then ends. The queue's lock settles the one race, of a
//! new closure against the end of that task: whoever adds to a queue that has no task spawns one.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Host;
use crate::clock::Nanos;
use crate::metrics::Event;
use crate::raw::{DueTask, PortRef, ThreadContext};
use crate::sync::{Mutex, Relaxed, lock};

/// How many closures run, and for how long, before the task lets the runtime do its other work.
const BATCH: usize = 256;
const BATCH_TIME: Nanos = Nanos(1_000_000);

pub(super) struct Closures {
    port: PortRef,
    host: Arc<dyn Host>,
    has_many_workers: bool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<DueTask>,
    has_task: bool,
}

impl Closures {
    pub(super) fn new(port: PortRef, host: Arc<dyn Host>, has_many_workers: bool) -> Arc<Self> {
        Arc::new(Self {
            port,
            host,
            has_many_workers,
            queue: Mutex::default(),
        })
    }

    /// Moves `jobs` to the back of the queue, and makes sure that a task will run them.
    pub(super) fn add(self: &Arc<Self>, jobs: Vec<DueTask>) {
        self.count(Event::Queued, jobs.len());
        let mut queue = lock(&self.queue);
        queue.jobs.extend(jobs);
        self.publish_length(&queue);
        let has_task = mem::replace(&mut queue.has_task, true);
        drop(queue);
        if !has_task {
            let closures = Arc::clone(self);
            self.host
                .spawn(Box::pin(poll_fn(move |cx| closures.poll_run(cx))));
        }
    }

    /// Empties the queue of a port that has stopped, which has cancelled all that is in it.
    pub(super) fn clear(&self) {
        let jobs = mem::take(&mut lock(&self.queue).jobs);
        self.count(Event::Dequeued, jobs.len());
    }

    fn poll_run(&self, cx: &mut Context<'_>) -> Poll<()> {
        let shared = self.port.shared();
        let batch_ends = ThreadContext::enter(shared).upper_bound() + BATCH_TIME;
        // A repeat that came due again while it ran.
        let mut repeat = None;
        for _ in 0..BATCH {
            let Some(job) = self.next_job(repeat.take()) else {
                return Poll::Ready(());
            };
            self.port.state().claim_for_this_thread();
            repeat = job.run(shared, &mut |panic| shared.report(panic)).due_again;
            if ThreadContext::enter(shared).has_come(batch_ends) {
                break;
            }
        }
        self.requeue(&mut lock(&self.queue), repeat);
        // Other closures come due only when the runtime checks its timers. A wake has an idle
        // worker do that, and lets it take this task over. A single worker must be given the time.
        if self.has_many_workers {
            cx.waker().wake_by_ref();
        } else {
            self.host.wake_after_io(cx);
        }
        Poll::Pending
    }

    /// Takes the first job, once `repeat` has gone to the back. `None` ends the task.
    fn next_job(&self, repeat: Option<DueTask>) -> Option<DueTask> {
        let mut queue = lock(&self.queue);
        self.requeue(&mut queue, repeat);
        let job = queue.jobs.pop_front();
        self.publish_length(&queue);
        if job.is_none() {
            queue.has_task = false;
            queue.jobs.shrink_to(BATCH);
            return None;
        }
        drop(queue);
        self.count(Event::Dequeued, 1);
        job
    }

    fn requeue(&self, queue: &mut Queue, repeat: Option<DueTask>) {
        if let Some(repeat) = repeat {
            self.count(Event::Queued, 1);
            queue.jobs.push_back(repeat);
        }
    }

    /// For back-pressure.
    fn publish_length(&self, queue: &Queue) {
        let length = queue.jobs.len() as u64;
        self.port.state().ready.store(length, Relaxed);
    }

    /// For `Stats::pool_backlog`.
    fn count(&self, event: Event, jobs: usize) {
        ThreadContext::enter(self.port.shared()).count_many(event, jobs);
    }
}
