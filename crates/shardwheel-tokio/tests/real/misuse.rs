//! A misuse panics at once, with a message that names the fix.

use std::panic::{AssertUnwindSafe, catch_unwind};

use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{self, DelayQueue, Duration, Instant};
use tokio::runtime::Builder;

use crate::support::{HOUR, bounded, current_thread, ms};

/// Every call that needs a runtime.
const CALLS: [fn(); 9] = [
    || drop(time::sleep(HOUR)),
    || drop(time::sleep_until(Instant::now())),
    || drop(time::timeout(HOUR, async {})),
    || drop(time::timeout_at(Instant::now(), async {})),
    || drop(time::interval(HOUR)),
    || drop(shardwheel_tokio::timer()),
    || drop(TimeoutStream::new(()).idle(HOUR)),
    || drop(TimeoutStream::new(()).read_timeout(HOUR)),
    || drop(TimeoutStream::new(()).write_timeout(HOUR)),
];

#[track_caller]
fn assert_panics_with(words: &str, call: impl FnOnce()) {
    let panic = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref().copied()).unwrap();
    assert!(message.contains(words), "{message}");
}

#[test]
fn outside_a_runtime() {
    // Having used one does not excuse a thread.
    current_thread().block_on(async { CALLS.map(|call| call()) });
    for call in CALLS {
        assert_panics_with("no tokio runtime here: make this timer inside a task", call);
    }
}

#[test]
fn in_a_runtime_with_no_time_driver() {
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = builder.build().unwrap();
        let _entered = runtime.enter();
        for call in CALLS {
            assert_panics_with("Call `enable_time` on the runtime builder", call);
        }
    }
    // Other runtimes are unharmed.
    let runtime = current_thread();
    bounded(move || runtime.block_on(async { time::sleep(ms(1)).await }));
}

/// Where tokio cannot pause, a task's sleep is made on the runtime that its thread used last.
#[test]
fn a_task_with_no_time_driver_never_waits_for_an_idle_runtime() {
    bounded(|| {
        let (idle, timerless) = (current_thread(), Builder::new_current_thread().build());
        idle.block_on(async { time::sleep(ms(1)).await });
        let timerless = timerless.unwrap();
        let task = timerless.spawn(async { time::sleep(ms(5)).await });
        if let Err(error) = timerless.block_on(task) {
            assert!(error.to_string().contains("enable_time"), "{error}");
        }
    });
}

#[test]
fn a_zero_period() {
    assert_panics_with("non-zero", || drop(time::interval(Duration::ZERO)));
}

#[test]
fn a_stale_key() {
    let mut queue = DelayQueue::new();
    let stale = queue.insert("first", HOUR);
    queue.remove(&stale);
    let live = queue.insert("second", HOUR);

    assert!(queue.try_remove(&stale).is_none());
    assert_panics_with("invalid key", || _ = queue.remove(&stale));
    assert_panics_with("invalid key", || _ = queue.deadline(&stale));
    assert_panics_with("invalid key", || queue.reset(&stale, HOUR));
    assert_eq!(queue.remove(&live).into_inner(), "second");
}
