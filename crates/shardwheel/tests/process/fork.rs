//! A child of `fork` inherits an engine's memory and none of its threads.

use std::task::Poll;

use shardwheel::{Engine, Repeat, ScheduleErrorKind, Sleep, Timer};

use crate::support::*;

/// Fills this thread's cache of entries, and lets the engine's threads come to rest.
fn warm(timer: &Timer) {
    drop([(); 8].map(|()| timer.schedule(HOUR, || ()).unwrap().cancel_on_drop()));
    round_trip(timer);
    falls_quiet(|| wakeups(timer));
}

#[track_caller]
fn assert_stranded(sleep: &mut Sleep, waiter: &Waiter) {
    match sleep.poll_elapsed(&mut waiter.context()) {
        Poll::Ready(Err(error)) => assert_mentions(error, &["fork"]),
        other => panic!("the sleep gave {other:?}"),
    }
}

#[test]
fn an_inherited_engine_refuses_tasks_and_sleeps_and_says_why() {
    isolated(|| {
        let engine = Engine::builder().max_pending(100).build().unwrap();
        for timer in [engine.timer(), shardwheel::global()] {
            warm(timer);
            let far = timer.schedule(HOUR, || ()).unwrap();
            forked(|| {
                let refused = |_| {
                    let error = timer.schedule(ZERO, || ()).unwrap_err();
                    assert_eq!(error.kind(), ScheduleErrorKind::ShutDown);
                    assert_mentions(error, &["fork", "new engine"]);
                    let plan = Repeat::fixed_rate(ms(1));
                    assert!(timer.repeat(plan, forever(|| ())).is_err());
                    assert_stranded(&mut timer.sleep(ms(1)), &Waiter::new());
                };
                assert!(!far.reset(ZERO) && far.cancel());
                drop(far.cancel_on_drop());
                refused(0);
                in_parallel(1, refused);
            });
            round_trip(timer);
            assert_eq!(timer.pending(), 1);
        }
    });
}

#[test]
fn a_sleep_armed_before_the_fork_reports_it_and_does_not_hang() {
    isolated(|| {
        let (engine, waiter) = (Engine::new().unwrap(), Waiter::new());
        let mut sleeps = [(); 3].map(|()| engine.timer().sleep(HOUR));
        assert!(sleeps.iter_mut().all(|it| waiter.poll(it).is_pending()));
        warm(engine.timer());
        forked(|| {
            let [reset, moved, untouched] = &mut sleeps;
            reset.reset_after(ms(1));
            assert_stranded(reset, &waiter);
            assert_stranded(moved, &Waiter::new());
            assert_stranded(untouched, &waiter);
        });
    });
}

#[test]
fn so_does_an_idle_timeout_that_is_busy_enough_to_use_the_cheap_clock() {
    isolated(|| {
        let (engine, waiter) = (Engine::new().unwrap(), Waiter::new());
        let mut idle = engine.timer().idle_timeout(HOUR);
        assert!(waiter.poll(&mut idle).is_pending());
        warm(engine.timer());
        forked(|| {
            (0..100_000).for_each(|_| idle.touch());
            let outcome = idle.poll_elapsed(&mut waiter.context());
            assert!(matches!(outcome, Poll::Ready(Err(_))));
        });
    });
}

#[test]
fn the_child_can_drop_an_inherited_engine_and_build_its_own() {
    isolated(|| {
        let (engine, drops) = (Engine::new().unwrap(), Counter::new());
        let task = holding(drops.token(), || ());
        engine.timer().schedule(HOUR, task).unwrap();
        warm(engine.timer());
        let mut engine = Some(engine);
        forked(|| {
            assert!(engine.take().unwrap().shutdown().unfired.is_empty());
            assert_eq!(drops.count(), 0, "the task is the parent's");
            round_trip(Engine::new().unwrap().timer());
        });
        assert_eq!(engine.unwrap().shutdown().unfired.len(), 1);
    });
}

#[test]
fn a_manual_engine_works_on_in_the_child() {
    isolated(|| {
        let (_threaded, mut sim) = (Engine::new().unwrap(), Sim::new());
        sim.mark_after(ms(1));
        forked(|| {
            sim.mark_after(ms(2));
            assert_eq!(sim.run(HOUR), [1, 2].map(ms));
        });
    });
}

#[test]
fn each_child_gets_a_fresh_global_engine_on_first_use() {
    fn use_and_fork(generations: u32) {
        assert_eq!(counts(shardwheel::global()), [0, 0, 0]);
        futures::executor::block_on(shardwheel::sleep(ms(1)));
        warm(shardwheel::global());
        if let Some(left) = generations.checked_sub(1) {
            forked(|| use_and_fork(left));
            round_trip(shardwheel::global());
        }
    }
    isolated(|| use_and_fork(2));
}

#[test]
fn a_child_can_set_a_global_engine_of_its_own() {
    isolated(|| {
        warm(shardwheel::global());
        forked(|| {
            shardwheel::set_global(serial().max_pending(2).build().unwrap()).unwrap();
            fill(shardwheel::global(), 2);
        });
        assert!(shardwheel::set_global(Engine::new().unwrap()).is_err());
    });
}
