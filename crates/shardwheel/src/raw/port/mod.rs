//! Ports: shards that an event loop runs, in place of a worker.
//!
//! A port is a set of shards of its own, with the same entries, inboxes and drivers as an engine's.
//! It shares the engine's counts and limit. Its owner runs all of its shards together, so they make
//! one promise between them, and a producer wakes the owner through a [`Waker`].
//!
//! | file | job |
//! |---|---|
//! | this one | what any thread may touch |
//! | `runner` | running the shards, and dropping the port |
//! | `registry` | an engine's ports, and running those that were dropped with tasks pending |

mod registry;
mod runner;

use std::task::Waker;

use crossbeam_utils::CachePadded;

pub(crate) use registry::Adopted;
pub(super) use registry::Registry;
pub(crate) use runner::PortRef;

use super::shard::wakeup::Urgency;
use super::{FiredUpTo, Phase, Shared, WakerKind, contain, discard};
use crate::host::Host;
use crate::sync::{Arc, Gauge, Mutex, Relaxed, RwLock, SeqCst, fence, this_thread};

/// What makes a hosted port's timers fire.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Drive {
    /// One of the runtime's own timers, which rings just after it has read its sockets.
    Alarm,
    /// A task, which a worker of the engine spawns, and which waits for the runtime to read its
    /// sockets. It is for a runtime whose timers cannot serve.
    Task,
    /// A worker of the engine, by the clock alone. It is for ticks finer than the runtime's.
    Engine,
}

/// What the sleeps of a hosted port know of its async runtime.
pub(crate) struct Hosting {
    pub(crate) host: std::sync::Arc<dyn Host>,
    /// The kind of waker that the runtime's tasks have, if their sleeps may be taken over.
    pub(crate) task_waker: Option<WakerKind>,
    pub(crate) drive: Drive,
    /// The time that the alarm is set for, or `u64::MAX`. It is a hint: while the alarm has not
    /// rung, there is no point in asking the runtime whether it has reached a later time.
    pub(crate) alarm_time: CachePadded<Gauge>,
    /// A timeout whose deadline is no later than this has had the time of its extension already.
    pub(crate) extended_up_to: CachePadded<FiredUpTo>,
}

pub(crate) struct PortState {
    /// Absent if the user's own code runs the port.
    pub(super) hosting: Option<Hosting>,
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
    /// The thread that last ran the port or one of its tasks, or that made a plain port.
    owner: Gauge,
    /// Due tasks that wait for the runtime to run them.
    pub(crate) ready: Gauge,
    /// Entries in its wheels, while those are far behind the clock.
    overdue: Gauge,
    /// Armed entries, counted only on a clock that follows a runtime's.
    live: Gauge,
}

impl PortState {
    /// Notes that this thread is running the port or its tasks.
    pub(crate) fn claim_for_this_thread(&self) {
        self.owner.store(this_thread(), Relaxed);
    }

    /// Whether this thread runs the port's loop, and so must never be paused.
    pub(super) fn is_own_loop(&self) -> bool {
        if self.owner.load(Relaxed) == this_thread() {
            return true;
        }
        (self.hosting.as_ref()).is_some_and(|hosting| hosting.host.is_worker())
    }

    /// About how many tasks are due and have not run.
    pub(super) fn backlog(&self) -> u64 {
        self.ready.load(Relaxed) + self.overdue.load(Relaxed)
    }

    /// Wakes whoever runs `shared`, which is this port's set. False if that could not be done.
    pub(super) fn wake(&self, shared: &Shared) -> bool {
        // The timer is armed, so its caller must get its handle whatever the waker does.
        let is_woken = !shared.has_reached(Phase::Dropped)
            && contain(&self.engine, &mut discard, || self.wake_owner()) == Some(true);
        // Pairs with the fence in `abandon`: either that finds the waker free, or this finds the
        // phase. It finds the phase too if the promise that the caller read was the adopter's.
        fence(SeqCst);
        if !shared.has_reached(Phase::Dropped) {
            return is_woken;
        }
        self.forget_waker();
        self.engine.alert(0, Urgency::Now);
        true
    }

    /// False if the owner has registered no waker, or is just replacing it.
    fn wake_owner(&self) -> bool {
        let Ok(slot) = self.waker.try_read() else {
            return false;
        };
        let Some(waker) = &*slot else {
            return false;
        };
        waker.wake_by_ref();
        true
    }

    /// Drops the owner's waker. A producer that is using it just now does so afterwards.
    fn forget_waker(&self) {
        let waker = match self.waker.try_write() {
            Ok(mut slot) => slot.take(),
            Err(_) => None,
        };
        contain(&self.engine, &mut discard, || drop(waker));
    }
}

impl Shared {
    /// Counts entries that are armed or end, on a port whose clock follows a runtime's.
    ///
    /// A paused clock jumps to the next alarm. So when the last timer ends the owner must hear of
    /// it, and clear an alarm that is still set for a cancelled timer.
    #[cold]
    pub(super) fn count_live(&self, change: i64) {
        let Some(port) = self.port() else { return };
        let before = port.live.fetch_add(change as u64, Relaxed);
        if change < 0 && before == change.unsigned_abs() {
            self.alert(0, Urgency::Now);
        }
    }
}
