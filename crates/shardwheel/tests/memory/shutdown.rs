//! Everything is freed once an engine has shut down and its handles are gone.

use std::ops::ControlFlow;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use shardwheel::{Engine, Repeat, Timer, Unfired};

use crate::counting::Baseline;
use crate::support::{HOUR, PATIENCE, eventually, isolated};
use crate::{burst, for_an_hour, two_shards};

/// Runs `life` on a thread of its own, since a thread keeps a cache until it exits. A first go
/// sets up what lasts as long as the process.
fn leaves_nothing(life: fn()) {
    isolated(|| {
        thread::spawn(life).join().unwrap();
        let start = Baseline::now();
        for _ in 0..10 {
            thread::spawn(life).join().unwrap();
        }
        start.returns_to_within(0);
    });
}

/// Timers of every kind and in every state, with boxed closures.
fn populate(timer: &Timer) -> impl Send + use<> {
    let boxed = || {
        let bytes = vec![0_u8; 100];
        move || drop(bytes)
    };
    burst(timer, 2_000, || ());
    assert!(timer.cancel(for_an_hour(timer).id()));
    let delays = [Duration::ZERO, HOUR, Duration::MAX];
    let tasks = delays.map(|delay| {
        timer.schedule(delay, boxed()).unwrap();
        let plan = Repeat::fixed_delay(Duration::from_millis(1)).first_after(delay);
        let repeat = timer.repeat(plan, || ControlFlow::Continue(())).unwrap();
        (repeat.id(), repeat, timer.schedule(delay, boxed()).unwrap())
    });
    let mut armed = delays.map(|delay| timer.sleep(delay));
    for sleep in &mut armed {
        let _ = sleep.poll_elapsed(&mut Context::from_waker(Waker::noop()));
    }
    (tasks, armed, timer.sleep(HOUR))
}

#[test]
fn when_the_handles_go_first() {
    leaves_nothing(|| {
        let engine = two_shards().build().unwrap();
        drop(populate(engine.timer()));
    });
}

#[test]
fn when_the_handles_outlive_the_engine_on_another_thread() {
    leaves_nothing(|| {
        let handles = populate(two_shards().build().unwrap().timer());
        thread::spawn(|| drop(handles)).join().unwrap();
    });
}

#[test]
fn when_a_users_executor_still_holds_jobs() {
    leaves_nothing(|| {
        let (sender, jobs) = mpsc::channel();
        let builder = two_shards().executor(move |job| sender.send(job).unwrap());
        let engine = builder.build().unwrap();
        let _handles = populate(engine.timer());
        let job = jobs.recv_timeout(PATIENCE).unwrap();
        drop(engine);
        job.run();
    });
}

#[test]
fn when_a_task_shuts_its_own_engine_down() {
    leaves_nothing(|| {
        let engine = two_shards().build().unwrap();
        let (timer, _handles) = (engine.timer().clone(), populate(engine.timer()));
        timer.schedule(Duration::ZERO, || drop(engine)).unwrap();
        eventually("it has shut down", || timer.pending() == 0);
    });
}

#[test]
fn when_the_engine_is_manual() {
    leaves_nothing(|| {
        let mut engine = Engine::builder().build_manual().unwrap();
        let _handles = populate(&engine.timer());
        engine.advance(Duration::from_millis(5));
        drop(engine);
    });
}

#[test]
fn a_thread_that_outlives_many_engines_keeps_little() {
    isolated(|| {
        let start = Baseline::now();
        for _ in 0..100 {
            let engine = two_shards().build().unwrap();
            drop(populate(engine.timer()));
            thread::spawn(|| drop(engine)).join().unwrap();
        }
        start.returns_to_within(crate::MIB / 2);
    });
}

/// A thread that is preempted while pinned would make all such garbage pile up.
#[test]
fn a_cancel_by_id_after_shutdown_leaves_nothing_for_the_epoch_collector() {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let timer = engine.timer().clone();
        let id = for_an_hour(&timer).id();
        drop(engine);
        assert!(!timer.cancel(id));
        let start = Baseline::now();
        for _ in 0..100 {
            assert!(!timer.cancel(id));
            assert_eq!(start.growth(), 0);
        }
    });
}

#[test]
fn dropping_an_engine_frees_the_closures_that_a_running_task_waits_for() {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let (sender, receiver) = mpsc::channel::<()>();
        engine.timer().schedule(HOUR, || drop(sender)).unwrap();
        let wait = move || _ = receiver.recv();
        let waiter = engine.timer().schedule(Duration::ZERO, wait).unwrap();
        eventually("the task has started", || waiter.is_expired());
        let dropper = thread::spawn(|| drop(engine));
        eventually("the engine is dropped", || dropper.is_finished());
    });
}

/// How many bytes `stop` needs at its peak for each task of a full engine.
fn peak_per_task(stop: fn(Engine)) -> usize {
    // A power of two, so that no vector has spare room.
    const TASKS: usize = 1 << 17;
    let engine = two_shards().build().unwrap();
    (0..TASKS).for_each(|_| _ = for_an_hour(engine.timer()));
    let linked = || Vec::from_iter(engine.timer().stats().shards.iter().map(|it| it.linked));
    eventually("all are filed", || linked().iter().sum::<usize>() == TASKS);
    let start = Baseline::now();
    stop(engine);
    start.peak() / TASKS
}

#[test]
fn dropping_an_engine_builds_no_report_and_shutdown_builds_one() {
    isolated(|| {
        // A pointer to each, and half as much again while that list grows.
        let (dropped, reported) = (peak_per_task(drop), peak_per_task(|it| _ = it.shutdown()));
        assert!(dropped <= 16, "{dropped} bytes");
        assert!(reported <= 16 + size_of::<Unfired>(), "{reported} bytes");
    });
}
