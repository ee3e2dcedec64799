//! Promise 2 at shutdown: what has not started comes back, and what is running is waited for.

use std::thread;

use futures::executor::block_on;
use shardwheel::{Builder, Engine, Job, Repeat, ScheduleErrorKind, ShutdownReport, Timer, Unfired};

use crate::support::*;

/// Runs `check` on a threaded engine and on a manual one, each with the way to shut it down.
fn on_both(check: impl Fn(Timer, Box<dyn FnOnce() -> ShutdownReport>)) {
    let (engine, sim) = (Engine::builder().shards(4).build().unwrap(), Sim::new());
    check(engine.timer().clone(), Box::new(|| engine.shutdown()));
    check(sim.timer, Box::new(|| sim.engine.shutdown()));
}

/// The built-in pool, and user's executors with and without threads of their own.
fn executors() -> [Builder; 3] {
    let spawning = |job: Job| drop(thread::spawn(|| job.run()));
    [
        serial(),
        serial().executor(Job::run),
        serial().executor(spawning),
    ]
}

#[test]
fn exactly_the_unfired_tasks_come_back_in_deadline_order_and_read_as_cancelled() {
    on_both(|timer, shutdown| {
        let one = |minutes| timer.schedule(HOUR + secs(60 * minutes), || ()).unwrap();
        let some = |thread| [11, 2, 7].map(|step| one(4 * step + thread as u64));
        let mut handles = Vec::from_iter(in_parallel(4, some).into_iter().flatten());
        assert!(handles.remove(3).cancel() && handles[0].reset(HOUR));
        handles.sort_by_key(|handle| handle.deadline());
        let report = shutdown();
        let listed = report.unfired.iter().map(|it| (it.id(), it.deadline()));
        assert!(listed.eq(handles.iter().map(|it| (it.id(), it.deadline()))));
        assert!(handles.iter().all(|it| state(it) == State::Cancelled));
        assert!(handles.iter().all(|it| !it.cancel() && !it.reset(ZERO)));
        assert_eq!((report.still_running, timer.pending()), (0, 0));
    });
}

#[test]
fn an_unfired_task_runs_once_on_any_thread_even_if_it_is_a_repeat() {
    on_both(|timer, shutdown| {
        let (ran, drops) = (Counter::new(), Counter::new());
        let task = || holding(drops.token(), ran.task());
        timer.schedule(HOUR, task()).unwrap();
        let plan = Repeat::fixed_rate(HOUR);
        timer.repeat(plan, forever(task())).unwrap();
        let report = shutdown();
        assert_eq!((ran.count(), drops.count()), (0, 0));
        on_thread(|| report.unfired.into_iter().for_each(Unfired::run));
        assert_eq!((ran.count(), drops.count()), (2, 2));
    });
}

#[test]
fn dropping_an_engine_drops_its_tasks_unrun() {
    on_both(|timer, owner| {
        let (ran, drops) = (Counter::new(), Counter::new());
        let handle = timer.schedule(HOUR, holding(drops.token(), ran.task()));
        drop(owner);
        assert_eq!((ran.count(), drops.count()), (0, 1));
        assert_eq!(state(&handle.unwrap()), State::Cancelled);
    });
}

#[test]
fn tasks_are_refused_after_shutdown_and_come_back() {
    on_both(|timer, shutdown| {
        drop(timer.schedule(HOUR, || ()).unwrap().cancel_on_drop());
        shutdown();
        let ran = Counter::new();
        let refused = |_| {
            let error = timer.schedule(ZERO, ran.task()).unwrap_err();
            assert_eq!(error.kind(), ScheduleErrorKind::ShutDown);
            assert_mentions(&error, &["shut down"]);
            let task = forever(error.into_task());
            let error = timer.repeat(Repeat::fixed_rate(HOUR), task).unwrap_err();
            assert_eq!(error.kind(), ScheduleErrorKind::ShutDown);
            assert!(error.into_task()().is_continue());
        };
        refused(0);
        in_parallel(1, refused);
        assert_eq!(ran.count(), 2);
    });
}

#[test]
fn an_engine_with_no_room_says_that_it_has_shut_down() {
    let sim = Sim::with(Engine::builder().max_pending(0));
    sim.engine.shutdown();
    let error = sim.timer.schedule(ZERO, || ()).unwrap_err();
    assert_eq!(error.kind(), ScheduleErrorKind::ShutDown);
}

#[test]
fn shutdown_waits_for_a_running_task() {
    for builder in executors() {
        let engine = builder.build().unwrap();
        let gate = block_threads(engine.timer(), 1);
        let (far, left) = (engine.timer().schedule(HOUR, || ()), gate.left.clone());
        let stopping = thread::spawn(move || (engine.shutdown().still_running, left.count()));
        eventually("shutdown has begun", || {
            far.as_ref().unwrap().is_cancelled()
        });
        // Gives a shutdown that does not wait the time to show it.
        thread::sleep(ms(300));
        gate.open();
        assert_eq!(finish(stopping), (0, 1));
    }
}

#[test]
fn shutdown_timeout_gives_up_waiting_but_returns_every_unfired_task() {
    for (builder, wait) in executors().into_iter().zip([ms(30), ZERO, ms(30)]) {
        let engine = builder.build().unwrap();
        let (timer, gate) = (engine.timer().clone(), block_threads(engine.timer(), 1));
        timer.schedule(HOUR, || ()).unwrap();
        let start = timer.now();
        let report = engine.shutdown_timeout(wait);
        assert!(start.elapsed() >= wait);
        assert_eq!((report.unfired.len(), report.still_running), (1, 1));
        gate.open();
        gate.left.wait_for(1);
    }
}

#[test]
fn tasks_that_wait_in_the_pool_are_returned_and_a_running_repeat_is_not() {
    let (engine, gate, drops) = (serial().build().unwrap(), Gate::new(), Counter::new());
    let (timer, task) = (engine.timer().clone(), holding(drops.token(), gate.task()));
    let repeat = timer.repeat(Repeat::fixed_rate(ms(1)), forever(task));
    gate.entered.wait_for(1);
    let queued = timer.schedule(ZERO, gate.task()).unwrap();
    wait_for_backlog(&timer, 1);
    let [unfired] = engine.shutdown_timeout(ZERO).unfired.try_into().unwrap();
    assert_eq!(unfired.id(), queued.id());
    assert_eq!(
        (state(&repeat.unwrap()), drops.count()),
        (State::Cancelled, 0)
    );
    gate.open();
    drops.wait_for(1);
    assert_eq!((gate.entered.count(), counts(&timer)), (1, [2, 1, 2]));
}

#[test]
fn shutdown_timeout_gives_up_on_a_stuck_waker() {
    let (engine, gate, drops) = (serial().build().unwrap(), Gate::new(), Counter::new());
    let _sleep = armed(engine.timer(), ms(1), holding(drops.token(), gate.task()));
    gate.entered.wait_for(1);
    engine.timer().schedule(ZERO, || ()).unwrap();
    assert_eq!(engine.shutdown_timeout(ZERO).unfired.len(), 1);
    gate.open();
    drops.wait_for(1);
}

#[test]
fn a_task_that_waits_for_a_sleep_finishes_during_shutdown() {
    let (engine, finished) = (serial().build().unwrap(), Counter::new());
    let (timer, finish) = (engine.timer().clone(), finished.task());
    let (started, has_started) = std::sync::mpsc::channel();
    let task = move || {
        started.send(()).unwrap();
        let mut sleep = timer.sleep(HOUR);
        let stopped = block_on(std::future::poll_fn(|cx| sleep.poll_elapsed(cx)));
        assert!(stopped.is_err());
        sleep.reset_after(ms(5));
        block_on(sleep);
        finish();
    };
    engine.timer().schedule(ZERO, task).unwrap();
    has_started.recv().unwrap();
    assert_eq!(on_thread(|| engine.shutdown()).still_running, 0);
    assert_eq!(finished.count(), 1);
}

#[test]
fn shutdown_releases_the_hooks_though_a_timer_and_a_handle_live_on() {
    let drops = Counter::new();
    let [hook, handler] = [(); 2].map(|()| holding(drops.token(), || ()));
    let builder = serial().on_thread_start(hook).on_panic(move |_| handler());
    let engine = builder.build().unwrap();
    let timer = engine.timer().clone();
    let _handle = timer.schedule(HOUR, || ()).unwrap();
    round_trip(&timer);
    engine.shutdown();
    assert_eq!(drops.count(), 2);
}

#[test]
fn a_timeout_also_bounds_the_wait_for_the_destructors_of_thread_locals() {
    thread_local!(static ON_EXIT: std::cell::Cell<Option<OnDrop>> = const { std::cell::Cell::new(None) });
    for builder in [serial(), serial().executor(Job::run)] {
        let (gate, ran) = (Gate::new(), Counter::new());
        let held_up = gate.clone();
        let hook = move || ON_EXIT.set(Some(on_drop(held_up.task())));
        let engine = builder.on_thread_start(hook).build().unwrap();
        engine.timer().schedule(ZERO, ran.task()).unwrap();
        ran.wait_for(1);
        assert_eq!(engine.shutdown_timeout(HOUR).still_running, 0);
        assert_eq!(gate.left.count(), 0);
        gate.open();
    }
}
