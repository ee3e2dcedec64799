//! Promise 8: any call works from a thread-local's destructor, before or after the library's own.

use std::cell::Cell;

use shardwheel::{Engine, Timer};

use crate::support::*;

thread_local!(static AT_EXIT: Cell<Option<OnDrop>> = const { Cell::new(None) });

/// On a new thread, calls `prepare`, and then what that returns as the thread exits. The order of
/// first use decides whose thread-locals are destroyed first.
fn at_exit<F>(ours_first: bool, timer: &Timer, prepare: impl FnOnce(Timer) -> F + Send + 'static)
where
    F: FnOnce() + Send + Sync + 'static,
{
    let timer = timer.clone();
    on_thread(move || {
        if ours_first {
            AT_EXIT.set(None);
        }
        drop(timer.schedule(HOUR, || ()).unwrap().cancel_on_drop());
        let action = on_drop(prepare(timer));
        AT_EXIT.set(Some(action));
    });
}

#[test]
fn a_destructor_can_cancel_drop_a_sleep_and_schedule() {
    for ours_first in [true, false] {
        let (engine, fired) = (
            Engine::builder().max_pending(3).build().unwrap(),
            Log::new(),
        );
        let log = fired.clone();
        at_exit(ours_first, engine.timer(), |timer| {
            let [first, second] = [(); 2].map(|()| timer.schedule(HOUR, || ()).unwrap());
            let (sleep, unpolled) = (armed(&timer, HOUR, || ()), timer.sleep(HOUR));
            move || {
                let won = first.reset(HOUR) && first.cancel() && timer.cancel(second.id());
                drop((sleep, unpolled, armed(&timer, HOUR, || ())));
                timer.schedule(ms(1), log.record(move || won)).unwrap();
            }
        });
        assert!(fired.next());
        assert_eq!(counts(engine.timer()), [4, 1, 3]);
        fill(engine.timer(), 3);
    }
}

#[test]
fn a_destructor_can_shut_an_engine_down() {
    for ours_first in [true, false] {
        let (engine, reports) = (Engine::new().unwrap(), Log::new());
        let (timer, log) = (engine.timer().clone(), reports.clone());
        round_trip(&timer);
        let far = timer.schedule(HOUR, || ()).unwrap();
        at_exit(ours_first, &timer, |_| move || log.push(engine.shutdown()));
        let [unfired] = reports.next().unfired.try_into().unwrap();
        assert_eq!(unfired.id(), far.id());
    }
}

#[test]
fn a_destructor_can_build_and_use_an_engine() {
    for ours_first in [true, false] {
        let (outer, seen) = (Sim::new(), Log::new());
        let action = seen.record(|| {
            let mut sim = Sim::new();
            sim.mark_after(ms(5));
            sim.run(HOUR)
        });
        at_exit(ours_first, &outer.timer, |_| action);
        assert_eq!(seen.next(), [ms(5)]);
    }
}

#[test]
fn a_destructor_can_start_and_stop_an_engine_that_has_threads() {
    let (outer, unfired) = (Sim::new(), Log::new());
    let action = unfired.record(|| {
        let engine = serial().build().unwrap();
        engine.timer().schedule(HOUR, || ()).unwrap();
        engine.shutdown().unfired.len()
    });
    at_exit(true, &outer.timer, |_| action);
    assert_eq!(unfired.next(), 1);
}

#[test]
fn a_destructor_on_a_pool_thread_is_refused_as_its_engine_shuts_down() {
    let (engine, refused) = (serial().build().unwrap(), Log::new());
    let timer = engine.timer().clone();
    let action = on_drop(refused.record(move || timer.schedule(ZERO, || ()).is_err()));
    let task = || AT_EXIT.set(Some(action));
    engine.timer().schedule(ZERO, task).unwrap();
    round_trip(engine.timer());
    drop(engine);
    assert!(refused.next());
}
