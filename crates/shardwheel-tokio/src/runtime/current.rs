//! Finds the current runtime's port, and opens it on first use.
//!
//! The only way to ask tokio which runtime is current is `Handle::try_current`, which counts a
//! reference. That is cheap while one thread does it, but the workers of a multi-thread runtime
//! would all write the same cache line. A worker serves one runtime for life, so it remembers the
//! answer. Any other thread may enter several runtimes in turn, and asks every time.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::runtime::{Handle, Id};

use super::Runtime;

/// One thread's hold on a runtime. Cloning it writes nothing that another thread does.
pub(super) type RuntimeRef = Rc<Arc<Runtime>>;

/// A thread that makes fewer timers than this is not worth a task to find out if it is a worker.
const FIRST_PROBE: u64 = 64;

/// Every runtime that has a port. A thread takes this lock once for each runtime that it uses.
static ALL: Mutex<Vec<Arc<Runtime>>> = Mutex::new(Vec::new());

thread_local! {
    /// The multi-thread runtime that this thread is known to be a worker of.
    static WORKER_OF: OnceCell<RuntimeRef> = const { OnceCell::new() };
    /// The runtimes that this thread has used.
    static USED: RefCell<Vec<RuntimeRef>> = const { RefCell::new(Vec::new()) };
    /// How often this thread has asked tokio, and been given a multi-thread runtime.
    static LOOKUPS: Cell<u64> = const { Cell::new(0) };
}

/// The runtime that this thread is a worker of, or else the current one.
#[inline(always)]
#[track_caller]
pub(super) fn get() -> RuntimeRef {
    match WORKER_OF.try_with(|runtime| runtime.get().cloned()) {
        Ok(Some(runtime)) => runtime,
        _ => look_up(),
    }
}

/// The runtime that tokio says is current.
#[track_caller]
pub(super) fn look_up() -> RuntimeRef {
    let Ok(handle) = Handle::try_current() else {
        no_runtime()
    };
    let Some(runtime) = find(handle.id()) else {
        return Rc::new(open(&handle));
    };
    // A test may pause a runtime that it has nested in a worker, so tests always ask.
    if runtime.is_multi_thread && !cfg!(feature = "test-util") {
        probe_for_worker(&handle);
    }
    runtime
}

/// Whether there is a current runtime, with a port that it is still driving.
pub(super) fn has_port() -> bool {
    Handle::try_current().is_ok_and(|handle| find(handle.id()).is_some())
}

#[inline]
fn find(id: Id) -> Option<RuntimeRef> {
    let used = USED.try_with(|used| used.borrow().iter().find(|it| it.is(id)).cloned());
    used.ok().flatten().or_else(|| find_in_all(id))
}

#[cold]
fn find_in_all(id: Id) -> Option<RuntimeRef> {
    let runtime = Rc::new(all().iter().find(|it| it.is(id)).cloned()?);
    // In a thread-local's destructor there may be nowhere to remember it.
    _ = USED.try_with(|used| {
        let mut used = used.borrow_mut();
        used.retain(|other| !other.driver.has_stopped());
        used.push(Rc::clone(&runtime));
    });
    Some(runtime)
}

#[cold]
#[track_caller]
fn open(handle: &Handle) -> Arc<Runtime> {
    // This panics if the runtime has no time driver, so it is done without the lock.
    let new = Arc::new(Runtime::new(handle));
    let mut all = all();
    if let Some(earlier) = all.iter().find(|it| it.is(new.id)) {
        return Arc::clone(earlier);
    }
    all.retain(|other| !other.driver.has_stopped());
    all.push(Arc::clone(&new));
    drop(all);
    new.driver.start(handle);
    new
}

#[cold]
#[track_caller]
fn no_runtime() -> ! {
    panic!(
        "there is no tokio runtime here: make this timer inside a task or `block_on`, or use the \
         `shardwheel` crate's own, which needs no runtime"
    )
}

/// Now and then, spawns a task that marks the thread that runs it as a worker.
///
/// tokio does not say whether a thread is a worker, but a spawned task can only run on one, and a
/// worker usually runs next what it has just spawned. The gaps double, since this thread may be no
/// worker at all.
fn probe_for_worker(handle: &Handle) {
    let lookups = LOOKUPS.get() + 1;
    LOOKUPS.set(lookups);
    if lookups >= FIRST_PROBE && lookups.is_power_of_two() {
        handle.spawn(async {
            WORKER_OF.with(|worker_of| _ = worker_of.set(look_up()));
        });
    }
}

fn all() -> MutexGuard<'static, Vec<Arc<Runtime>>> {
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(all(test, not(feature = "test-util")))]
mod tests {
    use std::time::Duration;

    use tokio::runtime::Builder;
    use tokio::task::yield_now;

    use super::*;

    /// Makes enough timers for several probes, and says whether this thread has been marked.
    async fn is_marked_after_many_timers() -> bool {
        for _ in 0..4 * FIRST_PROBE {
            drop(crate::time::sleep(Duration::from_secs(1)));
            yield_now().await;
        }
        WORKER_OF.with(|runtime| runtime.get().is_some())
    }

    #[test]
    fn only_a_worker_stops_asking_for_its_runtime() {
        let mut multi = Builder::new_multi_thread();
        let multi = multi.worker_threads(1).enable_time().build().unwrap();
        let on_worker = multi.spawn(is_marked_after_many_timers());
        assert!(multi.block_on(on_worker).unwrap());

        assert!(!multi.block_on(is_marked_after_many_timers()));
        let handle = multi.handle().clone();
        let on_blocking_thread =
            multi.spawn_blocking(move || handle.block_on(is_marked_after_many_timers()));
        assert!(!multi.block_on(on_blocking_thread).unwrap());

        let single = Builder::new_current_thread().enable_time().build().unwrap();
        let on_this_thread = single.spawn(is_marked_after_many_timers());
        assert!(!single.block_on(on_this_thread).unwrap());
    }

    #[test]
    fn runtimes_that_have_shut_down_are_forgotten() {
        for _ in 0..10 {
            let runtime = Builder::new_current_thread().enable_time().build().unwrap();
            runtime.block_on(async { drop((crate::timer(), crate::timer())) });
        }
        assert_eq!(USED.with(|used| used.borrow().len()), 1);
    }
}
