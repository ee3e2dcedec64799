//! A pool thread: it serves one queue after another, and parks when none has work.
//!
//! An idle thread is in the pool's idle set, and whoever removes it from the set decides what it
//! does next. A worker or the supervisor that removes it must then call it to a queue. The thread
//! removes itself to take a ready queue or to retire. Only one removal succeeds, so a thread never
//! retires while a call is on its way to it.

use std::time::{Duration, Instant};

use super::queue::Work;
use super::{Job, Pool};
use crate::os::{CpuClock, SignalGate};
use crate::sync::{Acquire, Arc, AtomicUsize, Gauge, Parker, Relaxed, Release, SeqCst};
use crate::sync::{fence, lock};

/// How long a thread beyond the minimum stays idle before it retires.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// What others can see of one pool thread, without a lock. It is kept when the thread retires.
#[derive(Default)]
pub(super) struct ThreadState {
    pub(super) parker: Parker,
    /// The queue that the thread has been called to, plus one. Zero if there is no call.
    call: AtomicUsize,
    /// Rises at each task's start and end, so it is odd during a task.
    pub(super) task_seq: Gauge,
}

impl ThreadState {
    /// Wakes the thread for `queue`. The caller has just taken it out of the idle set.
    pub(super) fn call(&self, queue: usize) {
        // A store would do, but loom misorders a plain store that races with a swap.
        self.call.swap(queue + 1, Release);
        // Pairs with `wait`: either the thread sees the call, or this sees its `prepare_park`.
        fence(SeqCst);
        self.parker.unpark();
    }

    pub(super) fn is_in_task(&self) -> bool {
        self.task_seq.load(Relaxed) % 2 == 1
    }

    #[inline]
    fn during_task(&self, task: impl FnOnce()) {
        let task_seq = self.task_seq.load(Relaxed);
        self.task_seq.store(task_seq + 1, Relaxed);
        task();
        self.task_seq.store(task_seq + 2, Relaxed);
    }
}

pub(crate) struct PoolThread {
    pub(super) pool: Arc<Pool>,
    /// The thread's index in the pool.
    pub(crate) index: usize,
    /// The queue that it serves at present.
    pub(super) queue: usize,
}

impl PoolThread {
    /// Works until the pool closes or this thread retires.
    pub(crate) fn run(mut self, signals: &SignalGate) {
        let pool = &self.pool;
        let state = self.pool.states.ensure(self.index);
        if let Some(Some(member)) = lock(&pool.members).get_mut(self.index) {
            member.cpu_clock = CpuClock::of_this_thread();
        }
        // In the child of a task that has forked, the other tasks are the parent's.
        let may_work = || self.index < pool.limit() && !pool.shared.is_forked();
        while !pool.is_closed() {
            let served = serve(pool, state, signals, self.queue, may_work);
            if pool.shared.is_forked() {
                return;
            }
            let mut next = None;
            if may_work() {
                next = pool.swap_queue(self.queue);
                if next.is_none() && served {
                    // No other queue is ready, and this one may have more.
                    next = Some(self.queue);
                }
            }
            match next.or_else(|| self.wait(state, signals)) {
                Some(next) => self.queue = next,
                None => break,
            }
        }
        signals.close();
    }

    /// Idles until there is a queue to serve. `None` if this thread is to end.
    fn wait(&self, state: &ThreadState, signals: &SignalGate) -> Option<usize> {
        let pool = &self.pool;
        let index = self.index;
        let is_beyond_minimum = index >= *pool.threads.start();
        let mut retire_at = if is_beyond_minimum {
            Some(Instant::now() + KEEP_ALIVE)
        } else {
            None
        };
        pool.idle.insert(index);
        loop {
            let token = state.parker.prepare_park();
            // Pairs with the fences in `Pool::hand_over`, `ThreadState::call` and `Pool::close`.
            fence(SeqCst);
            if pool.is_closed() {
                return None;
            }
            if let Some(queue) = state.call.swap(0, Acquire).checked_sub(1) {
                return Some(queue);
            }
            let has_work = index < pool.limit() && pool.ready.first(0..pool.queues.len()).is_some();
            let retires = retire_at.is_some_and(|at| at <= Instant::now());
            if retires {
                retire_at = None;
            }
            // If the removal fails, another thread has made it, and a call is on its way.
            if (has_work || retires) && pool.idle.remove(index) {
                if has_work {
                    return Some(self.queue);
                }
                pool.set_member(&mut lock(&pool.members), index, None);
                return None;
            }
            signals.close();
            state.parker.park(token, retire_at);
        }
    }
}

/// Does a queue's oldest work, and then more of the same batch while `goes_on` says so. False if
/// the queue had no work.
///
/// It leaves `signals` open, since a system call for each task would cost more than most tasks do.
pub(super) fn serve(
    pool: &Arc<Pool>,
    state: &ThreadState,
    signals: &SignalGate,
    queue: usize,
    goes_on: impl Fn() -> bool,
) -> bool {
    let Some(work) = pool.queues[queue].next() else {
        return false;
    };
    signals.open();
    match work {
        Work::Report(panic) => state.during_task(|| pool.shared.report(panic)),
        Work::Tasks(first, batch) => {
            let mut next = Some(first);
            while let Some(due) = next {
                match &pool.executor {
                    None => state.during_task(|| pool.run(due, batch.dispatched)),
                    Some(executor) => {
                        if let Some(job) = Job::new(pool, due, batch.dispatched) {
                            pool.contain(|| executor(job));
                        }
                    }
                }
                next = if goes_on() { batch.take() } else { None };
            }
        }
    }
    true
}
