//! The thread that measures the pool for the [`Policy`], and calls as many threads as that allows.
//!
//! It looks often while tasks wait, now and then while the pool is in use and keeps up, and never
//! while the pool is idle. Looking now and then is cheaper than being woken for every batch, which
//! is the only other way to notice that the first task of one has blocked.

use std::io;
use std::time::{Duration, Instant};

use super::activity::Sighting;
use super::handoff::Watch;
use super::policy::{PATIENCE, Policy, Sample};
use super::spawn::Thread;
use super::{Pool, Runner, runner};
use crate::os::SignalGate;
use crate::sync::{Arc, MODEL, ParkToken, lock};

/// The shortest and longest time between looks at a pool that keeps up. The longest is also the
/// longest that a blocked task can go unnoticed, if no other comes due meanwhile.
const OCCASIONAL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(8));
/// How often cancelled jobs are purged from a backlog that hardly moves.
const PURGE_PERIOD: Duration = Duration::from_millis(200);
/// How long the supervisor runs tasks itself before it asks again for a thread.
const STAND_IN_FOR: Duration = Duration::from_millis(1);

/// Starts a thread for a runner. Loom's threads have no handle of this type.
pub(crate) trait Spawn: FnMut(Runner) -> io::Result<Option<Thread>> {}

impl<F: FnMut(Runner) -> io::Result<Option<Thread>>> Spawn for F {}

pub(crate) struct Supervisor {
    pool: Arc<Pool>,
    policy: Policy,
    /// By slot, for the threads that were busy at the last look.
    sightings: Vec<Option<Sighting>>,
    last: Sample,
    last_behind: Duration,
    /// Whether the system refused a thread at the last look.
    refused: bool,
    /// When a purge is next considered, and how many tasks had completed when that was set.
    purge: (Duration, u64),
}

impl Supervisor {
    pub(crate) fn new(pool: &Arc<Pool>, cores: usize) -> Self {
        Self {
            pool: Arc::clone(pool),
            policy: Policy::new(&pool.threads, cores),
            sightings: Vec::new(),
            last: Sample::default(),
            last_behind: Duration::ZERO,
            refused: false,
            purge: (PURGE_PERIOD, 0),
        }
    }

    /// Works until the pool closes, starting threads with `spawn`.
    pub(crate) fn run(mut self, signals: &SignalGate, mut spawn: impl Spawn) {
        let mut doze = None;
        while let Some((token, pause)) = self.prepare_sleep(doze) {
            let deadline = pause.map(|pause| Instant::now() + pause);
            // Loom has no timed wait, so a model goes on at once to a look that can start a thread.
            if !(MODEL && pause.is_some() && lock(&self.pool.state).roster.len() == 0) {
                self.pool.handoff.supervisor.park(token, deadline);
            }
            loop {
                doze = self.look(&mut spawn);
                if !(self.refused && self.stand_in(signals)) {
                    break;
                }
            }
        }
    }

    /// Announces a sleep: a short one if tasks wait, and otherwise for `doze`, or until woken.
    /// Returns its token and length, unless the pool is closed.
    pub(crate) fn prepare_sleep(
        &self,
        doze: Option<Duration>,
    ) -> Option<(ParkToken, Option<Duration>)> {
        let (pool, handoff) = (&self.pool, &self.pool.handoff);
        let mut state = lock(&pool.state);
        if state.queue.len() == 0 && !state.closed {
            let token = handoff.set_watch(doze.map_or(Watch::Never, |_| Watch::Occasional));
            pool.refresh(&mut state);
            if state.queue.len() == 0 {
                return Some((token, doze));
            }
        }
        (!state.closed).then(|| (handoff.set_watch(Watch::Close), Some(self.policy.pause())))
    }

    #[cfg(shardwheel_loom)]
    pub(crate) fn is_unparked(&self, token: ParkToken) -> bool {
        self.pool.handoff.supervisor.is_unparked(token)
    }

    /// Measures the pool, and acts on that. Returns when to look again even if no task waits.
    fn look(&mut self, spawn: &mut impl Spawn) -> Option<Duration> {
        self.refused = false;
        let sample = self.measure();
        let limit = self.policy.update(sample);
        let mut state = lock(&self.pool.state);
        state.roster.limit = limit;
        self.pool.refresh(&mut state);
        let (backlog, threads, busy) = (state.queue.len(), state.roster.len(), state.roster.busy());
        drop(state);

        let is_behind = sample.waited >= PATIENCE;
        let wanted = if is_behind {
            backlog
        } else {
            backlog.min(usize::from(busy == 0))
        };
        if wanted != 0 {
            // The system may have refused some of the least number before.
            let _ = (threads..*self.pool.threads.start()).all(|_| self.add_thread(spawn));
            let _ = (0..wanted).all(|_| self.call_thread(spawn));
        }
        self.purge_if_stuck(&sample, backlog);

        if is_behind {
            self.last_behind = sample.now;
        }
        let last = std::mem::replace(&mut self.last, sample);
        let in_use = sample.completed != last.completed && sample.now - last.now < 2 * OCCASIONAL.1;
        let calm_for = sample.now - self.last_behind;
        (in_use && !MODEL).then(|| calm_for.clamp(OCCASIONAL.0, OCCASIONAL.1))
    }

    fn measure(&mut self) -> Sample {
        let pool = &self.pool;
        let mut state = lock(&pool.state);
        pool.refresh(&mut state);
        let (oldest, slots, busy) = (
            state.queue.oldest(),
            state.roster.slots(),
            state.roster.busy(),
        );
        // Reading a clock is a system call, so it is done outside the lock, and only if tasks wait.
        let watched = state.roster.busy_members().filter(|_| oldest.is_some());
        let clocks = Vec::from_iter(watched.map(|(index, it)| (index, it.cpu_clock.clone())));
        drop(state);

        let now = pool.shared.clock.now();
        let slot = |index| pool.handoff.slot(index);
        let mut sample = Sample {
            now: now.duration(),
            waited: now.since(oldest.unwrap_or(now)).duration(),
            completed: (0..slots).map(|index| slot(index).completed()).sum(),
            busy,
            ..Sample::default()
        };
        let before = std::mem::replace(&mut self.sightings, vec![None; slots]);
        for (index, clock) in clocks {
            let cpu = clock.and_then(|clock| clock.read()).unwrap_or_default();
            let before = before.get(index).copied().flatten();
            let sighting = Sighting::new(before, sample.now, slot(index).task_seq(), cpu);
            sample.count(&sighting);
            self.sightings[index] = Some(sighting);
        }
        sample
    }

    /// Wakes an idle thread, or starts a new one. False if that is needless or impossible.
    fn call_thread(&mut self, spawn: &mut impl Spawn) -> bool {
        let pool = &self.pool;
        let mut state = lock(&pool.state);
        if state.queue.len() == 0 || state.roster.busy() >= state.roster.limit {
            return false;
        }
        let Some(index) = state.roster.call_idle() else {
            drop(state);
            return self.add_thread(spawn);
        };
        pool.refresh(&mut state);
        drop(state);
        pool.handoff.slot(index).parker.unpark();
        true
    }

    fn add_thread(&mut self, spawn: &mut impl Spawn) -> bool {
        let added = Pool::add_thread(&self.pool, spawn);
        self.refused = added.is_err();
        added.unwrap_or(false)
    }

    /// Runs tasks for a moment if they wait and the system has given the pool no thread at all.
    /// They may be the very timeouts that would free some. False if there was no need.
    fn stand_in(&self, signals: &SignalGate) -> bool {
        let pool = &self.pool;
        let mut state = lock(&pool.state);
        let is_needed = state.roster.len() == 0 && !state.closed;
        let Some(work) = is_needed.then(|| state.queue.next(&pool.shared)).flatten() else {
            return false;
        };
        state.standing_in = true;
        drop(state);
        let until = Instant::now() + STAND_IN_FOR;
        runner::perform(pool, &pool.stand_in, signals, work, || {
            Instant::now() < until
        });
        signals.close();
        lock(&pool.state).standing_in = false;
        true
    }

    fn purge_if_stuck(&mut self, sample: &Sample, backlog: usize) {
        let (due, completed_before) = self.purge;
        if sample.now < due {
            return;
        }
        let started = Instant::now();
        if sample.waited >= PURGE_PERIOD
            && sample.completed - completed_before < backlog as u64 / 2 + 1
        {
            let shared = &self.pool.shared;
            lock(&self.pool.state).queue.purge_cancelled(shared);
        }
        // The pool's threads wait for the lock meanwhile, so this gets a twentieth of the time.
        let period = PURGE_PERIOD.max(20 * started.elapsed());
        self.purge = (sample.now + period, sample.completed);
    }
}
