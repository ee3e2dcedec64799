//! `stats()` and `pending()` are exact when no call is in progress.

use shardwheel::{Engine, Repeat};

use crate::support::*;

#[test]
fn stats_count_tasks_and_each_run_of_a_repeat_but_not_sleeps_or_resets() {
    let mut sim = Sim::with(Engine::builder().max_pending(3));
    let _fires = armed(&sim.timer, ms(1), || ());
    drop(armed(&sim.timer, HOUR, || ()));
    assert!(sim.mark_after(HOUR).reset(ms(1)));
    sim.mark_every(Repeat::fixed_rate(ms(1)).times(5));
    assert!(fill(&sim.timer, 1)[0].cancel());
    assert_eq!((counts(&sim.timer), sim.timer.pending()), ([3, 0, 1], 2));
    sim.advance(HOUR);
    assert_eq!((counts(&sim.timer), sim.timer.pending()), ([3, 6, 1], 0));
    let stats = sim.timer.stats();
    assert_eq!((stats.rejected, stats.panicked), (1, 0));
}

#[test]
fn every_kind_of_refusal_counts_as_rejected() {
    let sim = Sim::with(Engine::builder().max_pending(1));
    fill(&sim.timer, 1);
    let invalid = sim.timer.repeat(Repeat::fixed_rate(ZERO), forever(|| ()));
    sim.engine.shutdown();
    assert!(invalid.is_err() && sim.timer.schedule(ZERO, || ()).is_err());
    assert_eq!(sim.timer.stats().rejected, 3);
    assert_eq!((counts(&sim.timer), sim.timer.pending()), ([1, 0, 1], 0));
}

#[test]
fn counts_outlive_the_threads_that_made_them() {
    let engine = Engine::new().unwrap();
    let timer = engine.timer();
    for _ in 0..5 {
        let handles = in_parallel(40, |_| timer.schedule(HOUR, || ()).unwrap());
        assert_eq!(in_parallel(10, |index| handles[index].cancel()), [true; 10]);
    }
    assert_eq!((counts(timer), timer.pending()), ([200, 0, 50], 150));
}

#[test]
fn engines_used_in_turn_by_one_thread_keep_separate_counts() {
    let sims = [(); 5].map(|()| Sim::new());
    for round in 0..5 {
        sims[round..].iter().for_each(|it| _ = it.mark_after(HOUR));
    }
    assert_eq!(sims.map(|sim| sim.timer.pending()), [1, 2, 3, 4, 5]);
}

#[test]
fn shards_report_their_entries_pages_and_wake_ups() {
    let engine = Engine::builder().shards(3).build().unwrap();
    let timer = engine.timer();
    for _ in 0..500 {
        timer.schedule(HOUR, || ()).unwrap();
    }
    let linked = || {
        timer
            .stats()
            .shards
            .iter()
            .map(|it| it.linked)
            .sum::<usize>()
    };
    eventually("the timers are filed", || linked() == 500);
    let shards = timer.stats().shards;
    assert_eq!(shards.len(), 3);
    assert!(shards.iter().all(|it| it.linked == 0 || it.pages > 0));
    eventually("a worker has woken", || {
        round_trip(timer);
        wakeups(timer) > 0
    });
}

#[test]
fn sleeps_are_counted_apart_from_tasks_through_every_ending() {
    let mut sim = Sim::new();
    let timer = sim.timer.clone();
    let sleeps = || (timer.stats().sleeps_pending, timer.stats().sleeps_fired);
    let _unpolled = timer.sleep(HOUR);
    assert!(poll(&mut timer.sleep(ZERO)).is_ready());
    let [mut fires, dropped, mut moves] = [ms(1), HOUR, HOUR].map(|it| armed(&timer, it, || ()));
    assert!(Waiter::new().poll(&mut moves).is_pending());
    assert_eq!(sleeps(), (3, 0));
    on_thread(|| drop(dropped));
    sim.advance(ms(1));
    assert!(poll(&mut fires).is_ready());
    assert_eq!(sleeps(), (1, 1));
    fires.reset_after(ms(1));
    assert!(poll(&mut fires).is_pending());
    assert_eq!(sleeps(), (2, 1));
    sim.advance(ms(1));
    assert!(poll(&mut fires).is_ready());
    sim.engine.shutdown();
    assert_eq!(sleeps(), (1, 2));
    drop((fires, moves));
    assert_eq!((sleeps(), counts(&timer)), ((0, 2), [0; 3]));
}
