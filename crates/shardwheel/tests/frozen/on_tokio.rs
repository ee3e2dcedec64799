//! A thread is frozen at random points of a call on a tokio runtime's timer, and the runtime's other
//! timers go on.
//!
//! The promise has one exception: a call that needs the runtime sooner than planned moves its alarm,
//! under tokio's timer lock. A freeze that lands there, as its backtrace shows, does not count.

use std::sync::{Arc, mpsc};

use shardwheel::{Timer, TimerHandle};
use shardwheel_tokio::time::{sleep, timeout};
use tokio::runtime::Builder;

use crate::calls::{self, SOON, batch, schedule};
use crate::freezer::Victim;
use crate::support::{HOUR, PATIENCE};

const FREEZES: usize = 100;

/// The functions under which a caller moves the alarm, or hands the turn to the runtime.
const MOVE_OF_THE_ALARM: [&str; 1] = ["shardwheel::host::"];

/// Makes every kind of call, also on a timer that the victim uses, and sees timers fire.
async fn carry_on(timer: Timer, shared: Arc<TimerHandle>) {
    assert!(shared.reset(HOUR / 2));
    drop(batch(|delay| schedule(&timer, delay).cancel_on_drop()));
    let (fire, fired) = tokio::sync::oneshot::channel();
    let moved = timer.schedule(HOUR, || _ = fire.send(())).unwrap();
    assert!(moved.reset(SOON));
    fired.await.unwrap();
    assert!(timeout(SOON, sleep(HOUR)).await.is_err());
    tokio::time::sleep(SOON).await;
}

fn the_runtime_goes_on(round: fn(&Timer, &TimerHandle)) {
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    let timer = runtime.block_on(async { shardwheel_tokio::timer() });
    let shared = Arc::new(schedule(&timer, HOUR));
    let victim = {
        let (timer, shared) = (timer.clone(), Arc::clone(&shared));
        Victim::start(move || round(&timer, &shared))
    };
    for _ in 0..FREEZES {
        let stack = victim.freeze_outside(&MOVE_OF_THE_ALARM);
        let (done, finished) = mpsc::channel();
        let others = carry_on(timer.clone(), Arc::clone(&shared));
        runtime.spawn(async move {
            others.await;
            done.send(())
        });
        let outcome = finished.recv_timeout(PATIENCE);
        assert_eq!(outcome, Ok(()), "held up by a thread frozen at\n{stack}");
        victim.thaw();
    }
}

#[test]
fn frozen_in_schedule() {
    the_runtime_goes_on(calls::schedules);
}

#[test]
fn frozen_in_cancel_or_the_drop_of_its_handle() {
    the_runtime_goes_on(calls::cancels);
}

#[test]
fn frozen_in_cancel_by_id() {
    the_runtime_goes_on(calls::cancels_by_id);
}

#[test]
fn frozen_in_reset() {
    the_runtime_goes_on(calls::resets);
}

#[test]
fn frozen_in_the_poll_reset_or_drop_of_a_sleep() {
    the_runtime_goes_on(calls::sleeps);
}
