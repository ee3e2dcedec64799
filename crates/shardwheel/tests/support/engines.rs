//! Threaded engines in known states, and checks on them.

use shardwheel::{Builder, Engine, Job, ScheduleErrorKind, Timer, TimerHandle};

use super::{Counter, Gate, HOUR, Log, ZERO, eventually, message_of, ms};

/// One shard and one pool thread, so tasks start in the order of their ticks.
pub fn serial() -> Builder {
    Engine::builder().shards(1).executor_threads(1..=1)
}

/// Blocks `count` pool threads until the gate is opened.
pub fn block_threads(timer: &Timer, count: usize) -> Gate {
    let gate = Gate::new();
    for _ in 0..count {
        timer.schedule(ZERO, gate.task()).unwrap();
    }
    gate.entered.wait_for(count);
    gate
}

/// Waits until `count` due tasks are queued behind blocked pool threads.
#[track_caller]
pub fn wait_for_backlog(timer: &Timer, count: usize) {
    eventually("the tasks are queued", || {
        timer.stats().pool_backlog == count
    });
}

/// Runs a task to its end. On a [`serial`] engine, all that was due before has then been run.
#[track_caller]
pub fn round_trip(timer: &Timer) {
    let ran = Counter::new();
    timer.schedule(ms(2), ran.task()).unwrap();
    ran.wait_for(1);
}

/// An engine whose executor only keeps its jobs, for the test to run or drop.
pub fn hoarding(builder: Builder) -> (Engine, Log<Job>) {
    let jobs = Log::new();
    let hoard = jobs.clone();
    let builder = builder.executor(move |job| hoard.push(job));
    (builder.build().unwrap(), jobs)
}

/// An engine that notes the message of each panic.
pub fn reporting(builder: Builder) -> (Engine, Log<String>) {
    let panics = Log::new();
    let log = panics.clone();
    let builder = builder.on_panic(move |panic| log.push(message_of(panic)));
    (builder.build().unwrap(), panics)
}

/// Checks that there are exactly `places` free under `max_pending`, and takes them.
#[track_caller]
pub fn fill(timer: &Timer, places: usize) -> Vec<TimerHandle> {
    let accepted = (0..places).map(|_| timer.schedule(HOUR, || ()).unwrap());
    let handles = accepted.collect();
    let refused = timer.schedule(HOUR, || ()).unwrap_err();
    assert_eq!(refused.kind(), ScheduleErrorKind::Full);
    handles
}

/// Scheduled, fired and cancelled.
pub fn counts(timer: &Timer) -> [u64; 3] {
    let stats = timer.stats();
    [stats.scheduled, stats.fired, stats.cancelled]
}

pub fn wakeups(timer: &Timer) -> u64 {
    timer.stats().shards.iter().map(|it| it.wakeups).sum()
}

#[derive(Debug, PartialEq)]
pub enum State {
    Pending,
    Expired,
    Cancelled,
}

/// The one state that a handle reports. Its task must not be changing state meanwhile.
#[track_caller]
pub fn state(handle: &TimerHandle) -> State {
    match (
        handle.is_pending(),
        handle.is_expired(),
        handle.is_cancelled(),
    ) {
        (true, false, false) => State::Pending,
        (false, true, false) => State::Expired,
        (false, false, true) => State::Cancelled,
        mixed => panic!("a handle is in no one state: {mixed:?}"),
    }
}
