//! Shutdown, as far as entries go.
//!
//! Draining the inboxes and wheels would miss entries that were re-armed quietly or already
//! dispatched. So shutdown visits every entry of every page and marks it dead. Arming is always a
//! transition that fails on a dead entry, so each timer is either refused or found.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::closure::Closure;
use super::id::{TimerId, name};
use super::panic::Panic;
use super::sleep;
use crate::raw::ThreadContext;
use crate::raw::{Event, Grace, Phase, Shared};
use crate::raw::{Kind, Swept};
use crate::sync::{Arc, MODEL, yield_now};

/// A task that never started.
pub(crate) struct Leftover {
    pub(crate) id: TimerId,
    pub(crate) tick: u64,
    pub(crate) task: Closure,
}

/// The right to free an engine's pages, which only its one sweep gives.
#[must_use]
pub(crate) struct SweptPages(Arc<Shared>);

/// Ends every timer, tells the workers to stop, and wakes the sleeps. Tasks come back by deadline.
///
/// # Panics
/// If the engine has been swept before.
pub(crate) fn sweep(
    shared: &Arc<Shared>,
    report: &mut impl FnMut(Panic),
) -> (Vec<Leftover>, SweptPages) {
    assert!(!shared.enter(Phase::Closing), "an engine shuts down once");
    let (mut tasks, mut wakers) = (Vec::new(), Vec::new());
    let mut visit = |entry: crate::raw::EntryRef| match entry.state.sweep() {
        Swept::Nothing => {}
        Swept::Running => ThreadContext::enter(shared).end_task(Event::Cancelled),
        // SAFETY: the sweep gave us `BUSY`, and the payload of this kind.
        Swept::Taken(kind, word) => unsafe {
            let payload = entry.payload.get();
            if kind == Kind::Waker {
                wakers.push((payload.unpack::<Waker>(), word.is_pending()));
            } else {
                let task = Closure::new(kind, payload);
                tasks.push(Leftover {
                    id: name(&entry),
                    tick: word.tick(),
                    task,
                });
                ThreadContext::enter(shared).end_task(Event::Cancelled);
            }
            let rest = entry.state.end_sweep();
            shared.settle(entry, rest);
        },
    };
    for shard in &shared.shards {
        // SAFETY: pages are orphaned only through the token returned below.
        unsafe { shard.slab.sweep(&mut visit) };
    }
    shared.enter(Phase::Swept);
    shared.shards.iter().for_each(|shard| shard.wakeup.alert(0));
    for (waker, waiting) in wakers {
        sleep::release(shared, waker, waiting, report);
    }
    tasks.sort_by_key(|task| task.tick);
    (tasks, SweptPages(Arc::clone(shared)))
}

/// Frees the empty pages, and leaves the others to their last handles.
///
/// That must wait for any cancel by id that is looking into a page. If one is frozen there, the
/// waiting is left to a thread of its own, so that shutdown is not held up.
pub(crate) fn release_pages(pages: SweptPages) {
    const PATIENCE: Duration = Duration::from_millis(50);
    crate::raw::forget();
    let started = Instant::now();
    let released = pages.release(|| {
        yield_now();
        MODEL || started.elapsed() < PATIENCE
    });
    if let Err(pages) = released {
        // If there is no thread to be had, the pages leak.
        let _ = std::thread::Builder::new().spawn(|| {
            pages.release(|| {
                std::thread::sleep(PATIENCE);
                true
            })
        });
    }
}

impl SweptPages {
    /// Releases the pages after a grace period, unless `pause` gives up waiting for that.
    fn release(self, pause: impl Fn() -> bool) -> Result<(), Self> {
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
