//! Tasks on a user's executor, however that behaves.

use std::time::Instant;

use shardwheel::{Builder, Engine, Job, Repeat, Timer};

use crate::support::*;

fn assert_tasks_run_on(builder: Builder, thread: &str) {
    let (engine, threads) = (builder.build().unwrap(), Log::new());
    let timer = engine.timer().clone();
    for delay in (0..1000).map(micros) {
        timer.schedule(delay, threads.record(thread_name)).unwrap();
    }
    let plan = Repeat::fixed_rate(ms(1)).times(10);
    let task = forever(threads.record(thread_name));
    timer.repeat(plan, task).unwrap();
    threads.wait_for(1010);
    assert!(engine.shutdown().unfired.is_empty());
    assert_eq!(threads.take(), [thread; 1010]);
}

#[test]
fn tasks_run_on_rayon() {
    let pool = rayon::ThreadPoolBuilder::new().thread_name(|_| "rayon".into());
    let pool = pool.num_threads(3).build().unwrap();
    let builder = Engine::builder().executor(move |job| pool.spawn(|| job.run()));
    assert_tasks_run_on(builder, "rayon");
}

#[test]
fn tasks_run_on_tokio_spawn_blocking() {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.thread_name("tokio").build().unwrap();
    let tokio = runtime.handle().clone();
    let executor = move |job: Job| drop(tokio.spawn_blocking(|| job.run()));
    assert_tasks_run_on(Engine::builder().executor(executor), "tokio");
}

#[test]
fn an_executor_may_run_jobs_in_the_call() {
    let builder = Engine::builder().thread_name("inline").executor(Job::run);
    assert_tasks_run_on(builder, "inline-p0");
}

#[test]
fn a_blocked_executor_stalls_neither_sleeps_nor_cancels() {
    let (gate, ran, woken) = (Gate::new(), Counter::new(), Counter::new());
    let block = gate.task();
    let builder = Engine::builder().executor(move |job| {
        block();
        job.run();
    });
    let engine = builder.build().unwrap();
    let task = |_| engine.timer().schedule(ZERO, ran.task()).unwrap();
    let handles: Vec<_> = (0..100).map(task).collect();
    gate.entered.wait_for(1);
    let _sleep = armed(engine.timer(), ms(5), woken.task());
    woken.wait_for(1);
    assert!(handles[..50].iter().all(|it| it.cancel()));
    gate.open();
    ran.wait_for(50);
    drop(engine);
    assert_eq!(ran.count(), 50);
}

#[test]
fn shutdown_does_not_wait_for_a_blocked_executor() {
    let gate = Gate::new();
    let block = gate.task();
    let engine = serial().executor(move |_job| block()).build().unwrap();
    engine.timer().schedule(ZERO, || ()).unwrap();
    gate.entered.wait_for(1);
    let report = on_thread(|| engine.shutdown());
    assert_eq!((report.unfired.len(), report.still_running), (1, 0));
    gate.open();
}

#[test]
fn an_executor_that_panics_cancels_that_task_and_is_called_again() {
    let (engine, panics) = reporting(serial().executor(|_job| boom("executor")));
    for _ in 0..3 {
        let handle = engine.timer().schedule(ZERO, || ()).unwrap();
        assert_eq!(panics.next(), "executor");
        assert_eq!(state(&handle), State::Cancelled);
    }
    assert_eq!(engine.timer().stats().panicked, 3);
}

#[test]
fn dropping_a_job_cancels_its_task_there_and_then() {
    let ((engine, jobs), drops) = (hoarding(serial().max_pending(2)), Counter::new());
    let (timer, task) = (engine.timer(), || holding(drops.token(), || ()));
    let plan = Repeat::fixed_rate(ms(1));
    let handles = [
        timer.schedule(ZERO, task()).unwrap(),
        timer.repeat(plan, forever(task())).unwrap(),
    ];
    jobs.wait_for(2);
    fill(timer, 0);
    drop(jobs.take());
    assert!(handles.iter().all(|it| state(it) == State::Cancelled));
    assert_eq!((drops.count(), counts(timer)), (2, [2, 0, 2]));
    fill(timer, 2);
}

#[test]
fn a_job_does_not_unwind_when_its_task_or_a_destructor_panics() {
    let jobs = Log::new();
    let hoard = jobs.clone();
    let (engine, panics) = reporting(serial().executor(move |job| hoard.push(job)));
    engine.timer().schedule(ZERO, || boom("task")).unwrap();
    jobs.next().run();
    let task = holding(on_drop(|| boom("destructor")), || ());
    engine.timer().schedule(ZERO, task).unwrap();
    drop(jobs.next());
    assert_eq!(panics.take(), ["task", "destructor"]);
}

/// The two things that can be done with a job.
const USES: [fn(Job); 2] = [Job::run, drop];

/// Schedules a task for now, and waits for its job.
fn due(timer: &Timer, jobs: &Log<Job>) -> (shardwheel::TimerHandle, Job) {
    (timer.schedule(ZERO, || ()).unwrap(), jobs.next())
}

#[test]
fn the_job_of_a_cancelled_task_touches_no_later_task() {
    let (engine, jobs) = hoarding(serial());
    let timer = engine.timer();
    let cancelled = |_| {
        let (handle, job) = due(timer, &jobs);
        assert!(handle.cancel());
        job
    };
    let stale: Vec<_> = (0..1000).map(cancelled).collect();
    let live: Vec<_> = (0..1000).map(|_| due(timer, &jobs)).collect();
    (stale.into_iter().zip(USES.iter().cycle())).for_each(|(job, spend)| spend(job));
    assert_eq!(counts(timer), [2000, 0, 1000]);
    live.into_iter().for_each(|(_, job)| job.run());
    assert_eq!(counts(timer), [2000, 1000, 1000]);
}

#[test]
fn a_job_is_stale_once_its_task_is_reset() {
    for spend in USES {
        let (engine, jobs) = hoarding(serial());
        let (handle, stale) = due(engine.timer(), &jobs);
        assert!(handle.reset(HOUR));
        spend(stale);
        assert_eq!(state(&handle), State::Pending);
        let deadline = Instant::now() + ms(5);
        assert!(handle.reset_at(deadline));
        jobs.next().run();
        assert!(Instant::now() >= deadline && handle.is_expired());
    }
}

#[test]
fn a_job_that_is_held_serves_when_its_task_comes_due_again() {
    for (spend, ending) in USES.into_iter().zip([[2, 2, 0], [2, 1, 1]]) {
        let (engine, jobs) = hoarding(serial());
        let (handle, held) = due(engine.timer(), &jobs);
        assert!(handle.reset(ZERO));
        // Tasks come due in the order of their ticks, so this one's job shows that the other has.
        let later = engine.timer().schedule(ms(2), || ()).unwrap();
        jobs.next().run();
        assert!(later.is_expired() && handle.is_pending());
        spend(held);
        assert_eq!(counts(engine.timer()), ending);
    }
}

#[test]
fn shutdown_lists_tasks_whose_jobs_are_held_and_those_jobs_then_do_nothing() {
    for spend in USES {
        let (engine, jobs) = hoarding(serial());
        let timer = engine.timer().clone();
        let (handle, job) = due(&timer, &jobs);
        let [unfired] = engine.shutdown().unfired.try_into().unwrap();
        assert_eq!(unfired.id(), handle.id());
        spend(job);
        assert_eq!(counts(&timer), [1, 0, 1]);
    }
}
