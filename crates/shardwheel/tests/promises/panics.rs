//! Promise 5: a panic is counted and reported, and everything else goes on.

use std::panic::resume_unwind;

use shardwheel::Repeat;

use crate::support::*;

#[test]
fn a_repeat_goes_on_after_a_run_panics() {
    let ((engine, panics), runs) = (reporting(serial()), Counter::new());
    let inside = runs.clone();
    let task = forever(move || {
        inside.push(());
        if inside.count() == 2 {
            boom("second run");
        }
    });
    let plan = Repeat::fixed_rate(ms(1)).times(10);
    let handle = engine.timer().repeat(plan, task).unwrap();
    eventually("the repeat ends", || handle.is_expired());
    assert_eq!((runs.count(), engine.timer().stats().panicked), (10, 1));
    assert_eq!(panics.take(), ["second run"]);
}

#[test]
fn more_panics_than_threads_are_each_reported_and_later_timers_fire() {
    let (engine, panics) = reporting(serial());
    let (timer, mut sleeps) = (engine.timer(), Vec::new());
    let bomb = |message| holding(on_drop(move || boom(message)), || ());
    let once = Repeat::fixed_delay(ms(1)).times(1);
    for _ in 0..20 {
        timer.schedule(ZERO, || boom("task")).unwrap();
        timer.schedule(ZERO, bomb("destructor")).unwrap();
        timer.repeat(once, forever(bomb("repeat"))).unwrap();
        sleeps.push(armed(timer, ms(1), || boom("waker")));
    }
    panics.wait_for(80);
    round_trip(timer);
    let mut messages = panics.take();
    messages.sort();
    let expected = ["destructor", "repeat", "task", "waker"].map(|it| [it; 20]);
    assert_eq!(messages, expected.as_flattened());
    assert_eq!((timer.stats().panicked, timer.pending()), (80, 0));
    assert!(sleeps.iter_mut().all(|sleep| poll(sleep).is_ready()));
}

#[test]
fn a_panic_in_the_destructor_of_a_waker_left_to_the_worker_is_reported() {
    let ((engine, panics), gate) = (reporting(serial()), Gate::new());
    let action = holding(on_drop(|| boom("waker's destructor")), gate.task());
    let sleep = armed(engine.timer(), ms(1), action);
    gate.entered.wait_for(1);
    drop(sleep);
    gate.open();
    assert_eq!(panics.next(), "waker's destructor");
    round_trip(engine.timer());
}

#[test]
fn a_handler_or_a_payload_that_panics_in_turn_stops_nothing() {
    for builder in [serial(), serial().on_panic(|_| boom("handler"))] {
        let engine = builder.build().unwrap();
        let timer = engine.timer();
        timer.schedule(ZERO, || boom("task")).unwrap();
        let _sleep = armed(timer, ms(1), || boom("waker"));
        eventually("both are counted", || timer.stats().panicked >= 2);
        round_trip(timer);
    }
    let engine = serial().build().unwrap();
    let raise = || resume_unwind(Box::new(on_drop(|| boom("payload"))));
    engine.timer().schedule(ZERO, raise).unwrap();
    let _sleep = armed(engine.timer(), ms(1), raise);
    eventually("both are counted", || engine.timer().stats().panicked >= 2);
    round_trip(engine.timer());
}

#[test]
fn a_start_hook_that_panics_is_reported_and_its_thread_still_works() {
    let (engine, panics) = reporting(serial().on_thread_start(|| boom("hook")));
    round_trip(engine.timer());
    panics.wait_for(3);
    drop(engine);
    assert_eq!(panics.take(), ["hook"; 3]);
}

#[test]
fn a_destructor_that_panics_in_cancel_reaches_the_caller_and_the_task_is_cancelled() {
    let engine = serial().max_pending(2).build().unwrap();
    let timer = engine.timer();
    let bomb = || timer.schedule(HOUR, holding(on_drop(|| boom("drop")), || ()));
    let (first, second) = (bomb().unwrap(), bomb().unwrap());
    assert_eq!(panic_of(|| first.cancel()), "drop");
    assert_eq!(panic_of(|| timer.cancel(second.id())), "drop");
    assert!(first.is_cancelled() && second.is_cancelled());
    fill(timer, 2);
}

#[test]
fn dropping_an_engine_survives_destructors_and_wakers_that_panic() {
    let ((engine, panics), mut sleeps) = (reporting(serial()), Vec::new());
    for _ in 0..3 {
        let task = holding(on_drop(|| boom("late")), || ());
        engine.timer().schedule(HOUR, task).unwrap();
        sleeps.push(armed(engine.timer(), HOUR, || boom("late")));
    }
    drop(engine);
    assert_eq!(panics.take(), ["late"; 6]);
}
