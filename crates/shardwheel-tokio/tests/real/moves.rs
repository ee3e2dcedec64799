//! Timers that are made in one place and awaited in another complete wherever tokio's do.

use std::future::pending;
use std::sync::mpsc;
use std::thread;

use shardwheel_tokio::time::{Instant, sleep, timeout};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use crate::support::{HOUR, block_on, bounded, current_thread, ms, multi_thread, polls_of};

#[test]
fn a_sleep_that_a_task_hands_to_a_thread_does_not_wait_for_an_idle_runtime() {
    bounded(|| {
        let (idle, running) = (current_thread(), current_thread());
        idle.block_on(async { sleep(ms(1)).await });
        let task = running.spawn(async {
            let (done, finished) = oneshot::channel();
            let start = Instant::now();
            let sleep = sleep(ms(20));
            thread::spawn(move || {
                block_on(sleep);
                done.send(start.elapsed())
            });
            finished.await.unwrap()
        });
        assert!(running.block_on(task).unwrap() >= ms(20));
    });
}

#[test]
fn a_timeout_stays_on_a_background_runtime_while_its_caller_blocks_another() {
    bounded(|| {
        let background = multi_thread(1);
        let background = background.handle().clone();
        let facade = move || {
            let entered = background.enter();
            let call = timeout(ms(20), pending::<()>());
            drop(entered);
            assert!(block_on(call).is_err());
        };
        for app in [current_thread(), multi_thread(1)] {
            app.block_on(async { facade() });
            let facade = facade.clone();
            app.block_on(app.spawn(async move { facade() })).unwrap();
        }
    });
}

/// The task has made a timer of its own runtime just before, so that runtime is the likely one.
#[test]
fn a_timeout_stays_on_a_background_runtime_though_its_caller_has_just_slept() {
    bounded(|| {
        let (app, background) = (multi_thread(1), multi_thread(1));
        let handle = background.handle().clone();
        let task = app.spawn(async move {
            sleep(ms(1)).await;
            let entered = handle.enter();
            let call = timeout(ms(20), pending::<()>());
            drop(entered);
            assert!(block_on(call).is_err());
        });
        app.block_on(task).unwrap();
    });
}

/// The workers are running while the port is opened, so they race with what it asks of tokio.
#[test]
fn the_first_timers_of_many_runtimes_complete_when_made_outside_a_task() {
    bounded(|| {
        for _ in 0..300 {
            multi_thread(1).block_on(async { timeout(HOUR, sleep(ms(1))).await.unwrap() });
        }
    });
}

#[test]
fn one_task_blocks_on_timers_of_two_runtimes_with_one_waker() {
    bounded(|| {
        let background = multi_thread(1);
        for app in [current_thread(), multi_thread(1)] {
            let background = background.handle().clone();
            let task = app.spawn(async move {
                let reply = background.spawn(async { tokio::time::sleep(ms(20)).await });
                assert!(futures::executor::block_on(timeout(HOUR, reply)).is_ok());
                let _entered = background.enter();
                futures::executor::block_on(sleep(ms(20)));
            });
            app.block_on(task).unwrap();
        }
    });
}

#[test]
fn a_local_task_follows_its_set_from_one_runtime_to_the_next() {
    bounded(|| {
        let runtimes = [current_thread(), multi_thread(1), current_thread()];
        let tasks = LocalSet::new();
        let (ask, mut asked) = tokio::sync::mpsc::unbounded_channel::<oneshot::Sender<()>>();
        tasks.spawn_local(async move {
            while let Some(done) = asked.recv().await {
                timeout(HOUR, sleep(ms(5))).await.unwrap();
                done.send(()).unwrap();
            }
        });
        for runtime in runtimes.iter().cycle().take(6) {
            let (done, finished) = oneshot::channel();
            ask.send(done).unwrap();
            tasks.block_on(runtime, finished).unwrap();
        }
    });
}

#[test]
fn a_sleep_made_after_its_runtime_has_gone_does_not_spin() {
    bounded(|| {
        for runtime in [current_thread(), multi_thread(1)] {
            let handle = runtime.handle().clone();
            drop(runtime);
            let start = Instant::now();
            let polls = handle.block_on(async { polls_of(sleep(ms(200))).await });
            assert!(start.elapsed() >= ms(200));
            assert!(polls <= 4, "{polls} polls");
        }
    });
}

#[test]
fn a_sleep_that_a_thread_waits_for_survives_the_shutdown_of_its_runtime() {
    bounded(|| {
        for runtime in [current_thread(), multi_thread(2)] {
            let start = Instant::now();
            let mut sleep = runtime.block_on(async { Some(sleep(ms(100))) }).unwrap();
            let (polled, was_polled) = mpsc::channel();
            let waiter = thread::spawn(move || {
                block_on(async {
                    _ = futures::poll!(&mut sleep);
                    polled.send(()).unwrap();
                    sleep.await;
                });
            });
            was_polled.recv().unwrap();
            drop(runtime);
            waiter.join().unwrap();
            assert!(start.elapsed() >= ms(100));
        }
    });
}

/// One line makes every sleep here, so the worker has learnt to guess by the time of the last.
#[test]
fn a_wrongly_guessed_sleep_completes_in_a_task_of_the_right_runtime() {
    fn nap() -> shardwheel_tokio::time::Sleep {
        sleep(ms(1))
    }
    bounded(|| {
        let (app, background) = (multi_thread(1), multi_thread(1));
        let handle = background.handle().clone();
        let task = app.spawn(async move {
            for _ in 0..5 {
                nap().await;
            }
            let _entered = handle.enter();
            block_on(handle.spawn(nap())).unwrap();
        });
        app.block_on(task).unwrap();
    });
}

#[test]
fn a_moved_interval_ticks_though_its_new_runtime_is_blocked_on_it() {
    bounded(|| {
        let (maker, user) = (multi_thread(1), current_thread());
        let mut interval = maker.block_on(async { shardwheel_tokio::time::interval(ms(20)) });
        let task = user.spawn(async move {
            sleep(ms(1)).await;
            for _ in 0..3 {
                interval.tick().await;
            }
            block_on(tokio::task::coop::unconstrained(interval.tick()));
        });
        user.block_on(task).unwrap();
    });
}
