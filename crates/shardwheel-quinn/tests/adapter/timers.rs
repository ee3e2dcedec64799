//! One timer, used as quinn uses it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use quinn::{AsyncTimer, Runtime};
use shardwheel::Engine;

use crate::support::{run, runtime};

const SECOND: Duration = Duration::from_secs(1);

fn has_expired(timer: &mut Pin<Box<dyn AsyncTimer>>) -> bool {
    timer
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

#[test]
fn only_the_latest_of_swinging_deadlines_counts() {
    let mut engine = Engine::builder().build_manual().unwrap();
    let runtime = runtime(&engine.timer());
    let mut timer = runtime.new_timer(runtime.now() + SECOND);
    for swing in [[30, 2], [1, 9], [5, 5], [600, 1]] {
        for seconds in swing {
            timer.as_mut().reset(runtime.now() + seconds * SECOND);
            assert!(!has_expired(&mut timer));
        }
        engine.advance((swing[1] - 1) * SECOND);
        assert!(!has_expired(&mut timer));
        engine.advance(SECOND);
        assert!(has_expired(&mut timer));
    }
}

#[test]
fn the_tokio_runtimes_timer_follows_a_paused_clock() {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    tokio.block_on(async {
        let runtime = runtime(&shardwheel_tokio::timer());
        let start = runtime.now();
        let mut timer = runtime.new_timer(start + 3600 * SECOND);
        let expiry = poll_fn(|cx| timer.as_mut().poll(cx));
        tokio::time::timeout(7200 * SECOND, expiry).await.unwrap();
        assert_eq!((runtime.now() - start).as_secs(), 3600);
    });
}

#[test]
fn timers_keep_their_deadlines_after_shutdown() {
    run(async {
        let engine = Engine::new().unwrap();
        let runtime = runtime(engine.timer());
        let mut armed = runtime.new_timer(runtime.now() + 3600 * SECOND);
        assert!(!has_expired(&mut armed));
        drop(engine);
        assert!(!has_expired(&mut armed));

        let deadline = runtime.now() + SECOND / 50;
        armed.as_mut().reset(deadline);
        for mut timer in [runtime.new_timer(deadline), armed] {
            poll_fn(|cx| timer.as_mut().poll(cx)).await;
            assert!(Instant::now() >= deadline);
        }
        let (before, now, after) = (Instant::now(), runtime.now(), Instant::now());
        assert!(before <= now && now <= after);
    });
}

#[test]
fn timers_move_to_the_global_engine_even_if_the_one_that_shut_down_is_entered() {
    let engine = Engine::builder().build_manual().unwrap();
    let (runtime, entered) = (runtime(&engine.timer()), engine.timer().enter());
    let mut timer = runtime.new_timer(runtime.now() + 3600 * SECOND);
    drop(engine);
    assert!(!has_expired(&mut timer));
    drop(entered);
    timer.as_mut().reset(runtime.now() + SECOND / 50);
    run(poll_fn(move |cx| timer.as_mut().poll(cx)));
}
