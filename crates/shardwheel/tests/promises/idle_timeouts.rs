//! Idle timeouts.

use std::task::Poll;
use std::time::{Duration, Instant};

use shardwheel::IdleTimeout;

use crate::support::*;

/// An idle timeout in a task that polls it only when woken.
struct Connection {
    sim: Sim,
    idle: IdleTimeout,
    waiter: Waiter,
}

impl Connection {
    fn new(limit: Duration) -> Self {
        let sim = Sim::new();
        let (idle, waiter) = (sim.timer.idle_timeout(limit), Waiter::new());
        let mut it = Self { sim, idle, waiter };
        assert!(it.poll().is_pending());
        it
    }

    fn poll(&mut self) -> Poll<()> {
        self.waiter.poll(&mut self.idle)
    }

    /// Advances, and returns whether the task then saw the timeout complete.
    fn run(&mut self, by: Duration) -> bool {
        self.sim.advance(by);
        !self.waiter.wakes.take().is_empty() && self.poll().is_ready()
    }
}

#[test]
fn it_completes_one_limit_after_it_was_made_or_last_touched() {
    let mut it = Connection::new(secs(30));
    assert!(!it.run(secs(30) - NANO) && it.run(NANO));

    let mut it = Connection::new(secs(30));
    for _ in 0..10 {
        assert!(!it.run(secs(29)));
        it.idle.touch();
        assert_eq!(it.idle.deadline(), it.sim.timer.now() + secs(30));
    }
    assert!(!it.run(secs(30) - NANO) && it.run(NANO));
    assert!(it.poll().is_ready());
}

#[test]
fn touches_wake_the_task_at_most_once_per_limit() {
    let (mut it, mut wakes) = (Connection::new(ms(100)), 0);
    for _ in 0..1000 {
        it.idle.touch();
        it.sim.advance(ms(1));
        if !it.waiter.wakes.take().is_empty() {
            wakes += 1;
            assert!(it.poll().is_pending());
        }
    }
    assert_eq!(wakes, 10);
}

#[test]
fn a_touch_between_the_wake_and_the_poll_wins() {
    let mut it = Connection::new(secs(1));
    it.sim.advance(secs(5));
    it.idle.touch();
    assert!(!it.run(ZERO) && !it.run(ms(999)) && it.run(ms(1)));
}

#[test]
fn a_touch_revives_one_that_has_completed_and_its_next_task_is_woken() {
    let mut it = Connection::new(secs(1));
    for round in 0..4 {
        assert!(!it.run(ms(999)) && it.run(ms(1)));
        it.sim.advance(HOUR * round);
        if round % 2 == 0 {
            it.waiter = Waiter::new();
        }
        it.idle.touch();
        assert!(it.poll().is_pending());
    }
}

#[test]
fn a_touch_revives_one_that_was_ready_at_its_first_poll() {
    let (mut sim, waiter) = (Sim::new(), Waiter::new());
    let mut idle = sim.timer.idle_timeout(secs(1));
    sim.advance(secs(1));
    assert!(waiter.poll(&mut idle).is_ready());
    idle.touch();
    assert!(waiter.poll(&mut idle).is_pending());
    sim.advance(secs(1));
    assert_eq!(waiter.wakes.count(), 1);
    assert!(waiter.poll(&mut idle).is_ready());
}

#[test]
fn a_new_limit_counts_from_the_last_touch() {
    for limit in [3, 9, 10, 60].map(secs) {
        let mut it = Connection::new(secs(10));
        assert!(!it.run(secs(4)));
        it.idle.touch();
        assert!(!it.run(secs(2)));
        it.idle.set_limit(limit);
        assert_eq!(it.idle.deadline(), it.sim.start + secs(4) + limit);
        assert!(!it.run(limit - secs(2) - NANO) && it.run(NANO));
    }
}

#[test]
fn a_limit_that_has_passed_wakes_the_task_at_once_and_a_longer_one_revives() {
    let mut it = Connection::new(HOUR);
    assert!(!it.run(secs(5)));
    it.idle.set_limit(secs(1));
    assert!(it.run(ZERO));
    it.idle.set_limit(secs(6));
    assert!(it.poll().is_pending() && it.run(secs(1)));
}

#[test]
fn any_limit_is_safe() {
    let mut it = Connection::new(Duration::MAX);
    assert!(!it.run(CENTURY / 2));
    it.idle.touch();
    assert_eq!(it.idle.deadline(), it.sim.start + CENTURY + NANO);
    assert!(!it.sim.engine.advance_to_next());
    it.idle.set_limit(ZERO);
    assert!(it.run(ZERO));
    it.idle.touch();
    assert!(it.poll().is_ready());
}

#[test]
fn shutdown_is_an_error_or_a_panic_and_never_a_timeout() {
    let mut it = Connection::new(secs(1));
    it.sim.advance(secs(1));
    it.idle.touch();
    drop(it.sim);
    let outcome = it.idle.poll_elapsed(&mut it.waiter.context());
    assert!(matches!(outcome, Poll::Ready(Err(_))));
    it.idle.touch();
    assert_mentions(panic_of(|| poll(&mut it.idle)), &["shutdown"]);
}

#[test]
fn shutdown_lets_go_of_its_task() {
    let (sim, drops) = (Sim::new(), Counter::new());
    let mut idle = sim.timer.idle_timeout(HOUR);
    assert!(poll_with(&mut idle, &waker(holding(drops.token(), || ()))).is_pending());
    assert_eq!(drops.count(), 0);
    drop(sim);
    assert_eq!(drops.count(), 1);
}

#[test]
fn on_the_real_clock_it_is_never_early_whichever_thread_touches_it() {
    let mut idle = shardwheel::idle_timeout(ms(2));
    let touch = |idle: &mut IdleTimeout| {
        // Enough calls in a row for the cheap clock to be in use.
        (0..20_000).for_each(|_| idle.touch());
        let before = Instant::now();
        idle.touch();
        before
    };
    for round in 0..20 {
        let touched = match round % 2 {
            0 => touch(&mut idle),
            _ => std::thread::scope(|scope| scope.spawn(|| touch(&mut idle)).join().unwrap()),
        };
        eventually("the timeout completes", || poll(&mut idle).is_ready());
        assert!(touched.elapsed() >= ms(2));
    }
}

#[test]
fn on_the_real_clock_polls_that_skip_the_timer_miss_no_new_task_and_no_shutdown() {
    let engine = shardwheel::Engine::new().unwrap();
    let mut idle = engine.timer().idle_timeout(HOUR);
    let (earlier, later) = (Waiter::new(), Waiter::new());
    for waiter in [&earlier, &later] {
        // Enough calls in a row for the cheap clock to be in use.
        for _ in 0..100_000 {
            idle.touch();
            assert!(waiter.poll(&mut idle).is_pending());
        }
    }
    // On another thread, so that this one keeps its context and its estimate of the time.
    on_thread(|| drop(engine));
    assert_eq!((earlier.wakes.count(), later.wakes.count()), (0, 1));
    (0..100_000).for_each(|_| idle.touch());
    let outcome = idle.poll_elapsed(&mut later.context());
    assert!(matches!(outcome, Poll::Ready(Err(_))));
}
