//! Running tasks, away from the workers.
//!
//! Each shard has a queue. Its worker adds a batch of due tasks, and *calls* an idle pool thread to
//! that queue. If there is none it marks the queue *ready*, and the next thread to finish a batch
//! takes it. The supervisor calls more threads to a queue that falls behind. With a user's executor
//! the pool has one thread, whose work is to call that executor.
//!
//! **No task is stranded.** A called thread takes one task from its queue before anything else.
//! That task may block, so a worker that sends more than one, or finds no thread, also makes the
//! supervisor look. It goes on looking until every queue is empty.
//!
//! **The race that matters** is a batch against a thread's going idle. The worker marks the queue
//! ready, fences, and looks again for an idle thread. The thread marks itself idle, fences, and
//! looks for a ready queue. So one finds the other.
//!
//! | module | job |
//! |---|---|
//! | `queue`, `bit_set` | the waiting work; which queues are ready, and which threads idle |
//! | `pool_thread` | a pool thread |
//! | `supervisor` | the thread that measures the pool, and starts threads |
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
use policy::PATIENCE;
pub(crate) use pool_thread::PoolThread;
use pool_thread::ThreadSlot;
use queue::{Queue, Work};
pub(crate) use spawn::{OnStart, Setup, Spawner, Thread};
pub(crate) use supervisor::Supervisor;
use supervisor::{LONGEST_DOZE, Spawn};

use crate::clock::Nanos;
use crate::metrics::lateness::Stamp;
use crate::os::CpuClock;
use crate::raw::{self, Batch, DueTask, Panic, Phase, Shared};
use crate::sync::{Arc, Directory, Gauge, Mutex, Relaxed, SeqCst, fence, lock};

pub(crate) type OnPanic = std::sync::Arc<raw::OnPanic>;

pub(crate) struct Pool {
    shared: Arc<Shared>,
    queues: Box<[CachePadded<Queue>]>,
    ready: CachePadded<BitSet>,
    /// Threads, by slot. The lowest is called first, so that the others can retire.
    idle: CachePadded<BitSet>,
    /// When a worker last found an idle thread.
    last_call: CachePadded<Gauge>,
    /// Only the threads in this many slots, from the first, take work. The policy sets it.
    limit: Gauge,
    slots: Directory<CachePadded<ThreadSlot>>,
    /// The supervisor's, for when it has to run tasks itself.
    stand_in: CachePadded<ThreadSlot>,
    /// By slot. It is locked to start, measure and end threads, and never to run tasks.
    roster: Mutex<Vec<Option<Member>>>,
    threads: RangeInclusive<usize>,
    executor: Option<Executor>,
    /// The thread of each [`Job`] that is running.
    running_jobs: CachePadded<Mutex<Vec<ThreadId>>>,
    /// [`Shared::report`] has only a weak reference to it.
    _on_panic: Option<OnPanic>,
}

struct Member {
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
            slots: Directory::default(),
            stand_in: CachePadded::default(),
            roster: Mutex::default(),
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
        let (count, queue) = (jobs.len() + panics.len(), shard % self.queues.len());
        if count == 0 {
            return;
        }
        let (now, stamp) = (self.shared.clock.now(), Stamp::now(&self.shared.clock));
        self.queues[queue].push(Batch::new(jobs.drain(..), stamp), mem::take(panics), now);
        let is_attended = self.call(queue) || {
            self.ready.insert(queue);
            fence(SeqCst);
            self.call(queue)
        };
        if is_attended {
            self.last_call.store(now.0, Relaxed);
        }
        if !is_attended || count > 1 {
            // Shards that fire on the same tick often find the pool busy for a moment.
            let is_urgent = now.since(Nanos(self.last_call.load(Relaxed))).duration() >= PATIENCE;
            let wait = if is_urgent { PATIENCE } else { LONGEST_DOZE };
            self.shared.services().watch.request(now + Nanos::of(wait));
        }
    }

    /// Wakes an idle thread to serve `queue`. False if none may work.
    fn call(&self, queue: usize) -> bool {
        let thread = self.idle.take(0..self.limit());
        (thread.map(|index| self.slots.ensure(index).call(queue))).is_some()
    }

    /// Takes the next ready queue after `present`, which becomes ready if it has work left.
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
        let mut roster = lock(&pool.roster);
        let index = roster.iter().take_while(|it| it.is_some()).count();
        if pool.is_closed() || index >= pool.limit() {
            return Ok(false);
        }
        // Made in order here, since `close` looks no further than the first that is missing.
        pool.slots.ensure(index);
        let pool_thread = PoolThread {
            pool: Arc::clone(pool),
            index,
            queue,
        };
        let (thread, cpu_clock) = (spawn(pool_thread)?, None);
        pool.set_member(&mut roster, index, Some(Member { thread, cpu_clock }));
        Ok(true)
    }

    fn set_member(&self, roster: &mut Vec<Option<Member>>, index: usize, member: Option<Member>) {
        roster.resize_with(roster.len().max(index + 1), || None);
        roster[index] = member;
        let count = roster.iter().flatten().count();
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
        if cfg!(feature = "hdrhistogram") && job.is_live() {
            (shared.lateness(job.shard())).started(&shared.clock, dispatched);
        }
        if let Some(again) = job.run(shared, &mut |panic| shared.report(panic)).1 {
            self.hand_over(again.shard(), &mut vec![again], &mut Vec::new());
        }
    }

    /// Runs user code on this thread, and reports its panic.
    pub(crate) fn contain(&self, user_code: impl FnOnce()) {
        let shared = &self.shared;
        raw::contain(shared, &mut |panic| shared.report(panic), user_code);
    }

    /// Wakes every thread, to find that the engine has been swept.
    pub(crate) fn close(&self) {
        // Either a thread that is about to park sees the sweep, or this sees its `prepare_park`.
        // Loom cannot tell it from the fence with which the sweep has just alerted the workers.
        fence(SeqCst);
        self.slots.iter().for_each(|slot| slot.parker.unpark());
        self.shared.services().watch.parker.unpark();
    }

    /// Waits for a closed pool's tasks, and returns how many are still running at `deadline`. The
    /// caller's own task is neither waited for nor counted.
    pub(crate) fn wait(&self, supervisor: Option<Thread>, deadline: Option<Instant>) -> usize {
        let me = std::thread::current().id();
        let jobs = || (lock(&self.running_jobs).iter().filter(|&&it| it != me)).count();
        spawn::poll_until(deadline, || jobs() == 0);
        let members = mem::take(&mut *lock(&self.roster)).into_iter().enumerate();
        self.shared.services().pool.threads.store(0, Relaxed);
        let (slots, threads): (Vec<_>, Vec<_>) = members
            .filter_map(|(index, member)| Some((self.slots.ensure(index), member?.thread?)))
            .chain(supervisor.map(|thread| (&self.stand_in, thread)))
            .filter(|(_, thread)| !thread.is_current())
            .unzip();
        // An executor's one thread may be stuck in the user's code, which is not a task.
        let soon = Some(Instant::now() + Duration::from_millis(100));
        for thread in threads {
            if self.executor.is_none() || spawn::poll_until(soon, || thread.is_finished()) {
                thread.join(deadline);
            }
        }
        self.clear();
        jobs() + slots.iter().filter(|slot| slot.is_in_task()).count()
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
