//! Running tasks, away from the workers.
//!
//! Each shard has a queue. Its worker adds a batch of due tasks, and *calls* an idle pool thread to
//! that queue. If there is none it marks the queue *ready*, and the next thread to finish a batch
//! takes it. The supervisor calls more threads to a queue that falls behind. With a user's executor
//! the pool has one thread, whose work is to call that executor.
//!
//! **No task is stranded.** A called thread takes one task from its queue before anything else.
//! That task may block. So a worker that sends more than one task, or finds no idle thread, also
//! asks the supervisor to check the pool. The supervisor goes on checking until every queue is
//! empty.
//!
//! **The race that matters** is a new batch against a pool thread's going idle. The worker marks
//! the queue ready, fences, and searches again for an idle thread. The pool thread marks itself
//! idle, fences, and searches for a ready queue. Whichever fence is second sees the other side's
//! mark.
//!
//! | module | job |
//! |---|---|
//! | `queue`, `bit_set` | the waiting work; which queues are ready, and which threads idle |
//! | `pool_thread` | a pool thread |
//! | `supervisor` | the thread that measures the pool, and starts threads |
//! | `spawn` | starting and joining any of the engine's threads |
//! | `external` | the [`Job`] that a user's executor is given |
//! | `policy`, `activity` | what the measurements mean, as pure functions of them |

mod activity;
mod bit_set;
mod external;
mod policy;
mod pool_thread;
mod queue;
#[cfg(test)]
mod simulation;
mod spawn;
mod supervisor;

use std::ops::RangeInclusive;
use std::thread::ThreadId;
use std::time::{Duration, Instant};
use std::{io, mem};

use crossbeam_utils::CachePadded;

use bit_set::BitSet;
pub(crate) use external::Executor;
pub use external::Job;
use policy::BEHIND_AFTER;
pub(crate) use pool_thread::PoolThread;
use pool_thread::ThreadState;
use queue::{Queue, Work};
pub(crate) use spawn::{OnStart, Setup, Spawner, Thread};
pub(crate) use supervisor::Supervisor;
use supervisor::{MAX_POLL_INTERVAL, Spawn};

use crate::clock::Nanos;
use crate::metrics::lateness::Stamp;
use crate::os::CpuClock;
use crate::raw::{self, Batch, DueTask, Panic, Phase, Shared};
use crate::sync::{Arc, Directory, Gauge, Mutex, Relaxed, SeqCst, fence, lock};

pub(crate) type OnPanic = std::sync::Arc<raw::OnPanic>;

/// How long shutdown waits for the thread that calls a user's executor.
const WAIT_FOR_EXECUTOR: Duration = Duration::from_millis(100);

/// The queues of due tasks, and the threads that run them.
///
/// Each pool thread has an index, which is its place in `idle`, `states` and `members`. A new
/// thread takes the lowest index that is free.
pub(crate) struct Pool {
    shared: Arc<Shared>,
    queues: Box<[CachePadded<Queue>]>,
    /// The queues that may have work and want a thread.
    ready: CachePadded<BitSet>,
    /// The idle threads. The lowest is called first, so that the others stay idle and can retire.
    idle: CachePadded<BitSet>,
    /// When a worker last found an idle thread.
    last_call: CachePadded<Gauge>,
    /// Only threads whose index is below this take work. The policy sets it.
    limit: Gauge,
    states: Directory<CachePadded<ThreadState>>,
    /// The supervisor's state, for when no pool thread can be started and it runs tasks itself.
    supervisor_state: CachePadded<ThreadState>,
    /// The live threads. The lock is taken to start, measure and end threads, never to run tasks.
    members: Mutex<Vec<Option<Member>>>,
    /// The minimum and maximum number of threads.
    threads: RangeInclusive<usize>,
    executor: Option<Executor>,
    /// The thread of each [`Job`] that is running.
    running_jobs: CachePadded<Mutex<Vec<ThreadId>>>,
    /// Keeps the user's handler alive, since [`Shared::report`] has only a weak reference to it.
    _on_panic: Option<OnPanic>,
}

/// A live pool thread.
struct Member {
    /// Absent under loom, whose threads have no handle of this type.
    thread: Option<Thread>,
    /// Absent until the thread runs, and where the system has none.
    cpu_clock: Option<CpuClock>,
}

impl Pool {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        threads: RangeInclusive<usize>,
        executor: Option<Executor>,
        on_panic: Option<OnPanic>,
    ) -> Self {
        let queue = |index| Queue::new(shared, index).into();
        Self {
            shared: Arc::clone(shared),
            queues: (0..shared.services().pool.backlog.len())
                .map(queue)
                .collect(),
            ready: CachePadded::default(),
            idle: CachePadded::default(),
            last_call: CachePadded::default(),
            limit: Gauge::new(1.max(*threads.start() as u64)),
            states: Directory::default(),
            supervisor_state: CachePadded::default(),
            members: Mutex::default(),
            threads,
            executor,
            running_jobs: CachePadded::default(),
            _on_panic: on_panic,
        }
    }

    #[inline]
    fn limit(&self) -> usize {
        self.limit.load(Relaxed) as usize
    }

    fn is_closed(&self) -> bool {
        self.shared.has_reached(Phase::Swept)
    }

    /// Takes over the jobs and caught panics of `shard`'s worker. It waits for no other thread.
    pub(crate) fn hand_over(&self, shard: usize, jobs: &mut Vec<DueTask>, panics: &mut Vec<Panic>) {
        let count = jobs.len() + panics.len();
        let queue = shard % self.queues.len();
        if count == 0 {
            return;
        }
        let now = self.shared.clock.now();
        let stamp = Stamp::now(&self.shared.clock);
        self.queues[queue].push(Batch::new(jobs.drain(..), stamp), mem::take(panics), now);
        let mut found_thread = self.call(queue);
        if !found_thread {
            self.ready.insert(queue);
            // Pairs with `PoolThread::wait`: either a thread that is going idle sees the ready
            // queue, or the second call sees that thread.
            fence(SeqCst);
            found_thread = self.call(queue);
        }
        if found_thread {
            self.last_call.store(now.0, Relaxed);
        }
        if !found_thread || count > 1 {
            // Shards that fire on the same tick often find the pool busy for a moment. So a check
            // is urgent only if no worker has found an idle thread lately.
            let since_last_call = now.since(Nanos(self.last_call.load(Relaxed))).duration();
            let wait = if since_last_call >= BEHIND_AFTER {
                BEHIND_AFTER
            } else {
                MAX_POLL_INTERVAL
            };
            self.shared.services().watch.request(now + Nanos::of(wait));
        }
    }

    /// Wakes an idle thread to serve `queue`. False if no thread within the limit is idle.
    fn call(&self, queue: usize) -> bool {
        let Some(index) = self.idle.take(0..self.limit()) else {
            return false;
        };
        self.states.ensure(index).call(queue);
        true
    }

    /// Takes the next ready queue after `present`, wrapping at the end, so that queues are served in
    /// rotation. If the thread thereby leaves work in `present`, that queue is marked ready.
    fn swap_queue(&self, present: usize) -> Option<usize> {
        let later = self.ready.take(present + 1..self.queues.len());
        let next = later.or_else(|| self.ready.take(0..present + 1))?;
        if next != present && self.queues[present].len() != 0 {
            self.ready.insert(present);
        }
        Some(next)
    }

    /// Starts a thread to serve `queue`. False if the pool is closed, or has as many as may work.
    pub(crate) fn add_thread(
        pool: &Arc<Self>,
        queue: usize,
        spawn: &mut impl Spawn,
    ) -> io::Result<bool> {
        let mut members = lock(&pool.members);
        let index = members.iter().take_while(|member| member.is_some()).count();
        if pool.is_closed() || index >= pool.limit() {
            return Ok(false);
        }
        // `close` wakes threads by iterating over the states, and stops at the first that is
        // missing. So states are made here, in order, and not by each new thread.
        pool.states.ensure(index);
        let pool_thread = PoolThread {
            pool: Arc::clone(pool),
            index,
            queue,
        };
        let member = Member {
            thread: spawn(pool_thread)?,
            cpu_clock: None,
        };
        pool.set_member(&mut members, index, Some(member));
        Ok(true)
    }

    /// Adds or removes the thread at `index`, and updates the count that statistics show.
    fn set_member(&self, members: &mut Vec<Option<Member>>, index: usize, member: Option<Member>) {
        members.resize_with(members.len().max(index + 1), || None);
        members[index] = member;
        let count = members.iter().flatten().count();
        self.shared
            .services()
            .pool
            .threads
            .store(count as u64, Relaxed);
    }

    /// Runs a job on this thread.
    #[inline]
    fn run(&self, job: DueTask, dispatched: Stamp) {
        let shared = &self.shared;
        if cfg!(feature = "hdrhistogram") && job.is_due() {
            shared
                .lateness(job.shard())
                .started(&shared.clock, dispatched);
        }
        let due_again = job.run(shared, &mut |panic| shared.report(panic)).due_again;
        if let Some(again) = due_again {
            self.hand_over(again.shard(), &mut vec![again], &mut Vec::new());
        }
    }

    /// Runs user code on this thread, and reports its panic.
    pub(crate) fn contain(&self, user_code: impl FnOnce()) {
        let shared = &self.shared;
        raw::contain(shared, &mut |panic| shared.report(panic), user_code);
    }

    /// Wakes every pool thread and the supervisor. Each then finds that shutdown has swept the
    /// engine, and ends.
    pub(crate) fn close(&self) {
        // Either a thread that is about to park sees the sweep, or this sees its `prepare_park`.
        // Loom cannot tell it from the fence with which the sweep has just alerted the workers.
        fence(SeqCst);
        for state in self.states.iter() {
            state.parker.unpark();
        }
        self.shared.services().watch.parker.unpark();
    }

    /// Waits for a closed pool's tasks, and returns how many are still running at `deadline`. The
    /// caller's own task is neither waited for nor counted.
    pub(crate) fn wait(&self, supervisor: Option<Thread>, deadline: Option<Instant>) -> usize {
        let this_thread = std::thread::current().id();
        let other_running_jobs = || {
            let running = lock(&self.running_jobs);
            running
                .iter()
                .filter(|&&thread| thread != this_thread)
                .count()
        };
        spawn::poll_until(deadline, || other_running_jobs() == 0);

        let members = mem::take(&mut *lock(&self.members));
        self.shared.services().pool.threads.store(0, Relaxed);
        let mut threads = Vec::new();
        for (index, member) in members.into_iter().enumerate() {
            if let Some(thread) = member.and_then(|member| member.thread) {
                threads.push((self.states.ensure(index), thread));
            }
        }
        if let Some(thread) = supervisor {
            threads.push((&self.supervisor_state, thread));
        }
        threads.retain(|(_, thread)| !thread.is_current());
        let (states, threads): (Vec<_>, Vec<_>) = threads.into_iter().unzip();

        // The thread that calls a user's executor may be stuck in that call. A call is not a task,
        // so shutdown waits for it only briefly.
        let mut soon = Instant::now() + WAIT_FOR_EXECUTOR;
        if let Some(deadline) = deadline {
            soon = soon.min(deadline);
        }
        for thread in threads {
            if self.executor.is_none() || spawn::poll_until(Some(soon), || thread.is_finished()) {
                thread.join(deadline);
            }
        }
        self.clear();
        other_running_jobs() + states.iter().filter(|state| state.is_in_task()).count()
    }

    /// Drops a closed pool's jobs, and reports the panics that were still queued.
    pub(crate) fn clear(&self) {
        for queue in &self.queues {
            while let Some(work) = queue.next() {
                match work {
                    Work::Tasks(_, batch) => drop(batch.take_all()),
                    Work::Report(panic) => self.shared.report(panic),
                }
            }
        }
    }
}
