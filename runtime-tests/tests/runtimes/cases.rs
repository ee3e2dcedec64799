//! What a task does with a timer, whatever its runtime.

use std::future::{pending, poll_fn};
use std::time::Duration;

use futures::future::{Either, select};
use shardwheel::{DelayQueue, Timer};

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// How many tasks a test spawns.
pub const TASKS: u32 = 100;

/// Uses each kind of future once. `number` spreads the tasks' deadlines.
pub async fn use_every_future(timer: Timer, number: u32) {
    let delay = MS + MS * number / 10;
    sleep(&timer, delay).await;
    time_out(&timer, delay).await;
    go_idle(&timer, delay).await;
    tick(&timer, delay).await;
    drain_a_queue(&timer, delay).await;
}

async fn sleep(timer: &Timer, delay: Duration) {
    let start = timer.now();
    timer.sleep(delay).await;
    assert!(timer.now() >= start + delay);

    let mut far = timer.sleep(HOUR);
    assert!(futures::poll!(&mut far).is_pending());
    let deadline = timer.now() + delay;
    far.reset(deadline);
    far.await;
    assert!(timer.now() >= deadline);
}

async fn time_out(timer: &Timer, limit: Duration) {
    assert_eq!(timer.timeout(HOUR, timer.sleep(limit)).await, Ok(()));
    let start = timer.now();
    assert!(timer.timeout(limit, pending::<()>()).await.is_err());
    assert!(timer.now() >= start + limit);
}

async fn go_idle(timer: &Timer, limit: Duration) {
    let mut idle = timer.idle_timeout(HOUR);
    let first = select(&mut idle, timer.sleep(limit)).await;
    assert!(matches!(first, Either::Right(_)));
    idle.set_limit(limit);
    for _ in 0..2 {
        let touched = timer.now();
        idle.touch();
        (&mut idle).await;
        assert!(timer.now() >= touched + limit);
    }
}

async fn tick(timer: &Timer, period: Duration) {
    let mut interval = timer.interval(period);
    let first = interval.tick().await;
    for count in 1..=3 {
        let due = interval.tick().await;
        assert!(due == first + period * count && timer.now() >= due);
    }
}

async fn drain_a_queue(timer: &Timer, gap: Duration) {
    let (mut queue, start) = (DelayQueue::new(timer), timer.now());
    for count in [3, 1, 2] {
        queue.insert_at(count, start + gap * count);
    }
    for count in 1..=3 {
        assert_eq!(poll_fn(|cx| queue.poll_expired(cx)).await, Some(count));
        assert!(timer.now() >= start + gap * count);
    }
}
