//! A `DelayQueue` with many values does bounded work in each poll, and keeps up.

use std::task::Poll;

use futures::{FutureExt, StreamExt, poll};
use shardwheel_tokio::time::{DelayQueue, Duration, Instant, advance, sleep, timeout};
use tokio::task::coop::{consume_budget, unconstrained};
use tokio::task::yield_now;

use crate::secs;

const LEASES: usize = 200_000;
/// What tokio gives a task for each poll.
const BUDGET: usize = 128;

/// Values that are due in no order within `spread` milliseconds, an hour from now.
fn leases(spread: u64) -> DelayQueue<()> {
    let (mut queue, mut rng) = (DelayQueue::new(), fastrand::Rng::with_seed(1));
    for _ in 0..LEASES {
        queue.insert((), secs(3600) + Duration::from_millis(rng.u64(..spread)));
    }
    queue
}

#[tokio::test(start_paused = true)]
async fn no_poll_sorts_all_the_values_however_late_it_is() {
    let mut queue = leases(1000);
    for _ in 0..10 {
        let short = queue.insert((), Duration::from_millis(1));
        assert_eq!(queue.next().await.unwrap().key(), short);
        assert!(poll!(queue.next()).is_pending());
    }
    advance(secs(7200)).await;
    // Every lease must move before the first comes out. With one unit of budget for each, the polls
    // that this takes show that neither they nor the steps above moved many at once.
    let mut polls = 0;
    loop {
        yield_now().await;
        for _ in 1..BUDGET {
            consume_budget().await;
        }
        if poll!(queue.next()).is_ready() {
            break;
        }
        polls += 1;
    }
    assert!(polls >= LEASES / 10_000, "{polls}");
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_never_waits_keeps_up_however_much_there_is_to_sort() {
    const RATE: usize = 30_000;
    for has_timeout in [false, true] {
        let mut queue = DelayQueue::new();
        for second in 1..=12 {
            for _ in 0..RATE {
                queue.insert((), secs(5));
            }
            sleep(secs(1)).await;
            if has_timeout {
                while let Ok(Some(_)) = timeout(Duration::ZERO, queue.next()).await {}
            } else {
                while let Some(Some(_)) = unconstrained(queue.next()).now_or_never() {}
            }
            assert_eq!(queue.len(), RATE * second.min(4));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn values_are_sorted_ahead_of_time_and_so_are_ready_on_their_tick() {
    let (start, mut queue) = (Instant::now(), leases(200));
    let until_due =
        tokio::time::timeout_at(start + secs(3600) - Duration::from_millis(1), queue.next());
    assert!(until_due.await.is_err());
    // A thousand values come due on each tick, which is a million a second.
    for _ in 0..200 {
        advance(Duration::from_millis(1)).await;
        while let Poll::Ready(Some(lease)) = poll!(unconstrained(queue.next())) {
            assert_eq!(lease.deadline(), Instant::now());
        }
    }
    assert!(queue.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_never_due_does_not_hide_a_later_insertion() {
    let (start, mut queue) = (Instant::now(), DelayQueue::new());
    queue.insert_at("never", start + secs(200 * 365 * 86_400));
    assert!(poll!(queue.next()).is_pending());
    queue.insert("soon", secs(1));
    assert_eq!(queue.next().await.unwrap().into_inner(), "soon");
    assert_eq!(start.elapsed(), secs(1));
}
