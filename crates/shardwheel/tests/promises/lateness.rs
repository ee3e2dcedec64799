//! The `hdrhistogram` feature's live histograms.

use std::time::Instant;

use crate::support::*;

#[test]
fn tasks_and_sleeps_are_recorded_and_cancelled_timers_are_not() {
    let (engine, fired) = (serial().build().unwrap(), Counter::new());
    let timer = engine.timer().clone();
    assert!(timer.lateness().dispatch.is_empty() && timer.lateness().start.is_empty());
    assert!(timer.schedule(HOUR, || ()).unwrap().cancel());
    let _sleep = armed(&timer, ms(1), fired.task());
    for delay in (0..100).map(micros) {
        timer.schedule(delay, fired.task()).unwrap();
    }
    fired.wait_for(101);
    drop(engine);
    let lateness = timer.lateness();
    assert_eq!((lateness.dispatch.len(), lateness.start.len()), (101, 100));
}

#[test]
fn waiting_for_the_executor_shows_as_start_lateness() {
    let (engine, jobs) = hoarding(serial());
    engine.timer().schedule(ZERO, || ()).unwrap();
    let job = jobs.next();
    pass(Instant::now() + ms(30));
    job.run();
    let start = engine.timer().lateness().start;
    assert_eq!(start.len(), 1);
    assert!(u128::from(start.max()) >= ms(30).as_nanos());
}

#[test]
fn a_held_up_worker_shows_as_dispatch_lateness() {
    let (engine, gate, ran) = (serial().build().unwrap(), Gate::new(), Counter::new());
    let timer = engine.timer();
    let _sleep = armed(timer, ms(1), gate.task());
    gate.entered.wait_for(1);
    pass(timer.schedule(ms(1), ran.task()).unwrap().deadline() + ms(30));
    gate.open();
    ran.wait_for(1);
    assert!(u128::from(timer.lateness().dispatch.max()) >= ms(30).as_nanos());
}

#[test]
fn nothing_is_late_under_manual_time() {
    let mut sim = Sim::new();
    sim.mark_after(ms(5));
    sim.mark_after(HOUR);
    sim.advance(HOUR * 2);
    let lateness = sim.timer.lateness();
    assert_eq!((lateness.dispatch.len(), lateness.dispatch.max()), (2, 0));
    assert!(lateness.start.is_empty());
}
