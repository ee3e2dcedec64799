//! Sleeps, intervals and queues are never early and never lost.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use futures::{StreamExt, poll};
use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{self, DelayQueue, Duration, Instant};
use tokio::sync::oneshot;

use crate::support::{HOUR, ms, on_both_runtimes};

#[test]
fn many_tasks_sleep_near_and_far() {
    on_both_runtimes(|| async {
        let tasks = (0..500).map(|task| {
            tokio::spawn(async move {
                for round in 0..4 {
                    let delay = Duration::from_micros((task * 7919 + round * 31_013) % 120_000);
                    let start = Instant::now();
                    time::sleep(delay).await;
                    assert!(start.elapsed() >= delay);
                }
            })
        });
        assert!(join_all(tasks).await.iter().all(Result::is_ok));
    });
}

#[test]
fn a_sleep_moves_to_another_task_and_to_an_earlier_deadline() {
    on_both_runtimes(|| async {
        let mut sleep = Box::pin(time::sleep(HOUR));
        assert!(poll!(&mut sleep).is_pending());
        let deadline = Instant::now() + ms(5);
        sleep.as_mut().reset(deadline);
        tokio::spawn(sleep).await.unwrap();
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn a_zero_sleep_keeps_its_deadline() {
    on_both_runtimes(|| async {
        let now = Instant::now();
        let mut sleep = time::sleep_until(now);
        (&mut sleep).await;
        assert_eq!((sleep.deadline(), sleep.is_elapsed()), (now, true));
    });
}

#[test]
fn an_interval_finer_than_a_tick_misses_nothing() {
    on_both_runtimes(|| async {
        let (start, period) = (Instant::now(), Duration::from_micros(10));
        let mut interval = time::interval_at(start, period);
        for tick in 0..5000 {
            assert_eq!(interval.tick().await, start + tick * period);
            assert!(start.elapsed() >= tick * period);
        }
    });
}

#[test]
fn a_queue_yields_in_order() {
    on_both_runtimes(|| async {
        let (mut queue, start) = (DelayQueue::new(), Instant::now());
        for value in [70, 0, 3, 20, 5] {
            queue.insert_at(value, start + ms(value));
        }
        let out = queue.map(|expired| {
            assert!(start.elapsed() >= ms(*expired.get_ref()));
            expired.into_inner()
        });
        assert_eq!(out.collect::<Vec<_>>().await, [0, 3, 5, 20, 70]);
    });
}

#[test]
fn many_tasks_that_are_due_together_all_run() {
    on_both_runtimes(|| async {
        let (timer, deadline) = (shardwheel_tokio::timer(), Instant::now() + ms(20));
        let (ran, (done, all_done)) = (Arc::new(AtomicUsize::new(0)), oneshot::channel::<()>());
        let done = Arc::new(done);
        for _ in 0..20_000 {
            let (ran, done) = (Arc::clone(&ran), Arc::clone(&done));
            let task = move || drop((ran.fetch_add(1, Relaxed), done));
            timer.schedule_at(deadline.into_std(), task).unwrap();
        }
        drop(done);
        _ = all_done.await;
        assert_eq!(ran.load(Relaxed), 20_000);
    });
}

#[test]
fn the_types_can_be_shared_and_moved() {
    fn check<T: Send + Sync + Unpin + std::fmt::Debug>() {}
    check::<time::Sleep>();
    check::<time::Timeout<()>>();
    check::<time::Interval>();
    check::<DelayQueue<std::marker::PhantomPinned>>();
    check::<TimeoutStream<()>>();
}

/// An unoptimised build gives each temporary a place of its own in the task's frame.
#[test]
fn timeouts_round_large_futures_fit_on_a_workers_stack() {
    async fn call() {
        let mut buffer = [0u8; 1 << 16];
        tokio::task::yield_now().await;
        std::hint::black_box(&mut buffer);
    }
    let runtime = crate::support::multi_thread(1);
    let limit = crate::support::HOUR;
    let task = runtime.spawn(Box::pin(async move {
        time::timeout(limit, call()).await?;
        time::timeout(limit, call()).await?;
        time::timeout(limit, call()).await?;
        time::timeout(limit, call()).await?;
        time::timeout(limit, call()).await?;
        time::timeout(limit, call()).await
    }));
    assert_eq!(runtime.block_on(task).unwrap(), Ok(()));
}
