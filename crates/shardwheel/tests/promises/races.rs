//! Promises 2 and 4 under contention: no timer is lost, and each has exactly one ending.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::{Engine, ScheduleErrorKind, Timer, TimerHandle};

use crate::support::*;

fn one_tick_timers_all_fire(beside_a_far_timer: bool) {
    let tick = micros(20);
    let (engine, runs) = (serial().tick(tick).build().unwrap(), Log::new());
    let (timer, mut random) = (engine.timer(), Random(1));
    if beside_a_far_timer {
        timer.schedule(HOUR, || ()).unwrap();
    }
    for _ in 0..20_000 {
        let resume = Instant::now() + Duration::from_nanos(random.below(20_000));
        while Instant::now() < resume {}
        timer.schedule(tick, runs.record(Instant::now)).unwrap();
        assert!(runs.next() >= resume + tick);
    }
}

#[test]
fn no_wake_up_is_lost_by_an_empty_shard() {
    one_tick_timers_all_fire(false);
}

#[test]
fn no_wake_up_is_lost_beside_a_far_timer() {
    one_tick_timers_all_fire(true);
}

#[test]
fn bursts_from_producers_that_then_fall_silent_all_fire() {
    let engine = serial().tick(micros(50)).build().unwrap();
    let ran = Counter::new();
    in_parallel(8, |_| {
        for round in 1..=1000 {
            for delay in [0, 50, 100].map(micros) {
                engine.timer().schedule(delay, ran.task()).unwrap();
            }
            ran.wait_for(round * 8 * 3);
        }
    });
    assert_eq!(counts(engine.timer()), [24_000, 24_000, 0]);
}

/// Cancels each of 100,000 timers from two threads at its deadline. Returns each one's endings.
fn cancel_at_the_deadline(timer: &Timer) -> Arc<[AtomicUsize]> {
    let endings: Arc<[_]> = (0..100_000).map(|_| AtomicUsize::new(0)).collect();
    // Batches keep the cancels close to the deadlines, however slow scheduling is.
    for first in (0..100_000).step_by(1000) {
        let start = Instant::now() + ms(2);
        let schedule = |index: usize| {
            let endings = Arc::clone(&endings);
            let task = move || _ = endings[first + index].fetch_add(1, SeqCst);
            let due = start + micros(2 * index as u64);
            timer.schedule_at(due, task).unwrap()
        };
        let handles: Vec<TimerHandle> = (0..1000).map(schedule).collect();
        in_parallel(2, |thread| {
            for (handle, ending) in handles.iter().zip(&endings[first..]) {
                while Instant::now() < handle.deadline() {}
                let won = match thread {
                    0 => handle.cancel(),
                    _ => timer.cancel(handle.id()),
                };
                ending.fetch_add(usize::from(won), SeqCst);
            }
        });
    }
    endings
}

#[test]
fn a_cancel_that_races_expiry_gives_exactly_one_ending() {
    let engine = Engine::builder().tick(micros(10)).build().unwrap();
    let timer = engine.timer().clone();
    let endings = cancel_at_the_deadline(&timer);
    assert!(engine.shutdown().unfired.is_empty());
    assert!(endings.iter().all(|it| it.load(SeqCst) == 1));
    let [scheduled, fired, cancelled] = counts(&timer);
    assert_eq!((scheduled, fired + cancelled), (100_000, 100_000));
}

#[test]
fn a_cancel_that_races_expiry_always_wins_while_the_pool_is_blocked() {
    let engine = serial().tick(micros(10)).build().unwrap();
    let gate = block_threads(engine.timer(), 1);
    let endings = cancel_at_the_deadline(engine.timer());
    gate.open();
    round_trip(engine.timer());
    assert!(endings.iter().all(|it| it.load(SeqCst) == 1));
    assert_eq!(counts(engine.timer()), [100_002, 2, 100_000]);
}

#[test]
fn a_reset_that_races_expiry_either_fails_or_moves_the_only_run() {
    let engine = Engine::builder().tick(micros(10)).build().unwrap();
    let (runs, mut random) = (Log::new(), Random(3));
    for _ in 0..3000 {
        let task = runs.record(Instant::now);
        let handle = engine.timer().schedule(micros(20), task).unwrap();
        let moment = handle.deadline() + micros(random.below(40));
        while Instant::now() < moment {}
        let due = Instant::now() + micros(100);
        let moved = handle.reset_at(due);
        assert!(runs.next() >= due || !moved);
    }
    assert_eq!(counts(engine.timer()), [3000, 3000, 0]);
}

#[test]
fn every_task_accepted_during_shutdown_ran_or_was_cancelled_or_returned() {
    for round in 0..1000 {
        let engine = Engine::builder().tick(micros(50)).build().unwrap();
        let (timer, start) = (engine.timer().clone(), Barrier::new(5));
        let [accepted, cancelled, ran, made, dropped] = [(); 5].map(|()| Counter::new());
        let produce = || {
            start.wait();
            for turn in 0..40 {
                made.push(());
                let task = holding(dropped.token(), ran.task());
                match timer.schedule([ZERO, micros(50), HOUR][turn % 3], task) {
                    Err(error) => return assert_eq!(error.kind(), ScheduleErrorKind::ShutDown),
                    Ok(handle) if turn % 2 == 0 && handle.cancel() => cancelled.push(()),
                    Ok(_) => {}
                }
                accepted.push(());
            }
        };
        let returned = thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(produce));
            start.wait();
            accepted.wait_for(round % 100);
            engine.shutdown().unfired.len()
        });
        assert_eq!(accepted.count(), ran.count() + cancelled.count() + returned);
        assert_eq!((dropped.count(), timer.pending()), (made.count(), 0));
    }
}

#[test]
fn a_sleep_armed_during_shutdown_is_refused_or_woken() {
    for _ in 0..200 {
        let (engine, waiter) = (Engine::new().unwrap(), Waiter::new());
        let timer = engine.timer().clone();
        let stopping = thread::spawn(move || drop(engine));
        let mut waiting = Vec::new();
        while waiting.len() < 2000 {
            let mut sleep = timer.sleep(HOUR);
            if let std::task::Poll::Ready(outcome) = sleep.poll_elapsed(&mut waiter.context()) {
                assert!(outcome.is_err());
                break;
            }
            waiting.push(sleep);
        }
        finish(stopping);
        assert_eq!(waiter.wakes.count(), waiting.len());
    }
}

#[test]
fn a_sleep_armed_before_a_flood_completes_while_it_goes_on() {
    for builder in [serial(), serial().max_pending(1000)] {
        let (engine, woken) = (builder.build().unwrap(), Arc::new(AtomicBool::new(false)));
        let (timer, flag) = (engine.timer(), Arc::clone(&woken));
        let gate = block_threads(timer, 1);
        let start = Instant::now();
        let _sleep = armed(timer, ms(200), move || flag.store(true, SeqCst));
        in_parallel(8, |_| {
            while !woken.load(SeqCst) {
                assert!(start.elapsed() < PATIENCE, "the flood starved the sleep");
                let burst = (0..200).flat_map(|delay| timer.schedule(micros(delay), || ()));
                drop(Vec::from_iter(burst.map(TimerHandle::cancel_on_drop)));
            }
        });
        assert!(start.elapsed() >= ms(200));
        assert_eq!((timer.pending(), timer.stats().fired), (0, 1));
        gate.open();
    }
}
