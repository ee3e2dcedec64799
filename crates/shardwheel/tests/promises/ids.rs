//! Promise 2: a stale id is harmless, and handles may outlive their engine.

use std::collections::HashSet;

use shardwheel::{Engine, Timer, TimerId};

use crate::support::*;

fn named(timer: &Timer, count: usize) -> Vec<TimerId> {
    let one = |_| timer.schedule(HOUR, || ()).unwrap().id();
    (0..count).map(one).collect()
}

fn cancelled(timer: &Timer, ids: &[TimerId]) -> usize {
    ids.iter().filter(|&&id| timer.cancel(id)).count()
}

#[test]
fn an_id_cancels_its_task_once_after_the_handle_is_gone() {
    let (mut sim, drops) = (Sim::new(), Counter::new());
    let task = holding(drops.token(), sim.mark());
    let handle = sim.timer.schedule(HOUR, task).unwrap();
    let id = handle.id();
    assert_eq!(handle.id(), id);
    drop(handle);
    assert!(sim.timer.cancel(id));
    assert_eq!(drops.count(), 1);
    assert!(!sim.timer.cancel(id));
    assert_eq!(sim.run(HOUR), []);
}

#[test]
fn a_stale_id_matches_nothing_after_any_number_of_reuses() {
    let (mut sim, mut stale) = (Sim::new(), Vec::new());
    for _ in 0..100 {
        let live = named(&sim.timer, 50);
        assert_eq!(cancelled(&sim.timer, &stale), 0);
        assert_eq!(cancelled(&sim.timer, &live[..25]), 25);
        sim.advance(HOUR);
        stale.extend(live);
    }
    assert_eq!(stale.iter().collect::<HashSet<_>>().len(), 5000);
    assert_eq!(counts(&sim.timer), [5000, 2500, 2500]);
}

#[test]
fn a_stale_id_matches_nothing_after_its_memory_is_freed() {
    let engine = serial().build().unwrap();
    let timer = engine.timer();
    let pages = || timer.stats().shards[0].pages;
    let ids = named(timer, 20_000);
    let most = pages();
    assert_eq!(cancelled(timer, &ids), 20_000);
    eventually("pages are freed", || pages() <= most / 2);
    assert_eq!(cancelled(timer, &ids), 0);
    named(timer, 20_000);
    assert_eq!((cancelled(timer, &ids), timer.pending()), (0, 20_000));
}

#[test]
fn an_id_matches_nothing_in_another_engine() {
    let engines = [1, 4].map(|shards| Engine::builder().shards(shards).build().unwrap());
    let [one, other] = engines.each_ref().map(Engine::timer);
    let (ours, theirs) = (named(one, 100), named(other, 5000));
    assert_eq!((cancelled(one, &theirs), cancelled(other, &ours)), (0, 0));
    assert_eq!(cancelled(&Sim::new().timer, &theirs), 0);
    assert_eq!((one.pending(), other.pending()), (100, 5000));
}

/// A thread's pages start small, so other engines' ids point past the end of this engine's pages.
#[test]
fn an_id_matches_nothing_in_a_smaller_page_that_a_cancel_has_just_used() {
    let (ours, theirs) = (Sim::new(), Sim::new());
    on_thread({
        let timer = ours.timer.clone();
        move || drop(named(&timer, 15))
    });
    let foreign = named(&theirs.timer, 100);
    let own = named(&ours.timer, 2);
    assert_eq!(cancelled(&ours.timer, &own[..1]), 1);
    assert_eq!(cancelled(&ours.timer, &foreign), 0);
    assert_eq!(cancelled(&ours.timer, &own), 1);
}

#[test]
fn ids_handles_and_guards_outlive_their_engine() {
    let engine = Engine::new().unwrap();
    let timer = engine.timer().clone();
    let ids = named(&timer, 1000);
    let handle = timer.schedule(HOUR, || ()).unwrap();
    let guard = timer.schedule(HOUR, || ()).unwrap().cancel_on_drop();
    let deadline = handle.deadline();
    drop(engine);
    assert_eq!(cancelled(&timer, &ids), 0);
    drop(timer);
    on_thread(move || {
        assert_eq!(
            [state(&handle), state(&guard)],
            [const { State::Cancelled }; 2]
        );
        assert!(!handle.cancel() && !handle.reset(ZERO));
        assert_eq!(handle.deadline(), deadline);
        assert_ne!(handle.id(), guard.id());
    });
}
