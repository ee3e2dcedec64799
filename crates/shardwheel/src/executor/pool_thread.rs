//! A pool thread.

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
pub(super) struct ThreadSlot {
    pub(super) parker: Parker,
    /// The queue that it has been called to, plus one.
    call: AtomicUsize,
    /// Rises at each task's start and end, so it is odd during a task.
    pub(super) task_seq: Gauge,
}

impl ThreadSlot {
    /// Wakes the thread for `queue`. The caller has just taken it out of the idle set.
    pub(super) fn call(&self, queue: usize) {
        // Loom misorders a plain store that races with a swap.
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
    /// Its slot.
    pub(crate) index: usize,
    /// The queue that it serves at present.
    pub(super) queue: usize,
}

impl PoolThread {
    /// Works until the pool closes or this thread retires.
    pub(crate) fn run(mut self, signals: &SignalGate) {
        let (pool, slot) = (&self.pool, self.pool.slots.ensure(self.index));
        if let Some(Some(member)) = lock(&pool.roster).get_mut(self.index) {
            member.cpu_clock = CpuClock::of_this_thread();
        }
        // In the child of a task that has forked, the other tasks are the parent's.
        let may_work = || self.index < pool.limit() && !pool.shared.is_forked();
        while !pool.is_closed() {
            let served = serve(pool, slot, signals, self.queue, may_work);
            if pool.shared.is_forked() {
                return;
            }
            let next = if may_work() {
                (pool.swap_queue(self.queue)).or(served.then_some(self.queue))
            } else {
                None
            };
            match next.or_else(|| self.wait(slot, signals)) {
                Some(next) => self.queue = next,
                None => break,
            }
        }
        signals.close();
    }

    /// Idles until there is a queue to serve. `None` if this thread is to end.
    fn wait(&self, slot: &ThreadSlot, signals: &SignalGate) -> Option<usize> {
        let (pool, index) = (&self.pool, self.index);
        let mut retire_at = (index >= *pool.threads.start()).then(|| Instant::now() + KEEP_ALIVE);
        pool.idle.insert(index);
        loop {
            let token = slot.parker.prepare_park();
            fence(SeqCst);
            if pool.is_closed() {
                return None;
            }
            if let Some(queue) = slot.call.swap(0, Acquire).checked_sub(1) {
                return Some(queue);
            }
            let has_work = index < pool.limit() && pool.ready.first(0..pool.queues.len()).is_some();
            let retires = retire_at.take_if(|at| *at <= Instant::now()).is_some();
            // If another thread has taken it out of the set, a call is on its way.
            if (has_work || retires) && pool.idle.remove(index) {
                if !has_work {
                    pool.set_member(&mut lock(&pool.roster), index, None);
                }
                return has_work.then_some(self.queue);
            }
            signals.close();
            slot.parker.park(token, retire_at);
        }
    }
}

/// Does a queue's oldest work, and then more of the same batch while `goes_on`. False if it had none.
///
/// It leaves `signals` open, since a system call for each task would cost more than most tasks do.
pub(super) fn serve(
    pool: &Arc<Pool>,
    slot: &ThreadSlot,
    signals: &SignalGate,
    queue: usize,
    goes_on: impl Fn() -> bool,
) -> bool {
    let Some(work) = pool.queues[queue].next() else {
        return false;
    };
    signals.open();
    match work {
        Work::Report(panic) => slot.during_task(|| pool.shared.report(panic)),
        Work::Tasks(first, batch) => {
            let mut next = Some(first);
            while let Some(due) = next {
                match &pool.executor {
                    None => slot.during_task(|| pool.run(due, batch.dispatched)),
                    Some(executor) => {
                        let job = Job::new(pool, due, batch.dispatched);
                        pool.contain(|| job.into_iter().for_each(&**executor));
                    }
                }
                next = goes_on().then(|| batch.take()).flatten();
            }
        }
    }
    true
}
