//! Promise 6 on real threads: the pool grows where that helps, and needs no file to tell.
//!
//! The policy's own tests have the close bounds. These show that it is given true measurements.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::Engine;

use crate::support::*;

fn spin(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}

/// An engine in a process that can open no more files.
fn engine_without_descriptors() -> Engine {
    let engine = Engine::new().unwrap();
    #[cfg(target_os = "linux")]
    crate::linux::set_soft_limit(libc::RLIMIT_NOFILE as _, Some(0));
    engine
}

/// Checks that a backlog of `task` gets a small part of the pool's 512 threads.
fn assert_few_threads(count: usize, until_fired: u64, task: fn()) {
    let engine = engine_without_descriptors();
    let (timer, due) = (engine.timer(), Instant::now() + ms(100));
    for _ in 0..count {
        timer.schedule_at(due, task).unwrap();
    }
    eventually("enough have run", || timer.stats().fired >= until_fired);
    let (threads, cores) = (timer.stats().pool_threads, timer.stats().shards.len());
    assert!(threads <= 64 + 2 * cores, "{threads} threads");
}

#[test]
fn cpu_bound_tasks_get_few_threads() {
    isolated(|| assert_few_threads(2_000, 150, || spin(ms(10))));
}

#[test]
fn tasks_that_share_a_lock_get_few_threads() {
    static LOCK: Mutex<()> = Mutex::new(());
    isolated(|| {
        assert_few_threads(30_000, 30_000, || {
            let _held = LOCK.lock().unwrap();
            spin(micros(10));
        });
    });
}

#[test]
fn tasks_that_block_briefly_or_for_good_get_more_threads() {
    isolated(|| {
        let engine = engine_without_descriptors();
        let timer = engine.timer();
        let enough = 4 + timer.stats().shards.len();
        eventually("the pool grows", || {
            for _ in timer.pending()..10_000 {
                timer.schedule(ZERO, || thread::sleep(micros(100))).unwrap();
            }
            timer.stats().pool_threads >= enough.min(16)
        });
        block_threads(timer, 64).open();
    });
}
