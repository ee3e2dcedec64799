//! Running tasks, away from the workers.
//!
//! Workers put batches of jobs in one queue, and pool threads take jobs from them one at a time,
//! so a task that blocks strands none behind it. A supervisor adds threads while work waits.
//! With a user's executor the pool has one thread, whose work is to call that executor.
//!
//! **The race that matters** is a submission against a thread going idle. Both happen under the
//! queue's lock, as does the arming of every parker. Whenever the lock is free, each waiting job has
//! a woken thread on its way or the supervisor is watching. A worker only ever *tries* the lock.

mod external;
mod queue;
mod runner;
mod spawn;
mod supervisor;

use std::ops::RangeInclusive;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use external::Job;
pub(crate) use external::{Executor, Tickets};
use queue::{Calls, Queue};
pub(crate) use runner::Runner;
pub(crate) use spawn::{OnStart, Spawner, join};
pub(crate) use supervisor::Supervisor;

use crate::metrics::lateness::Stamp;
use crate::raw::Shared;
use crate::raw::{self, Batch, DueTask, Panic};
use crate::sync::Parker;
use crate::sync::{Arc, Mutex, lock};

pub(crate) type OnPanic = std::sync::Arc<dyn Fn(Panic) + Send + Sync>;

pub(crate) struct Pool {
    shared: Arc<Shared>,
    queue: Mutex<Queue>,
    supervisor: Parker,
    threads: RangeInclusive<usize>,
    on_panic: Option<OnPanic>,
    tickets: Tickets,
}

impl Pool {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        threads: RangeInclusive<usize>,
        on_panic: Option<OnPanic>,
    ) -> Self {
        Self {
            shared: Arc::clone(shared),
            queue: Mutex::new(Queue::default()),
            supervisor: Parker::default(),
            threads,
            on_panic,
            tickets: Tickets::default(),
        }
    }

    /// Takes over a worker's jobs and caught panics. False, leaving them, if the queue is busy.
    pub(crate) fn try_submit(&self, jobs: &mut Vec<DueTask>, panics: &mut Vec<Panic>) -> bool {
        let Ok(mut queue) = self.queue.try_lock() else {
            return false;
        };
        let batch = Batch::new(jobs.drain(..), Stamp::now(&self.shared.clock));
        let calls = queue.push(&self.shared, batch, panics);
        drop(queue);
        self.make(calls);
        true
    }

    /// Takes over jobs from a thread that may wait.
    pub(crate) fn submit(&self, jobs: impl IntoIterator<Item = DueTask>, panics: &mut Vec<Panic>) {
        let batch = Batch::new(jobs, Stamp::now(&self.shared.clock));
        let calls = lock(&self.queue).push(&self.shared, batch, panics);
        self.make(calls);
    }

    fn make(&self, calls: Calls) {
        if let Some(slot) = calls.thread {
            slot.parker.unpark();
        }
        if calls.supervisor {
            self.supervisor.unpark();
        }
    }

    /// Runs a job on this thread.
    #[inline]
    fn run(&self, job: DueTask, dispatched: Stamp) {
        if cfg!(feature = "hdrhistogram") && job.is_live() {
            self.shared.lateness[job.shard()].started(&self.shared.clock, dispatched);
        }
        if let Some(again) = job.run(&self.shared, &mut |panic| self.report(panic)) {
            self.submit([again], &mut Vec::new());
        }
    }

    /// Runs user code on this thread, and reports its panic.
    pub(crate) fn contain(&self, user_code: impl FnOnce()) {
        raw::contain(&self.shared, &mut |panic| self.report(panic), user_code);
    }

    /// Gives a caught panic to the user's handler, on this thread.
    pub(crate) fn report(&self, panic: Panic) {
        let Some(on_panic) = &self.on_panic else {
            return raw::discard(panic);
        };
        let handle = std::panic::AssertUnwindSafe(|| on_panic(panic));
        std::panic::catch_unwind(handle).unwrap_or_else(raw::discard);
    }

    /// Tells every thread to end. Every entry must be dead.
    pub(crate) fn close(&self) {
        let (idle, batches) = lock(&self.queue).close(&self.shared);
        idle.iter().for_each(|slot| slot.parker.unpark());
        self.supervisor.unpark();
        drop(batches);
    }

    /// Waits for a closed pool's tasks, and returns how many are still running at `deadline`. The
    /// caller's own task is neither waited for nor counted.
    pub(crate) fn wait(&self, is_external: bool, deadline: Option<Instant>) -> usize {
        if is_external {
            spawn::poll_until(deadline, || self.tickets.running_elsewhere() == 0);
        }
        let members = lock(&self.queue).take_threads();
        let me = std::thread::current().id();
        let others = members
            .into_iter()
            .filter(|(_, thread)| thread.thread().id() != me);
        let (slots, threads): (Vec<_>, Vec<JoinHandle<()>>) = others.unzip();
        // An executor's one thread may be stuck in the user's code, which is not a task.
        let soon = Some(Instant::now() + Duration::from_millis(100));
        for thread in threads {
            if !is_external || spawn::poll_until(soon, || thread.is_finished()) {
                join(thread, deadline);
            }
        }
        let panics = lock(&self.queue).take_panics();
        panics.into_iter().for_each(|panic| self.report(panic));
        self.tickets.running_elsewhere() + slots.iter().filter(|slot| slot.is_in_task()).count()
    }
}
