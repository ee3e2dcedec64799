//! A task's next timer takes over the entry that its last one left armed.

use std::future::pending;

use futures::poll;
use shardwheel_tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio::task::yield_now;

use crate::support::{HOUR, bounded, ms, multi_thread, on_both_runtimes, polls_of};

/// Arms a timeout for `deadline`, and drops it, as a call that is answered does.
async fn answered_call(deadline: Instant) {
    _ = poll!(timeout_at(deadline, pending::<()>()));
}

/// The entry is left as it is, so it wakes the task at the first deadline, for nothing. Nothing else
/// shows from outside that it was taken over. A busy machine can merge the two wakes, or be too slow
/// for a take-over, so the test tries until it has seen one.
#[test]
fn the_entry_still_fires_at_the_first_deadline_and_the_sleep_waits_for_its_own() {
    bounded(|| {
        let runtime = multi_thread(1);
        let task = runtime.spawn(async {
            loop {
                let first = Instant::now() + ms(200);
                answered_call(first).await;
                let polls = polls_of(sleep_until(first + ms(30))).await;
                assert!(Instant::now() >= first + ms(30), "it was early");
                assert!(polls <= 3, "{polls} polls");
                if polls == 3 {
                    return;
                }
            }
        });
        runtime.block_on(task).unwrap();
    });
}

#[test]
fn after_a_run_of_answered_calls_a_timeout_fires_whether_it_is_sooner_or_later() {
    on_both_runtimes(|| async {
        let cases = [
            (HOUR, 5),
            (ms(40), 39),
            (ms(40), 40),
            (ms(40), 45),
            (ms(2), 40),
        ];
        for (answered_limit, limit) in cases {
            for _ in 0..100 {
                answered_call(Instant::now() + answered_limit).await;
            }
            let start = Instant::now();
            assert!(timeout(ms(limit), pending::<()>()).await.is_err());
            assert!(start.elapsed() >= ms(limit), "it was early");
        }
    });
}

#[test]
fn an_entry_that_has_fired_since_it_was_left_still_serves_the_next_timeout() {
    on_both_runtimes(|| async {
        let first = Instant::now() + ms(10);
        answered_call(first).await;
        tokio::time::sleep_until(first + ms(2)).await;
        let second = Instant::now() + ms(2);
        assert!(timeout_at(second, pending::<()>()).await.is_err());
        assert!(Instant::now() >= second, "it was early");
    });
}

#[test]
fn one_tasks_entry_is_not_taken_over_by_another() {
    on_both_runtimes(|| async {
        let deadline = Instant::now() + ms(40);
        tokio::spawn(answered_call(deadline)).await.unwrap();
        sleep_until(deadline + ms(1)).await;
        assert!(Instant::now() >= deadline + ms(1), "it was early");
    });
}

#[test]
fn a_run_of_timeouts_allocates_nothing() {
    bounded(|| {
        let runtime = multi_thread(1);
        let task = runtime.spawn(async {
            answered_call(Instant::now() + HOUR).await;
            yield_now().await;
            std::future::poll_fn(|cx| {
                let allocations = allocation_counter::measure(|| {
                    for _ in 0..100_000 {
                        let call = std::pin::pin!(timeout(HOUR, pending::<()>()));
                        assert!(call.poll(cx).is_pending());
                    }
                });
                allocations.count_total.into()
            })
            .await
        });
        assert_eq!(runtime.block_on(task).unwrap(), 0);
    });
}
