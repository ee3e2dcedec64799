//! Shutdown: every step, in its order.
//!
//! Draining the inboxes and wheels would miss timers that were re-armed with no message, and tasks
//! already in the executor's queue. So shutdown *sweeps*: it visits every entry of every page and
//! marks it dead. Arming is a transition that fails on a dead entry, so each timer is either
//! refused or found.
//!
//! 1. [`Phase::Closing`] begins. No more tasks start. Each slab is closed to new pages, and its
//!    entries are swept.
//! 2. [`Phase::Swept`] begins. Ids now match nothing. The workers are alerted, and each lets go of
//!    its own entries and ends. Each port goes through both steps too, and its shards are closed.
//! 3. The sleeps that were pending are woken.
//! 4. The executor is closed, so its threads end once their tasks have.
//! 5. The unfired tasks are collected for the report, or dropped. This comes before any waiting,
//!    because a running task may be waiting for something that an unfired closure owns.
//! 6. The threads are waited for.
//! 7. After a grace period, empty pages are freed. Each other page is *orphaned*: whoever frees its
//!    last entry frees it. A page keeps [`Shared`] alive, so a handle may outlive all of this.
//!
//! **Spares against the closing driver.** Spares in a shard's cache keep their pages alive, so
//! someone must release them after shutdown. A caller puts spares in the cache, fences, and reads
//! the phase. The driver reads the phase, fences, and empties the cache. So either the driver finds
//! the spares, or the caller finds the set swept and releases them itself.

use std::time::{Duration, Instant};

use super::alloc::grace::Grace;
use super::entry::{Kind, Ref, Swept, SweptSleep, SweptTask};
use super::shard::wakeup::Urgency;
use super::{Panic, PortRef, Shared, ThreadContext, TimerId, Unfired, contain, context, sleep};
use crate::metrics::Event;
use crate::sync::{Acquire, Arc, IS_LOOM, Release, SeqCst, fence, fence_after_rmw, yield_now};

/// How far shutdown has got.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    /// The set is a port that has lost its owner.
    Dropped = 1,
    /// Shutdown has begun, and entries are being swept.
    Closing = 2,
    /// Every entry is dead.
    Swept = 3,
}

/// An engine's threads, as shutdown needs them.
pub(crate) trait Threads {
    /// Deals with a panic from a waker or a destructor.
    fn report(&mut self, panic: Panic);
    /// Step 4: closes the executor.
    fn close(&mut self);
    /// Step 6: waits for the threads to end.
    fn wait(&mut self);
}

/// Shuts an engine down. If `unfired` is given it gets the tasks that never started, in no order.
/// Otherwise they are dropped.
///
/// # Panics
/// If the engine has been shut down before.
pub(crate) fn shut_down(
    shared: &Arc<Shared>,
    threads: &mut impl Threads,
    mut unfired: Option<&mut Vec<Unfired>>,
) {
    let (swept_sets, pages) = sweep(shared, &mut |panic| threads.report(panic));
    threads.close();
    for swept in swept_sets {
        match &mut unfired {
            Some(unfired) => unfired.extend(swept.tasks()),
            None => swept.discard(&mut |panic| threads.report(panic)),
        }
    }
    threads.wait();
    pages.release();
}

/// Steps 1 to 3: ends every timer of an engine and of its ports, and wakes the sleeps.
pub(crate) fn sweep(
    engine: &Arc<Shared>,
    report: &mut impl FnMut(Panic),
) -> (Vec<SweptTimers>, SweptPages) {
    // No user code runs until the sweep is over, since it might wait for a timer not yet swept.
    let mut swept_sets = vec![SweptTimers::final_sweep(engine)];
    let ports = engine.services().ports.close();
    for port in &ports {
        swept_sets.push(SweptTimers::final_sweep(port.shared()));
    }
    for shard in 0..engine.shard_count() {
        engine.alert(shard, Urgency::Now);
    }
    for port in &ports {
        port.close_shards();
    }
    for swept in &mut swept_sets {
        swept.wake_sleeps(report);
    }
    let sets = swept_sets
        .iter()
        .map(|swept| Arc::clone(&swept.shared))
        .collect();
    (swept_sets, SweptPages(sets))
}

/// Every step, for a port that is not in its engine's registry, and has no pending task.
pub(super) fn close_port(port: &PortRef, report: &mut impl FnMut(Panic)) {
    let mut swept = SweptTimers::final_sweep(port.shared());
    port.close_shards();
    swept.wake_sleeps(report);
    swept.discard(report);
    SweptPages(vec![Arc::clone(port.shared())]).release();
}

/// The timers that a sweep of one set ended. Their payloads are still in their entries, so until
/// those are taken each costs only a pointer.
#[must_use]
pub(crate) struct SweptTimers {
    shared: Arc<Shared>,
    tasks: Vec<Ref<SweptTask>>,
    sleeps: Vec<Ref<SweptSleep>>,
    /// How many tasks the sweep left pending.
    pub(super) kept: usize,
}

impl SweptTimers {
    /// Ends every timer of a set, but for pending tasks of the `kept` kinds.
    ///
    /// # Safety
    /// As for `Slab::sweep`, for each of the set's slabs.
    pub(super) unsafe fn sweep(shared: &Arc<Shared>, kept: &[Kind]) -> Self {
        for shard in &shared.shards {
            shard.fired_up_to.stop();
        }
        let mut context = ThreadContext::enter(shared);
        let mut tasks = Vec::new();
        let mut sleeps = Vec::new();
        let mut kept_count = 0;
        let mut found = |swept| match swept {
            Swept::Nothing | Swept::Waking => {}
            Swept::Kept => kept_count += 1,
            Swept::Running => context.end_task(Event::Cancelled),
            Swept::Task(task) => {
                context.end_task(Event::Cancelled);
                tasks.push(task);
            }
            Swept::Sleep(sleep) => sleeps.push(sleep),
        };
        for shard in &shared.shards {
            // SAFETY: the caller's promise.
            unsafe { shard.slab.sweep(kept, &mut found) };
        }
        Self {
            shared: Arc::clone(shared),
            tasks,
            sleeps,
            kept: kept_count,
        }
    }

    /// Step 1, and the start of step 2: the sweep that keeps nothing. A dropped port may have had
    /// earlier sweeps that kept its tasks.
    fn final_sweep(shared: &Arc<Shared>) -> Self {
        let was_closing = shared.enter_phase(Phase::Closing);
        assert!(!was_closing, "a set shuts down once");
        // SAFETY: a set's pages are orphaned only through the `SweptPages` that is made after this
        // call, and the assertion shows that there is no other such call.
        let swept = unsafe { Self::sweep(shared, &[]) };
        shared.enter_phase(Phase::Swept);
        swept
    }

    /// Step 3: wakes the sleeps that were pending, and drops every waker that the sweep took.
    pub(super) fn wake_sleeps(&mut self, report: &mut impl FnMut(Panic)) {
        for sleep in self.sleeps.drain(..) {
            let is_waiting = !sleep.word().is_expired();
            let (waker, released) = sleep.take();
            self.shared.dispose(released);
            sleep::release_waker(&self.shared, waker, is_waiting, report);
        }
    }

    /// Step 5: the tasks that never started, for the report.
    pub(crate) fn tasks(self) -> impl Iterator<Item = Unfired> {
        let mut context = ThreadContext::enter(&self.shared);
        self.tasks.into_iter().map(move |task| {
            let id = TimerId::new(&task, task.serial(|| context.next_serial()));
            let deadline = self.shared.clock.ticks.instant_of_tick(task.word().tick());
            let (task, released) = task.take();
            self.shared.dispose(released);
            Unfired { id, deadline, task }
        })
    }

    /// Drops the closures one by one, so that a destructor's panic stops nothing.
    pub(super) fn discard(self, report: &mut impl FnMut(Panic)) {
        for task in self.tasks {
            let (closure, released) = task.take();
            self.shared.dispose(released);
            contain(&self.shared, report, || drop(closure));
        }
    }
}

/// The right to free the pages of some sets. It is made only after their final sweep.
#[must_use]
pub(crate) struct SweptPages(Vec<Arc<Shared>>);

/// Step 7.
impl SweptPages {
    /// The grace period waits for any cancel by id that is looking into a page. If one is frozen
    /// there, the waiting is left to a detached thread, so that shutdown is not held up.
    pub(crate) fn release(self) {
        const MAX_WAIT: Duration = Duration::from_millis(50);
        context::forget_stopped();
        let started = Instant::now();
        let released = self.release_after_grace(|| {
            yield_now();
            IS_LOOM || started.elapsed() < MAX_WAIT
        });
        if let Err(pages) = released {
            // If no thread can be started, the pages leak.
            let builder = std::thread::Builder::new().name("shardwheel-free".to_owned());
            let _ = builder.spawn(|| {
                pages.release_after_grace(|| {
                    std::thread::sleep(MAX_WAIT);
                    true
                })
            });
        }
    }

    /// Orphans each set's pages after a grace period. It calls `pause` while it waits, and if that
    /// returns false, it gives back the sets that are left.
    fn release_after_grace(mut self, pause: impl Fn() -> bool) -> Result<(), Self> {
        while let Some(shared) = self.0.last() {
            let epoch = shared.collector.register();
            let grace = Grace::start(&epoch);
            while !grace.is_over(&epoch) {
                if !pause() {
                    return Err(self);
                }
            }
            for shard in &shared.shards {
                // SAFETY: this follows the last sweep and a grace period, and ids stop at `Swept`.
                unsafe { shard.slab.orphan() };
            }
            self.0.pop();
        }
        Ok(())
    }
}

impl Shared {
    /// Whether shutdown has got as far as `phase`.
    ///
    /// Pairs with `enter_phase`: a worker that finds the engine swept finds every entry dead.
    /// Loom cannot see this pair, because its read-modify-writes always happen in program order.
    #[inline]
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Acquire) >= phase as u32
    }

    /// Advances to `phase`. True if the set had reached it before. This is a read-modify-write,
    /// because an alert that follows needs one: see `fence_after_rmw`.
    /// Loom cannot see its ordering: see `has_reached`.
    pub(super) fn enter_phase(&self, phase: Phase) -> bool {
        self.phase.fetch_max(phase as u32, Release) >= phase as u32
    }

    /// Call this after putting spares in a cache that was empty. Whoever puts more on top need do
    /// nothing, since a cache is always emptied to the bottom.
    #[cold]
    pub(super) fn announce_spares(&self, shard: usize) {
        fence_after_rmw();
        if self.has_reached(Phase::Swept) {
            self.release_spares(shard);
        } else {
            self.request_maintenance(shard);
        }
    }

    /// Empties a shard's cache, as its driver closes. The module's docs argue the race.
    pub(super) fn release_spares_at_close(&self, shard: usize) {
        assert!(self.has_reached(Phase::Swept));
        fence(SeqCst);
        self.release_spares(shard);
    }

    fn release_spares(&self, shard: usize) {
        let shard = &self.shards[shard];
        let mut spares = Vec::new();
        while shard.cache.take(&shard.slab, &mut spares) {
            for spare in spares.drain(..) {
                self.dispose(spare.release());
            }
        }
    }
}
