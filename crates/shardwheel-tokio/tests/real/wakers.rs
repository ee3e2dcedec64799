//! Who calls a sleep's waker, and who holds it.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use shardwheel::{Sleep, Timer};
use shardwheel_tokio::time::{self, Duration};

use crate::support::{
    HOUR, bounded, current_thread, eventually, ms, multi_thread, run_until, waker,
};

thread_local!(static IS_IN_CALL: Cell<bool> = const { Cell::new(false) });

fn poll(sleep: &mut Sleep, waker: &Waker) -> bool {
    let mut cx = Context::from_waker(waker);
    Pin::new(sleep).poll(&mut cx).is_ready()
}

/// Schedules, resets, cancels, polls and drops, with deadlines that need the port at once.
fn make_every_call(timer: &Timer) {
    IS_IN_CALL.set(true);
    timer.schedule(Duration::ZERO, || ()).unwrap().cancel();
    timer.schedule(HOUR, || ()).unwrap().reset(Duration::ZERO);
    let mut sleep = timer.sleep(Duration::from_nanos(1));
    poll(&mut sleep, Waker::noop());
    sleep.reset_after(Duration::ZERO);
    drop(sleep);
    IS_IN_CALL.set(false);
}

#[test]
fn no_call_wakes_another_sleep_or_runs_another_closure() {
    const TIMERS: u64 = 200;
    bounded(|| {
        for runtime in [current_thread(), multi_thread(1)] {
            let timer = runtime.block_on(async { shardwheel_tokio::timer() });
            let fired = Arc::new(AtomicUsize::new(0));
            let fired_in_call = Arc::new(AtomicUsize::new(0));
            let on_fire = {
                let (fired, fired_in_call) = (fired.clone(), fired_in_call.clone());
                move || {
                    fired_in_call.fetch_add(IS_IN_CALL.get().into(), SeqCst);
                    fired.fetch_add(1, SeqCst);
                }
            };
            let waker = waker(on_fire.clone());
            let mut sleeps = Vec::new();
            for delay in (0..TIMERS).map(|index| ms(10 + index)) {
                timer.schedule(delay, on_fire.clone()).unwrap();
                let mut sleep = timer.sleep(delay);
                if poll(&mut sleep, &waker) {
                    on_fire();
                }
                sleeps.push(sleep);
            }
            run_until(&runtime, "all have fired", || {
                for _ in 0..100 {
                    make_every_call(&timer);
                }
                runtime.block_on(async { make_every_call(&timer) });
                fired.load(SeqCst) as u64 >= 2 * TIMERS
            });
            assert_eq!(fired_in_call.load(SeqCst), 0);
        }
    });
}

/// Such an executor frees a task when its last waker goes. If it has stopped, wakes are discarded.
#[test]
fn a_sleep_that_has_fired_does_not_keep_a_reference_counted_task_alive() {
    let timers: [fn() -> BoxFuture<'static, ()>; 3] = [
        || time::sleep(ms(50)).boxed(),
        || time::timeout(ms(50), pending::<()>()).map(drop).boxed(),
        || shardwheel::sleep(ms(50)).boxed(),
    ];
    let runtime = multi_thread(1);
    let _entered = runtime.enter();
    for make in timers {
        let task = Arc::new(Mutex::new(make()));
        let held = Arc::clone(&task);
        let waker = waker(move || drop(Arc::clone(&held)));
        let mut cx = Context::from_waker(&waker);
        _ = task.lock().unwrap().as_mut().poll(&mut cx);
        let alive = Arc::downgrade(&task);
        drop((task, waker));
        eventually("the task is freed", || alive.strong_count() == 0);
    }
}
