//! Timers that are full, have shut down, or discard the map's task.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shardwheel::Engine;

use crate::support::*;

#[test]
fn values_leave_with_no_further_call_once_a_full_timer_has_room() {
    let mut engine = Engine::builder().max_pending(1).build_manual().unwrap();
    let timer = engine.timer();
    let blocker = timer.schedule(HOUR, || ()).unwrap();
    let (map, expired) = map_on(&timer);
    for key in 0..100 {
        map.insert(key, (), ms(100));
    }
    map.insert(100, (), ms(2_000));
    engine.advance(ms(1_000));
    assert!(expired.try_recv().is_err());
    assert_eq!((map.get(&0), map.get(&100)), (None, Some(())));

    blocker.cancel();
    engine.advance(ms(11));
    assert_eq!(expired.try_iter().count(), 100);
    engine.advance(ms(989));
    assert_eq!(expired.try_recv(), Ok((100, ())));
}

#[test]
fn a_full_engine_on_the_real_clock_is_offered_the_task_again() {
    let engine = Engine::builder().max_pending(1).build().unwrap();
    let timer = engine.timer();
    let blocker = timer.schedule(HOUR, || ()).unwrap();
    let (map, expired) = map_on(timer);
    map.insert(1, (), ms(1));
    eventually(|| timer.stats().rejected >= 3);
    blocker.cancel();
    assert_eq!(expired.recv_timeout(PATIENCE), Ok((1, ())));
}

#[test]
fn a_map_that_is_dropped_while_the_timer_is_full_leaves_no_sleep() {
    let engine = Engine::builder().max_pending(0).build_manual().unwrap();
    let timer = engine.timer();
    let (map, _) = map_on(&timer);
    map.insert(1, (), HOUR);
    assert_eq!(timer.stats().sleeps_pending, 1);
    drop(map);
    assert_eq!(timer.stats().sleeps_pending, 0);
}

#[test]
fn after_a_shutdown_lookups_are_right_and_drain_has_every_value() {
    for max_pending in [0, 10] {
        let engine = Engine::builder().max_pending(max_pending).build().unwrap();
        let (map, expired) = map_on(engine.timer());
        map.insert(1, "before", HOUR);
        drop(engine);
        map.insert(2, "old", ms(1));
        eventually(|| map.get(&2).is_none());
        assert_eq!(map.insert(2, "new", HOUR), None);
        assert_eq!(map.get_and_renew(&1, HOUR), Some("before"));
        assert_eq!(sorted(map.drain()), [(1, "before"), (2, "new"), (2, "old")]);
        assert!(expired.try_recv().is_err());
    }
}

#[test]
fn a_task_that_the_executor_discards_is_replaced_by_the_next_insertion() {
    static HAS_DISCARDED: AtomicBool = AtomicBool::new(false);
    let executor = |job: shardwheel::Job| {
        if HAS_DISCARDED.load(Relaxed) {
            job.run();
        } else {
            drop(job);
            HAS_DISCARDED.store(true, Relaxed);
        }
    };
    let engine = Engine::builder()
        .shards(1)
        .executor(executor)
        .build()
        .unwrap();
    let (map, expired) = map_on(engine.timer());
    for key in 0..1_000 {
        map.insert(key, (), HOUR);
    }
    map.renew(&0, ms(1));
    eventually(|| HAS_DISCARDED.load(Relaxed));
    map.insert(u64::MAX, (), 2 * HOUR);
    assert_eq!(expired.recv_timeout(PATIENCE), Ok((0, ())));
}

#[test]
fn a_closure_may_shut_the_timer_down() {
    let engine = manual();
    let timer = engine.timer();
    let (map, _) = map_on(&timer);
    map.insert(1, "kept", HOUR);
    assert_eq!(map.update(&1, |_| drop(engine.shutdown())), Some(()));
    assert_eq!(timer.stats().panicked, 0);
    assert_eq!(map.drain(), [(1, "kept")]);
}
