//! Ports: shards that an event loop runs, in place of a worker.
//!
//! A port is a set of shards of its own, with the same entries, inboxes and drivers as an engine's.
//! It shares the engine's counts and limit. Its owner runs all of its shards together, so they make
//! one promise between them, and a caller wakes the owner through a [`Waker`].
//!
//! A *hosted* port is one that an async runtime runs (see `host`). The user's own loop runs a
//! *plain* port.
//!
//! **Waking the owner against the port's drop.** A caller uses the owner's waker, fences, and reads
//! the phase. The owner sets the phase, fences, and tries to drop the waker. If the caller's fence
//! is first, the owner finds the waker's lock free. Otherwise the caller finds the port dropped,
//! drops the waker itself, and alerts the worker that adopts the port.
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

pub(crate) use registry::AdoptedPorts;
pub(super) use registry::Registry;
pub(crate) use runner::PortRef;

use super::shard::wakeup::Urgency;
use super::{FiredUpTo, Phase, Shared, WakerKind, contain, discard};
use crate::host::Host;
use crate::sync::{Arc, Gauge, Mutex, Relaxed, RwLock, SeqCst, fence, this_thread};

/// What makes a hosted port's timers fire.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Drive {
    /// One of the runtime's own timers, which fires just after the runtime has read its sockets.
    Alarm,
    /// An async task, which a worker of the engine spawns, and which waits for the runtime to read
    /// its sockets. This is for a runtime whose own timers cannot be used.
    Task,
    /// A worker of the engine, by the clock alone. It is for ticks finer than the runtime's.
    Engine,
}

/// What the sleeps of a hosted port know of its async runtime.
pub(crate) struct Hosting {
    pub(crate) host: std::sync::Arc<dyn Host>,
    /// The kind of waker that the runtime's async tasks have, if their sleeps may be taken over.
    pub(crate) task_waker: Option<WakerKind>,
    pub(crate) drive: Drive,
    /// The time that the alarm is set for, or `u64::MAX`. It is a hint: until the alarm has fired,
    /// there is no point in asking the runtime whether it has reached a later time.
    pub(crate) alarm_time: CachePadded<Gauge>,
    /// A timeout whose deadline is no later than this has had the time of its extension already.
    pub(crate) extended_up_to: CachePadded<FiredUpTo>,
}

/// What a port's set has, and an engine's set does not.
pub(crate) struct PortState {
    /// Absent if the user's own code runs the port.
    pub(super) hosting: Option<Hosting>,
    pub(super) engine: Arc<Shared>,
    /// The port's number in its engine's registry, by which a `TimerId` names the port.
    pub(super) number: u32,
    /// The owner's waker. Both sides only try this lock, so nobody ever waits for it. If a caller
    /// fails, the owner is writing, and so is awake already. If the owner fails, it tries again in
    /// a moment.
    waker: RwLock<Option<Waker>>,
    /// The drivers, which are absent once the port has closed. Only shutdown ever contends with the
    /// owner for this lock.
    shards: CachePadded<Mutex<Option<runner::Shards>>>,
    /// How many threads have used the port. Each takes the next shard, round robin.
    pub(super) threads: Gauge,
    /// The thread that last ran the port or one of its tasks, or that made a plain port.
    owner: Gauge,
    /// Due tasks that wait for the runtime to run them.
    pub(crate) ready: Gauge,
    /// How many entries the wheels hold, while they are far behind the clock. Otherwise zero.
    overdue: Gauge,
    /// Armed entries, counted only on a clock that follows a runtime's.
    armed: Gauge,
}

impl PortState {
    /// Notes that this thread is running the port or its tasks.
    pub(crate) fn claim_for_this_thread(&self) {
        self.owner.store(this_thread(), Relaxed);
    }

    /// Whether this thread runs the port's loop. Back-pressure must not pause such a thread, since
    /// no other could clear the backlog.
    pub(super) fn is_own_loop(&self) -> bool {
        if self.owner.load(Relaxed) == this_thread() {
            return true;
        }
        match &self.hosting {
            Some(hosting) => hosting.host.is_worker(),
            None => false,
        }
    }

    /// About how many tasks are due and have not run.
    pub(super) fn backlog(&self) -> u64 {
        self.ready.load(Relaxed) + self.overdue.load(Relaxed)
    }

    /// Wakes whoever runs `shared`, which is this port's set. False if that could not be done.
    pub(super) fn wake(&self, shared: &Shared) -> bool {
        // The timer is armed, so its caller must get its handle whatever the waker does.
        let is_woken = !shared.has_reached(Phase::Dropped)
            && contain(&self.engine, &mut discard, || self.wake_owner()).unwrap_or(false);
        // Pairs with the fence in `abandon`: see the module's docs. If the promise that the caller
        // read was made by the adopting worker, the phase is visible here too.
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

    /// Drops the owner's waker. If a caller is using the waker just now, that caller drops it
    /// afterwards.
    fn forget_waker(&self) {
        let waker = match self.waker.try_write() {
            Ok(mut slot) => slot.take(),
            Err(_) => None,
        };
        contain(&self.engine, &mut discard, || drop(waker));
    }
}

impl Shared {
    /// Adds `change` to the count of armed entries, on a port whose clock follows a runtime's.
    ///
    /// A paused clock jumps to the next alarm. So when the last timer ends, the owner must be
    /// alerted, to clear an alarm that is still set for a cancelled timer.
    #[cold]
    pub(super) fn count_armed(&self, change: i64) {
        let Some(port) = self.port() else { return };
        let before = port.armed.fetch_add(change as u64, Relaxed);
        if change < 0 && before == change.unsigned_abs() {
            self.alert(0, Urgency::Now);
        }
    }
}
