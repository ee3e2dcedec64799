//! Which port a sleep is made on, and when it moves to another.
//!
//! The only way to ask tokio which runtime is current is `Handle::try_current`, which counts a
//! reference on a cache line that all of the runtime's workers share. So there are two rules.
//!
//! **Making.** A sleep is made on the current runtime's port. But once a line of the program has
//! made one in a task of a multi-thread runtime, that line makes its next ones on this thread on the
//! same port, without asking. This is the *guess*. It goes by the line because what usually changes
//! a worker's runtime is a `Handle::enter` around that line. A multi-thread runtime is always running,
//! so a sleep that is left there by mistake still completes. Nobody may be running a current-thread
//! runtime, so one is never guessed.
//!
//! **Moving.** When a sleep needs a new entry, [`relocate`] asks where it is being polled.
//!
//! | it is polled | and |
//! |---|---|
//! | inside the runtime that made it, or by a task of one that it has moved to | stays |
//! | by a task of another runtime | moves to that runtime's port |
//! | by anything else inside a runtime | moves to the engine, since that executor may be blocking the runtime |
//! | outside any runtime | stays, as tokio's do, unless an earlier move left it on a current-thread runtime |
//!
//! No port is opened for a move, because tokio tells only by a panic that a runtime has no timer. With
//! no port to go to, the sleep goes to the engine. It never leaves a clock that has been paused, nor
//! moves to one that could be.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use shardwheel::Timer;
use shardwheel::host::{Deadline, HostedPort, PortKey};
use tokio::runtime::{Handle, Id};
use tokio::task;

use super::host::TokioHost;
use super::probe;
use super::sites::Sites;

/// One thread's hold on a port. Cloning it writes no cache line that another thread uses.
type LocalPort = Rc<CachePadded<Arc<HostedPort>>>;

/// The runtime in which this thread last made a timer.
struct Latest {
    id: Cell<Option<Id>>,
    key: Cell<PortKey>,
    /// The lines that may guess this runtime.
    sites: Sites,
    /// The last task that was found to be in that runtime.
    task: Cell<Option<task::Id>>,
}

thread_local! {
    /// It has no destructor, which makes it faster to reach than the port itself.
    static LATEST: Latest = const {
        Latest {
            id: Cell::new(None),
            key: Cell::new(PortKey::NONE),
            sites: Sites::new(),
            task: Cell::new(None),
        }
    };
    static LATEST_PORT: RefCell<Option<LocalPort>> = const { RefCell::new(None) };
}

impl Latest {
    /// Whether a sleep that is made at `site` belongs on this runtime's port.
    #[inline(always)]
    fn is_likely(&self, site: &Location<'_>) -> bool {
        // Where a clock can be paused, a deadline must be reckoned on the right one from the start.
        if !probe::HAS_TEST_UTIL && self.sites.contains(site) && task::try_id().is_some() {
            return true;
        }
        self.is_current(site)
    }

    /// Asks tokio whether this is still the current runtime.
    #[inline(never)]
    fn is_current(&self, site: &Location<'_>) -> bool {
        let Ok(handle) = Handle::try_current() else {
            return false;
        };
        if self.id.get() != Some(handle.id()) {
            return false;
        }
        let task = task::try_id();
        self.task.set(task);
        if !probe::HAS_TEST_UTIL && task.is_some() && probe::is_multi_thread(&handle) {
            self.sites.insert(site);
        }
        true
    }

    fn change_to(&self, id: Id, port: &HostedPort) {
        self.id.set(Some(id));
        self.key.set(port.key());
        self.sites.clear();
        self.task.set(task::try_id());
    }
}

#[inline(always)]
#[track_caller]
fn likely_key() -> PortKey {
    let site = Location::caller();
    LATEST.with(|latest| {
        if latest.is_likely(site) {
            latest.key.get()
        } else {
            PortKey::NONE
        }
    })
}

/// The deadline of a new sleep of `delay`.
#[inline(always)]
#[track_caller]
pub(crate) fn deadline_after(delay: Duration) -> Deadline {
    match likely_key().deadline_after(delay) {
        Some(deadline) => deadline,
        None => deadline_by_timer(move |timer| Deadline::after(timer, delay)),
    }
}

/// The deadline of a new sleep until `instant`.
#[inline(always)]
#[track_caller]
pub(crate) fn deadline_at(instant: Instant) -> Deadline {
    match likely_key().deadline_at(instant) {
        Some(deadline) => deadline,
        None => deadline_by_timer(move |timer| Deadline::at(timer, instant)),
    }
}

#[cold]
#[inline(never)]
#[track_caller]
fn deadline_by_timer(make: impl FnOnce(&Timer) -> Deadline) -> Deadline {
    with_timer(make)
}

/// Lends `make` the timer for a new sleep. `None` outside a runtime.
#[inline]
#[track_caller]
pub(crate) fn try_with_timer<T>(make: impl FnOnce(&Timer) -> T) -> Option<T> {
    Some(make(likely_port()?.timer()))
}

#[inline]
#[track_caller]
pub(crate) fn with_timer<T>(make: impl FnOnce(&Timer) -> T) -> T {
    let Some(port) = likely_port() else {
        no_runtime()
    };
    make(port.timer())
}

/// The current runtime's timer, which is never a guess.
#[track_caller]
pub(crate) fn timer() -> Timer {
    let Some(port) = current_port() else {
        no_runtime()
    };
    port.timer().clone()
}

#[track_caller]
fn likely_port() -> Option<LocalPort> {
    let site = Location::caller();
    if LATEST.with(|latest| latest.is_likely(site)) {
        if let Some(port) = latest_port() {
            return Some(port);
        }
    }
    current_port()
}

/// The port of the latest runtime, if that is still running.
#[inline]
fn latest_port() -> Option<LocalPort> {
    let port = LATEST_PORT.try_with(|port| port.borrow().clone()).ok()?;
    port.filter(|port| !port.has_stopped())
}

/// The port of the runtime that tokio says is current, which becomes the latest.
#[track_caller]
fn current_port() -> Option<LocalPort> {
    let handle = Handle::try_current().ok()?;
    let id = handle.id();
    if LATEST.with(|latest| latest.id.get() == Some(id)) {
        if let Some(port) = latest_port() {
            return Some(port);
        }
    }
    let port = match super::find(id) {
        Some(port) => port,
        None => super::open(&handle),
    };
    LATEST.with(|latest| latest.change_to(id, &port));
    let port = LocalPort::new(port.into());
    // In a thread-local's destructor there may be nowhere to keep it.
    let _earlier = LATEST_PORT.try_with(|latest| latest.replace(Some(Rc::clone(&port))));
    Some(port)
}

/// The timer that a sleep on `own`'s port should move to, now that it is polled with `waker`.
#[inline]
pub(super) fn relocate(own: &TokioHost, waker: &Waker, has_moved: bool) -> Option<Timer> {
    let is_task = own
        .task_waker
        .is_some_and(|vtable| ptr::eq(vtable, waker.vtable()));
    LATEST.with(|latest| {
        let is_latest = latest.id.get() == Some(own.id);
        // This task has asked already. A moved sleep always asks, since a `LocalSet` can take a task
        // from one runtime to another.
        let task = task::try_id();
        if is_task && is_latest && !has_moved && task.is_some() && latest.task.get() == task {
            return None;
        }
        match Handle::try_current() {
            Ok(current) if current.id() == own.id && (is_task || !has_moved) => {
                if is_latest {
                    latest.task.set(task);
                }
                None
            }
            Ok(current) if current.id() == own.id => destination(own, None),
            Ok(other) => {
                // The sleep may have been made on a wrong guess, so the next one asks again.
                latest.sites.clear();
                let task_runtime = if is_task { Some(other) } else { None };
                destination(own, task_runtime)
            }
            Err(_) if has_moved && !own.is_multi_thread => destination(own, None),
            Err(_) => None,
        }
    })
}

/// Where a sleep goes that is to leave its `own` runtime. `task_runtime` is the runtime of the tokio
/// task that is polling the sleep, if one is. `None` if the sleep must stay after all.
#[cold]
fn destination(own: &TokioHost, task_runtime: Option<Handle>) -> Option<Timer> {
    if own.can_pause && !own.keeps_real_time() {
        return None;
    }
    let port = task_runtime
        .filter(|runtime| !probe::can_pause(runtime))
        .and_then(|runtime| super::find(runtime.id()));
    Some(match port {
        Some(port) => port.timer().clone(),
        None => shardwheel::global().clone(),
    })
}

#[cold]
#[track_caller]
fn no_runtime() -> ! {
    panic!(
        "there is no tokio runtime here: make this timer inside a task or `block_on`, or use the \
         `shardwheel` crate's own, which needs no runtime"
    )
}
