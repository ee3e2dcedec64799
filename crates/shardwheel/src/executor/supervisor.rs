//! The thread that measures the pool for the [`Policy`], and calls as many threads as that allows.
//!
//! It looks often while tasks wait, now and then while the pool is in use and keeps up, and never
//! while the pool is idle. Looking now and then is cheaper than being woken for every batch, which
//! is the only other way to notice that the first task of one has blocked.

use std::io;
use std::time::{Duration, Instant};

use super::activity::Sighting;
use super::policy::{PATIENCE, Policy, Sample};
use super::spawn::Thread;
use super::{Pool, PoolThread, pool_thread};
use crate::clock::Nanos;
use crate::os::{CpuClock, SignalGate};
use crate::raw::Shared;
use crate::sync::{Arc, MODEL, ParkToken, Relaxed, lock, yield_now};

/// The shortest and longest time between looks at a pool that keeps up. The longest is also the
/// longest that a blocked task can go unnoticed, if no other comes due meanwhile.
const SHORTEST_DOZE: Duration = Duration::from_millis(1);
pub(super) const LONGEST_DOZE: Duration = Duration::from_millis(8);
/// How often cancelled jobs are purged from a backlog that hardly moves.
const PURGE_PERIOD: Duration = Duration::from_millis(200);
/// How long the supervisor runs tasks itself before it asks again for a thread.
const STAND_IN_FOR: Duration = Duration::from_millis(1);
const NEVER: Nanos = Nanos(u64::MAX);

/// Starts a thread for the pool. Loom's threads have no handle of this type.
pub(crate) trait Spawn: FnMut(PoolThread) -> io::Result<Option<Thread>> {}

impl<F: FnMut(PoolThread) -> io::Result<Option<Thread>>> Spawn for F {}

pub(crate) struct Supervisor {
    pool: Arc<Pool>,
    policy: Policy,
    /// The queues that had work at the last look, with the time of their oldest, in that order.
    waiting: Vec<(Nanos, usize)>,
    /// By slot, for the threads that were busy at the last look.
    sightings: Vec<Option<Sighting>>,
    last: Sample,
    last_behind: Duration,
    /// When to look again even if no task waits.
    doze_until: Nanos,
    /// When a purge is next considered, and how many tasks had completed when that was set.
    purge: (Duration, u64),
}

impl Supervisor {
    pub(crate) fn new(pool: &Arc<Pool>, cores: usize) -> Self {
        Self {
            pool: Arc::clone(pool),
            policy: Policy::new(&pool.threads, cores),
            waiting: Vec::new(),
            sightings: Vec::new(),
            last: Sample::default(),
            last_behind: Duration::ZERO,
            doze_until: NEVER,
            purge: (PURGE_PERIOD, 0),
        }
    }

    /// Works until the pool closes. It starts threads with `spawn`, and tells `on_refusal` if that
    /// fails. Each look begins with `watchdog`.
    pub(crate) fn run(
        mut self,
        signals: &SignalGate,
        mut spawn: impl Spawn,
        on_refusal: impl Fn(io::Error),
        mut watchdog: impl FnMut(&Shared),
    ) {
        let pool = Arc::clone(&self.pool);
        let (shared, has_no_thread) = (&pool.shared, || {
            pool.shared.services().pool.threads.load(Relaxed) == 0
        });
        while let Some((token, until)) = self.prepare_sleep() {
            // Loom has no timed wait, so a model goes on at once to a look that can start a thread.
            if MODEL && until.is_some() && has_no_thread() {
                yield_now();
            } else {
                let until = until.map(|it| shared.clock.ticks.instant(it));
                shared.services().watch.parker.park(token, until);
            }
            watchdog(shared);
            while let Err(error) = self.look(&mut spawn) {
                pool.contain(|| on_refusal(error));
                if !has_no_thread() {
                    break;
                }
                // The tasks may be the very timeouts that would free some threads.
                let (until, queue) = (Instant::now() + STAND_IN_FOR, self.waiting[0].1);
                pool_thread::serve(&pool, &pool.stand_in, signals, queue, || {
                    Instant::now() < until
                });
                signals.close();
                watchdog(shared);
            }
        }
    }

    /// Announces a sleep. Returns its token and its end, unless the pool is closed.
    pub(crate) fn prepare_sleep(&self) -> Option<(ParkToken, Option<Nanos>)> {
        let (pool, watch) = (&self.pool, &self.pool.shared.services().watch);
        // While tasks wait the policy sets the pace, so a time of zero keeps others from waking it.
        let plan = || match pool.queues.iter().any(|it| it.len() != 0) {
            true => Nanos::ZERO,
            false => self.doze_until.min(watch.first_overdue().unwrap_or(NEVER)),
        };
        let mut next_look = plan();
        let token = loop {
            let token = watch.announce(next_look);
            match plan() {
                sooner if sooner < next_look => next_look = sooner,
                _ => break token,
            }
        };
        if next_look == Nanos::ZERO {
            next_look = pool.shared.clock.now() + Nanos::of(self.policy.pause());
        }
        (!pool.is_closed()).then_some((token, Some(next_look).filter(|&it| it != NEVER)))
    }

    /// Measures the pool, and acts on that. It fails if the system refuses a thread.
    fn look(&mut self, spawn: &mut impl Spawn) -> io::Result<()> {
        let sample = self.measure();
        let limit = self.policy.update(sample);
        // Every thread reads it between tasks, so its cache line is not taken from them needlessly.
        if limit != self.pool.limit() {
            self.pool.limit.store(limit as u64, Relaxed);
        }
        if sample.behind != 0 {
            self.last_behind = sample.now;
        }
        let last = std::mem::replace(&mut self.last, sample);
        let in_use = sample.completed != last.completed && sample.now - last.now < 2 * LONGEST_DOZE;
        let doze = (sample.now - self.last_behind).clamp(SHORTEST_DOZE, LONGEST_DOZE);
        self.doze_until = match in_use && !MODEL {
            true => Nanos::of(sample.now + doze),
            false => NEVER,
        };
        self.purge_if_stuck(&sample);
        match self.waiting.first() {
            Some(&(_, queue)) if sample.behind == 0 && sample.busy == 0 => {
                self.call(queue, spawn).map(drop)
            }
            _ => self.reinforce(&self.waiting[..sample.behind], spawn),
        }
    }

    fn measure(&mut self) -> Sample {
        let pool = &self.pool;
        let oldest = |index: usize| Some((pool.queues[index].oldest()?, index));
        self.waiting = Vec::from_iter((0..pool.queues.len()).filter_map(oldest));
        self.waiting.sort_unstable();
        let now = pool.shared.clock.now();
        let waited = |&(sent, _): &(Nanos, usize)| now.since(sent).duration();
        let task_seq = |index| pool.slots.ensure(index).task_seq.load(Relaxed);
        let roster = lock(&pool.roster);
        let mut sample = Sample {
            now: now.duration(),
            waited: self.waiting.first().map(waited).unwrap_or_default(),
            behind: self.waiting.partition_point(|it| waited(it) >= PATIENCE),
            completed: (pool.slots.iter().map(|it| it.task_seq.load(Relaxed) / 2)).sum(),
            ..Sample::default()
        };
        self.sightings.resize(roster.len(), None);
        for (index, (member, sighting)) in roster.iter().zip(&mut self.sightings).enumerate() {
            let is_busy = index < pool.limit() && pool.idle.first(index..index + 1).is_none();
            let (member, before) = (member.as_ref().filter(|_| is_busy), sighting.take());
            sample.busy += usize::from(member.is_some());
            // Reading a clock is a system call, so it is done only if tasks wait.
            if let Some(member) = member.filter(|_| !self.waiting.is_empty()) {
                let cpu = member.cpu_clock.as_ref().and_then(CpuClock::read);
                let seen =
                    Sighting::new(before, sample.now, task_seq(index), cpu.unwrap_or_default());
                sample.count(sighting.insert(seen));
            }
        }
        sample
    }

    /// Deals threads out to the queues that are behind, until each task has one or none is left.
    fn reinforce(&self, behind: &[(Nanos, usize)], spawn: &mut impl Spawn) -> io::Result<()> {
        // A queue's own thread may be blocked, and then the others are to take turns at it.
        behind.iter().for_each(|it| self.pool.ready.insert(it.1));
        let mut queues = Vec::from_iter(behind.iter().map(|it| it.1));
        for round in 0.. {
            queues.retain(|&queue| self.pool.queues[queue].len() > round);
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
        Ok(self.pool.call(queue) || Pool::add_thread(&self.pool, queue, spawn)?)
    }

    fn purge_if_stuck(&mut self, sample: &Sample) {
        let ((due, completed_before), queues) = (self.purge, &self.pool.queues);
        if sample.now < due {
            return;
        }
        let started = Instant::now();
        let backlog = || queues.iter().map(|it| it.len() as u64).sum::<u64>();
        if sample.waited >= PURGE_PERIOD && sample.completed - completed_before <= backlog() / 2 {
            queues.iter().for_each(|it| it.purge_cancelled());
        }
        // The pool's threads wait for the locks meanwhile, so this gets a twentieth of the time.
        let period = PURGE_PERIOD.max(20 * started.elapsed());
        self.purge = (sample.now + period, sample.completed);
    }
}
