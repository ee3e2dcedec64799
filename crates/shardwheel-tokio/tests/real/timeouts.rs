//! A timeout gives up as tokio's does, but for one extension after a stall.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Context;
use std::thread;

use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, poll};
use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{Duration, Instant, sleep_until, timeout, timeout_at};
use tokio::io::{AsyncReadExt, duplex};
use tokio::sync::mpsc;
use tokio::task::{coop, yield_now};

use crate::support::{bounded, current_thread, ms, on_both_runtimes, polls_of, waker};

/// Runs `test` as a task of a current-thread runtime, where no timer fires during a poll.
fn alone(test: impl Future<Output = ()> + Send + 'static) {
    bounded(|| {
        let runtime = current_thread();
        runtime.block_on(runtime.spawn(test)).unwrap();
    });
}

/// A deadline that the runtime has seen pass, long enough ago to look like a stall.
async fn old_deadline() -> Instant {
    let deadline = Instant::now();
    sleep_until(deadline + ms(10)).await;
    deadline
}

#[test]
fn a_loop_under_one_deadline_ends_once_its_channel_is_empty() {
    alone(async {
        let (sender, mut messages) = mpsc::unbounded_channel();
        let deadline = old_deadline().await;
        for _ in 0..3 {
            sender.send(()).unwrap();
        }
        // This one would come within any wait at all.
        tokio::spawn(async move { sender.send(()) });
        let mut taken = 0;
        while let Ok(Some(())) = timeout_at(deadline, messages.recv()).await {
            taken += 1;
        }
        assert_eq!(taken, 3);
    });
}

#[test]
fn timeouts_made_after_their_deadline_or_with_no_limit_get_no_extension() {
    on_both_runtimes(|| async {
        let deadline = old_deadline().await;
        for _ in 0..1000 {
            yield_now().await;
            assert_eq!(polls_of(timeout_at(deadline, pending::<()>())).await, 1);
        }
    });
    alone(async {
        let mut zero = pin!(timeout(Duration::ZERO, pending::<()>()));
        if poll!(&mut zero).is_pending() {
            old_deadline().await;
            assert!(poll!(zero).is_ready());
        }
    });
}

#[test]
fn a_handler_whose_calls_share_its_deadline_returns_its_fallback() {
    alone(async {
        for stall in [Duration::ZERO, ms(10)] {
            for calls in 1..=3 {
                let deadline = Instant::now() + ms(3);
                let handler = async {
                    for _ in 0..calls {
                        assert!(timeout_at(deadline, pending::<()>()).await.is_err());
                    }
                    "fallback"
                };
                tokio::spawn(async move { thread::sleep(stall) });
                assert_eq!(timeout_at(deadline, handler).await, Ok("fallback"));
            }
        }
    });
}

#[test]
fn busy_work_gets_one_extension_and_no_more() {
    alone(async {
        let deadline = Instant::now() + ms(15);
        let mut late_slices = 0;
        let work = async {
            loop {
                late_slices += usize::from(Instant::now() > deadline);
                thread::sleep(ms(10));
                yield_now().await;
            }
        };
        assert!(timeout_at(deadline, work).await.is_err());
        assert!(late_slices <= 3, "{late_slices} slices began late");
    });
}

#[test]
fn when_many_time_out_after_a_stall_each_future_is_polled_three_times_at_most() {
    on_both_runtimes(|| async {
        let deadline = Instant::now() + ms(50);
        let call = move || polls_of(timeout_at(deadline, pending::<()>()));
        let calls = Vec::from_iter((0..10_000).map(|_| tokio::spawn(async move { call().await })));
        sleep_until(deadline - ms(5)).await;
        thread::sleep(ms(20));
        let polls = join_all(calls).await.into_iter().map(Result::unwrap);
        let most = polls.max().unwrap();
        assert!(most <= 3, "{most} polls");
    });
}

#[test]
fn timeouts_in_one_task_take_about_a_turn_for_each_budget() {
    alone(async {
        let deadline = Instant::now() + ms(50);
        let call = |_| timeout_at(deadline, pending::<()>());
        let mut calls = FuturesUnordered::from_iter((0..2000).map(call)).count();
        _ = poll!(&mut calls);
        thread::sleep(ms(60));
        // tokio's take 2,000 / 128 turns. Their extensions may end on different ticks.
        let turns = polls_of(calls).await;
        assert!(turns < 250, "{turns} turns");
    });
}

/// How many times `future` wakes its task from inside its own polls, all of which have budget.
async fn wakes_of_itself(future: impl Future) -> usize {
    thread_local!(static IS_IN_POLL: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

    let wakes = Arc::new(AtomicUsize::new(0));
    let (task, counted) = (poll_fn(|cx| cx.waker().clone().into()).await, wakes.clone());
    let waker = waker(move || {
        counted.fetch_add(IS_IN_POLL.get().into(), SeqCst);
        task.wake_by_ref();
    });
    let mut future = pin!(future.map(drop));
    poll_fn(|_| {
        assert!(coop::has_budget_remaining());
        IS_IN_POLL.set(true);
        let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
        IS_IN_POLL.set(false);
        poll
    })
    .await;
    wakes.load(SeqCst)
}

#[test]
fn a_timeout_with_budget_left_never_wakes_its_own_task() {
    alone(async {
        let limit = ms(3);
        for stall in [Duration::ZERO, ms(15)] {
            let stall_once = || tokio::spawn(async move { thread::sleep(stall) });
            stall_once();
            assert_eq!(wakes_of_itself(timeout(limit, pending::<()>())).await, 0);
            stall_once();
            let idle = shardwheel_tokio::timer().idle_timeout(limit);
            assert_eq!(wakes_of_itself(idle).await, 0);
            for set_limit in [TimeoutStream::idle, TimeoutStream::read_timeout] {
                let (stream, _peer) = duplex(1);
                let mut stream = set_limit(TimeoutStream::new(stream), limit);
                stall_once();
                assert_eq!(wakes_of_itself(stream.read_u8()).await, 0);
            }
        }
    });
}
