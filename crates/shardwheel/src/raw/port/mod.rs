//! Ports: shards that an event loop runs, in place of a worker.
//!
//! A port is a set of shards of its own, with the same entries, inboxes and drivers as an engine's.
//! It shares the engine's counts and limit. Its owner runs all of its shards in turn, so they make
//! one promise between them, and a producer wakes the owner through a [`Waker`].
//!
//! | file | job |
//! |---|---|
//! | this one | what any thread may touch |
//! | `runner` | running the shards, and dropping the port |
//! | `registry` | an engine's ports, and running those that were dropped with tasks pending |

mod registry;
mod runner;

use std::ptr;
use std::task::{RawWakerVTable, Waker};

use crossbeam_utils::CachePadded;

pub(crate) use registry::Adopted;
pub(super) use registry::Registry;
pub(crate) use runner::PortRef;

use super::shard::wakeup::Urgency;
use super::{Phase, Shared, contain, discard};
use crate::sync::{Arc, Gauge, Mutex, Relaxed, RwLock, SeqCst, fence};

/// What a port asks of the async runtime that hosts it, from inside a caller's call.
pub(crate) trait Runtime: Send + Sync {
    /// Whether this thread is one of the runtime's.
    fn is_current(&self) -> bool;
    /// The port of the runtime that is polling with `waker`, if that is another.
    fn other(&self, waker: &Waker) -> Option<Arc<Shared>>;
    /// Whether the futures that this task polls can still make progress.
    fn has_budget(&self) -> bool;
}

/// What sets one port apart from another.
#[derive(Default)]
pub(crate) struct Traits {
    /// Absent if the user's own code runs the port.
    pub(crate) runtime: Option<Box<dyn Runtime>>,
    /// The vtable of the runtime's task wakers, whose dropped sleeps may be kept for a take-over.
    pub(crate) task_waker: Option<&'static RawWakerVTable>,
    /// A worker runs it between its runtime's ticks, when the sockets may not have been read.
    pub(crate) has_fine_ticks: bool,
}

pub(crate) struct PortState {
    pub(crate) traits: Traits,
    pub(super) engine: Arc<Shared>,
    /// Its name in a `TimerId`.
    pub(super) number: u32,
    /// Nobody ever waits for this lock: both sides only try it. Producers that fail need not wake
    /// the owner, who is awake if it is writing. An owner that fails comes back in a moment.
    waker: RwLock<Option<Waker>>,
    /// Absent once the port is closed. The owner finds the lock free, but for shutdown.
    shards: CachePadded<Mutex<Option<runner::Shards>>>,
    /// How many threads have used it. They are dealt out among its shards.
    pub(super) threads: Gauge,
    /// The thread that last ran it.
    owner: Gauge,
    /// Due tasks that wait for the runtime to run them.
    pub(crate) ready: Gauge,
    /// Entries in its wheels, while those are far behind the clock.
    overdue: Gauge,
    /// Pending timers, counted only on a clock that follows a runtime's.
    live: Gauge,
}

fn this_thread() -> u64 {
    // It is no part of any protocol, so loom need not see it.
    std::thread_local!(static PLACE: u8 = const { 0 });
    PLACE.with(|place| ptr::from_ref(place).addr() as u64)
}

impl PortState {
    #[inline]
    pub(crate) fn is_hosted(&self) -> bool {
        self.traits.runtime.is_some()
    }

    pub(super) fn is_own_loop(&self) -> bool {
        let runtime = self.traits.runtime.as_ref();
        runtime.map_or_else(
            || self.owner.load(Relaxed) == this_thread(),
            |it| it.is_current(),
        )
    }

    /// About how many tasks are due and have not run.
    pub(super) fn backlog(&self) -> u64 {
        self.ready.load(Relaxed) + self.overdue.load(Relaxed)
    }

    /// Rouses whoever runs `shared`, which is this port's set. False if that could not be done.
    pub(super) fn wake(&self, shared: &Shared) -> bool {
        let wake = || {
            let waker = self.waker.try_read();
            waker.is_ok_and(|waker| waker.as_ref().map(Waker::wake_by_ref).is_some())
        };
        // The timer is armed, so its caller must get its handle whatever the waker does.
        let is_woken = !shared.has_reached(Phase::Dropped)
            && contain(&self.engine, &mut discard, wake) == Some(true);
        // Pairs with the fence in `abandon`: either that finds the waker free, or this finds the
        // phase. It finds it too if the park that the caller has just read is the adopter's.
        fence(SeqCst);
        if !shared.has_reached(Phase::Dropped) {
            return is_woken;
        }
        self.forget_waker();
        self.engine.alert(0, Urgency::Now);
        true
    }

    /// Drops the owner's waker. A producer that is using it just now does so afterwards.
    fn forget_waker(&self) {
        let waker = self.waker.try_write().ok().and_then(|mut it| it.take());
        contain(&self.engine, &mut discard, || drop(waker));
    }
}

impl Shared {
    /// Counts timers that begin or end, on a port whose clock follows a runtime's.
    ///
    /// A paused clock jumps to the next alarm, so when the last timer ends the owner must hear of
    /// it, and clear an alarm that is set for one that was cancelled.
    #[cold]
    pub(super) fn count_live(&self, change: i64) {
        let Some(port) = self.port() else { return };
        let before = port.live.fetch_add(change as u64, Relaxed);
        if change < 0 && before == change.unsigned_abs() {
            self.alert(0, Urgency::Now);
        }
    }
}
