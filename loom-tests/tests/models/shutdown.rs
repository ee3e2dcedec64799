//! Shutdown, against every way in which a timer can begin or end.

use shardwheel::ScheduleErrorKind;
use shardwheel::model::{ModelDriver, Swept};

use crate::support::{Probe, Scheduled, World, check, ms, spawn};

/// Runs `prepare` and then schedules, on another thread, while this one shuts down.
fn schedule_against_shutdown(
    world: &World,
    driver: ModelDriver,
    prepare: impl FnOnce() + Send + 'static,
) -> bool {
    let probe = Probe::default();
    let task = probe.task();
    let caller = world.spawn(|world| {
        prepare();
        match world.timer.schedule(ms(5), task) {
            Ok(handle) => Some(handle),
            Err(error) => {
                assert_eq!(error.kind(), ScheduleErrorKind::ShutDown);
                None
            }
        }
    });
    let Swept { unfired, pages } = world.sweep();
    driver.close();
    let handle = caller.join();
    pages.release();
    let accepted = handle.is_some();
    if let Some(handle) = handle {
        assert!(handle.is_cancelled());
    }
    assert_eq!(unfired.len(), usize::from(accepted));
    drop(unfired);
    probe.assert_ended(false);
    world.assert_empty();
    accepted
}

/// The engine has a `max_pending`, but a refusal must name the shutdown and not that limit.
#[test]
fn scheduling_on_a_new_page_races_shutdown() {
    check(2, &[false, true], || {
        let (world, mut drivers) = World::with(1, Some(8));
        schedule_against_shutdown(&world, drivers.remove(0), || {})
    });
}

#[test]
fn rearming_in_place_races_shutdown() {
    check(3, &[false, true], || {
        let (world, mut driver) = World::new();
        let handle = world.schedule(2).handle;
        world.advance_and_run(&mut driver, 0);
        assert!(handle.cancel());
        schedule_against_shutdown(&world, driver, || drop(handle))
    });
}

#[test]
fn cancel_running_and_shutdown_race() {
    check(2, &[[0, 0, 1], [0, 1, 0], [1, 0, 0]], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let job = world.pass(&mut driver).remove(0);
        let cancel = world.spawn(move |_| (handle.cancel(), handle));
        let sweeper = world.spawn(|world| world.sweep());
        world.run_to_end(job);
        let (cancelled, handle) = cancel.join();
        let Swept { unfired, pages } = sweeper.join();
        let endings = [probe.runs(), cancelled.into(), unfired.len()];
        drop((unfired, handle));
        assert_eq!(probe.drops(), 1);
        driver.close();
        pages.release();
        world.assert_empty();
        endings
    });
}

#[test]
fn the_last_handles_race_to_free_an_orphaned_page() {
    check(2, &[()], || {
        let (world, driver) = World::new();
        let handles = [world.schedule(5).handle, world.schedule(5).handle];
        let pages = world.sweep().pages;
        driver.close();
        let holders = handles.map(|handle| spawn(move || assert!(handle.is_cancelled())));
        pages.release();
        for thread in holders {
            thread.join();
        }
        world.assert_empty();
    });
}
