//! Which runtime a timer belongs to, and what becomes of it at shutdown.

use std::sync::{Arc, mpsc};
use std::thread;

use futures::executor::block_on;
use futures::poll;
use shardwheel_tokio::time::{Duration, Instant, sleep};
use tokio::runtime::{Handle, Id, Runtime};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, block_in_place, spawn_blocking, yield_now};

use crate::support::{HOUR, bounded, current_thread, ms, multi_thread, on_both_runtimes};

/// Sleeps, and then says on which runtime a task of `timer()` spawns.
async fn delivering_runtime() -> Id {
    sleep(ms(1)).await;
    let (send, id) = oneshot::channel();
    let task = || drop(tokio::spawn(async { send.send(Handle::current().id()) }));
    shardwheel_tokio::timer().schedule(ms(1), task).unwrap();
    id.await.unwrap()
}

fn assert_delivers(runtime: &Runtime) {
    let delivering = runtime.block_on(delivering_runtime());
    assert_eq!(delivering, runtime.handle().id());
}

/// Makes enough timers for a worker to stop asking tokio for its runtime.
async fn make_many_timers() {
    for _ in 0..1000 {
        drop(sleep(HOUR));
        yield_now().await;
    }
}

#[test]
fn one_thread_uses_live_runtimes_in_turn() {
    bounded(|| {
        let runtimes = [current_thread(), multi_thread(1), current_thread()];
        for runtime in runtimes.iter().cycle().take(9) {
            runtime.block_on(LocalSet::new().run_until(make_many_timers()));
            assert_delivers(runtime);
        }
    });
}

#[test]
fn threads_make_and_drop_many_runtimes_at_once() {
    let churn = || (0..100).for_each(|_| assert_delivers(&current_thread()));
    bounded(move || thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(churn))));
}

#[test]
fn a_runtime_nests_in_another() {
    bounded(|| {
        let outer = multi_thread(1);
        let nested = || assert_delivers(&current_thread());
        let task = outer.spawn(async move {
            make_many_timers().await;
            spawn_blocking(nested).await.unwrap();
            block_in_place(nested);
        });
        outer.block_on(task).unwrap();
    });
}

#[test]
fn a_runtime_that_nobody_drives_delays_only_its_own_timers() {
    bounded(|| {
        let (idle, (ran, runs)) = (current_thread(), mpsc::channel());
        let timer = idle.block_on(async { shardwheel_tokio::timer() });
        let task = move || ran.send(thread::current().id()).unwrap();
        timer.schedule(ms(1), task).unwrap();

        current_thread().block_on(async { sleep(ms(20)).await });
        assert!(runs.try_recv().is_err());
        idle.block_on(async { sleep(ms(1)).await });
        assert_eq!(runs.try_recv(), Ok(thread::current().id()));
    });
}

#[test]
fn a_blocked_worker_does_not_hold_up_the_timers() {
    bounded(|| {
        let (runtime, (fire, fired)) = (multi_thread(2), mpsc::channel());
        let blocked = runtime.spawn(async move {
            let timer = shardwheel_tokio::timer();
            timer.schedule(ms(5), move || _ = fire.send(())).unwrap();
            // tokio's own timers need a worker to be at the driver too, and a wake sends one there.
            let runtime = Handle::current();
            thread::spawn(move || drop(runtime.spawn(async {})));
            fired.recv()
        });
        assert_eq!(runtime.block_on(blocked).unwrap(), Ok(()));
    });
}

#[test]
fn sleeps_outlive_their_runtime() {
    bounded(|| {
        for runtime in [current_thread(), multi_thread(2)] {
            let (start, handle) = (Instant::now(), runtime.handle().clone());
            let (armed, unpolled) = runtime.block_on(async {
                let mut armed = sleep(ms(30));
                _ = poll!(&mut armed);
                (armed, sleep(ms(30)))
            });
            drop(runtime);

            block_on(futures::future::join(armed, unpolled));
            assert!(start.elapsed() >= ms(30));
            handle.block_on(async { sleep(ms(1)).await });
            handle.block_on(async { sleep(Duration::ZERO).await });
        }
    });
}

#[test]
fn shutdown_drops_tasks_that_are_asleep() {
    bounded(|| {
        for runtime in [current_thread(), multi_thread(2)] {
            let held = Arc::new(());
            for delay in 0..200 {
                let held = Arc::clone(&held);
                runtime.spawn(async move {
                    let _held = held;
                    loop {
                        sleep(ms(delay)).await;
                    }
                });
            }
            runtime.block_on(async { sleep(ms(10)).await });
            drop(runtime);
            assert_eq!(Arc::strong_count(&held), 1);
        }
    });
}

#[test]
fn a_task_that_panics_leaves_the_runtime_its_timers() {
    on_both_runtimes(|| async {
        let task = || panic!("this panic is expected");
        shardwheel_tokio::timer().schedule(ms(1), task).unwrap();
        sleep(ms(5)).await;
        assert_eq!(delivering_runtime().await, Handle::current().id());
    });
}
