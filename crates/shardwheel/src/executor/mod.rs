//! Running tasks, away from the workers.
//!
//! Workers send batches of due tasks, and pool threads take tasks from them one at a time, so a
//! task that blocks strands none behind it. With a user's executor the pool has one thread, whose
//! work is to call that executor.
//!
//! | module | job |
//! |---|---|
//! | `handoff` | from a worker to the pool, with no lock, and whom that wakes |
//! | `queue`, `roster` | the waiting work and the threads, under a lock that no running worker takes |
//! | `runner` | a pool thread |
//! | `supervisor` | the thread that measures the pool, and starts threads |
//! | `policy`, `activity` | what the measurements mean, as pure functions of them |

mod activity;
mod external;
mod handoff;
mod policy;
mod queue;
mod roster;
mod runner;
#[cfg(test)]
mod simulation;
mod slot;
mod spawn;
mod supervisor;

use std::mem;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

pub use external::Job;
pub(crate) use external::{Executor, Tickets};
use handoff::{Delivery, Handoff};
use queue::Queue;
use roster::Roster;
pub(crate) use runner::Runner;
use slot::ThreadSlot;
pub(crate) use spawn::{OnStart, Setup, Spawner, Thread};
use supervisor::Spawn;
pub(crate) use supervisor::Supervisor;

use crate::metrics::lateness::Stamp;
use crate::raw::{self, Batch, DueTask, Panic, Shared};
use crate::sync::{Arc, Gauge, Mutex, Relaxed, lock};

pub(crate) type OnPanic = std::sync::Arc<raw::OnPanic>;

pub(crate) struct Pool {
    shared: Arc<Shared>,
    handoff: CachePadded<Handoff>,
    state: CachePadded<Mutex<State>>,
    /// Not zero while more threads are busy than may be. They read it between tasks.
    over_limit: Gauge,
    /// The supervisor's, for when it has to run tasks itself.
    stand_in: ThreadSlot,
    threads: RangeInclusive<usize>,
    executor: Option<Executor>,
    /// [`Shared::report`] has only a weak reference to it.
    _on_panic: Option<OnPanic>,
    tickets: Tickets,
}

#[derive(Default)]
struct State {
    queue: Queue,
    roster: Roster,
    /// What the hand-off was last told.
    listener: Option<usize>,
    /// Whether the supervisor has taken work, for want of a pool thread.
    standing_in: bool,
    closed: bool,
}

impl Pool {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        threads: RangeInclusive<usize>,
        executor: Option<Executor>,
        on_panic: Option<OnPanic>,
    ) -> Self {
        let mut state = State::default();
        state.roster.limit = 1.max(*threads.start());
        Self {
            shared: Arc::clone(shared),
            handoff: CachePadded::new(Handoff::new(shared.shard_count())),
            state: CachePadded::new(Mutex::new(state)),
            over_limit: Gauge::new(0),
            stand_in: ThreadSlot::default(),
            threads,
            executor,
            _on_panic: on_panic,
            tickets: Tickets::default(),
        }
    }

    /// Takes over the jobs and caught panics of `shard`'s worker. It waits for no other thread.
    pub(crate) fn hand_over(&self, shard: usize, jobs: &mut Vec<DueTask>, panics: &mut Vec<Panic>) {
        if jobs.is_empty() && panics.is_empty() {
            return;
        }
        let clock = &self.shared.clock;
        self.shared.pool.backlog[shard].fetch_add(jobs.len() as u64, Relaxed);
        self.handoff.send(Delivery {
            batch: Batch::new(jobs.drain(..), Stamp::now(clock)),
            panics: mem::take(panics),
            shard,
            sent: clock.now(),
        });
    }

    /// As [`Self::hand_over`], from a thread that may wait, and after which the pool may be closed:
    /// it leaves nothing in a mailbox that nobody will empty.
    pub(crate) fn submit(&self, shard: usize, mut jobs: Vec<DueTask>, panics: &mut Vec<Panic>) {
        self.hand_over(shard, &mut jobs, panics);
        self.refresh(&mut lock(&self.state));
    }

    /// Publishes any change to the roster, and then takes in what has been sent.
    fn refresh(&self, state: &mut State) {
        let (shared, listener) = (&self.shared, state.roster.listener());
        if mem::replace(&mut state.listener, listener) != listener {
            self.handoff.set_listener(listener, || shared.clock.now());
        }
        let threads = if state.closed { 0 } else { state.roster.len() };
        publish(&shared.pool.threads, threads as u64);
        publish(&self.over_limit, state.roster.is_over_limit().into());
        state.queue.refresh(&self.handoff, shared);
        if state.closed {
            state.queue.clear(shared);
        }
    }

    /// Starts one more thread with `spawn`. False if the pool is closed, or has its most.
    pub(crate) fn add_thread(pool: &Arc<Self>, spawn: &mut impl Spawn) -> std::io::Result<bool> {
        let mut state = lock(&pool.state);
        if state.closed || state.roster.len() >= *pool.threads.end() {
            return Ok(false);
        }
        let index = state.roster.add();
        pool.refresh(&mut state);
        drop(state);
        let spawned = spawn(Runner::new(pool, index));
        let mut state = lock(&pool.state);
        let added = spawned.map(|thread| {
            if let Some(member) = state.roster.member(index) {
                member.thread = thread;
            }
        });
        if added.is_err() {
            state.roster.remove(index);
            pool.refresh(&mut state);
            if state.queue.len() != 0 {
                pool.handoff.call_supervisor(false);
            }
        }
        added.map(|()| true)
    }

    /// Runs a job on this thread.
    #[inline]
    fn run(&self, job: DueTask, dispatched: Stamp) {
        if cfg!(feature = "hdrhistogram") && job.is_live() {
            self.shared
                .lateness(job.shard())
                .started(&self.shared.clock, dispatched);
        }
        if let Some(again) = job.run(&self.shared, &mut |panic| self.report(panic)).1 {
            self.requeue(again);
        }
    }

    #[cold]
    fn requeue(&self, job: DueTask) {
        self.submit(
            job.shard() % self.shared.shard_count(),
            vec![job],
            &mut Vec::new(),
        );
    }

    /// Runs user code on this thread, and reports its panic.
    pub(crate) fn contain(&self, user_code: impl FnOnce()) {
        raw::contain(&self.shared, &mut |panic| self.report(panic), user_code);
    }

    /// Gives a caught panic to the user's handler, on this thread.
    pub(crate) fn report(&self, panic: Panic) {
        self.shared.report(panic);
    }

    /// Tells every thread to end. Every entry must be dead.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        let idle = Vec::from_iter(std::iter::from_fn(|| state.roster.call_idle()));
        self.refresh(&mut state);
        drop(state);
        for index in idle {
            self.handoff.slot(index).parker.unpark();
        }
        self.handoff.supervisor.unpark();
    }

    /// Whether a closed pool's supervisor may be in user code, and so is one for [`Self::wait`].
    pub(crate) fn is_standing_in(&self) -> bool {
        lock(&self.state).standing_in
    }

    /// Waits for a closed pool's tasks, and returns how many are still running at `deadline`. The
    /// caller's own task is neither waited for nor counted.
    pub(crate) fn wait(&self, stand_in: Option<Thread>, deadline: Option<Instant>) -> usize {
        let is_external = self.executor.is_some();
        if is_external {
            spawn::poll_until(deadline, || self.tickets.running_elsewhere() == 0);
        }
        let members = lock(&self.state).roster.take_threads().into_iter();
        let (slots, threads): (Vec<_>, Vec<_>) = members
            .map(|(index, thread)| (self.handoff.slot(index), thread))
            .chain(stand_in.map(|thread| (&self.stand_in, thread)))
            .filter(|(_, thread)| !thread.is_current())
            .unzip();
        // An executor's one thread may be stuck in the user's code, which is not a task.
        let soon = Some(Instant::now() + Duration::from_millis(100));
        for thread in threads {
            if !is_external || spawn::poll_until(soon, || thread.is_finished()) {
                thread.join(deadline);
            }
        }
        let panics = lock(&self.state).queue.take_panics();
        panics.into_iter().for_each(|panic| self.report(panic));
        self.tickets.running_elsewhere() + slots.iter().filter(|slot| slot.is_in_task()).count()
    }
}

/// Sets a gauge that other cores read, without taking its cache line from them needlessly.
fn publish(gauge: &Gauge, value: u64) {
    if gauge.load(Relaxed) != value {
        gauge.store(value, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn a_worker_hands_over_while_another_thread_holds_the_pools_lock() {
        let engine = crate::Engine::builder().build_manual().unwrap();
        let pool = Arc::new(Pool::new(&engine.timer().shared, 1..=1, None, None));
        let (mut state, workers_pool) = (lock(&pool.state), Arc::clone(&pool));
        let (done, is_done) = mpsc::channel();
        thread::spawn(move || {
            workers_pool.hand_over(0, &mut Vec::new(), &mut vec![Box::new(())]);
            done.send(())
        });
        is_done.recv_timeout(Duration::from_secs(60)).unwrap();
        pool.refresh(&mut state);
        assert_eq!(state.queue.len(), 1);
    }
}
