//! A timeout that is polled late waits once more. These need the real clock, since manual time is exact.

use std::future::{pending, poll_fn};
use std::net::UdpSocket;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::future::join_all;
use shardwheel::{Engine, timeout, timeout_at};
use tokio::runtime::Builder;
use tokio::sync::mpsc;

use crate::support::*;

const LIMIT: Duration = ms(50);

/// Runs `test` as a task, on one thread, so that blocking in it stalls the whole runtime.
fn run(test: impl Future<Output = ()> + Send + 'static) {
    on_thread(|| {
        let runtime = Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(runtime.spawn(test)).unwrap();
    });
}

/// A read of a datagram that has come, but that the runtime will see only when it polls its sockets.
fn unseen_reply() -> impl Future<Output = usize> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
    socket.peek(&mut [0]).unwrap();
    socket.set_nonblocking(true).unwrap();
    let socket = tokio::net::UdpSocket::from_std(socket).unwrap();
    async move { socket.recv(&mut [0]).await.unwrap() }
}

/// Polls `future`, and after each of its first polls blocks the thread as `stalls` says.
async fn stalling<F: Future>(future: F, mut stalls: impl Iterator<Item = Instant>) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|cx| {
        let outcome = future.as_mut().poll(cx);
        if let Some(end) = stalls.next() {
            pass(end);
        }
        outcome
    })
    .await
}

/// Whether the `reply` beats the `limit`, after a stall until `stall_ends`.
///
/// `None` if the runtime never got to read its sockets during the extension. That needs this thread
/// to lose its core for the whole of it, which no timeout is promised to survive.
async fn wins(reply: impl Future, limit: impl Future, stall_ends: Instant) -> Option<bool> {
    let (mut reply, mut limit) = (pin!(reply), pin!(limit));
    let (mut has_stalled, mut extension_began) = (false, None);
    poll_fn(|cx| {
        if reply.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(true));
        }
        let polled = Instant::now();
        if limit.as_mut().poll(cx).is_ready() {
            let began = extension_began.unwrap_or(polled);
            return Poll::Ready((began.elapsed() < ms(4)).then_some(false));
        }
        if std::mem::replace(&mut has_stalled, true) {
            extension_began.get_or_insert(polled);
        } else {
            pass(stall_ends);
        }
        Poll::Pending
    })
    .await
}

/// Makes attempts until one is decided, and checks that the reply won it.
async fn assert_wins<F: Future<Output = Option<bool>>>(mut attempt: impl FnMut() -> F) {
    for _ in 0..20 {
        if let Some(has_won) = attempt().await {
            return assert!(has_won, "it gave up with no extension");
        }
    }
    panic!("the reply lost every time");
}

#[test]
fn a_reply_that_came_in_time_wins_after_a_stall_of_any_length() {
    run(async {
        // A tick and the time that is allowed after it come to 1.25 ms.
        for past in [1_300, 2_000, 5_000, 50_000].map(micros) {
            assert_wins(|| {
                let deadline = Instant::now() + LIMIT;
                let limit = timeout_at(deadline, pending::<()>());
                wins(unseen_reply(), limit, deadline + past)
            })
            .await;
        }
    });
}

#[test]
fn a_timeout_that_is_made_after_its_deadline_gets_no_extension() {
    let deadline = Instant::now();
    pass(deadline + LIMIT);
    assert!(poll(&mut timeout_at(deadline, pending::<()>())).is_ready());
}

#[test]
fn a_timeout_that_is_first_polled_long_after_its_deadline_gets_its_extension() {
    for limit in [LIMIT, secs(1)] {
        let never = timeout(limit, pending::<()>());
        pass(Instant::now() + limit + LIMIT);
        let first_poll = Instant::now();
        assert!(futures::executor::block_on(never).is_err());
        assert!(first_poll.elapsed() >= ms(4));
    }
}

#[test]
fn an_idle_timeout_gets_an_extension_again_after_each_touch() {
    let mut idle = shardwheel::idle_timeout(ms(5));
    for _ in 0..8 {
        pass(idle.deadline() + ms(2));
        let late_poll = Instant::now();
        futures::executor::block_on(&mut idle);
        assert!(late_poll.elapsed() >= ms(4) && poll(&mut idle).is_ready());
        idle.touch();
    }
}

#[test]
fn a_timeout_fires_round_a_future_that_always_spends_the_budget() {
    run(async {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let endless = async {
            while sender.send(()).is_ok() {
                receiver.recv().await;
            }
        };
        assert!(timeout(ms(5), endless).await.is_err());
    });
}

#[test]
fn timeouts_fire_on_an_executor_that_never_catches_up() {
    run(async {
        let hung = join_all((0..3).map(|_| timeout(ms(5), pending::<()>())));
        let always = std::iter::repeat_with(|| Instant::now() + ms(3));
        assert!(stalling(hung, always).await.iter().all(Result::is_err));
    });
}

#[test]
fn on_a_port_a_late_timeout_waits_once_more_however_late_the_loop_stays() {
    let engine = Engine::new().unwrap();
    let (mut port, waiter) = (engine.timer().port(), Waiter::new());
    let mut late = port.timer().timeout(ms(50), pending::<()>());
    assert!(waiter.poll(&mut late).is_pending());
    for turn in 1..=2 {
        pass(Instant::now() + ms(60));
        assert!(waiter.poll(&mut late).is_pending());
        eventually("the port wakes it", || port.run_due(1) == 1);
        assert_eq!(waiter.poll(&mut late).is_ready(), turn == 2);
        assert_eq!(waiter.wakes.count(), turn, "it woke its own task");
    }
}

#[test]
fn a_zero_timeout_waits_for_no_tick_on_the_real_clock_either() {
    let outcome = poll(&mut timeout(ZERO, pending::<()>()));
    assert!(matches!(outcome, Poll::Ready(Err(_))));
}

#[test]
fn a_shutdown_after_the_deadline_leaves_it_a_timeout() {
    let engine = Engine::new().unwrap();
    let mut late = engine.timer().timeout(NANO, pending::<()>());
    pass(Instant::now() + ms(5));
    // This begins the extension, unless the thread loses its core for all of that.
    let _ = poll(&mut late);
    drop(engine);
    assert!(matches!(poll(&mut late), Poll::Ready(Err(_))));
}
