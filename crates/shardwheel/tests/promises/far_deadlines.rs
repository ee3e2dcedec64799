//! Promise 7: any duration is safe, and a deadline beyond 100 years means never.

use std::future::pending;
use std::task::Poll;
use std::time::{Duration, Instant};

use shardwheel::{DelayQueue, Engine, MissedTickBehavior, Repeat, Timer, TimerHandle, Wheel};

use crate::support::*;

/// Delays that wrap a careless conversion, and the shortest that means never.
const ENDLESS: [Duration; 5] = [
    CENTURY.saturating_add(NANO),
    Duration::from_nanos(u64::MAX).saturating_add(NANO),
    Duration::from_millis(u64::MAX).saturating_add(ms(1)),
    secs(1 << 32),
    Duration::MAX,
];

/// The last whole second that an `Instant` can hold.
fn furthest() -> Instant {
    let step = |at: Instant, bit: u32| at.checked_add(secs(1 << bit)).unwrap_or(at);
    (0..64).rev().fold(Instant::now(), step)
}

/// Tasks given an endless deadline in every possible way.
fn endless_tasks(timer: &Timer) -> Vec<TimerHandle> {
    let soon = || timer.schedule(HOUR, || ()).unwrap();
    let mut handles = vec![timer.schedule_at(furthest(), || ()).unwrap(), soon()];
    assert!(handles[1].reset_at(furthest()));
    for delay in ENDLESS {
        let moved = soon();
        assert!(moved.reset(delay));
        handles.extend([moved, timer.schedule(delay, || ()).unwrap()]);
        let late_start = Repeat::fixed_rate(ms(1)).first_after(delay);
        for plan in [Repeat::fixed_delay(delay), late_start] {
            handles.push(timer.repeat(plan, forever(|| ())).unwrap());
        }
    }
    handles
}

#[test]
fn endless_tasks_never_fire_and_can_be_cancelled() {
    for tick in [micros(1), micros(777), HOUR] {
        let mut sim = Sim::with_tick(tick);
        let handles = endless_tasks(&sim.timer);
        assert!(!sim.engine.advance_to_next());
        sim.advance(Duration::MAX);
        assert!(handles.iter().all(|it| it.deadline() > sim.timer.now()));
        assert!(handles.iter().all(TimerHandle::cancel));
        assert_eq!(sim.timer.stats().fired, 0);
    }
}

#[test]
fn endless_tasks_wait_on_the_real_clock_and_are_returned_by_shutdown() {
    let engine = serial().build().unwrap();
    let handles = endless_tasks(engine.timer());
    round_trip(engine.timer());
    let report = engine.shutdown_timeout(Duration::MAX);
    assert_eq!(report.unfired.len(), handles.len());
}

#[test]
fn an_endless_task_can_be_brought_back() {
    let mut sim = Sim::new();
    let handle = sim.mark_after(Duration::MAX);
    sim.advance(HOUR);
    assert!(handle.reset(HOUR));
    assert_eq!(sim.run(Duration::MAX), [HOUR * 2]);
}

#[test]
fn a_repeat_with_an_endless_period_runs_once_and_stays_pending() {
    for plan in [Repeat::fixed_delay, Repeat::fixed_rate].map(|it| it(Duration::MAX)) {
        let mut sim = Sim::new();
        let handle = sim.mark_every(plan.first_after(HOUR));
        assert_eq!(sim.run(Duration::MAX), [HOUR]);
        assert!(handle.cancel());
    }
}

#[test]
fn endless_futures_never_complete() {
    let mut sim = Sim::new();
    let (timer, waiter) = (sim.timer.clone(), Waiter::new());
    let mut sleeps = Vec::from(ENDLESS.map(|delay| timer.sleep(delay)));
    sleeps.extend(ENDLESS.map(|delay| armed(&timer, delay, || ())));
    sleeps.extend([timer.sleep_until(furthest()), armed(&timer, HOUR, || ())]);
    sleeps.last_mut().unwrap().reset(furthest());
    let mut timeouts = Vec::from(ENDLESS.map(|delay| timer.timeout(delay, pending::<()>())));
    timeouts.push(timer.timeout_at(furthest(), pending()));
    let mut queue = DelayQueue::new(&timer);
    let keys = ENDLESS.map(|delay| queue.insert((), delay));
    queue.insert_at((), furthest());
    assert!(queue.reset(keys[0], Duration::MAX) && queue.reset_at(keys[1], furthest()));
    for _ in 0..2 {
        assert!(sleeps.iter().all(|it| it.deadline() > sim.start + CENTURY));
        assert!(sleeps.iter_mut().all(|it| waiter.poll(it).is_pending()));
        assert!(timeouts.iter_mut().all(|it| waiter.poll(it).is_pending()));
        assert!(queue.poll_expired(&mut waiter.context()).is_pending());
        sim.advance(Duration::MAX);
    }
    assert_eq!(waiter.wakes.count(), 0);
}

#[test]
fn an_interval_with_an_endless_period_ticks_once() {
    use MissedTickBehavior::{Burst, Delay, Skip};
    for missed in [Burst, Delay, Skip] {
        let (mut sim, waiter) = (Sim::new(), Waiter::new());
        let cx = &mut waiter.context();
        let mut interval = sim.timer.interval(Duration::MAX);
        interval.set_missed_tick_behavior(missed);
        sim.advance(HOUR);
        assert_eq!(interval.poll_tick(cx), Poll::Ready(sim.start));
        sim.advance(Duration::MAX);
        assert!(interval.poll_tick(cx).is_pending());
        interval.reset();
        assert!(interval.poll_tick(cx).is_pending());
        let mut far = sim.timer.interval_at(furthest(), Duration::MAX);
        assert!(far.poll_tick(cx).is_pending());
    }
}

#[test]
fn a_plain_wheel_takes_any_instant_and_any_tick() {
    for tick in [NANO, ms(1), Duration::MAX] {
        let mut wheel = Wheel::new(Instant::now(), tick);
        let key = wheel.insert_at("never", furthest());
        assert_eq!(wheel.next_wakeup(), None);
        assert_eq!(wheel.pop_expired(furthest()), None);
        assert_eq!(wheel.remove(key), Some("never"));
    }
}

#[test]
fn the_manual_clock_stops_at_a_hundred_years() {
    let mut sim = Sim::new();
    sim.mark_after(CENTURY);
    assert_eq!(sim.run(Duration::MAX), [CENTURY]);
    sim.mark_after(NANO);
    assert_eq!((sim.run(Duration::MAX), sim.elapsed()), (vec![], CENTURY));
}

#[test]
fn timers_across_every_level_boundary_fire_on_their_tick() {
    for size in [2, 8, 64, 256, 65_536] {
        let mut sim = Sim::with(Engine::builder().tick(micros(1)).wheel_size(size));
        let far = sim.mark_after(Duration::MAX);
        for boundary in (4..=51).map(|bit| micros(1 << bit)) {
            assert_eq!(sim.run(boundary - micros(5) - sim.elapsed()), []);
            sim.mark_after(micros(10));
            assert_eq!(sim.run(micros(10)), [boundary + micros(5)]);
        }
        assert_eq!(state(&far), State::Pending);
    }
}
