//! Ties timers to a tokio runtime.
//!
//! Each runtime gets one [`HostedPort`], on first use. This file finds the current runtime's, and
//! `host` runs it.
//!
//! The only way to ask tokio which runtime is current is `Handle::try_current`, which counts a
//! reference on a cache line that all its workers share. So a task's timers are *made* on the port
//! that this thread used last, and the question waits until one has to be armed. It is then asked
//! once for the task's whole run of timers, and a sleep that is on the wrong port moves.

mod host;
mod probe;

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Waker;

use crossbeam_utils::CachePadded;
use shardwheel::{HostedPort, Timer};
use tokio::runtime::{Handle, Id};
use tokio::task;

use host::Link;

/// What this crate keeps for one tokio runtime.
struct RuntimePort {
    link: Arc<Link>,
    port: HostedPort,
    /// The thread that opened the port, for as long as that lives.
    opener: Weak<()>,
}

/// One thread's hold on a runtime. Cloning it writes no line that another thread uses.
type RuntimeRef = Rc<CachePadded<Arc<RuntimePort>>>;

/// Every runtime that has a port. A thread takes this lock once for each runtime that it uses.
static ALL: Mutex<Vec<Arc<RuntimePort>>> = Mutex::new(Vec::new());

thread_local! {
    /// The runtimes that this thread has used, the latest last.
    static USED: RefCell<Vec<RuntimeRef>> = const { RefCell::new(Vec::new()) };
    /// The last task to ask, the address in its waker, and the runtime that it was found to be in.
    static ASKED: Cell<Option<(task::Id, usize, Id)>> = const { Cell::new(None) };
    /// A runtime that was found to have no time driver.
    static TIMERLESS: Cell<Option<Id>> = const { Cell::new(None) };
    static THIS_THREAD: Arc<()> = Arc::default();
}

fn local(runtime: Arc<RuntimePort>) -> RuntimeRef {
    Rc::new(runtime.into())
}

#[inline]
fn latest() -> Option<RuntimeRef> {
    let latest = USED.try_with(|used| used.borrow().last().cloned());
    latest.ok()?.filter(|it| !it.port.has_stopped())
}

/// The runtime for a new sleep. `None` outside one.
#[track_caller]
fn likely() -> Option<RuntimeRef> {
    // Where clocks can differ, a deadline must be reckoned on the right one from the start.
    let may_guess = !probe::CAN_PAUSE && task::try_id().is_some();
    match may_guess.then(latest).flatten() {
        None => current(),
        guess => guess,
    }
}

#[inline]
#[track_caller]
pub(crate) fn try_with_timer<T>(make: impl FnOnce(&Timer) -> T) -> Option<T> {
    Some(make(likely()?.port.timer()))
}

#[inline]
#[track_caller]
pub(crate) fn with_timer<T>(make: impl FnOnce(&Timer) -> T) -> T {
    let Some(runtime) = likely() else {
        no_runtime()
    };
    make(runtime.port.timer())
}

#[track_caller]
pub(crate) fn timer() -> Timer {
    let Some(runtime) = current() else {
        no_runtime()
    };
    runtime.port.timer().clone()
}

/// The timer of the runtime that is polling with `waker`, unless that is `own`'s.
fn other_than(own: &Arc<Link>, waker: &Waker) -> Option<Timer> {
    let answer = |runtime| task::try_id().map(|task| (task, waker.data().addr(), runtime));
    if answer(own.id).is_some_and(|it| ASKED.get() == Some(it)) {
        return None;
    }
    let handle = Handle::try_current().ok()?;
    let id = handle.id();
    let runtime = match find(id) {
        None if own.has_lost_threads(&handle) => return None,
        None => try_open(&handle),
        found => found,
    };
    let Some(runtime) = runtime else {
        // Its runtime may have been only a guess, and one that nobody is running.
        return (!probe::CAN_PAUSE).then(|| shardwheel::global().clone());
    };
    ASKED.set(answer(id));
    let is_other = !Arc::ptr_eq(&runtime.link, own) && !runtime.port.has_stopped();
    is_other.then(|| runtime.port.timer().clone())
}

/// The runtime that tokio says is current.
#[track_caller]
fn current() -> Option<RuntimeRef> {
    let handle = Handle::try_current().ok()?;
    match find(handle.id()) {
        None => Some(open(&handle)),
        found => found,
    }
}

/// Finds a runtime that has a port, and makes it the latest.
fn find(id: Id) -> Option<RuntimeRef> {
    // An id may be used again once its runtime has shut down.
    let is_it = |it: &RuntimePort| it.link.id == id && !it.port.has_stopped();
    latest().filter(|it| is_it(it)).or_else(|| {
        let used = USED.try_with(|used| used.borrow().iter().find(|it| is_it(it)).cloned());
        let in_all = || all().iter().find(|it| is_it(it)).cloned().map(local);
        used.ok().flatten().or_else(in_all).map(remember)
    })
}

#[cold]
fn remember(runtime: RuntimeRef) -> RuntimeRef {
    ASKED.set(None);
    // In a thread-local's destructor there may be nowhere to remember it.
    _ = USED.try_with(|used| {
        let mut all = used.take();
        all.retain(|it| !Rc::ptr_eq(it, &runtime) && !it.port.has_stopped());
        all.push(Rc::clone(&runtime));
        used.replace(all)
    });
    runtime
}

/// `None` if the runtime has no time driver, which tokio tells only by a panic.
#[cold]
fn try_open(handle: &Handle) -> Option<RuntimeRef> {
    (TIMERLESS.get() != Some(handle.id())).then_some(())?;
    let opened = catch_unwind(AssertUnwindSafe(|| open(handle)));
    opened
        .inspect_err(|_| TIMERLESS.set(Some(handle.id())))
        .ok()
}

/// Panics, with tokio's advice, if the runtime has no time driver.
#[cold]
#[track_caller]
fn open(handle: &Handle) -> RuntimeRef {
    let (link, port) = host::open(handle);
    let opener = THIS_THREAD.try_with(Arc::downgrade).unwrap_or_default();
    let new = Arc::new(RuntimePort { link, port, opener });

    // An idle runtime that can be paused has no alarm to tell of its end, and its port would keep
    // its descriptors open. Asking wakes a runtime, so those of other live threads are left alone.
    let is_ours =
        |it: &&Arc<RuntimePort>| it.opener.ptr_eq(&new.opener) || it.opener.strong_count() == 0;
    let ours = Vec::from_iter(all().iter().filter(is_ours).cloned());
    for ended in ours
        .iter()
        .filter(|it| !it.port.has_stopped() && it.link.has_ended_unseen())
    {
        ended.port.stop();
    }

    let mut all = all();
    let (running, _stopped): (Vec<_>, Vec<_>) =
        all.drain(..).partition(|it| !it.port.has_stopped());
    *all = running;
    let earlier = all.iter().find(|it| it.link.id == new.link.id).cloned();
    all.extend(earlier.is_none().then(|| Arc::clone(&new)));
    drop(all);
    remember(local(earlier.unwrap_or(new)))
}

#[cold]
#[track_caller]
fn no_runtime() -> ! {
    panic!(
        "there is no tokio runtime here: make this timer inside a task or `block_on`, or use the \
         `shardwheel` crate's own, which needs no runtime"
    )
}

fn all() -> MutexGuard<'static, Vec<Arc<RuntimePort>>> {
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn runtimes_that_have_shut_down_are_forgotten() {
        for _ in 0..10 {
            let runtime = Builder::new_current_thread().enable_time().build().unwrap();
            runtime.block_on(async { drop((crate::timer(), crate::timer())) });
        }
        assert_eq!(USED.with(|used| used.borrow().len()), 1);
    }
}
