//! The global engine's statistics cover a runtime's closures.

use std::sync::mpsc;
use std::time::Duration;

use crate::in_turn;
use crate::support::{HOUR, multi_thread, run_until};

#[test]
fn the_backlog_counts_closures_that_are_due_and_waiting() {
    in_turn(|| {
        let runtime = multi_thread(2);
        let timer = runtime.block_on(async { shardwheel_tokio::timer() });
        let backlog = || timer.stats().pool_backlog;
        let (release, released) = mpsc::channel::<()>();
        let slow = timer.schedule(Duration::ZERO, move || _ = released.recv());
        let slow = slow.unwrap();
        run_until(&runtime, "the slow one has begun", || slow.is_expired());

        timer.schedule(HOUR, || ()).unwrap();
        for _ in 0..100 {
            timer.schedule(Duration::ZERO, || ()).unwrap();
        }
        run_until(&runtime, "all wait", || backlog() == 100);
        drop(release);
        run_until(&runtime, "none waits", || backlog() == 0);
    });
}

#[test]
fn closures_that_end_with_their_runtime_count_as_cancelled() {
    in_turn(|| {
        let runtime = multi_thread(1);
        let timer = runtime.block_on(async { shardwheel_tokio::timer() });
        let before = timer.stats();
        for _ in 0..10 {
            timer.schedule(HOUR, || ()).unwrap();
        }
        drop(runtime);
        assert!(timer.schedule(HOUR, || ()).is_err());
        let after = timer.stats();
        assert_eq!(after.cancelled - before.cancelled, 10);
        assert_eq!(after.rejected - before.rejected, 1);
        assert_eq!(after.fired, before.fired);
    });
}
