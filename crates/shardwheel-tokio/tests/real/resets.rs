//! A reset to a little later leaves the engine's timer where it is, and nothing else shows it.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use futures::poll;
use shardwheel_tokio::time::{self, Duration, Instant, Sleep};

use crate::support::{HOUR, ms, on_both_runtimes};

/// A sleep whose timer is `wait` away, and whose deadline is a tenth of that or a second later.
async fn postponed(wait: Duration) -> (Sleep, Instant) {
    let (mut sleep, first) = (time::sleep(HOUR), Instant::now() + wait);
    let deadline = first + (wait / 10).min(ms(1000));
    for at in [first, deadline] {
        _ = poll!(&mut sleep);
        Pin::new(&mut sleep).reset(at);
    }
    assert_eq!(sleep.deadline(), deadline);
    (sleep, deadline)
}

#[test]
fn it_completes_at_the_later_deadline() {
    on_both_runtimes(|| async {
        let (mut sleep, deadline) = postponed(ms(200)).await;
        (&mut sleep).await;
        assert!(Instant::now() >= deadline);
        assert_eq!((sleep.deadline(), sleep.is_elapsed()), (deadline, true));
    });
}

#[test]
fn it_has_not_elapsed_when_its_timer_has() {
    on_both_runtimes(|| async {
        let (sleep, deadline) = postponed(ms(200)).await;
        while !sleep.is_elapsed() {
            time::sleep(ms(1)).await;
        }
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn it_wakes_the_task_that_polled_it_last() {
    on_both_runtimes(|| async {
        let (sleep, deadline) = postponed(ms(200)).await;
        tokio::spawn(sleep).await.unwrap();
        assert!(Instant::now() >= deadline);

        // There and back again, with a postponement only on the way back.
        let (mut sleep, deadline) = postponed(ms(200)).await;
        _ = Pin::new(&mut sleep).poll(&mut Context::from_waker(Waker::noop()));
        Pin::new(&mut sleep).reset(deadline + ms(1));
        sleep.await;
        assert!(Instant::now() >= deadline + ms(1));
    });
}

#[test]
fn it_can_be_moved_earlier_and_used_again() {
    on_both_runtimes(|| async {
        let (mut sleep, _) = postponed(HOUR).await;
        for wait in [50, 1, 0] {
            let deadline = Instant::now() + ms(wait);
            Pin::new(&mut sleep).reset(deadline);
            (&mut sleep).await;
            assert!(Instant::now() >= deadline);
            assert_eq!(sleep.deadline(), deadline);
        }
    });
}

/// Nothing polls the sleep, and nothing else on the runtime has one of these timers.
#[test]
fn it_is_seen_to_elapse_without_a_poll() {
    on_both_runtimes(|| async {
        let start = Instant::now();
        let mut lease = pin!(time::sleep(Duration::ZERO));
        lease.as_mut().reset(start + ms(300));
        lease.as_mut().reset(start + ms(330));
        while !lease.is_elapsed() {
            tokio::time::sleep(ms(1)).await;
        }
        assert!(start.elapsed() >= ms(330));
    });
}
