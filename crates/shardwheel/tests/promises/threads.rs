//! What the engine's threads are called, and which of them runs what (promises 5 and 8).

use std::cell::Cell;
use std::collections::BTreeSet;

use shardwheel::{Builder, Engine, Pinning, Repeat};

use crate::support::*;

/// The sorted names of an engine's threads, once it has run a task.
fn names(builder: Builder) -> Vec<String> {
    let names = Log::new();
    let engine = builder.on_thread_start(names.record(thread_name)).build();
    round_trip(engine.unwrap().timer());
    let mut names = names.take();
    names.sort();
    names
}

#[test]
fn threads_are_named_by_prefix_role_and_index() {
    let default = ["shardwheel-p0", "shardwheel-s", "shardwheel-w0"];
    assert_eq!(names(serial()), default);
    let chosen = names(serial().shards(2).thread_name("rpc"));
    assert_eq!(chosen, ["rpc-p0", "rpc-s", "rpc-w0", "rpc-w1"]);
}

#[test]
fn a_long_prefix_is_cut_so_that_the_role_and_index_fit_15_bytes() {
    for prefix in ["a-very-long-service-name", "xééééééééééééé"] {
        let names = names(serial().shards(11).thread_name(prefix));
        assert_eq!(BTreeSet::from_iter(&names).len(), 13);
        assert!(names.iter().any(|name| name.ends_with("-w10")));
        for name in names {
            let (start, _) = name.rsplit_once('-').unwrap();
            assert!((14..=15).contains(&name.len()) && prefix.starts_with(start));
        }
    }
}

#[test]
fn the_start_hook_runs_once_on_every_thread_before_its_first_work() {
    thread_local!(static HOOKS: Cell<u32> = const { Cell::new(0) });
    let builder = Engine::builder().on_thread_start(|| HOOKS.set(HOOKS.get() + 1));
    let (engine, seen, gate) = (builder.build().unwrap(), Log::new(), Gate::new());
    for _ in 0..8 {
        let (note, block) = (seen.record(|| HOOKS.get()), gate.task());
        let task = move || {
            note();
            block();
        };
        engine.timer().schedule(ZERO, task).unwrap();
    }
    let _sleep = armed(engine.timer(), ms(1), seen.record(|| HOOKS.get()));
    seen.wait_for(9);
    gate.open();
    assert_eq!(seen.take(), [1; 9]);
}

#[test]
fn workers_wake_wakers_and_run_no_other_user_code() {
    let (elsewhere, wakers) = (Log::new(), Log::new());
    let note = || elsewhere.record(thread_name);
    let handler = note();
    let engine = serial().on_panic(move |_| handler()).build().unwrap();
    let (timer, task) = (engine.timer(), || holding(on_drop(note()), note()));
    timer.schedule(ZERO, task()).unwrap();
    let twice = Repeat::fixed_rate(ms(1)).times(2);
    timer.repeat(twice, forever(task())).unwrap();
    let wake = wakers.record(thread_name);
    let _sleep = armed(timer, ms(1), move || {
        wake();
        boom("waker");
    });
    elsewhere.wait_for(6);
    assert_eq!(elsewhere.take(), ["shardwheel-p0"; 6]);
    assert_eq!(wakers.take(), ["shardwheel-w0"]);

    assert!(timer.cancel(timer.schedule(HOUR, task()).unwrap().id()));
    timer.schedule(HOUR, task()).unwrap();
    drop(engine);
    assert_eq!(elsewhere.take(), vec![thread_name(); 2]);
}

#[test]
fn everything_fires_with_more_shards_than_cores() {
    let shards = 4 * std::thread::available_parallelism().unwrap().get().min(64);
    for pinning in [Pinning::Auto, Pinning::Off] {
        let builder = Engine::builder().shards(shards).pinning(pinning);
        let (engine, ran) = (builder.build().unwrap(), Counter::new());
        in_parallel(2 * shards, |_| {
            engine.timer().schedule(ms(1), ran.task()).unwrap()
        });
        ran.wait_for(2 * shards);
        assert_eq!(engine.timer().stats().shards.len(), shards);
    }
}

#[test]
fn building_does_not_wait_for_a_pool_threads_hook() {
    let gate = Gate::new();
    let enter = gate.task();
    let hook = move || thread_name().contains("-p").then(&enter).unwrap_or(());
    let engine = serial().on_thread_start(hook).build().unwrap();
    gate.entered.wait_for(1);
    assert_eq!(gate.left.count(), 0);
    gate.open();
    round_trip(engine.timer());
}
