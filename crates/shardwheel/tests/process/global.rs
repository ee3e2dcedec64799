//! The process's shared engine, and the free functions that use it.

use std::future::pending;
use std::time::Instant;

use futures::executor::block_on;
use shardwheel::{Engine, global, set_global};

use crate::support::*;

#[test]
fn threads_that_race_to_first_use_share_one_engine() {
    isolated(|| {
        in_parallel(8, |_| round_trip(global()));
        assert_eq!(counts(global()), [8, 8, 0]);
    });
}

#[test]
fn an_engine_set_before_first_use_is_the_global_one() {
    isolated(|| {
        set_global(serial().max_pending(2).build().unwrap()).unwrap();
        assert!(set_global(Engine::new().unwrap()).is_err());
        fill(global(), 2);
        let threads = Log::new();
        let mut sleep = shardwheel::sleep(HOUR);
        assert!(poll_with(&mut sleep, &waker(threads.record(thread_name))).is_pending());
        sleep.reset_after(ms(1));
        assert_eq!(threads.next(), "shardwheel-w0");
    });
}

#[test]
fn an_engine_set_too_late_comes_back_still_running() {
    isolated(|| {
        drop(shardwheel::sleep(HOUR));
        let error = set_global(Engine::new().unwrap()).unwrap_err();
        assert_mentions(&error, &["already set", "`set_global`"]);
        round_trip(error.into_engine().timer());
        round_trip(global());
        assert_eq!(counts(global()), [1, 1, 0]);
    });
}

#[test]
fn the_free_functions_need_no_runtime_and_are_never_early() {
    isolated(|| {
        block_on(async {
            let (start, never) = (Instant::now(), pending::<()>);
            let reached = |millis| start.elapsed() >= ms(millis);
            shardwheel::sleep(ms(5)).await;
            assert!(reached(5));
            shardwheel::sleep_until(start + ms(10)).await;
            assert!(reached(10));
            assert!(shardwheel::timeout(ms(5), never()).await.is_err() && reached(15));
            assert!(
                shardwheel::timeout_at(start + ms(20), never())
                    .await
                    .is_err()
                    && reached(20)
            );
            let mut interval = shardwheel::interval(ms(5));
            assert!(interval.tick().await + ms(5) == interval.tick().await && reached(25));
            let first = shardwheel::interval_at(start + ms(30), HOUR).tick().await;
            assert!(first == start + ms(30) && reached(30));
        });
    });
}

#[test]
fn the_process_exits_though_the_global_engine_is_busy() {
    isolated(|| {
        let far = global().schedule(HOUR, || ()).unwrap();
        let (started, due) = (Counter::new(), Instant::now() + HOUR);
        let start = started.task();
        let endless = move || {
            start();
            pass(due);
        };
        global().schedule(ZERO, endless).unwrap();
        started.wait_for(1);
        assert!(far.is_pending());
    });
}

#[test]
fn a_sleep_whose_engine_is_dropped_goes_on_waiting_on_the_global_one() {
    isolated(|| {
        let (engine, waiter) = (Engine::new().unwrap(), Waiter::new());
        let mut sleep = engine.timer().sleep(HOUR);
        assert!(waiter.poll(&mut sleep).is_pending());
        drop(engine);
        assert!(waiter.wakes.count() == 1 && waiter.poll(&mut sleep).is_pending());
        assert_eq!(global().stats().sleeps_pending, 1);
        let deadline = Instant::now() + ms(5);
        sleep.reset(deadline);
        on_thread(|| block_on(sleep));
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn a_sleep_of_a_stopped_engine_goes_on_waiting_in_another_engines_task() {
    isolated(|| {
        let (stopped, other) = (Engine::new().unwrap(), Engine::new().unwrap());
        let (sleep, finished) = (stopped.timer().sleep(ms(50)), Log::new());
        drop(stopped);
        let ending = on_drop(finished.record(std::thread::panicking));
        let task = move || drop((ending, block_on(sleep)));
        other.timer().schedule(ZERO, task).unwrap();
        assert!(!finished.next());
    });
}

#[test]
fn a_queue_whose_engine_is_dropped_keeps_its_deadlines() {
    isolated(|| {
        // Its ticks are not the global engine's.
        let engine = Engine::builder().tick(HOUR).build().unwrap();
        let (mut queue, waiter) = (shardwheel::DelayQueue::new(engine.timer()), Waiter::new());
        queue.insert((), ms(1));
        drop(engine);
        let mut next = std::future::poll_fn(|cx| queue.poll_expired(cx));
        assert!(waiter.poll(&mut next).is_pending());
        block_on(shardwheel::sleep(ms(5)));
        assert!(waiter.poll(&mut next).is_pending());
    });
}

#[test]
fn a_loop_of_zero_sleeps_yields_and_asks_to_be_polled_again() {
    isolated(|| {
        let (waiter, mut sleeps) = (
            Waiter::new(),
            Box::pin(async {
                for _ in 0..10_000 {
                    shardwheel::sleep(ZERO).await;
                }
            }),
        );
        assert!(waiter.poll(&mut sleeps).is_pending());
        assert_eq!(waiter.wakes.count(), 1);
        on_thread(|| block_on(sleeps));
    });
}

/// The first limit passes while the timeout is not armed, so no timer is late.
#[cfg(feature = "hdrhistogram")]
#[test]
fn an_idle_timeout_on_tokio_that_is_touched_long_after_it_was_made_records_no_false_lateness() {
    isolated(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.enable_time().build().unwrap().block_on(async {
            let timer = shardwheel_tokio::timer();
            let mut idle = timer.idle_timeout(ms(10));
            tokio::time::sleep(ms(500)).await;
            let touched = Instant::now();
            idle.touch();
            idle.await;
            let recorded = std::time::Duration::from_nanos(timer.lateness().dispatch.max());
            assert!(recorded <= 2 * touched.elapsed(), "{recorded:?}");
        });
    });
}
