//! Promise 8: shutdown works from inside whatever the engine calls.

use shardwheel::{Builder, Engine, Job, Repeat, ShutdownReport, Timer};

use crate::support::*;

/// An engine with one far task, and a way for callbacks to shut it down.
#[derive(Clone)]
struct Stopper {
    engine: Log<Engine>,
    reports: Log<ShutdownReport>,
}

impl Stopper {
    fn new() -> Self {
        Self {
            engine: Log::new(),
            reports: Log::new(),
        }
    }

    fn start(&self, builder: Builder) -> Timer {
        let engine = builder.build().unwrap();
        let timer = engine.timer().clone();
        timer.schedule(HOUR, || ()).unwrap();
        self.engine.push(engine);
        timer
    }

    fn stop(&self) -> impl Fn() + Send + Sync + use<> {
        let engine = self.engine.clone();
        self.reports.record(move || engine.next().shutdown())
    }

    #[track_caller]
    fn assert_stopped(&self, timer: &Timer, unfired: usize) {
        let report = self.reports.next();
        assert_eq!((report.unfired.len(), report.still_running), (unfired, 0));
        assert!(timer.schedule(ZERO, || ()).is_err());
        assert_eq!((timer.pending(), timer.stats().panicked), (0, 0));
    }
}

/// Checks the shutdown that `trigger` arranges, under each kind of executor.
fn assert_works<T>(trigger: impl Fn(&Timer, &Stopper) -> T) {
    let rayon = serial().executor(|job| rayon::spawn(|| job.run()));
    for builder in [Engine::builder(), serial().executor(Job::run), rayon] {
        let stopper = Stopper::new();
        let timer = stopper.start(builder);
        let _kept = trigger(&timer, &stopper);
        stopper.assert_stopped(&timer, 1);
    }
}

#[test]
fn a_task_can_shut_its_engine_down() {
    assert_works(|timer, stopper| timer.schedule(ZERO, stopper.stop()).unwrap());
}

#[test]
fn a_repeat_can_shut_its_engine_down() {
    let plan = Repeat::fixed_rate(ms(1));
    assert_works(|timer, stopper| timer.repeat(plan, forever(stopper.stop())).unwrap());
}

#[test]
fn the_destructor_of_a_finished_task_can_shut_its_engine_down() {
    let task = |stopper: &Stopper| holding(on_drop(stopper.stop()), || ());
    let once = Repeat::fixed_rate(ms(1)).times(1);
    assert_works(|timer, stopper| timer.schedule(ZERO, task(stopper)).unwrap());
    assert_works(|timer, stopper| timer.repeat(once, forever(task(stopper))).unwrap());
}

#[test]
fn the_destructor_of_a_cancelled_task_can_shut_its_engine_down() {
    let far = |timer: &Timer, stopper: &Stopper| {
        let task = holding(on_drop(stopper.stop()), || ());
        timer.schedule(HOUR, task).unwrap()
    };
    assert_works(|timer, stopper| assert!(far(timer, stopper).cancel()));
    assert_works(|timer, stopper| assert!(timer.cancel(far(timer, stopper).id())));
}

#[test]
fn a_waker_can_shut_its_engine_down() {
    assert_works(|timer, stopper| armed(timer, ms(1), stopper.stop()));
}

#[test]
fn the_destructor_of_a_waker_can_shut_its_engine_down() {
    let action = |stopper: &Stopper| holding(on_drop(stopper.stop()), || ());
    assert_works(|timer, stopper| drop(armed(timer, HOUR, action(stopper))));
}

#[test]
fn a_waker_can_shut_its_engine_down_while_memory_is_being_reclaimed() {
    // Reclaiming takes several rounds, a tenth of a second apart. Each delay meets another.
    in_parallel(5, |round| {
        let stopper = Stopper::new();
        let timer = stopper.start(serial());
        let ids = (0..5000).map(|_| timer.schedule(HOUR, || ()).unwrap().id());
        assert!(Vec::from_iter(ids).into_iter().all(|id| timer.cancel(id)));
        let sleep = armed(&timer, ms(1 + 100 * round as u64), stopper.stop());
        stopper.assert_stopped(&timer, 1);
        assert!(sleep.is_elapsed());
    });
}

#[test]
fn a_waker_that_shuts_down_does_not_hang_on_a_task_waiting_for_the_same_tick() {
    let (stopper, wakes) = (Stopper::new(), Counter::new());
    let timer = stopper.start(serial());
    let gate = block_threads(&timer, 1);
    // Whichever sleep is woken first shuts down, and the other releases the task.
    let mut sleeps = [(); 2].map(|()| {
        let (wakes, stop, gate) = (wakes.clone(), stopper.stop(), gate.clone());
        armed(&timer, HOUR, move || {
            wakes.push(());
            if wakes.count() == 1 {
                stop()
            } else {
                gate.open()
            }
        })
    });
    let due = timer.now() + ms(50);
    sleeps.iter_mut().for_each(|sleep| sleep.reset(due));
    gate.left.wait_for(1);
    assert_eq!(stopper.reports.next().unfired.len(), 1);
}

#[test]
fn an_executor_can_shut_its_engine_down() {
    let stopper = Stopper::new();
    let stop = stopper.stop();
    let timer = stopper.start(serial().executor(move |_job| stop()));
    timer.schedule(ZERO, || ()).unwrap();
    stopper.assert_stopped(&timer, 2);
}

#[test]
fn a_panic_handler_can_shut_its_engine_down() {
    let stopper = Stopper::new();
    let stop = stopper.stop();
    let timer = stopper.start(serial().on_panic(move |_| stop()));
    timer.schedule(ZERO, || boom("task")).unwrap();
    let report = stopper.reports.next();
    assert_eq!((report.unfired.len(), report.still_running), (1, 0));
}

#[test]
fn shutdown_from_a_task_waits_for_the_other_tasks() {
    let stopper = Stopper::new();
    let timer = stopper.start(Engine::builder());
    let gate = block_threads(&timer, 3);
    timer.schedule(ZERO, stopper.stop()).unwrap();
    eventually("shutdown has begun", || timer.pending() == 0);
    assert_eq!(stopper.reports.count(), 0);
    gate.open();
    stopper.assert_stopped(&timer, 1);
    assert_eq!(gate.left.count(), 3);
}
