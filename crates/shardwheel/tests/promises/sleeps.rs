//! Sleeps, polled by hand.

use std::task::Poll;
use std::time::Instant;

use shardwheel::{Engine, Sleep};

use crate::support::*;

#[test]
fn the_deadline_is_fixed_at_creation_and_the_waker_is_woken_on_its_tick() {
    let (mut sim, waiter) = (Sim::with_tick(ms(10)), Waiter::new());
    let mut sleep = sim.timer.sleep(ms(25));
    sim.advance(ms(20));
    assert!(waiter.poll(&mut sleep).is_pending());
    assert_eq!(sleep.deadline(), sim.start + ms(25));
    sim.advance(ms(5) - NANO);
    assert!(waiter.poll(&mut sleep).is_pending() && !sleep.is_elapsed());
    sim.advance(ms(5) + NANO);
    assert_eq!(waiter.wakes.count(), 1);
    assert!(waiter.poll(&mut sleep).is_ready() && sleep.is_elapsed());
    assert!(waiter.poll(&mut sleep).is_ready());
}

#[test]
fn a_deadline_already_reached_is_ready_at_first_poll_and_not_elapsed_before() {
    let mut sim = Sim::with_tick(ms(100));
    let mut sleeps = vec![sim.timer.sleep(ms(30))];
    sim.advance(ms(30));
    sleeps.push(sim.timer.sleep(ZERO));
    sleeps.push(sim.timer.sleep_until(sim.start - ms(1)));
    for mut sleep in sleeps {
        assert!(!sleep.is_elapsed());
        assert!(poll(&mut sleep).is_ready() && sleep.is_elapsed());
    }
}

#[test]
fn only_the_latest_waker_is_woken_and_the_old_one_is_released() {
    let (mut sim, drops, waiter) = (Sim::new(), Counter::new(), Waiter::new());
    let mut sleep = armed(&sim.timer, ms(10), holding(drops.token(), sim.mark()));
    sim.advance(ms(5));
    assert!(waiter.poll(&mut sleep).is_pending());
    assert_eq!(drops.count(), 1);
    assert_eq!((sim.run(ms(5)), waiter.wakes.count()), (vec![], 1));
}

#[test]
fn dropping_a_sleep_releases_its_waker_at_once() {
    for (delay, wakes) in [(HOUR, 0), (ms(1), 1)] {
        let (mut sim, drops) = (Sim::new(), Counter::new());
        let sleep = armed(&sim.timer, delay, holding(drops.token(), sim.mark()));
        sim.advance(ms(5));
        drop(sleep);
        assert_eq!(drops.count(), 1);
        assert_eq!(sim.run(HOUR).len(), wakes);
    }
}

/// Sleeps in every state, at 5 ms. Those that have waited did so for `waiter`.
fn in_every_state(sim: &mut Sim, waiter: &Waiter) -> [Sleep; 6] {
    let mut sleeps = [HOUR, ZERO, HOUR, ms(7), ms(1), HOUR].map(|it| sim.timer.sleep(it));
    sleeps[1..].iter_mut().for_each(|it| _ = waiter.poll(it));
    sleeps[5].reset_after(ZERO);
    sim.advance(ms(5));
    waiter.wakes.take();
    sleeps
}

#[test]
fn a_reset_works_in_any_state_and_an_old_expiry_never_completes_it() {
    let (mut sim, waiter) = (Sim::new(), Waiter::new());
    let mut sleeps = in_every_state(&mut sim, &waiter);
    for sleep in &mut sleeps {
        sleep.reset(sim.start + ms(20));
        assert_eq!(sleep.deadline(), sim.start + ms(20));
        assert!(!sleep.is_elapsed() && waiter.poll(sleep).is_pending());
    }
    sim.advance(ms(15) - NANO);
    assert!(sleeps.iter_mut().all(|it| waiter.poll(it).is_pending()));
    assert_eq!(waiter.wakes.count(), 0);
    sim.advance(NANO);
    assert_eq!(waiter.wakes.count(), 6);
    assert!(sleeps.iter_mut().all(|it| waiter.poll(it).is_ready()));
}

#[test]
fn a_reset_keeps_the_waker_without_another_poll_unless_the_sleep_has_fired() {
    let (mut sim, waiter) = (Sim::new(), Waiter::new());
    let [_, _, mut waited @ ..] = in_every_state(&mut sim, &waiter);
    waited.iter_mut().for_each(|it| it.reset_after(ms(15)));
    sim.advance(ms(14));
    assert_eq!(waiter.wakes.count(), 0);
    sim.advance(ms(1));
    // Two of the four had fired.
    assert_eq!(waiter.wakes.count(), 2);
    assert!(waited.iter().all(Sleep::is_elapsed));
}

#[test]
fn a_sleep_that_has_fired_lets_go_of_its_waker() {
    let (mut sim, drops) = (Sim::new(), Counter::new());
    let _sleep = armed(&sim.timer, ms(1), holding(drops.token(), || ()));
    assert_eq!(drops.count(), 0);
    sim.advance(ms(1));
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_sleep_of_any_length_that_is_first_polled_after_its_deadline_is_ready() {
    let engine = shardwheel::Engine::new().unwrap();
    let port = engine.timer().port();
    // This leaves a spare in the wheel, which the engine's sleep below will find.
    drop(armed(engine.timer(), 2 * HOUR, || ()));
    let mut sleeps = [engine.timer(), port.timer()].map(|timer| timer.sleep(secs(1)));
    pass(sleeps[1].deadline());
    assert!(sleeps.iter_mut().all(|sleep| poll(sleep).is_ready()));
}

#[test]
fn a_sleep_is_five_words() {
    assert!(size_of::<Sleep>() <= 40 && size_of::<shardwheel::Timeout<()>>() <= 48);
}

#[test]
fn a_reset_to_a_reached_deadline_is_ready_in_any_state() {
    let (mut sim, waiter) = (Sim::with_tick(ms(2)), Waiter::new());
    for mut sleep in in_every_state(&mut sim, &waiter) {
        sleep.reset(sim.timer.now());
        assert!(waiter.poll(&mut sleep).is_ready());
    }
}

#[test]
fn a_reset_to_a_reached_deadline_wakes_the_waiting_task() {
    let mut sim = Sim::new();
    let mut sleep = armed(&sim.timer, HOUR, sim.mark());
    sim.advance(ms(5));
    sleep.reset(sim.start);
    assert_eq!(sim.run(ZERO), [ms(5)]);
}

#[test]
fn a_sleep_that_is_reset_after_expiry_can_pass_to_another_task() {
    let (mut sim, waiter) = (Sim::new(), Waiter::new());
    let mut sleep = armed(&sim.timer, ms(1), sim.mark());
    assert_eq!(sim.run(ms(1)), [ms(1)]);
    assert!(waiter.poll(&mut sleep).is_ready());
    sleep.reset_after(ms(5));
    assert!(waiter.poll(&mut sleep).is_pending());
    assert_eq!((sim.run(ms(5)), waiter.wakes.count()), (vec![], 1));
}

#[test]
fn a_reset_that_races_expiry_is_never_completed_early() {
    let engine = Engine::builder().tick(micros(10)).build().unwrap();
    let (timer, waiter, mut random) = (engine.timer(), Waiter::new(), Random(9));
    let mut sleep = timer.sleep(HOUR);
    for _ in 0..2000 {
        sleep.reset_after(micros(20));
        let _ = waiter.poll(&mut sleep);
        let moment = sleep.deadline() + micros(random.below(40));
        while timer.now() < moment {}
        let due = timer.now() + micros(100);
        sleep.reset(due);
        while waiter.poll(&mut sleep).is_pending() {
            waiter.wakes.next();
        }
        assert!(timer.now() >= due);
    }
}

#[track_caller]
fn assert_shut_down(sleep: &mut Sleep) {
    let Poll::Ready(Err(error)) = sleep.poll_elapsed(&mut Waiter::new().context()) else {
        panic!("{sleep:?} did not report the shutdown");
    };
    assert_mentions(error, &["shut down"]);
    assert!(!sleep.is_elapsed());
}

#[test]
fn shutdown_wakes_a_pending_sleep_and_releases_its_waker() {
    let (engine, sim) = (Engine::new().unwrap(), Sim::new());
    let (wakes, drops) = (Counter::new(), Counter::new());
    let mut sleeps = Vec::new();
    for timer in [engine.timer(), &sim.timer] {
        for delay in [HOUR, std::time::Duration::MAX] {
            sleeps.push(armed(timer, delay, holding(drops.token(), wakes.task())));
        }
    }
    drop((engine, sim));
    assert_eq!((wakes.count(), drops.count()), (4, 4));
    for sleep in &mut sleeps {
        assert_shut_down(sleep);
        sleep.reset_after(ZERO);
        assert_shut_down(sleep);
        sleep.reset_after(HOUR);
    }
    // Awaiting goes on in real time, which a manual clock does not keep.
    assert!(poll(&mut sleeps[0]).is_pending());
    assert_mentions(panic_of(|| poll(&mut sleeps[2])), &["shutdown"]);
}

#[test]
fn a_sleep_first_polled_after_shutdown_reports_it_even_if_it_is_due() {
    let sim = Sim::new();
    let before = [ZERO, HOUR].map(|delay| sim.timer.sleep(delay));
    sim.engine.shutdown();
    let after = [ZERO, HOUR].map(|delay| sim.timer.sleep(delay));
    for mut sleep in before.into_iter().chain(after) {
        assert_shut_down(&mut sleep);
    }
}

#[test]
fn a_sleep_that_completed_before_shutdown_stays_complete_until_it_is_reset() {
    let mut sim = Sim::new();
    let mut sleep = armed(&sim.timer, ms(1), sim.mark());
    sim.advance(ms(1));
    drop(sim);
    assert!(poll(&mut sleep).is_ready());
    sleep.reset_after(HOUR);
    assert_shut_down(&mut sleep);
}

/// The tick is so long that the worker fires nothing meanwhile.
#[test]
fn a_reset_to_a_time_that_has_come_completes_at_once_on_a_real_clock() {
    let engine = Engine::builder().tick(HOUR).build().unwrap();
    let resets: [fn(&mut Sleep); 2] = [|it| it.reset_after(ZERO), |it| it.reset(Instant::now())];
    for reset in resets {
        let (mut sleep, waiter) = (engine.timer().sleep(HOUR), Waiter::new());
        assert!(waiter.poll(&mut sleep).is_pending());
        sleep.reset_after(ms(100));
        pass(sleep.deadline());
        reset(&mut sleep);
        assert!(waiter.poll(&mut sleep).is_ready());
    }
}
