//! Timeouts, under manual time.

use std::future::{pending, poll_fn, ready};
use std::io;
use std::pin::pin;
use std::task::Poll;

use crate::support::*;

#[test]
fn a_future_that_outlasts_its_deadline_gives_an_error_that_converts_to_timed_out() {
    let (mut sim, waiter) = (Sim::new(), Waiter::new());
    let mut timeout = sim.timer.timeout_at(sim.start + HOUR, pending::<()>());
    sim.advance(HOUR - NANO);
    assert!(waiter.poll(&mut timeout).is_pending());
    sim.advance(NANO);
    assert_eq!(waiter.wakes.count(), 1);
    let Poll::Ready(Err(elapsed)) = waiter.poll(&mut timeout) else {
        panic!("it should have timed out");
    };
    assert_mentions(elapsed, &["deadline"]);
    assert_eq!(io::Error::from(elapsed).kind(), io::ErrorKind::TimedOut);
}

#[test]
fn the_inner_future_is_polled_first_and_so_wins_after_the_deadline() {
    let mut sim = Sim::new();
    assert_eq!(
        poll(&mut sim.timer.timeout(ZERO, ready(1))),
        Poll::Ready(Ok(1))
    );
    let mut timeout = sim.timer.timeout(ms(1), sim.timer.sleep(ms(2)));
    assert!(poll(&mut timeout).is_pending());
    sim.advance(HOUR);
    assert_eq!(poll(&mut timeout), Poll::Ready(Ok(())));
}

#[test]
fn a_zero_timeout_polls_once_and_elapses() {
    let (sim, mut polls) = (Sim::new(), 0);
    let inner = poll_fn(|_| {
        polls += 1;
        Poll::<()>::Pending
    });
    let outcome = poll(&mut sim.timer.timeout(ZERO, inner));
    assert!(matches!((outcome, polls), (Poll::Ready(Err(_)), 1)));
}

#[test]
fn anything_that_turns_into_a_future_can_be_given_a_deadline() {
    struct Request(shardwheel::Sleep);

    impl IntoFuture for Request {
        type Output = ();
        type IntoFuture = shardwheel::Sleep;

        fn into_future(self) -> Self::IntoFuture {
            self.0
        }
    }

    let mut sim = Sim::new();
    let inner = sim.timer.timeout(HOUR, Request(sim.timer.sleep(ms(5))));
    let mut outer = pin!(sim.timer.timeout(HOUR, async { inner.await.is_ok() }));
    assert!(poll(&mut outer).is_pending());
    sim.advance(ms(5));
    assert_eq!(poll(&mut outer), Poll::Ready(Ok(true)));
}

#[test]
fn the_inner_future_can_be_reached_and_taken_back() {
    let mut sim = Sim::new();
    let mut timeout = sim.timer.timeout(ms(1), sim.timer.sleep(ms(2)));
    assert!(poll(&mut timeout).is_pending());
    timeout.get_mut().reset_after(HOUR);
    assert_eq!(timeout.get_ref().deadline(), sim.start + HOUR);
    let inner = timeout.into_inner();
    assert!(sim.engine.advance_to_next());
    assert_eq!((sim.elapsed(), inner.is_elapsed()), (HOUR, true));
}

#[test]
fn shutdown_is_never_a_false_timeout() {
    let sim = Sim::new();
    let mut waiting = sim.timer.timeout(HOUR, pending::<()>());
    let mut finished = sim.timer.timeout(HOUR, ready(1));
    assert!(poll(&mut waiting).is_pending());
    drop(sim);
    assert_mentions(panic_of(|| poll(&mut waiting)), &["shutdown"]);
    assert_eq!(poll(&mut finished), Poll::Ready(Ok(1)));
}
