//! A setting out of range is an error that names it, and is never clamped.

use std::error::Error;
use std::ops::RangeInclusive;
use std::time::Duration;

use shardwheel::{Builder, Engine, Pinning};

use crate::support::*;

#[track_caller]
fn assert_refused(builder: Builder, parts: &[&str]) {
    let manual = builder.clone().build_manual().unwrap_err();
    for error in [builder.build().unwrap_err(), manual] {
        assert!(error.source().is_none());
        assert_mentions(error, parts);
    }
}

#[test]
fn a_tick_out_of_range_is_refused() {
    for tick in [ZERO, micros(1) - NANO, HOUR + NANO, Duration::MAX] {
        let parts = ["`tick`", &format!("{tick:?}"), "1µs to 1h"];
        assert_refused(Engine::builder().tick(tick), &parts);
    }
}

#[test]
fn a_wheel_size_out_of_range_is_refused() {
    for size in [0, 1, 65_537, usize::MAX] {
        let parts = ["`wheel_size`", &format!("of {size}:"), "2 to 65536"];
        assert_refused(Engine::builder().wheel_size(size), &parts);
    }
}

#[test]
fn a_shard_count_out_of_range_is_refused() {
    for shards in [0, 1025, usize::MAX] {
        let parts = ["`shards`", &format!("of {shards}:"), "1 to 1024"];
        assert_refused(Engine::builder().shards(shards), &parts);
    }
}

#[test]
fn inverted_or_all_zero_executor_threads_are_refused() {
    for (least, most) in [(0, 0), (1, 0), (5, 4)] {
        let builder = Engine::builder().executor_threads(RangeInclusive::new(least, most));
        let parts = ["`executor_threads`", &format!("{least}..={most}")];
        assert_refused(builder, &parts);
    }
}

#[test]
fn an_impossible_core_list_is_refused() {
    let cores = |list| Engine::builder().pinning(Pinning::Cores(list));
    assert_refused(cores(vec![]), &["`pinning`", "[]", "empty"]);
    assert_refused(cores(vec![0; 1025]), &["`pinning`", "1024"]);
    for core in [5000, usize::MAX] {
        assert_refused(cores(vec![core]), &["`pinning`", &format!("core {core}")]);
    }
}

#[test]
fn a_thread_name_with_a_nul_is_refused() {
    let builder = Engine::builder().thread_name("a\0b");
    assert_refused(builder, &["`thread_name`", r"a\0b", "NUL"]);
}

#[test]
fn the_ends_of_every_range_work() {
    let builders = [
        Engine::builder().tick(micros(1)).wheel_size(2).shards(1),
        Engine::builder().tick(HOUR).wheel_size(65_536),
        Engine::builder().executor_threads(0..=1),
        Engine::builder().executor_threads(1..=usize::MAX),
        Engine::builder().max_pending(usize::MAX).thread_name(""),
    ];
    for builder in builders {
        let (engine, ran) = (builder.build().unwrap(), Counter::new());
        engine.timer().schedule(ZERO, ran.task()).unwrap();
        ran.wait_for(1);
    }
    assert!(Engine::builder().shards(1024).build_manual().is_ok());
}

#[test]
fn the_default_tick_is_a_millisecond() {
    let sim = Sim::new();
    assert_eq!(sim.mark_after(NANO).deadline(), sim.start + ms(1));
}
