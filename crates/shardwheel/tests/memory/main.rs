//! Promise 6, and the part of promise 4 about allocation.
//!
//! Each test runs in a process of its own. The heaviest are ignored in debug builds. Those in
//! `resident` ask the system about memory, so under a sanitizer pass `--skip resident::`.

mod counting;
mod flood;
mod queue;
mod reclaim;
#[cfg(target_os = "linux")]
mod resident;
mod shutdown;
mod steady;
#[allow(
    dead_code,
    unused_imports,
    reason = "the `promises` tests use the rest"
)]
#[path = "../support/mod.rs"]
mod support;

use shardwheel::{Builder, Engine, Timer, TimerHandle};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The tests' bounds are for this many shards, whatever the machine.
fn two_shards() -> Builder {
    Engine::builder().shards(2)
}

fn for_an_hour(timer: &Timer) -> TimerHandle {
    timer.schedule(support::HOUR, || ()).unwrap()
}

/// Arms `count` timers, all live at once, and then cancels them. `at_peak` is called between.
fn burst(timer: &Timer, count: usize, at_peak: impl FnOnce()) {
    let guards = Vec::from_iter((0..count).map(|_| for_an_hour(timer).cancel_on_drop()));
    at_peak();
    drop(guards);
}
