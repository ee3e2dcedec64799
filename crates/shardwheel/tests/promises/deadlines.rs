//! Promise 1: never early, and due on the first tick at or after the deadline.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use shardwheel::{Engine, Timer};

use crate::support::*;

#[test]
fn a_deadline_is_rounded_up_and_never_to_the_nearest_tick() {
    let mut sim = Sim::with_tick(ms(10));
    sim.advance(ms(9));
    let deadlines = [11, 12].map(|delay| sim.mark_after(ms(delay)).deadline() - sim.start);
    assert_eq!(deadlines, [20, 30].map(ms));
    assert_eq!(sim.run(ms(11) - NANO), []);
    assert_eq!(sim.run(NANO), [ms(20)]);
    assert_eq!(sim.run(HOUR), [ms(30)]);
}

#[test]
fn any_tick_length_gives_an_exact_grid() {
    for tick in [micros(1), micros(1) + NANO, micros(333), secs(7), HOUR] {
        let mut sim = Sim::with_tick(tick);
        let boundary = tick * 1000;
        for offset in [boundary - NANO, boundary, boundary + NANO] {
            let at = sim.start + offset;
            sim.timer.schedule_at(at, sim.mark()).unwrap();
        }
        assert_eq!(sim.run(boundary * 2), [boundary, boundary, boundary + tick]);
    }
}

#[test]
fn a_zero_delay_is_due_at_once_but_does_not_run_inside_schedule() {
    let mut sim = Sim::with_tick(ms(100));
    sim.advance(ms(130));
    let handle = sim.mark_after(ZERO);
    assert_eq!((state(&handle), sim.marks()), (State::Pending, vec![]));
    assert_eq!(sim.run(ZERO), [ms(130)]);
}

#[test]
fn a_past_instant_waits_at_most_one_tick() {
    let mut sim = Sim::with_tick(ms(100));
    sim.advance(ms(530));
    for at in [sim.start - ms(1), sim.start, sim.start + ms(520)] {
        sim.timer.schedule_at(at, sim.mark()).unwrap();
    }
    assert_eq!(sim.run(ms(70)).len(), 3);
}

#[test]
fn zero_delays_wait_for_no_tick_on_the_real_clock() {
    // The next tick is an hour away, so waiting for it would fail the test.
    let engine = Engine::builder().tick(HOUR).build().unwrap();
    let (timer, threads) = (engine.timer(), Log::new());
    for _ in 0..1000 {
        // Now and then one yields first.
        let mut sleep = timer.sleep(ZERO);
        assert!(poll(&mut sleep).is_ready() || poll(&mut sleep).is_ready());
        timer.schedule(ZERO, threads.record(thread_name)).unwrap();
        assert_ne!(threads.next(), thread_name());
    }
}

/// Keeps a zero-delay task going until the engine stops.
fn spin(timer: Timer, runs: Counter) {
    let again = timer.clone();
    let _ = timer.schedule(ZERO, move || {
        runs.push(());
        spin(again, runs);
    });
}

#[test]
fn a_task_that_reschedules_itself_at_zero_does_not_delay_a_timer() {
    let (mut sim, runs) = (Sim::with_tick(ms(100)), Counter::new());
    spin(sim.timer.clone(), runs.clone());
    sim.mark_after(secs(1));
    assert_eq!((sim.run(secs(1)), runs.count()), (vec![secs(1)], 11));
}

#[test]
fn a_task_that_reschedules_itself_at_zero_starves_nothing_on_the_real_clock() {
    let (engine, runs) = (serial().build().unwrap(), Counter::new());
    spin(engine.timer().clone(), runs.clone());
    runs.wait_for(100);
    round_trip(engine.timer());
    runs.wait_for(runs.count() + 100);
}

#[test]
fn no_task_is_early_on_the_real_clock() {
    // A busy thread and a fine tick expose any error in the cheap clock.
    let engine = Engine::builder().tick(micros(1)).build().unwrap();
    let early = Log::new();
    in_parallel(2, |thread| {
        let mut random = Random(thread as u64 + 1);
        for _ in 0..25_000 {
            let delay = Duration::from_nanos(1 + random.below(3_000_000));
            let due = Instant::now() + delay;
            let task = early.record(move || Instant::now() < due);
            assert!(engine.timer().schedule(delay, task).unwrap().deadline() >= due);
        }
    });
    early.wait_for(50_000);
    assert!(!early.take().contains(&true));
}

#[test]
fn no_sleep_is_early_on_the_real_clock() {
    on_thread(|| {
        let engine = Engine::builder().tick(micros(1)).build().unwrap();
        for delay in (0..500).map(micros) {
            let start = engine.timer().now();
            block_on(engine.timer().sleep(delay));
            assert!(engine.timer().now() >= start + delay);
        }
    });
}
