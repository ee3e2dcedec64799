//! The cases that Netty's and Kafka's timers, and the textbook wheel, are taught and tested with.

use std::time::Instant;

use shardwheel::{Engine, Repeat, Timer, Wheel};

use crate::support::*;

#[test]
fn a_task_reschedules_itself() {
    fn again(timer: Timer, runs: Counter) {
        runs.push(());
        if runs.count() < 3 {
            let inner = timer.clone();
            timer.schedule(ms(5), move || again(inner, runs)).unwrap();
        }
    }

    let (engine, runs, start) = (Engine::new().unwrap(), Counter::new(), Instant::now());
    again(engine.timer().clone(), runs.clone());
    runs.wait_for(3);
    assert!(start.elapsed() >= ms(10));
    assert!(engine.shutdown().unfired.is_empty());
}

#[test]
fn with_a_limit_of_two_a_cancel_or_a_run_frees_a_place() {
    let mut sim = Sim::with(Engine::builder().max_pending(2));
    let handles = fill(&sim.timer, 2);
    assert!(handles[0].cancel());
    fill(&sim.timer, 1);
    assert!(handles[1].reset(ms(1)));
    sim.advance(ms(1));
    fill(&sim.timer, 1);
}

#[test]
fn a_hundred_thousand_timers_shorter_than_a_tick_all_run_and_none_early() {
    let (engine, waits) = (Engine::builder().tick(ms(200)).build().unwrap(), Log::new());
    for _ in 0..100_000 {
        let start = Instant::now();
        let task = waits.record(move || start.elapsed());
        engine.timer().schedule(ms(125), task).unwrap();
    }
    waits.wait_for(100_000);
    assert!(waits.take().iter().all(|&wait| wait >= ms(125)));
    assert_eq!(counts(engine.timer()), [100_000, 100_000, 0]);
}

#[test]
fn delays_run_in_order_whatever_the_wheel_size() {
    for size in [2, 3, 20, 65_536] {
        let mut sim = Sim::with(Engine::builder().wheel_size(size));
        for index in 0..500 {
            sim.mark_after(ms(index * 137 % 500));
        }
        assert_eq!(sim.run(ms(499)), Vec::from_iter((0..500).map(ms)));
    }
}

#[test]
fn deadlines_already_past_run() {
    let (engine, ran) = (serial().wheel_size(3).build().unwrap(), Counter::new());
    round_trip(engine.timer());
    for ago in (0..6).map(ms) {
        let past = Instant::now() - ago;
        engine.timer().schedule_at(past, ran.task()).unwrap();
    }
    ran.wait_for(6);
}

#[test]
fn a_lone_timer_of_350_ticks_costs_a_wheel_a_handful_of_wake_ups() {
    let start = Instant::now();
    let mut wheel = Wheel::new(start, secs(1));
    wheel.insert_at((), start + secs(350));
    let fired_at = (0..5).find_map(|_| {
        let now = wheel.next_wakeup()?;
        wheel.pop_expired(now).map(|()| now)
    });
    assert_eq!(fired_at, Some(start + secs(350)));
}

#[test]
fn a_lone_timer_of_350_ticks_costs_a_worker_a_handful_of_wake_ups() {
    let (engine, seen) = (serial().wheel_size(20).build().unwrap(), Log::new());
    let timer = engine.timer().clone();
    let task = seen.record(move || wakeups(&timer));
    engine.timer().schedule(ms(350), task).unwrap();
    let wakeups = seen.next();
    assert!(wakeups <= 10, "{wakeups} wake-ups");
}

#[test]
fn a_timer_longer_than_the_wheel_waits_for_its_round() {
    let mut sim = Sim::with(Engine::builder().tick(secs(1)).wheel_size(8));
    sim.advance(secs(2));
    sim.mark_after(secs(3));
    sim.mark_after(secs(10));
    assert_eq!(sim.run(HOUR), [5, 12].map(secs));
}

#[test]
fn notify_three_times_waits_after_each_notification_ends() {
    // A task takes no manual time, so this is on the real clock, with 10 ms for each second.
    let (engine, starts) = (Engine::new().unwrap(), Log::new());
    let (note, origin) = (starts.record(Instant::now), Instant::now());
    let notify = forever(move || {
        note();
        pass(Instant::now() + ms(30));
    });
    let plan = Repeat::fixed_delay(ms(20)).first_after(ZERO).times(3);
    let handle = engine.timer().repeat(plan, notify).unwrap();
    eventually("the third has ended", || handle.is_expired());
    assert!(engine.shutdown().unfired.is_empty());
    let [first, second, third] = starts.take().try_into().unwrap();
    assert!(first >= origin && second >= first + ms(50) && third >= second + ms(50));
}
