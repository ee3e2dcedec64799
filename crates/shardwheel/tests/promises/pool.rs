//! Promise 5: in the built-in pool, a slow task holds up only itself.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use shardwheel::Engine;

use crate::support::*;

#[test]
fn by_default_no_pool_thread_starts_until_a_task_is_due() {
    let engine = Engine::new().unwrap();
    let (timer, woken) = (engine.timer(), Counter::new());
    timer.schedule(HOUR, || ()).unwrap();
    let _sleep = armed(timer, ms(5), woken.task());
    woken.wait_for(1);
    assert_eq!(timer.stats().pool_threads, 0);
    round_trip(timer);
    assert!(timer.stats().pool_threads >= 1);
}

#[test]
fn a_least_number_that_the_user_sets_starts_with_the_engine() {
    for least in [0, 1, 3] {
        let started = Counter::new();
        let builder = Engine::builder().shards(1).on_thread_start(started.task());
        let engine = builder.executor_threads(least..=8).build().unwrap();
        assert_eq!(engine.timer().stats().pool_threads, least);
        // Building does not wait for a pool thread's hook.
        started.wait_for(2 + least);
        drop(engine);
        assert_eq!(started.count(), 2 + least);
    }
}

#[test]
fn a_trivial_task_runs_before_the_64_blocked_ones_ahead_of_it_end() {
    let (engine, gate) = (Engine::new().unwrap(), Gate::new());
    let (timer, due) = (engine.timer(), Instant::now() + ms(10));
    for _ in 0..64 {
        timer.schedule_at(due, gate.task()).unwrap();
    }
    let (seen, left) = (Log::new(), gate.left.clone());
    let trivial = seen.record(move || left.count());
    timer.schedule_at(due + ms(1), trivial).unwrap();
    assert_eq!(seen.next(), 0);
    gate.entered.wait_for(64);
    gate.open();
}

#[test]
fn the_pool_grows_behind_tasks_that_block_one_by_one() {
    let engine = Engine::new().unwrap();
    let gates = Vec::from_iter((0..40).map(|_| block_threads(engine.timer(), 1)));
    assert!(engine.timer().stats().pool_threads >= 40);
    gates.iter().for_each(Gate::open);
}

#[test]
fn the_pool_grows_behind_tasks_that_stay_busy_without_blocking() {
    let (engine, stop) = (Engine::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let (started, flag) = (Counter::new(), Arc::clone(&stop));
    let _stop = on_drop(move || flag.store(true, SeqCst));
    for _ in 0..4 {
        let (start, stop) = (started.task(), Arc::clone(&stop));
        let hog = move || {
            start();
            while !stop.load(SeqCst) {}
        };
        engine.timer().schedule(ZERO, hog).unwrap();
    }
    started.wait_for(4);
    round_trip(engine.timer());
}

#[test]
fn the_pool_stops_growing_at_its_most() {
    for (builder, most) in [
        (Engine::builder().executor_threads(0..=3), 3),
        (Engine::builder(), 512),
    ] {
        let engine = builder.build().unwrap();
        let (timer, gate) = (engine.timer(), block_threads(engine.timer(), most));
        for _ in 0..10 {
            timer.schedule(ZERO, gate.task()).unwrap();
        }
        wait_for_backlog(timer, 10);
        assert_eq!(gate.entered.count(), most);
        gate.open();
        gate.left.wait_for(most + 10);
        assert!(timer.stats().pool_threads <= most);
    }
}

#[test]
fn tasks_run_as_the_pool_allows_and_sleeps_never_wait_for_it() {
    for blocked in [1, 2] {
        let engine = Engine::builder().executor_threads(1..=2).build().unwrap();
        let (timer, ran, woken) = (engine.timer(), Counter::new(), Counter::new());
        let gate = block_threads(timer, blocked);
        for delay in (0..1000).map(micros) {
            timer.schedule(delay, ran.task()).unwrap();
        }
        let mut sleep = armed(timer, ms(5), woken.task());
        woken.wait_for(1);
        assert!(poll(&mut sleep).is_ready());
        if blocked == 1 {
            ran.wait_for(1000);
        } else {
            wait_for_backlog(timer, 1000);
            assert_eq!(ran.count(), 0);
        }
        gate.open();
        ran.wait_for(1000);
        wait_for_backlog(timer, 0);
    }
}

#[test]
fn cancelled_tasks_leave_a_blocked_queue_and_the_others_keep_their_order() {
    let (engine, order) = (serial().build().unwrap(), Log::new());
    let (timer, gate) = (engine.timer(), block_threads(engine.timer(), 1));
    wait_for_backlog(timer, 0);
    let queue = |index: usize| {
        let handle = timer.schedule(ZERO, order.record(move || index)).unwrap();
        wait_for_backlog(timer, index + 1);
        handle
    };
    let handles: Vec<_> = (0..6).map(queue).collect();
    assert!(handles.iter().step_by(2).all(|it| it.cancel()));
    wait_for_backlog(timer, 3);
    gate.open();
    round_trip(timer);
    assert_eq!(order.take(), [1, 3, 5]);
}

#[test]
fn the_pool_grows_to_report_a_wakers_panic_behind_a_blocked_task() {
    let (engine, panics) = reporting(Engine::builder());
    let gate = block_threads(engine.timer(), 1);
    let _sleep = armed(engine.timer(), ms(1), || boom("waker"));
    assert_eq!(panics.next(), "waker");
    gate.open();
}

/// Calls `each` on a few cores in turn, and so on their shards.
fn on_each_shard(engine: &Engine, mut each: impl FnMut(&shardwheel::Timer) + Send) {
    for core in core_affinity::get_core_ids().unwrap().into_iter().take(4) {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                core_affinity::set_for_current(core);
                each(engine.timer());
            });
        });
    }
}

#[test]
fn one_free_thread_serves_every_shard_while_the_other_is_blocked() {
    let engine = Engine::builder().executor_threads(2..=2).build().unwrap();
    let (gate, ran, mut count) = (block_threads(engine.timer(), 1), Counter::new(), 0);
    on_each_shard(&engine, |timer| {
        (0..500).for_each(|_| _ = timer.schedule(ms(5), ran.task()).unwrap());
        count += 500;
    });
    ran.wait_for(count);
    gate.open();
}

#[test]
fn a_pool_of_one_thread_keeps_the_order_of_tasks_across_shards() {
    let engine = Engine::builder().executor_threads(1..=1).build().unwrap();
    let (gate, order, mut count) = (block_threads(engine.timer(), 1), Log::new(), 0);
    on_each_shard(&engine, |timer| {
        for _ in 0..3 {
            let index = count;
            timer.schedule(ZERO, order.record(move || index)).unwrap();
            count += 1;
            wait_for_backlog(timer, count);
        }
    });
    gate.open();
    order.wait_for(count);
    assert_eq!(order.take(), Vec::from_iter(0..count));
}
