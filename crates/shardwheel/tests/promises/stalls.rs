//! A late poll makes no false timeout. These need the real clock, since manual time is exact.

use std::future::{pending, poll_fn};
use std::net::UdpSocket;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::{Either, join_all, select};
use futures::stream::FuturesUnordered;
use shardwheel::{Engine, timeout, timeout_at};
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};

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

#[test]
fn a_reply_that_came_in_time_wins_however_far_past_the_deadline_a_stall_ends() {
    run(async {
        for past in [0, 100, 500, 1_000, 1_200, 2_000, 5_000, 50_000].map(micros) {
            let deadline = Instant::now() + LIMIT;
            let read = timeout_at(deadline, unseen_reply());
            let outcome = stalling(read, [deadline + past].into_iter()).await;
            assert_eq!(outcome, Ok(1), "{past:?} past the deadline");
        }
    });
}

#[test]
fn a_reply_that_came_in_time_wins_after_several_stalls_in_a_row() {
    run(async {
        for length in [ms(2), ms(20)] {
            let deadline = Instant::now() + LIMIT;
            let read = timeout_at(deadline, unseen_reply());
            let more = (0..4).map(|_| Instant::now() + length);
            let outcome = stalling(read, [deadline + length].into_iter().chain(more)).await;
            assert_eq!(outcome, Ok(1), "stalls of {length:?}");
        }
    });
}

#[test]
fn a_reply_that_came_in_time_wins_if_the_first_poll_is_after_the_deadline() {
    run(async {
        // The long one is armed with no look at the clock.
        for limit in [LIMIT, secs(1)] {
            let (read, never) = (
                timeout(limit, unseen_reply()),
                timeout(limit, pending::<()>()),
            );
            pass(Instant::now() + limit + LIMIT);
            assert_eq!(read.await, Ok(1));
            assert!(never.await.is_err());
        }
    });
}

#[test]
fn an_idle_timeout_lets_a_reply_that_came_in_time_be_read_each_time_and_then_completes() {
    run(async {
        let mut idle = shardwheel::idle_timeout(LIMIT);
        for _ in 0..8 {
            let end = idle.deadline() + ms(2);
            let read = pin!(unseen_reply());
            let first = stalling(select(read, &mut idle), [end].into_iter()).await;
            assert!(matches!(first, Either::Left(_)));
            idle.touch();
        }
        let deadline = idle.deadline();
        (&mut idle).await;
        assert!(Instant::now() >= deadline && poll(&mut idle).is_ready());
    });
}

#[test]
fn replies_that_came_in_time_win_when_their_task_is_out_of_budget() {
    run(async {
        for count in [1_000, 20_000] {
            let (senders, replies): (Vec<_>, Vec<_>) =
                (0..count).map(|_| oneshot::channel()).unzip();
            let limited = replies.into_iter().map(|reply| timeout(LIMIT, reply));
            let calls: FuturesUnordered<_> = limited.collect();
            senders.into_iter().for_each(|it| it.send(()).unwrap());
            pass(Instant::now() + 2 * LIMIT);
            let outcomes: Vec<_> = calls.collect().await;
            assert_eq!(outcomes.iter().filter(|it| it.is_ok()).count(), count);
        }
    });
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
fn on_a_port_a_late_timeout_waits_for_more_turns_of_the_loop() {
    let engine = Engine::new().unwrap();
    let (mut port, waiter) = (engine.timer().port(), Waiter::new());
    let mut late = port.timer().timeout(ms(50), pending::<()>());
    assert!(waiter.poll(&mut late).is_pending());
    // A loop that is always late gets five.
    for turn in 1..=5 {
        pass(Instant::now() + ms(60));
        assert!(waiter.poll(&mut late).is_pending());
        eventually("the port wakes it", || port.run_due(1) == 1);
        // The first poll yields, and the second decides.
        assert!(waiter.poll(&mut late).is_pending());
        assert_eq!(waiter.poll(&mut late).is_ready(), turn == 5);
    }
}

#[test]
fn a_zero_timeout_waits_for_no_tick_on_the_real_clock_either() {
    let outcome = poll(&mut timeout(ZERO, pending::<()>()));
    assert!(matches!(outcome, Poll::Ready(Err(_))));
}

#[test]
fn a_shutdown_after_the_deadline_leaves_it_a_timeout() {
    for polls in [1, 2] {
        let engine = Engine::new().unwrap();
        let mut late = engine.timer().timeout(NANO, pending::<()>());
        pass(Instant::now() + ms(5));
        (0..polls).for_each(|_| assert!(poll(&mut late).is_pending()));
        drop(engine);
        assert!(futures::executor::block_on(late).is_err());
    }
}
