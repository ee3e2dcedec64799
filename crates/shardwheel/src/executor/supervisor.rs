//! The thread that measures the pool for the [`Policy`], and calls as many threads as that allows.
//!
//! It checks the pool often while tasks wait, now and then while the pool is in use and keeps up,
//! and never while the pool is idle. Checking now and then is how it notices that the first task of
//! a batch has blocked. The only other way is to be woken for every batch, which costs more.
//!
//! To *call* a thread is to wake an idle one, or to start one. A queue is *behind* once its oldest
//! task has waited for [`BEHIND_AFTER`].
//!
//! `raw/watch.rs` argues the race between its parking and a worker's request for a check.

use std::io;
use std::time::{Duration, Instant};

use super::activity::ThreadSample;
use super::policy::{BEHIND_AFTER, Policy, Sample};
use super::spawn::Thread;
use super::{Pool, PoolThread, pool_thread};
use crate::clock::Nanos;
use crate::os::{CpuClock, SignalGate};
use crate::raw::Shared;
use crate::sync::{Arc, IS_LOOM, ParkToken, Relaxed, lock, yield_now};

/// The shortest and longest time between checks of a pool that keeps up. The longest is also the
/// longest that a blocked task can go unnoticed, if no other comes due meanwhile.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
pub(super) const MAX_POLL_INTERVAL: Duration = Duration::from_millis(8);
/// How often cancelled jobs are purged from a backlog that hardly moves.
const PURGE_PERIOD: Duration = Duration::from_millis(200);
/// How long the supervisor runs tasks itself before it asks again for a thread.
const RUN_TASKS_FOR: Duration = Duration::from_millis(1);
const NEVER: Nanos = Nanos(u64::MAX);

/// Starts a thread for the pool. Loom's threads have no handle of this type.
pub(crate) trait Spawn: FnMut(PoolThread) -> io::Result<Option<Thread>> {}

impl<F: FnMut(PoolThread) -> io::Result<Option<Thread>>> Spawn for F {}

/// A queue that has work. These sort by age, oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaitingQueue {
    /// When its oldest work was sent.
    since: Nanos,
    index: usize,
}

/// A park that the supervisor has announced.
pub(crate) struct SupervisorPark {
    pub(crate) token: ParkToken,
    /// `None` if only an unpark ends it.
    pub(crate) until: Option<Nanos>,
}

pub(crate) struct Supervisor {
    pool: Arc<Pool>,
    policy: Policy,
    /// The queues that had work at the last check, oldest first.
    waiting: Vec<WaitingQueue>,
    /// By thread index, for the threads that were busy at the last check.
    thread_samples: Vec<Option<ThreadSample>>,
    /// The pool at the last check.
    last: Sample,
    /// When a queue was last behind.
    last_behind: Duration,
    /// When to check again even if no task waits.
    next_poll: Nanos,
    /// When a purge is next considered.
    next_purge: Duration,
    /// How many tasks had completed when a purge was last considered.
    completed_at_last_purge: u64,
}

impl Supervisor {
    pub(crate) fn new(pool: &Arc<Pool>, cores: usize) -> Self {
        Self {
            pool: Arc::clone(pool),
            policy: Policy::new(&pool.threads, cores),
            waiting: Vec::new(),
            thread_samples: Vec::new(),
            last: Sample::default(),
            last_behind: Duration::ZERO,
            next_poll: NEVER,
            next_purge: PURGE_PERIOD,
            completed_at_last_purge: 0,
        }
    }

    /// Works until the pool closes. It starts threads with `spawn`, and tells `on_refusal` if that
    /// fails. Each check begins with `watchdog`.
    pub(crate) fn run(
        mut self,
        signals: &SignalGate,
        mut spawn: impl Spawn,
        on_refusal: impl Fn(io::Error),
        mut watchdog: impl FnMut(&Shared),
    ) {
        let pool = Arc::clone(&self.pool);
        let shared = &pool.shared;
        let has_no_thread = || pool.shared.services().pool.threads.load(Relaxed) == 0;
        while let Some(SupervisorPark { token, until }) = self.prepare_park() {
            // Loom has no timed wait, so a model goes on at once to a check that can start a
            // thread.
            if IS_LOOM && until.is_some() && has_no_thread() {
                yield_now();
            } else {
                let until = until.map(|until| shared.clock.ticks.instant(until));
                shared.services().watch.parker.park(token, until);
            }
            watchdog(shared);
            while let Err(error) = self.check(&mut spawn) {
                pool.contain(|| on_refusal(error));
                if !has_no_thread() {
                    break;
                }
                // The pool has no thread and can get none, so run tasks here for a while. They may
                // be the very timeouts that would end some of the process's other threads.
                let until = Instant::now() + RUN_TASKS_FOR;
                // `check` asks for a thread only for a queue that has work, so there is one.
                let queue = self.waiting[0].index;
                pool_thread::serve(&pool, &pool.supervisor_state, signals, queue, || {
                    Instant::now() < until
                });
                // Running tasks may have unblocked the process's signals on this thread.
                signals.close();
                watchdog(shared);
            }
        }
    }

    /// Announces a park. `None` if the pool is closed.
    pub(crate) fn prepare_park(&self) -> Option<SupervisorPark> {
        let pool = &self.pool;
        // A reason to check may appear while the time is being announced. So read the reasons again
        // afterwards, until they give no sooner time.
        let mut next_check = self.wanted_check();
        let token = loop {
            let token = pool.shared.services().watch.announce(next_check);
            let wanted = self.wanted_check();
            if wanted >= next_check {
                break token;
            }
            next_check = wanted;
        };
        if next_check == Nanos::ZERO {
            next_check = pool.shared.clock.now() + Nanos::of(self.policy.sample_interval());
        }
        if pool.is_closed() {
            return None;
        }
        let until = if next_check == NEVER {
            None
        } else {
            Some(next_check)
        };
        Some(SupervisorPark { token, until })
    }

    /// The time of the next check, as it is to be announced.
    ///
    /// It is zero while tasks wait. The policy then sets the pace, and no worker unparks a
    /// supervisor whose check is due already.
    fn wanted_check(&self) -> Nanos {
        if self.pool.queues.iter().any(|queue| queue.len() != 0) {
            return Nanos::ZERO;
        }
        let first_overdue = self.pool.shared.services().watch.first_overdue();
        self.next_poll.min(first_overdue.unwrap_or(NEVER))
    }

    /// Measures the pool, and acts on that. It fails if the system refuses a thread.
    fn check(&mut self, spawn: &mut impl Spawn) -> io::Result<()> {
        let sample = self.measure();
        let limit = self.policy.update(sample);
        // Every pool thread reads the limit between tasks. Storing an unchanged value would take
        // the cache line from all of them for nothing.
        if limit != self.pool.limit() {
            self.pool.limit.store(limit as u64, Relaxed);
        }
        if sample.behind != 0 {
            self.last_behind = sample.now;
        }
        let last = std::mem::replace(&mut self.last, sample);
        let in_use =
            sample.completed != last.completed && sample.now - last.now < 2 * MAX_POLL_INTERVAL;
        // The longer the pool has kept up, the less often it is checked.
        let poll_interval =
            (sample.now - self.last_behind).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        self.next_poll = if in_use && !IS_LOOM {
            Nanos::of(sample.now + poll_interval)
        } else {
            NEVER
        };
        self.purge_if_stuck(&sample);
        match self.waiting.first() {
            // No queue is behind yet, but no thread is at work either, so none would come by
            // itself.
            Some(oldest) if sample.behind == 0 && sample.busy == 0 => {
                self.call(oldest.index, spawn)?;
                Ok(())
            }
            _ => self.call_threads(&self.waiting[..sample.behind], spawn),
        }
    }

    fn measure(&mut self) -> Sample {
        let pool = &self.pool;
        self.waiting.clear();
        for (index, queue) in pool.queues.iter().enumerate() {
            if let Some(since) = queue.oldest() {
                self.waiting.push(WaitingQueue { since, index });
            }
        }
        self.waiting.sort_unstable();
        let now = pool.shared.clock.now();
        let waited = |queue: &WaitingQueue| now.since(queue.since).duration();
        let task_seq = |index| pool.states.ensure(index).task_seq.load(Relaxed);
        let members = lock(&pool.members);
        let mut sample = Sample {
            now: now.duration(),
            waited: self.waiting.first().map(waited).unwrap_or_default(),
            behind: self
                .waiting
                .partition_point(|queue| waited(queue) >= BEHIND_AFTER),
            // Each task adds two to its thread's `task_seq`.
            completed: pool
                .states
                .iter()
                .map(|state| state.task_seq.load(Relaxed) / 2)
                .sum(),
            ..Sample::default()
        };
        self.thread_samples.resize(members.len(), None);
        for (index, (member, thread_sample)) in
            members.iter().zip(&mut self.thread_samples).enumerate()
        {
            let is_idle = || pool.idle.first(index..index + 1).is_some();
            let is_busy = index < pool.limit() && !is_idle();
            let before = thread_sample.take();
            let Some(member) = member else {
                continue;
            };
            if !is_busy {
                continue;
            }
            sample.busy += 1;
            // Reading a CPU clock is a system call, so it is done only if tasks wait.
            if !self.waiting.is_empty() {
                let cpu = member.cpu_clock.as_ref().and_then(CpuClock::read);
                let present =
                    ThreadSample::new(before, sample.now, task_seq(index), cpu.unwrap_or_default());
                sample.count(&present);
                *thread_sample = Some(present);
            }
        }
        sample
    }

    /// Calls a thread to each queue that is behind, and then a second to each, and so on, until
    /// every waiting task has a thread or the limit is reached.
    fn call_threads(&self, behind: &[WaitingQueue], spawn: &mut impl Spawn) -> io::Result<()> {
        // The thread that serves a queue may be blocked. Marking the queue ready makes the other
        // threads come to it between their batches.
        for queue in behind {
            self.pool.ready.insert(queue.index);
        }
        let mut queues = Vec::from_iter(behind.iter().map(|queue| queue.index));
        for called_to_each in 0.. {
            queues.retain(|&queue| self.pool.queues[queue].len() > called_to_each);
            if queues.is_empty() {
                break;
            }
            for &queue in &queues {
                if !self.call(queue, spawn)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Wakes an idle thread for `queue`, or starts a new one. False if no more may work.
    fn call(&self, queue: usize, spawn: &mut impl Spawn) -> io::Result<bool> {
        if self.pool.call(queue) {
            return Ok(true);
        }
        Pool::add_thread(&self.pool, queue, spawn)
    }

    /// Drops the jobs of cancelled tasks if the backlog hardly moves, so that their entries are
    /// freed.
    fn purge_if_stuck(&mut self, sample: &Sample) {
        if sample.now < self.next_purge {
            return;
        }
        let started = Instant::now();
        let queues = &self.pool.queues;
        let backlog = || queues.iter().map(|queue| queue.len() as u64).sum::<u64>();
        let completed = sample.completed - self.completed_at_last_purge;
        if sample.waited >= PURGE_PERIOD && completed <= backlog() / 2 {
            for queue in queues {
                queue.purge_cancelled();
            }
        }
        // A purge holds the queues' locks, which pool threads need. So purges get at most a
        // twentieth of the time.
        let period = PURGE_PERIOD.max(20 * started.elapsed());
        self.next_purge = sample.now + period;
        self.completed_at_last_purge = sample.completed;
    }
}
