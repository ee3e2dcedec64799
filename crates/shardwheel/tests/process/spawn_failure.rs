//! Promise 8: what happens when the system refuses a thread.
//!
//! Stacks are made large and the address space is capped, so that exactly so many more fit.

use std::error::Error;
use std::io;

use shardwheel::{Engine, ScheduleErrorKind, global};

use crate::linux::*;
use crate::logger::warnings;
use crate::support::*;

/// Too large for glibc to keep for reuse.
const STACK: u64 = 64 << 20;

fn with_large_stacks(case: impl FnOnce()) {
    // A second arena would take as much address space as a stack.
    let stack = STACK.to_string();
    isolated_with(
        &[
            ("RUST_MIN_STACK", &stack),
            ("RUST_BACKTRACE", "0"),
            ("MALLOC_ARENA_MAX", "1"),
        ],
        case,
    );
}

/// Lets only `count` more threads start, until the result is dropped.
fn room_for(count: u64) -> OnDrop {
    let size = status(main_thread(), "VmSize").unwrap();
    let used = size.trim_end_matches(" kB").parse::<u64>().unwrap() << 10;
    let set = |bytes| set_soft_limit(libc::RLIMIT_AS as _, Some(bytes));
    let before = set(used + count * STACK + STACK / 2);
    on_drop(move || _ = set(before))
}

#[test]
fn a_build_that_fails_half_way_is_an_error_and_leaves_no_thread() {
    with_large_stacks(|| {
        let baseline = threads("").len();
        for (room, role) in [(0, "supervisor"), (1, "worker"), (3, "worker")] {
            let (_limit, started) = (room_for(room), Counter::new());
            let builder = Engine::builder().shards(4).on_thread_start(started.task());
            let error = builder.build().unwrap_err();
            let source = error.source().unwrap();
            assert!(source.is::<io::Error>());
            // A report prints each error in the chain, so the message must not repeat its source.
            assert!(!error.to_string().contains(&source.to_string()), "{error}");
            assert_mentions(error, &["could not spawn", role]);
            assert_eq!(started.count() as u64, room);
            wait_for_threads(baseline);
        }
        round_trip(Engine::new().unwrap().timer());
    });
}

#[test]
fn a_pool_that_cannot_start_a_thread_runs_its_tasks_warns_once_and_keeps_trying() {
    with_large_stacks(|| {
        let (warnings, engine, ran_on) = (warnings(), Engine::new().unwrap(), Log::new());
        let run_a_task = || {
            let task = ran_on.record(thread_name);
            engine.timer().schedule(ZERO, task).unwrap();
            ran_on.next()
        };
        let limit = room_for(0);
        assert_eq!([(); 3].map(|()| run_a_task()), ["shardwheel-s"; 3]);
        assert_mentions(warnings.next(), &["could not spawn"]);
        drop(limit);
        eventually("a pool thread starts", || run_a_task() == "shardwheel-p0");
        assert_eq!(warnings.count(), 0);
    });
}

#[test]
fn shutdown_counts_a_task_that_runs_for_want_of_a_pool_thread() {
    with_large_stacks(|| {
        let (baseline, engine) = (threads("").len(), Engine::new().unwrap());
        let _limit = room_for(0);
        let gate = block_threads(engine.timer(), 1);
        assert_eq!(engine.shutdown_timeout(ms(10)).still_running, 1);
        gate.open();
        wait_for_threads(baseline);
    });
}

#[test]
fn a_pool_short_of_its_least_threads_works_with_those_that_it_has() {
    with_large_stacks(|| {
        let (warnings, limit) = (warnings(), room_for(3));
        let engine = serial().executor_threads(4..=4).build().unwrap();
        assert_mentions(warnings.next(), &["could not spawn"]);
        for _ in 0..20 {
            round_trip(engine.timer());
        }
        assert_eq!(threads("shardwheel-p").len(), 1);
        drop(limit);
        block_threads(engine.timer(), 4).open();
    });
}

#[test]
fn with_no_worker_the_global_engine_returns_the_task_and_tries_again_for_the_next() {
    with_large_stacks(|| {
        let (ran, limit) = (Counter::new(), room_for(0));
        let timer = global();
        let assert_refused = || {
            let error = timer.schedule(ZERO, ran.task()).unwrap_err();
            assert_eq!(error.kind(), ScheduleErrorKind::NoThread);
            assert_mentions(&error, &["could not spawn", "os error"]);
            error.into_task()();
        };
        assert_refused();
        drop(limit);
        let limit = room_for(1);
        assert_refused();
        drop(limit);
        round_trip(timer);
        assert_eq!((ran.count(), timer.stats().rejected), (2, 2));
        assert_eq!(threads("shardwheel-s").len(), 1);
    });
}

#[test]
fn the_global_engine_goes_on_with_the_one_worker_that_it_gets() {
    with_large_stacks(|| {
        let (cores, _limit) = (affinity(main_thread()), room_for(2));
        let timer = global();
        for core in cores {
            confine(THIS_THREAD, core);
            futures::executor::block_on(shardwheel::sleep(ms(1)));
            round_trip(timer);
        }
        assert_eq!(
            threads("shardwheel"),
            [threads("shardwheel-s"), threads("shardwheel-w0")].concat()
        );
    });
}
