//! What tokio has no call for, found out from how it behaves. No answer comes from a panic.

use std::future::poll_fn;
use std::panic::catch_unwind;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Poll, RawWakerVTable, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, Id, RuntimeFlavor};
use tokio::task::coop::{self, unconstrained};
use tokio::task::{self, LocalSet};
use tokio::time::{Instant, Sleep, sleep_until};

/// The resolution of tokio's timer.
pub(super) const TICK: Duration = Duration::from_millis(1);

/// Whether tokio has its `test-util` feature, which any crate in the build may have turned on.
///
/// The glob import hides the outer `pause` only if tokio has one, which is a function of no size.
#[allow(
    unused,
    non_upper_case_globals,
    reason = "one of the two is always hidden"
)]
pub(crate) const HAS_TEST_UTIL: bool = {
    const pause: u8 = 0;
    {
        use tokio::time::*;
        size_of_val(&pause) == 0
    }
};

/// Whether the runtime has tokio's usual timer, with one wheel for all of its workers. Without
/// `tokio_unstable` there is no other.
#[cfg(not(tokio_unstable))]
pub(super) fn has_shared_wheel(_: &Handle) -> bool {
    true
}

/// Whether the runtime has tokio's usual timer, with one wheel for all of its workers. If in doubt,
/// false.
///
/// The other timer, from `enable_alt_timer`, has a wheel for each worker. Its sleeps wait for the one
/// worker that has them, and a reset of one can panic, so none of them can be a port's alarm.
#[cfg(tokio_unstable)]
pub(super) fn has_shared_wheel(handle: &Handle) -> bool {
    /// Workers that take longer than this to run a task may be waiting for this very thread.
    const MAX_WAIT: Duration = Duration::from_millis(200);

    /// Only the `Debug` of a registered sleep tells the two timers apart. Registering one on the other
    /// timer is sure not to panic only on a worker that has not begun to shut down.
    fn ask_on_worker() -> bool {
        let mut probe = pin!(sleep_until(Instant::now()));
        probe.as_mut().reset(Instant::now());
        format!("{probe:?}").contains("Traditional")
    }

    if !is_multi_thread(handle) {
        return true;
    }
    let (sender, answer) = mpsc::channel();
    let task = handle.spawn(async move { sender.send(ask_on_worker()) });
    let metrics = handle.metrics();
    let this_thread = Some(std::thread::current().id());
    if (0..metrics.num_workers()).any(|worker| metrics.worker_thread_id(worker) == this_thread) {
        // The task may be queued behind this one. But shutdown would have cancelled it at once.
        let has_shut_down = task.is_finished() && answer.try_recv().is_err();
        return !has_shut_down && ask_on_worker();
    }
    answer.recv_timeout(MAX_WAIT).unwrap_or(false)
}

/// The start of the last tick that the current runtime's wheel has reached, or else the present.
///
/// A port's ticks count from there. If they do not line up with tokio's, the only harm is that each
/// deadline is rounded up twice.
pub(super) fn last_tick() -> Instant {
    const TRIES: usize = 4;
    let mut probe = pin!(sleep_until(Instant::now()));
    let mut is_reached = |deadline| has_reached(probe.as_mut(), deadline);
    for _ in 0..TRIES {
        let Some(tick) = search(&mut is_reached) else {
            break;
        };
        // A busy runtime may move on during a search, which then ends between two ticks.
        if !is_reached(tick + Duration::from_nanos(1)) {
            return tick;
        }
    }
    Instant::now()
}

/// Goes back from now, ever further, to an instant that `is_reached`, and then bisects.
fn search(mut is_reached: impl FnMut(Instant) -> bool) -> Option<Instant> {
    let now = Instant::now();
    let mut reached = now;
    let mut unreached = now + Duration::from_nanos(1);
    while !is_reached(reached) {
        unreached = reached;
        reached = reached.checked_sub((now - reached).checked_add(TICK)?)?;
    }
    loop {
        let middle = reached + (unreached - reached) / 2;
        if middle == reached {
            return Some(reached);
        }
        if is_reached(middle) {
            reached = middle;
        } else {
            unreached = middle;
        }
    }
}

/// Whether the wheel of `probe`'s runtime has reached `deadline`.
///
/// A reset registers a sleep, which elapses at once only if the wheel has reached its deadline.
/// Unlike a poll, a reset does not panic after the runtime's shutdown.
pub(super) fn has_reached(mut probe: Pin<&mut Sleep>, deadline: Instant) -> bool {
    probe.as_mut().reset(deadline);
    probe.is_elapsed()
}

/// tokio can pause only a current-thread runtime's clock.
pub(super) fn can_pause(handle: &Handle) -> bool {
    HAS_TEST_UTIL && !is_multi_thread(handle)
}

pub(super) fn is_multi_thread(handle: &Handle) -> bool {
    handle.runtime_flavor() != RuntimeFlavor::CurrentThread
}

/// Whether this thread is in the scheduler of the runtime `id`, which cannot shut down meanwhile.
///
/// Threads of the blocking pool, and those in `Handle::block_on`, have the runtime's handle too.
pub(super) fn is_worker_of(id: Id) -> bool {
    let is_current = Handle::try_current().is_ok_and(|current| current.id() == id);
    // The budget comes first. The scheduler has none while it wakes the tasks that have yielded, and
    // a yield just then would panic.
    is_current && budget_is_limited() && yields_are_deferred()
}

/// A scheduler holds back the wake of a task that yields. Anywhere else the wake comes at once.
fn yields_are_deferred() -> bool {
    struct FlagWaker(AtomicBool);

    impl Wake for FlagWaker {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let woken = Arc::new(FlagWaker(AtomicBool::new(false)));
    let waker = Waker::from(Arc::clone(&woken));
    let _ = pin!(task::yield_now()).poll(&mut Context::from_waker(&waker));
    !woken.0.load(Relaxed)
}

/// Whether this is async code: tokio sets no budget for blocking code. To find out, this spends all of
/// the budget, if that can be done, and then restores it.
fn budget_is_limited() -> bool {
    if !coop::has_budget_remaining() {
        return true;
    }
    let mut cx = Context::from_waker(Waker::noop());
    // Dropping this puts the budget back to what it was.
    let _restore = coop::poll_proceed(&mut cx);
    // tokio keeps a budget in one byte.
    for _ in 0..u8::MAX {
        if !coop::has_budget_remaining() {
            return true;
        }
        if let Poll::Ready(spent) = coop::poll_proceed(&mut cx) {
            spent.made_progress();
        }
    }
    false
}

/// The vtable of the wakers of tokio's tasks. A port that goes without it is only slower.
pub(super) fn task_waker() -> Option<&'static RawWakerVTable> {
    static FOUND: OnceLock<&RawWakerVTable> = OnceLock::new();
    if let Some(vtable) = FOUND.get() {
        return Some(vtable);
    }
    // A `LocalSet` panics once its thread-local has been destroyed, and tokio gives no way to ask. That
    // can only be in another thread-local's destructor, where a panic that escaped would abort.
    let vtable = catch_unwind(run_a_task).ok()??;
    Some(FOUND.get_or_init(|| vtable))
}

/// Runs a task on the spot, and gives its waker's vtable.
fn run_a_task() -> Option<&'static RawWakerVTable> {
    let tasks = LocalSet::new();
    // This is what may panic, so it comes before there is a task to clean up.
    drop(tasks.enter());
    let (sender, vtable) = mpsc::channel();
    tasks.spawn_local(poll_fn(move |cx| {
        Poll::Ready(sender.send(cx.waker().vtable()))
    }));
    let _ = pin!(unconstrained(tasks)).poll(&mut Context::from_waker(Waker::noop()));
    vtable.try_recv().ok()
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn a_search_finds_the_last_instant_that_is_reached() {
        let last = Instant::now() - Duration::from_nanos(7_654_321);
        assert_eq!(search(|instant| instant <= last), Some(last));
    }

    #[test]
    fn a_search_that_nothing_satisfies_ends() {
        assert_eq!(search(|_| false), None);
    }

    #[test]
    fn only_a_task_of_a_multi_thread_runtime_is_on_its_worker() {
        let runtime = Builder::new_multi_thread().build().unwrap();
        let id = runtime.handle().id();
        runtime.block_on(async move {
            assert!(!is_worker_of(id));
            assert!(tokio::spawn(async move { is_worker_of(id) }).await.unwrap());
            assert!(
                !task::spawn_blocking(move || is_worker_of(id))
                    .await
                    .unwrap()
            );
        });
    }

    #[test]
    fn only_the_thread_that_drives_a_current_thread_runtime_is_its_worker() {
        let runtime = Builder::new_current_thread().build().unwrap();
        let id = runtime.handle().id();
        assert!(runtime.block_on(async { is_worker_of(id) }));
        assert!(!runtime.handle().block_on(async { is_worker_of(id) }));
    }

    #[test]
    fn asking_about_the_budget_spends_none_of_it() {
        let runtime = Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            for _ in 0..1000 {
                assert!(budget_is_limited() && coop::has_budget_remaining());
            }
        });
    }
}
