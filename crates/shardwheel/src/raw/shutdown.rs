//! Shutdown: every step, in its order.
//!
//! Draining the inboxes and wheels would miss timers that were re-armed with no message, and tasks
//! already in the executor's queue. So shutdown *sweeps*: it visits every entry of every page and
//! marks it dead. Arming is a transition that fails on a dead entry, so each timer is either
//! refused or found.
//!
//! 1. [`Phase::Closing`] begins. Each slab is closed to new pages, and its entries are swept.
//! 2. [`Phase::Swept`] begins. Ids now match nothing. The workers and the ports are alerted, and
//!    each lets go of its own entries. A worker then ends.
//! 3. The sleeps that were pending are woken.
//! 4. The executor is closed, so its threads end once their tasks have.
//! 5. The unfired tasks are collected for the report, or dropped. This comes before any waiting,
//!    because a running task may be waiting for something that an unfired closure owns.
//! 6. The threads are waited for.
//! 7. After a grace period, empty pages are freed. Each other page is *orphaned*: whoever frees its
//!    last entry frees it. A page keeps [`Shared`] alive, so a handle may outlive all of this.

use std::time::{Duration, Instant};

use super::alloc::grace::Grace;
use super::entry::{Closure, Ref, Swept, SweptTask};
use super::send::Keeper;
use super::shard::Shard;
use super::{Panic, Shared, ThreadContext, TimerId, contain, context, sleep};
use crate::clock::Tick;
use crate::metrics::Event;
use crate::sync::{Acquire, Arc, MODEL, Release, SeqCst, fence, fence_after_rmw, yield_now};

/// How far shutdown has got.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    /// It has begun.
    Closing = 1,
    /// Every entry is dead.
    Swept = 2,
}

/// An engine's threads, as shutdown needs them.
pub(crate) trait Threads {
    /// Deals with a panic from a waker or a destructor.
    fn report(&mut self, panic: Panic);
    /// Step 4.
    fn close(&mut self);
    /// Step 6.
    fn wait(&mut self);
}

/// Shuts an engine down. If `unfired` is given it gets the tasks that never started, in no order.
/// Otherwise they are dropped.
///
/// # Panics
/// If the engine has been shut down before.
pub(crate) fn shut_down<T>(
    shared: &Arc<Shared>,
    threads: &mut impl Threads,
    unfired: Option<impl FnMut(Leftover) -> T>,
) -> Vec<T> {
    let (tasks, pages) = sweep(shared, &mut |panic| threads.report(panic));
    threads.close();
    let unfired = match unfired {
        Some(convert) => tasks.collect(convert),
        None => {
            tasks.discard(&mut |panic| threads.report(panic));
            Vec::new()
        }
    };
    threads.wait();
    pages.release();
    unfired
}

/// Steps 1 to 3.
pub(crate) fn sweep(
    shared: &Arc<Shared>,
    report: &mut impl FnMut(Panic),
) -> (SweptTasks, SweptPages) {
    assert!(!shared.enter(Phase::Closing), "an engine shuts down once");
    let mut context = ThreadContext::enter(shared);
    // No user code runs until the sweep is over, since it might wait for a timer not yet swept.
    let (mut tasks, mut sleeps) = (Vec::new(), Vec::new());
    let mut found = |swept| match swept {
        Swept::Nothing => {}
        Swept::Running => context.end_task(Event::Cancelled),
        Swept::Waking => context.count(Event::SleepCancelled),
        Swept::Task(task) => {
            context.end_task(Event::Cancelled);
            tasks.push(task);
        }
        Swept::Sleep(sleep) => {
            let is_waiting = !sleep.word().is_expired();
            context.count_many(Event::SleepCancelled, is_waiting.into());
            sleeps.push(sleep);
        }
    };
    for shard in &shared.shards {
        // SAFETY: pages are orphaned only through the token returned below, which is made once.
        unsafe { shard.slab.sweep(&mut found) };
    }
    drop(context);

    shared.enter(Phase::Swept);
    let workers = (0..shared.shards.len()).map(Keeper::Worker);
    for keeper in workers.chain(shared.ports.all().map(Keeper::Port)) {
        contain(shared, report, || shared.alert_now(keeper));
    }

    for sleep in sleeps {
        let is_waiting = !sleep.word().is_expired();
        let (waker, released) = sleep.take();
        shared.dispose(released);
        sleep::release_waker(shared, waker, is_waiting, report);
    }
    let (shared, pages) = (Arc::clone(shared), SweptPages(Arc::clone(shared)));
    (SweptTasks { shared, tasks }, pages)
}

/// The tasks that a sweep cancelled. Their closures are still in their entries, so until step 5
/// each costs only a pointer.
#[must_use]
pub(crate) struct SweptTasks {
    shared: Arc<Shared>,
    tasks: Vec<Ref<SweptTask>>,
}

/// A task that never started.
pub(crate) struct Leftover {
    pub(crate) id: TimerId,
    pub(crate) tick: Tick,
    pub(crate) closure: Closure,
}

/// Step 5.
impl SweptTasks {
    pub(crate) fn collect<T>(self, convert: impl FnMut(Leftover) -> T) -> Vec<T> {
        let mut context = ThreadContext::enter(&self.shared);
        let take = |task: Ref<SweptTask>| {
            let id = TimerId::new(&task, task.serial(|| context.next_serial()));
            let tick = task.word().tick();
            let (closure, released) = task.take();
            self.shared.dispose(released);
            Leftover { id, tick, closure }
        };
        self.tasks.into_iter().map(take).map(convert).collect()
    }

    /// Drops the closures one by one, so that a destructor's panic stops nothing.
    fn discard(self, report: &mut impl FnMut(Panic)) {
        for task in self.tasks {
            let (closure, released) = task.take();
            self.shared.dispose(released);
            contain(&self.shared, report, || drop(closure));
        }
    }
}

/// The right to free an engine's pages, which only its one sweep gives.
#[must_use]
pub(crate) struct SweptPages(Arc<Shared>);

/// Step 7.
impl SweptPages {
    /// The grace period waits for any cancel by id that is looking into a page. If one is frozen
    /// there, the waiting is left to a detached thread, so that shutdown is not held up.
    pub(crate) fn release(self) {
        const PATIENCE: Duration = Duration::from_millis(50);
        context::forget_stopped();
        let started = Instant::now();
        let released = self.release_after_grace(|| {
            yield_now();
            MODEL || started.elapsed() < PATIENCE
        });
        if let Err(pages) = released {
            // If there is no thread to be had, the pages leak.
            let _ = std::thread::Builder::new().spawn(|| {
                pages.release_after_grace(|| {
                    std::thread::sleep(PATIENCE);
                    true
                })
            });
        }
    }

    /// Gives up if `pause` returns false before the grace period is over.
    fn release_after_grace(self, pause: impl Fn() -> bool) -> Result<(), Self> {
        let epoch = self.0.collector.register();
        let grace = Grace::start(&epoch);
        while !grace.is_over(&epoch) {
            if !pause() {
                return Err(self);
            }
        }
        for shard in &self.0.shards {
            // SAFETY: this follows the one sweep and a grace period, and ids now stop at `Swept`.
            unsafe { shard.slab.orphan() };
        }
        Ok(())
    }
}

impl Shared {
    /// Pairs with `enter`: a worker that finds the engine swept finds every entry dead.
    /// Loom cannot see this pair, because its read-modify-writes always happen in program order.
    #[inline]
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Acquire) >= phase as u32
    }

    /// True if it had been reached before. A read-modify-write, so that an alert may follow.
    /// Loom cannot see its ordering: see `has_reached`.
    fn enter(&self, phase: Phase) -> bool {
        self.phase.fetch_max(phase as u32, Release) >= phase as u32
    }

    // Spares in a shard's cache keep their pages, so someone must release them after shutdown.
    // A thread that is putting some there may race with the worker's last look. Each fences between
    // its two steps, so either the worker finds the spares, or the thread finds the engine swept.

    /// Follows putting spares in a cache that was empty. Whoever puts more on top need do nothing,
    /// since a cache is always emptied to the bottom.
    #[cold]
    pub(super) fn announce_spares(&self, shard: &Shard) {
        fence_after_rmw();
        if self.has_reached(Phase::Swept) {
            self.release_spares(shard);
        } else {
            shard.wakeup.request_maintenance();
        }
    }

    /// The worker's last look at its shard's cache.
    pub(super) fn release_spares_at_close(&self, shard: &Shard) {
        assert!(self.has_reached(Phase::Swept));
        fence(SeqCst);
        self.release_spares(shard);
    }

    fn release_spares(&self, shard: &Shard) {
        let mut spares = Vec::new();
        while shard.cache.take(&shard.slab, &mut spares) {
            spares.drain(..).for_each(|it| self.dispose(it.release()));
        }
    }
}
