//! Shutdown, against every way in which a timer can begin or end.

use shardwheel::model::Crank;
use shardwheel::{ScheduleError, ScheduleErrorKind};

use crate::support::{Probe, World, check, ms, spawn};

/// Runs `prepare` and then schedules, on another thread, while this one shuts down.
fn schedule_against_shutdown(
    world: &World,
    crank: Crank,
    prepare: impl FnOnce() + Send + 'static,
) -> bool {
    let probe = Probe::default();
    let task = probe.task();
    let producer = world.spawn(|world| {
        prepare();
        let scheduled = world.timer.schedule(ms(5), task);
        let is_shut_down = |error: ScheduleError<_>| error.kind() == ScheduleErrorKind::ShutDown;
        scheduled.map_err(|it| assert!(is_shut_down(it))).ok()
    });
    let (unfired, pages) = world.sweep();
    crank.close();
    let handle = producer.join();
    pages.release();
    let accepted = handle
        .inspect(|handle| assert!(handle.is_cancelled()))
        .is_some();
    assert_eq!(unfired.len(), usize::from(accepted));
    drop(unfired);
    probe.assert_ended(false);
    world.assert_empty();
    accepted
}

/// There is a limit, which the refusal must not blame.
#[test]
fn scheduling_on_a_new_page_races_shutdown() {
    check(2, &[false, true], || {
        let (world, mut cranks) = World::with(1, Some(8));
        schedule_against_shutdown(&world, cranks.remove(0), || {})
    });
}

#[test]
fn rearming_in_place_races_shutdown() {
    check(3, &[false, true], || {
        let (world, mut crank) = World::new();
        let handle = world.schedule(2).0;
        world.pump(&mut crank, 0);
        assert!(handle.cancel());
        schedule_against_shutdown(&world, crank, || drop(handle))
    });
}

#[test]
fn cancel_running_and_shutdown_race() {
    check(2, &[[0, 0, 1], [0, 1, 0], [1, 0, 0]], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let job = world.turn(&mut crank).remove(0);
        let cancel = world.spawn(move |_| (handle.cancel(), handle));
        let sweeper = world.spawn(|world| world.sweep());
        world.run_out(job);
        let ((cancelled, handle), (unfired, pages)) = (cancel.join(), sweeper.join());
        let endings = [probe.runs(), cancelled.into(), unfired.len()];
        drop((unfired, handle));
        assert_eq!(probe.drops(), 1);
        crank.close();
        pages.release();
        world.assert_empty();
        endings
    });
}

#[test]
fn the_last_handles_race_to_free_an_orphaned_page() {
    check(2, &[()], || {
        let (world, crank) = World::new();
        let handles = [world.schedule(5).0, world.schedule(5).0];
        let pages = world.sweep().1;
        crank.close();
        let holders = handles.map(|handle| spawn(move || assert!(handle.is_cancelled())));
        pages.release();
        holders.into_iter().for_each(|thread| thread.join());
        world.assert_empty();
    });
}
