//! Manual time.

use std::time::Duration;

use shardwheel::{Repeat, Timer};

use crate::support::*;

#[test]
fn tasks_run_on_the_calling_thread_in_tick_order_each_at_its_tick() {
    let (mut sim, threads) = (Sim::new(), Log::new());
    for delay in [HOUR, ms(3), secs(70), ms(1)] {
        sim.mark_after(delay);
        let task = threads.record(thread_name);
        sim.timer.schedule(delay, task).unwrap();
    }
    assert_eq!(sim.run(HOUR * 2 + NANO), [ms(1), ms(3), secs(70), HOUR]);
    assert_eq!(sim.elapsed(), HOUR * 2 + NANO);
    assert_eq!(threads.take(), vec![thread_name(); 4]);
}

#[test]
fn ties_run_in_a_repeatable_order() {
    let order = || {
        let (mut sim, order, mut random) = (Sim::new(), Log::new(), Random(5));
        for index in 0..3000 {
            let (delay, task) = (secs(random.below(4)), order.record(move || index));
            let handle = sim.timer.schedule(delay, task).unwrap();
            if index % 3 == 0 {
                assert!(sim.timer.cancel(handle.id()));
            }
        }
        sim.advance(HOUR);
        order.take()
    };
    let first = order();
    assert_eq!(first.len(), 2000);
    assert_eq!(in_parallel(3, |_| order()), vec![first; 3]);
}

#[test]
fn steps_shorter_than_a_tick_add_up() {
    let mut sim = Sim::new();
    sim.mark_after(ms(1));
    for _ in 0..999 {
        assert_eq!(sim.run(micros(1)), []);
    }
    assert_eq!(sim.run(micros(1)), [ms(1)]);
}

#[test]
fn what_a_task_schedules_for_right_now_runs_on_the_following_tick() {
    let mut sim = Sim::new();
    let (timer, start, far) = (sim.timer.clone(), sim.start, sim.mark_after(HOUR));
    let [zero, now, past, repeated] = [(); 4].map(|()| sim.mark());
    let task = move || {
        timer.schedule(ZERO, zero).unwrap();
        timer.schedule_at(timer.now(), now).unwrap();
        timer.schedule_at(start, past).unwrap();
        let plan = Repeat::fixed_delay(HOUR).first_after(ZERO);
        timer.repeat(plan, forever(repeated)).unwrap();
        assert!(far.reset(ZERO));
    };
    sim.timer.schedule(ms(5), task).unwrap();
    assert_eq!((sim.run(ms(5)), sim.run(ZERO)), (vec![], vec![]));
    assert_eq!(sim.run(ms(1)), [ms(6); 5]);
}

#[test]
fn a_task_can_postpone_another_of_its_own_tick() {
    let (mut sim, handles) = (Sim::new(), Log::<shardwheel::TimerHandle>::new());
    for _ in 0..3 {
        let (all, mark) = (handles.clone(), sim.mark());
        let task = move || {
            mark();
            all.take().iter().for_each(|it| _ = it.reset(ms(10)));
        };
        handles.push(sim.timer.schedule(ms(5), task).unwrap());
    }
    assert_eq!(sim.run(HOUR), [5, 15, 15].map(ms));
}

#[test]
fn a_panic_reaches_the_caller_and_the_engine_goes_on() {
    let mut sim = Sim::new();
    sim.mark_after(ms(5));
    sim.timer.schedule(ms(5), || boom("task")).unwrap();
    sim.mark_after(ms(5));
    let _sleep = armed(&sim.timer, ms(7), || boom("waker"));
    sim.mark_after(ms(7));
    assert_eq!(panic_of(|| sim.advance(HOUR)), "task");
    assert_eq!(sim.elapsed(), ms(5));
    assert_eq!(panic_of(|| sim.advance(HOUR)), "waker");
    sim.mark_after(ZERO);
    assert_eq!(sim.run(HOUR), [5, 5, 7, 7].map(ms));
    assert_eq!(sim.timer.stats().panicked, 2);
}

#[test]
fn tasks_that_a_panic_left_waiting_can_be_cancelled_reset_or_returned() {
    let mut sim = Sim::new();
    let bomb = |_| sim.timer.schedule(ms(5), || boom("task")).unwrap();
    let mut handles: Vec<_> = (0..4).map(bomb).collect();
    assert_eq!(panic_of(|| sim.advance(HOUR)), "task");
    handles.retain(|handle| handle.is_pending());
    assert!(handles[0].cancel() && handles[1].reset(HOUR));
    let unfired = sim.engine.shutdown().unfired;
    let ids = Vec::from_iter(unfired.iter().map(|it| it.id()));
    assert_eq!(ids, [handles[2].id(), handles[1].id()]);
}

#[test]
fn advance_to_next_visits_each_tick_that_has_a_task_or_an_armed_sleep() {
    let mut sim = Sim::new();
    let _armed = armed(&sim.timer, secs(90), sim.mark());
    let _never_polled = sim.timer.sleep(secs(1));
    assert!(sim.mark_after(secs(2)).cancel());
    assert!(sim.mark_after(secs(3)).reset(HOUR));
    for delay in [ZERO, HOUR, Duration::MAX] {
        sim.mark_after(delay);
    }
    for (time, runs) in [(ZERO, 1), (secs(90), 1), (HOUR, 2)] {
        assert!(sim.engine.advance_to_next());
        assert_eq!((sim.elapsed(), sim.marks()), (time, vec![time; runs]));
    }
    assert!(!sim.engine.advance_to_next());
    assert_eq!(sim.elapsed(), HOUR);
}

#[test]
fn advance_to_next_leaves_the_clock_alone_when_only_cancelled_timers_remain() {
    let mut sim = Sim::new();
    let far = sim.mark_after(HOUR);
    sim.advance(micros(1500));
    assert!(far.cancel());
    assert!(!sim.engine.advance_to_next());
    assert_eq!(sim.elapsed(), micros(1500));
    sim.mark_after(ZERO);
    sim.mark_after(ms(5));
    assert_eq!(sim.run(HOUR), [micros(1500), ms(7)]);
}

#[test]
fn the_clock_never_goes_backwards_for_a_past_deadline() {
    let mut sim = Sim::with_tick(ms(10));
    sim.advance(ms(57));
    sim.timer.schedule_at(sim.start, sim.mark()).unwrap();
    assert!(sim.engine.advance_to_next());
    assert!((ms(57)..=ms(60)).contains(&sim.marks()[0]));
    assert!(sim.elapsed() >= ms(57));
}

#[test]
fn timers_from_other_threads_follow_the_manual_clock() {
    let mut sim = Sim::new();
    let (timer, mark) = (sim.timer.clone(), sim.mark());
    on_thread(move || drop(timer.schedule(HOUR, mark).unwrap()));
    assert_eq!(on_thread(move || sim.run(HOUR)), [HOUR]);
}

/// Calls `attempt` until it succeeds, doubling the pause up to a minute.
fn retry(timer: Timer, pause: Duration, mut attempt: impl FnMut() -> bool + Send + 'static) {
    if !attempt() {
        let (again, longer) = (timer.clone(), secs(60).min(pause * 2));
        let task = move || retry(again, longer, attempt);
        timer.schedule(pause, task).unwrap();
    }
}

#[test]
fn retry_with_backoff_runs_its_whole_course_in_one_advance() {
    let mut sim = Sim::new();
    let (mark, mut attempts) = (sim.mark(), 0);
    retry(sim.timer.clone(), secs(1), move || {
        mark();
        attempts += 1;
        attempts == 9
    });
    assert_eq!(sim.run(HOUR), [0, 1, 3, 7, 15, 31, 63, 123, 183].map(secs));
    assert_eq!(sim.timer.pending(), 0);
}
