//! Promise 5 on real threads: the pool grows where that helps, and needs no file to tell.
//!
//! The policy's own tests have the close bounds. These show that it is given true measurements.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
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

#[test]
fn cpu_bound_tasks_get_few_threads() {
    isolated(|| {
        let engine = engine_without_descriptors();
        let (timer, due) = (engine.timer(), Instant::now() + ms(100));
        for _ in 0..2_000 {
            timer.schedule_at(due, || spin(ms(10))).unwrap();
        }
        eventually("enough have run", || timer.stats().fired >= 150);
        let (threads, cores) = (timer.stats().pool_threads, timer.stats().shards.len());
        assert!(threads <= 64 + 2 * cores, "{threads} threads");
    });
}

/// How far the pool grows depends on how long the system keeps the lock's holder off its core,
/// which looks like blocking. So this holds the lock itself, and checks what follows.
#[test]
fn threads_that_only_queue_for_a_lock_are_given_back() {
    static LOCK: Mutex<()> = Mutex::new(());
    static IN_TASK: AtomicUsize = AtomicUsize::new(0);
    static MOST_IN_TASK: AtomicUsize = AtomicUsize::new(0);
    fn task() {
        MOST_IN_TASK.fetch_max(IN_TASK.fetch_add(1, SeqCst) + 1, SeqCst);
        let _held = LOCK.lock().unwrap();
        spin(micros(10));
        IN_TASK.fetch_sub(1, SeqCst);
    }
    isolated(|| {
        let engine = engine_without_descriptors();
        let timer = engine.timer();
        let keep_busy = || (timer.pending()..20_000).for_each(|_| _ = timer.schedule(ZERO, task));
        let held = LOCK.lock().unwrap();
        keep_busy();
        eventually("the pool grows", || IN_TASK.load(SeqCst) >= 64);
        drop(held);
        let mut fired = 0;
        eventually("2,000 tasks in a row need few threads", || {
            keep_busy();
            let now_fired = timer.stats().fired;
            now_fired >= fired + 2_000 && {
                fired = now_fired;
                MOST_IN_TASK.swap(0, SeqCst) <= 8
            }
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
