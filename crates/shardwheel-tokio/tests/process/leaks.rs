//! Tasks, descriptors and memory come back.

use std::future::pending;
use std::task::{Context, Waker};

use shardwheel_tokio::time::{sleep, timeout};
use tokio::runtime::Builder;

use crate::in_turn;
use crate::support::{HOUR, current_thread, ms, multi_thread, run_until};

fn pages() -> usize {
    let shards = shardwheel::global().stats().shards;
    shards.iter().map(|shard| shard.pages).sum()
}

/// A synchronous client often has a runtime of its own, which it runs only during a call.
#[test]
fn tasks_do_not_pile_up_in_idle_runtimes() {
    in_turn(|| {
        let mut clients = Vec::new();
        for _ in 0..200 {
            let runtime = Builder::new_current_thread().enable_time().build().unwrap();
            runtime.block_on(async { timeout(HOUR, async {}).await.unwrap() });
            clients.push(runtime);
        }
        for client in &clients {
            let tasks = client.metrics().num_alive_tasks();
            assert!(tasks <= 1, "{tasks} tasks");
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_dropped_runtime_closes_its_descriptors_though_its_thread_lives_on() {
    in_turn(|| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        // With tokio's `signal` feature, the first runtime opens some that stay for good.
        drop(current_thread());
        let before = descriptors();
        for make in [current_thread, || multi_thread(1)] {
            let runtime = make();
            let timer = runtime.block_on(async {
                sleep(ms(1)).await;
                shardwheel_tokio::timer()
            });
            assert!(descriptors() > before);
            drop(runtime);
            crate::support::eventually("the descriptors are closed", || descriptors() <= before);
            drop(timer);
        }
    });
}

/// One timer stays pending throughout, or none does. With `test-util` the two take different paths.
#[test]
fn memory_comes_back_after_a_burst_with_no_further_call() {
    const BURST: usize = 50_000;
    in_turn(|| {
        for has_survivor in [false, true] {
            for runtime in [current_thread(), multi_thread(2)] {
                let timer = runtime.block_on(async { shardwheel_tokio::timer() });
                if has_survivor {
                    timer.schedule(HOUR, || ()).unwrap();
                }
                let before = pages();
                let mut cx = Context::from_waker(Waker::noop());
                let mut burst = Vec::new();
                for _ in 0..BURST / 2 {
                    let mut sleep = timer.sleep(HOUR);
                    assert!(sleep.poll_elapsed(&mut cx).is_pending());
                    burst.push((sleep, timer.schedule(HOUR, || ()).unwrap().cancel_on_drop()));
                }
                let limit = before + (pages() - before) / 10;
                assert!(limit > before + 10);
                drop(burst);
                run_until(&runtime, "the pages are freed", || pages() <= limit);
            }
        }
    });
}

#[test]
fn a_tasks_run_of_timeouts_uses_one_entry() {
    in_turn(|| {
        for runtime in [current_thread(), multi_thread(1)] {
            let task = runtime.spawn(async {
                let call = async || _ = futures::poll!(timeout(HOUR, pending::<()>()));
                call().await;
                let before = pages();
                for _ in 0..100_000 {
                    call().await;
                }
                assert!(pages() <= before);
                assert_eq!(shardwheel::global().stats().sleeps_pending, 0);
            });
            runtime.block_on(task).unwrap();
        }
    });
}
