//! The threads that the system sees: when they start, wake and end.

use std::time::Instant;

use shardwheel::Engine;

use crate::linux::{status, threads, wait_for_threads};
use crate::support::*;

#[test]
fn two_hundred_engines_leave_no_thread_behind() {
    isolated(|| {
        let baseline = threads("").len();
        for round in 0..200 {
            let engine = match round % 4 {
                0 => hoarding(Engine::builder()).0,
                _ => Engine::new().unwrap(),
            };
            engine.timer().schedule(ZERO, || ()).unwrap();
            if round % 2 == 1 {
                block_threads(engine.timer(), 3).open();
            }
        }
        wait_for_threads(baseline);
    });
}

#[test]
fn an_engine_starts_with_its_workers_and_a_supervisor_and_a_manual_one_with_nothing() {
    isolated(|| {
        let baseline = threads("").len();
        let mut sim = Sim::new();
        sim.mark_after(ms(1));
        assert_eq!((sim.run(HOUR).len(), threads("").len()), (1, baseline));
        let _engine = Engine::builder()
            .shards(3)
            .thread_name("a-long-service-name")
            .build();
        wait_for_threads(baseline + 4);
        assert_eq!(threads("a-long-servi-w").len(), 3);
    });
}

#[test]
fn threads_that_shutdown_did_not_wait_for_end_with_their_tasks() {
    isolated(|| {
        let (baseline, engine) = (threads("").len(), Engine::new().unwrap());
        let gate = block_threads(engine.timer(), 5);
        assert_eq!(engine.shutdown_timeout(ms(10)).still_running, 5);
        wait_for_threads(baseline + 5);
        gate.open();
        wait_for_threads(baseline);

        let engine = Engine::new().unwrap();
        let timer = engine.timer().clone();
        timer.schedule(ZERO, || drop(engine)).unwrap();
        wait_for_threads(baseline);
    });
}

#[test]
fn spare_pool_threads_retire_after_about_ten_seconds_down_to_the_least() {
    isolated(|| {
        in_parallel(3, |least| {
            let builder = Engine::builder().thread_name(format!("least{least}"));
            let engine = builder.executor_threads(least..=16).build().unwrap();
            let (timer, pool) = (engine.timer(), format!("least{least}-p"));
            let (gate, busy_until) = (block_threads(timer, 16), Instant::now());
            gate.open();
            eventually("one retires", || timer.stats().pool_threads < 16);
            assert!(busy_until.elapsed() >= secs(9));
            eventually("the spare have ended", || threads(&pool).len() <= least);
            assert_eq!(timer.stats().pool_threads, least);
            block_threads(timer, 4).open();
        });
    });
}

#[test]
fn no_thread_of_an_idle_engine_wakes() {
    // Promise 6.
    isolated(|| {
        let switches = |thread| {
            status(thread, "voluntary_ctxt_switches")?
                .parse::<u64>()
                .ok()
        };
        let all_switches = || threads("shardwheel").into_iter().filter_map(switches).sum();
        let engine = Engine::builder().executor_threads(2..=2).build().unwrap();
        let timer = engine.timer();
        falls_quiet(all_switches);
        block_threads(timer, 2).open();
        assert!(timer.cancel(timer.schedule(HOUR, || ()).unwrap().id()));
        timer.schedule(HOUR, || ()).unwrap();
        let _sleep = armed(timer, HOUR, || ());
        falls_quiet(all_switches);
        // A thread that spins never gives up its core, so it would pass the checks above.
        for thread in threads("shardwheel") {
            assert_mentions(status(thread, "State").unwrap(), &["sleeping"]);
        }
    });
}
