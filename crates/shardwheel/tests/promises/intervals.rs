//! Intervals.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use shardwheel::Interval;
use shardwheel::MissedTickBehavior::{self, Burst, Delay, Skip};

use crate::support::*;

/// Takes every tick that is ready, as a time since the start.
fn ticks(sim: &Sim, interval: &mut Interval) -> Vec<Duration> {
    let next = || match poll(&mut pin!(interval.tick())) {
        Poll::Ready(at) => Some(at - sim.start),
        Poll::Pending => None,
    };
    std::iter::from_fn(next).take(1000).collect()
}

/// An interval that has made its first tick, which is immediate.
fn started(sim: &Sim, period: Duration, missed: MissedTickBehavior) -> Interval {
    let mut interval = sim.timer.interval(period);
    assert_eq!(interval.missed_tick_behavior(), Burst);
    interval.set_missed_tick_behavior(missed);
    assert_eq!(interval.period(), period);
    assert_eq!(ticks(sim, &mut interval), [sim.elapsed()]);
    interval
}

/// Advances to the next timer. Returns the time, and the ticks that are then ready.
fn next(sim: &mut Sim, interval: &mut Interval) -> (Duration, Vec<Duration>) {
    assert!(sim.engine.advance_to_next());
    (sim.elapsed(), ticks(sim, interval))
}

#[test]
fn missed_ticks_follow_the_policy() {
    for (missed, at_once, then) in [(Burst, 5, 600), (Skip, 1, 600), (Delay, 1, 650)] {
        let mut sim = Sim::new();
        let mut interval = started(&sim, ms(100), missed);
        sim.advance(ms(550));
        let scheduled = [100, 200, 300, 400, 500].map(ms);
        assert_eq!(ticks(&sim, &mut interval), scheduled[..at_once]);
        for at in [then, then + 100].map(ms) {
            assert_eq!(next(&mut sim, &mut interval), (at, vec![at]));
        }
    }
}

#[test]
fn a_tick_is_missed_when_over_5_ms_behind_the_engine_tick_it_was_due_on() {
    // Due at 130, and so on the engine's tick at 150.
    for (resume, following) in [(ms(155), ms(260)), (ms(155) + NANO, ms(285) + NANO)] {
        let mut sim = Sim::with_tick(ms(50));
        let mut interval = started(&sim, ms(130), Delay);
        sim.advance(resume);
        assert_eq!(ticks(&sim, &mut interval), [ms(130)]);
        assert_eq!(next(&mut sim, &mut interval), (ms(300), vec![following]));
    }
}

#[test]
fn a_period_that_is_not_whole_ticks_does_not_drift() {
    for missed in [Burst, Skip, Delay] {
        let mut sim = Sim::with_tick(ms(100));
        let mut interval = started(&sim, ms(250), missed);
        for due in (1..=1000_u64).map(|count| count * 250) {
            let expected = (ms(due.next_multiple_of(100)), vec![ms(due)]);
            assert_eq!(next(&mut sim, &mut interval), expected);
        }
    }
}

#[test]
fn the_first_tick_is_immediate_between_engine_ticks_too() {
    let mut sim = Sim::with_tick(HOUR);
    sim.advance(ms(7));
    assert_eq!(ticks(&sim, &mut sim.timer.interval(HOUR)), [ms(7)]);
}

#[test]
fn interval_at_starts_when_told_to() {
    let mut sim = Sim::new();
    let mut interval = sim.timer.interval_at(sim.start + ms(30), ms(100));
    assert_eq!(ticks(&sim, &mut interval), []);
    sim.advance(ms(130));
    assert_eq!(ticks(&sim, &mut interval), [30, 130].map(ms));
}

#[test]
fn a_start_before_the_engine_keeps_its_grid() {
    let mut sim = Sim::new();
    let first = sim.start - ms(250);
    let mut interval = sim.timer.interval_at(first, ms(100));
    for due in [0, 100, 200].map(|after| first + ms(after)) {
        assert_eq!(poll(&mut pin!(interval.tick())), Poll::Ready(due));
    }
    assert_eq!(ticks(&sim, &mut interval), []);
    assert_eq!(next(&mut sim, &mut interval), (ms(50), vec![ms(50)]));
}

#[test]
fn a_reset_moves_the_grid_and_wakes_the_waiting_task() {
    let (mut sim, waiter) = (Sim::new(), Waiter::new());
    let mut interval = started(&sim, ms(100), Burst);
    sim.advance(ms(70));
    interval.reset();
    assert_eq!(next(&mut sim, &mut interval), (ms(170), vec![ms(170)]));
    assert!(interval.poll_tick(&mut waiter.context()).is_pending());
    interval.reset_at(sim.start + ms(175));
    assert_eq!(next(&mut sim, &mut interval), (ms(175), vec![ms(175)]));
    assert_eq!(waiter.wakes.count(), 1);
    assert_eq!(next(&mut sim, &mut interval), (ms(275), vec![ms(275)]));
}

#[test]
fn dropping_a_tick_future_loses_no_tick() {
    let mut sim = Sim::new();
    let mut interval = started(&sim, ms(100), Burst);
    let mut abandoned = Box::pin(interval.tick());
    assert!(poll(&mut abandoned).is_pending());
    sim.advance(ms(100));
    drop(abandoned);
    assert_eq!(ticks(&sim, &mut interval), [ms(100)]);
}

#[test]
fn a_zero_period_panics() {
    let Sim { timer, start, .. } = &Sim::new();
    assert_mentions(panic_of(|| timer.interval(ZERO)), &["`period`"]);
    assert_mentions(panic_of(|| timer.interval_at(*start, ZERO)), &["`period`"]);
}

#[test]
fn ticking_after_shutdown_panics() {
    let sim = Sim::new();
    let mut interval = started(&sim, ms(100), Burst);
    drop(sim);
    assert_mentions(panic_of(|| poll(&mut pin!(interval.tick()))), &["shutdown"]);
}

#[test]
fn a_reset_may_be_after_any_delay_or_none() {
    let (mut sim, waiter) = (Sim::new(), Waiter::new());
    let mut interval = started(&sim, ms(100), Burst);
    assert_eq!(interval.deadline(), sim.start + ms(100));
    interval.reset_after(ms(7));
    assert_eq!(interval.deadline(), sim.start + ms(7));
    for at in [7, 107].map(ms) {
        assert_eq!(next(&mut sim, &mut interval), (at, vec![at]));
    }
    interval.reset_after(Duration::MAX);
    assert!(interval.poll_tick(&mut waiter.context()).is_pending());
    assert!(!sim.engine.advance_to_next());
    sim.advance(micros(500));
    interval.reset_immediately();
    sim.advance(ZERO);
    assert_eq!(waiter.wakes.count(), 1);
    assert_eq!(ticks(&sim, &mut interval), [micros(107_500)]);
    assert_eq!(interval.deadline(), sim.start + micros(207_500));
}

#[test]
fn an_interval_that_is_behind_yields_on_a_real_clock_and_loses_no_tick() {
    let (waiter, start) = (Waiter::new(), Instant::now());
    let mut interval = shardwheel::interval_at(start, NANO);
    pass(start + ms(1));
    let mut taken = 0;
    for yields in 1..=10 {
        while let Poll::Ready(at) = interval.poll_tick(&mut waiter.context()) {
            assert_eq!(at, start + NANO * taken);
            taken += 1;
            assert!(taken <= 1000, "it never yielded");
        }
        assert_eq!((taken as usize, waiter.wakes.count()), (8 * yields, yields));
    }
}

#[test]
fn under_manual_time_every_missed_tick_is_ready_at_once() {
    let mut sim = Sim::new();
    let mut interval = started(&sim, ms(1), Burst);
    sim.advance(ms(900));
    assert_eq!(ticks(&sim, &mut interval).len(), 900);
}

#[test]
fn the_longest_period_that_is_not_never_counts_from_a_late_tick() {
    let sim = Sim::new();
    let mut interval = sim.timer.interval_at(sim.start - ms(6), CENTURY);
    interval.set_missed_tick_behavior(Delay);
    assert!(poll(&mut pin!(interval.tick())).is_ready());
    assert_eq!(interval.deadline(), sim.start + CENTURY);
}
