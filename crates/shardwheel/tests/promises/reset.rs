//! Promise 2: a reset wins until the task starts, and it then runs once, at the new deadline.

use std::time::Instant;

use shardwheel::Engine;

use crate::support::*;

#[test]
fn a_reset_moves_the_task_either_way() {
    for (old, new) in [(HOUR, ms(10)), (ms(10), HOUR), (ms(10), ms(9))] {
        let mut sim = Sim::new();
        let (by_delay, by_instant) = (sim.mark_after(old), sim.mark_after(old));
        sim.advance(ms(1));
        let due = ms(1) + new;
        assert!(by_delay.reset(new) && by_instant.reset_at(sim.start + due));
        assert_eq!(by_delay.deadline(), sim.start + due);
        assert_eq!(sim.run(HOUR * 3), [due, due]);
        assert!(!by_delay.reset(new) && !by_instant.reset_at(sim.start));
        assert_eq!(sim.run(HOUR * 3), []);
    }
}

#[test]
fn only_the_last_of_many_resets_counts() {
    let (mut sim, mut random) = (Sim::new(), Random(7));
    let handle = sim.mark_after(secs(30));
    for _ in 0..5000 {
        let delay = 2 + random.below(100_000);
        assert!(handle.reset(ms(delay)));
        assert_eq!(sim.run(ms(random.below(delay))), []);
    }
    let due = handle.deadline() - sim.start;
    assert_eq!(sim.run(HOUR), [due]);
}

#[test]
fn a_reset_to_zero_is_due_at_once() {
    let mut sim = Sim::with_tick(ms(100));
    let handle = sim.mark_after(HOUR);
    sim.advance(ms(150));
    assert!(handle.reset(ZERO));
    assert_eq!(sim.run(ZERO), [ms(150)]);
}

#[test]
fn a_reset_to_earlier_from_another_thread_wakes_a_sleeping_worker() {
    let (engine, runs) = (Engine::new().unwrap(), Log::new());
    let task = runs.record(Instant::now);
    let handle = engine.timer().schedule(HOUR, task).unwrap();
    falls_quiet(|| wakeups(engine.timer()));
    let due = Instant::now() + ms(10);
    assert!(on_thread(move || handle.reset(ms(10))));
    assert!(runs.next() >= due);
    assert!(engine.shutdown().unfired.is_empty());
    assert_eq!(runs.count(), 0);
}

#[test]
fn a_reset_to_later_from_another_thread_outlasts_the_old_deadline() {
    let (engine, ran) = (serial().build().unwrap(), Counter::new());
    let timer = engine.timer();
    // With the pool blocked the task cannot start, however late the reset comes.
    let gate = block_threads(timer, 1);
    let handle = timer.schedule(ms(10), ran.task()).unwrap();
    let old = handle.deadline();
    assert_eq!(in_parallel(1, |_| handle.reset(HOUR)), [true]);
    gate.open();
    pass(old);
    round_trip(timer);
    assert_eq!((state(&handle), ran.count()), (State::Pending, 0));
}

#[test]
fn a_reset_wins_while_the_task_waits_in_the_pool() {
    for delay in [ZERO, ms(50)] {
        let (engine, runs) = (serial().build().unwrap(), Log::new());
        let timer = engine.timer();
        let gate = block_threads(timer, 1);
        let handle = timer.schedule(ZERO, runs.record(Instant::now)).unwrap();
        wait_for_backlog(timer, 1);
        let due = Instant::now() + delay;
        assert!(handle.reset(delay));
        gate.open();
        assert!(runs.next() >= due);
        round_trip(timer);
        assert_eq!(counts(timer), [3, 3, 0]);
    }
}
