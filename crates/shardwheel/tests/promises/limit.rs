//! `max_pending` is never exceeded, and a refused task comes back.

use std::error::Error;

use shardwheel::{Engine, Repeat, ScheduleErrorKind, TimerHandle};

use crate::support::*;

fn limited(max: usize) -> Sim {
    Sim::with(Engine::builder().max_pending(max))
}

#[test]
fn a_refused_task_comes_back_whole_with_the_reason() {
    let (sim, drops) = (limited(7), Counter::new());
    fill(&sim.timer, 7);
    let task = holding(drops.token(), sim.mark());
    let error = sim.timer.schedule(ZERO, task).unwrap_err();
    assert_mentions(&error, &["full", "`max_pending` is 7"]);
    let error = sim.timer.schedule_at(sim.start, error.into_task());
    let task = forever(error.unwrap_err().into_task());
    let error = sim.timer.repeat(Repeat::fixed_rate(HOUR), task);
    let error = error.unwrap_err();
    assert_eq!((error.kind(), drops.count()), (ScheduleErrorKind::Full, 0));
    assert!(error.into_task()().is_continue());
    assert_eq!((sim.marks(), drops.count()), (vec![ZERO], 1));
}

#[test]
fn a_limit_of_zero_refuses_everything_with_an_error_that_can_be_boxed() {
    let refused = limited(0).timer.schedule(ZERO, || ()).unwrap_err();
    let boxed: Box<dyn Error + Send + Sync> = refused.into();
    assert_mentions(boxed, &["`max_pending` is 0"]);
}

#[test]
fn cancelling_timers_of_the_running_tick_frees_each_place_once() {
    let (mut sim, handles) = (limited(100), Log::<TimerHandle>::new());
    let wins = Log::new();
    for _ in 0..50 {
        let all = handles.clone();
        let task = wins.record(move || all.take().iter().filter(|it| it.cancel()).count());
        handles.push(sim.timer.schedule(ms(5), task).unwrap());
    }
    sim.advance(HOUR);
    assert_eq!((wins.take(), sim.timer.pending()), (vec![49], 0));
    fill(&sim.timer, 100);
}

#[test]
fn a_repeat_holds_one_place_until_it_ends() {
    let mut sim = limited(1);
    sim.mark_every(Repeat::fixed_rate(ms(10)).times(3));
    sim.advance(ms(29));
    fill(&sim.timer, 0);
    sim.advance(ms(1));
    fill(&sim.timer, 1);
}

#[test]
fn sleeps_neither_count_nor_are_refused() {
    let mut sim = limited(1);
    let _before = armed(&sim.timer, ms(1), sim.mark());
    fill(&sim.timer, 1);
    let _after = armed(&sim.timer, ms(2), sim.mark());
    assert_eq!(sim.timer.pending(), 1);
    assert_eq!(sim.run(ms(2)), [1, 2].map(ms));
    fill(&sim.timer, 0);
}

#[test]
fn tasks_that_wait_in_the_pool_count_and_running_ones_do_not() {
    let (engine, ran) = (serial().max_pending(3).build().unwrap(), Counter::new());
    let timer = engine.timer();
    let gate = block_threads(timer, 1);
    for _ in 0..3 {
        timer.schedule(ZERO, ran.task()).unwrap();
    }
    wait_for_backlog(timer, 3);
    assert_eq!(timer.pending(), 3);
    fill(timer, 0);
    gate.open();
    ran.wait_for(3);
    fill(timer, 3);
}

#[test]
fn any_thread_can_fill_the_limit_whoever_freed_it() {
    for max in [1, 5, 1000] {
        let engine = Engine::builder().shards(8).max_pending(max);
        let engine = engine.build().unwrap();
        for _ in 0..8 {
            let timer = engine.timer().clone();
            let handles = on_thread(move || fill(&timer, max));
            assert!(handles.iter().all(TimerHandle::cancel));
        }
    }
}

#[test]
fn racing_threads_are_given_exactly_the_limit() {
    let engine = Engine::builder().shards(4).max_pending(1000);
    let engine = engine.build().unwrap();
    let timer = engine.timer();
    for _ in 0..20 {
        let grab = |_| Vec::from_iter((0..300).flat_map(|_| timer.schedule(HOUR, || ())));
        let handles = Vec::from_iter(in_parallel(8, grab).into_iter().flatten());
        assert_eq!((handles.len(), timer.pending()), (1000, 1000));
        assert!(handles.iter().all(TimerHandle::cancel));
    }
}

#[test]
fn churn_neither_exceeds_the_limit_nor_is_refused_below_it() {
    let engine = Engine::builder().shards(4).max_pending(8).build().unwrap();
    let timer = engine.timer();
    in_parallel(8, |_| {
        for _ in 0..5000 {
            let handle = timer.schedule(HOUR, || ()).unwrap();
            assert!(timer.pending() <= 8);
            assert!(handle.cancel());
        }
    });
    fill(timer, 8);
}
