//! tokio's cooperative budget.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures::future::join_all;
use futures::stream::select_all;
use futures::{FutureExt, StreamExt, poll};
use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{self, Instant};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf, duplex};
use tokio::sync::oneshot;
use tokio::task::{coop, yield_now};

use crate::support::{HOUR, bounded, current_thread, ms, on_both_runtimes};

/// Spends what is left of the budget, and says how much that was.
fn spend_all(cx: &mut Context<'_>) -> usize {
    let spend = || coop::poll_proceed(cx).map(|coop| coop.made_progress());
    std::iter::repeat_with(spend)
        .take_while(Poll::is_ready)
        .count()
}

/// How much of a fresh budget one poll of `future` spends.
async fn cost(future: impl Future) -> usize {
    yield_now().await;
    let whole = poll_fn(|cx| Poll::Ready(spend_all(cx))).await;
    yield_now().await;
    _ = poll!(pin!(future));
    whole - poll_fn(|cx| Poll::Ready(spend_all(cx))).await
}

macro_rules! costs {
    ($time:path) => {{
        use $time as time;
        let past = Instant::now();
        time::sleep(ms(2)).await;
        [
            cost(time::sleep_until(past)).await,
            cost(time::sleep(HOUR)).await,
            cost(time::timeout_at(past, pending::<()>())).await,
            cost(time::timeout_at(past, async {})).await,
            cost(time::timeout(HOUR, pending::<()>())).await,
            cost(time::interval_at(past, HOUR).tick()).await,
        ]
    }};
}

#[test]
fn each_poll_spends_what_tokios_does() {
    on_both_runtimes(|| async {
        // tokio's per-worker timer is pending at a first poll, whatever the deadline.
        if !cfg!(tokio_unstable) {
            assert_eq!(costs!(tokio::time), [1, 0, 1, 0, 0, 1]);
        }
        assert_eq!(costs!(shardwheel_tokio::time), [1, 0, 1, 0, 0, 1]);
    });
}

#[test]
fn replies_win_when_the_task_has_run_out_of_budget() {
    on_both_runtimes(|| async {
        let deadline = Instant::now() + ms(5);
        let mut calls = Vec::new();
        for _ in 0..1000 {
            let ((first, a), (second, b)) = (oneshot::channel(), oneshot::channel());
            assert_eq!([first.send(()), second.send(())], [Ok(()), Ok(())]);
            let both = async { (a.await, b.await) };
            calls.push(Box::pin(time::timeout_at(deadline, both)));
        }
        time::sleep_until(deadline).await;
        // An odd budget runs out between one call's two replies.
        let mut timeouts = 0;
        while !calls.is_empty() {
            yield_now().await;
            coop::consume_budget().await;
            poll_fn(|cx| {
                calls.retain_mut(|call| {
                    let outcome = call.as_mut().poll(cx);
                    timeouts += usize::from(matches!(outcome, Poll::Ready(Err(_))));
                    outcome.is_pending()
                });
                Poll::Ready(())
            })
            .await;
        }
        assert_eq!(timeouts, 0);
    });
}

#[test]
fn waiting_bytes_win_when_the_task_has_run_out_of_budget() {
    on_both_runtimes(|| async {
        let mut streams = Vec::new();
        for _ in 0..1000 {
            let (stream, mut peer) = duplex(1);
            peer.write_u8(7).await.unwrap();
            streams.push(TimeoutStream::new(stream).idle(ms(5)));
        }
        time::sleep(ms(10)).await;
        let read = join_all(streams.iter_mut().map(|stream| stream.read_u8())).await;
        assert_eq!(read.iter().filter(|byte| byte.is_err()).count(), 0);
    });
}

/// Spends the whole budget at each poll, and gets nowhere.
struct Spendthrift;

impl AsyncRead for Spendthrift {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        _: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        spend_all(cx);
        Poll::Pending
    }
}

#[test]
fn an_operation_that_always_spends_the_budget_still_times_out() {
    on_both_runtimes(|| async {
        assert!(time::timeout(ms(5), Spendthrift.read_u8()).await.is_err());
        let mut stream = TimeoutStream::new(Spendthrift).read_timeout(ms(5));
        assert!(stream.read_u8().await.is_err());
    });
}

#[test]
fn a_queue_that_always_has_a_value_due_yields_within_a_budget() {
    on_both_runtimes(|| async {
        let mut queue = time::DelayQueue::new();
        queue.insert((), ms(1));
        let mut expired = queue.next().await;
        for _ in 0..3 {
            let mut taken = 0;
            while let Some(value) = expired.take() {
                taken += 1;
                assert!(taken <= 129, "it never yields");
                queue.insert_at((), value.deadline());
                if let Poll::Ready(next) = poll!(queue.next()) {
                    expired = next;
                }
            }
            assert_eq!(queue.len(), 1);
            expired = queue.next().await;
        }
    });
}

#[test]
fn values_that_were_overdue_when_inserted_spend_no_budget() {
    on_both_runtimes(|| async {
        let (past, mut queue) = (Instant::now(), time::DelayQueue::new());
        for _ in 0..2 {
            for _ in 0..1000 {
                queue.insert_at((), past);
            }
            let by_hand = std::iter::from_fn(|| queue.next().now_or_never().flatten());
            assert_eq!(by_hand.count(), 1000);
            queue.insert((), ms(1));
            queue.next().await.unwrap();
        }
    });
}

/// If each spent budget, most polls would find none left, and their number would grow as a square.
#[test]
fn queues_that_come_due_together_in_one_task_are_each_polled_a_few_times() {
    const QUEUES: usize = 4000;
    let test = async {
        let (polls, far) = (&AtomicUsize::new(0), Instant::now() + HOUR);
        let mut queues = Vec::from_iter((0..QUEUES).map(|_| time::DelayQueue::new()));
        let keys = Vec::from_iter(queues.iter_mut().map(|queue| queue.insert_at((), far)));
        for queue in &mut queues {
            assert!(poll!(queue.next()).is_pending());
        }
        // On one thread no alarm rings during this loop, so each queue waits however slow that is.
        let due = Instant::now() + ms(5);
        for (queue, key) in queues.iter_mut().zip(&keys) {
            queue.reset_at(key, due);
        }
        time::sleep_until(due + ms(2)).await;
        let counted = queues.into_iter().map(|mut queue| {
            futures::stream::poll_fn(move |cx| {
                polls.fetch_add(1, Relaxed);
                queue.poll_expired(cx)
            })
        });
        assert_eq!(select_all(counted).count().await, QUEUES);
        assert!(polls.load(Relaxed) <= 4 * QUEUES, "{polls:?}");
    };
    bounded(|| current_thread().block_on(test));
}

#[test]
fn an_interval_that_is_far_behind_yields_to_a_timeout() {
    on_both_runtimes(|| async {
        let mut interval = time::interval(time::Duration::from_nanos(1));
        let ticks = async {
            loop {
                interval.tick().await;
            }
        };
        assert!(time::timeout(ms(20), ticks).await.is_err());
    });
}
