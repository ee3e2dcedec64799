//! Promise 2: a task has one ending, and cancelling wins until it starts.

use std::hint::black_box;

use crate::support::*;

#[test]
fn a_cancel_drops_the_closure_at_once_though_the_handle_lives() {
    let (mut sim, drops) = (Sim::new(), Counter::new());
    let task = holding(drops.token(), sim.mark());
    let handle = sim.timer.schedule(HOUR, task).unwrap();
    assert_eq!((state(&handle), drops.count()), (State::Pending, 0));
    assert!(handle.cancel());
    assert_eq!((state(&handle), drops.count()), (State::Cancelled, 1));
    assert!(!handle.cancel() && !handle.reset(ms(1)));
    assert_eq!(sim.run(HOUR * 2), []);
    drop((handle, sim));
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_task_that_has_run_is_dropped_once_and_cannot_be_cancelled() {
    let (mut sim, drops) = (Sim::new(), Counter::new());
    let task = holding(drops.token(), sim.mark());
    let handle = sim.timer.schedule(ms(5), task).unwrap();
    assert_eq!((sim.run(HOUR), drops.count()), (vec![ms(5)], 1));
    assert!(!handle.cancel() && !sim.timer.cancel(handle.id()));
    assert_eq!(state(&handle), State::Expired);
}

#[test]
fn closures_of_any_size_and_alignment_arrive_whole() {
    #[repr(align(128))]
    struct Aligned(u64);

    let (mut sim, seen) = (Sim::new(), Log::new());
    let (large, aligned) = ([3_u64; 500], Aligned(7));
    let sum = seen.record(move || large.iter().sum());
    let misaligned = seen.record(move || {
        let value = black_box(&aligned);
        value.0 + (std::ptr::from_ref(value).addr() % 128) as u64
    });
    sim.timer.schedule(ms(1), seen.record(|| 1)).unwrap();
    sim.timer.schedule(ms(2), sum).unwrap();
    sim.timer.schedule(ms(3), misaligned).unwrap();
    sim.advance(ms(3));
    assert_eq!(seen.take(), [1, 1500, 7]);
}

#[test]
fn a_cancel_wins_while_the_task_waits_in_the_pool() {
    let (engine, ran, drops) = (serial().build().unwrap(), Counter::new(), Counter::new());
    let timer = engine.timer();
    let gate = block_threads(timer, 1);
    let queue = || timer.schedule(ZERO, holding(drops.token(), ran.task()));
    let (first, second) = (queue().unwrap(), queue().unwrap());
    wait_for_backlog(timer, 2);
    assert!(first.cancel() && timer.cancel(second.id()));
    assert_eq!((drops.count(), timer.pending()), (2, 0));
    gate.open();
    round_trip(timer);
    assert_eq!(ran.count(), 0);
}

#[test]
fn a_one_shot_is_expired_from_the_moment_it_starts() {
    let (engine, gate) = (serial().build().unwrap(), Gate::new());
    let handle = engine.timer().schedule(ZERO, gate.task()).unwrap();
    gate.entered.wait_for(1);
    assert_eq!(state(&handle), State::Expired);
    assert_eq!(engine.timer().pending(), 0);
    assert!(!handle.cancel() && !handle.reset(ms(1)));
    gate.open();
}

#[test]
fn dropping_a_guard_cancels_but_dropping_a_handle_does_not() {
    let mut sim = Sim::new();
    drop(sim.mark_after(ms(1)));
    drop(sim.mark_after(ms(2)).cancel_on_drop());
    drop(sim.mark_after(ms(3)).cancel_on_drop().into_handle());
    let kept = sim.mark_after(ms(4)).cancel_on_drop();
    assert!(kept.reset(ms(5)));
    assert_eq!(sim.run(HOUR), [1, 3, 5].map(ms));
    drop(kept);
    assert_eq!(counts(&sim.timer), [4, 3, 1]);
}

#[test]
fn a_timer_does_not_inherit_the_deadline_of_a_cancelled_one() {
    for (old, new) in [(ms(5), HOUR), (HOUR, ms(5)), (ms(5), ms(5))] {
        let mut sim = Sim::new();
        let guard = sim.mark_after(old).cancel_on_drop();
        sim.advance(ZERO);
        drop(guard);
        sim.mark_after(new);
        assert_eq!(sim.run(HOUR * 2), [new]);
    }
}
