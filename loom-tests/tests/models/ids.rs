//! Cancelling by id, against firing, recycling and shutdown. These pin the real crossbeam-epoch,
//! except on a thread that has an anchor in the id's page.

use std::sync::Arc;

use shardwheel::TimerHandle;
use shardwheel::model::{self, ModelDriver};

use crate::support::{Scheduled, World, check, spawn};

/// An engine in whose one page this thread has an anchor. The next task gets that page's other
/// entry. A thread with no anchor would not reuse an entry that it cancels, but make that its anchor.
fn anchored() -> (World, ModelDriver) {
    let (world, driver) = World::new();
    let id = world.schedule(900).handle.id();
    assert!(world.timer.cancel(id));
    (world, driver)
}

#[test]
fn a_cancel_by_id_races_firing() {
    check(2, &[false, true], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let id = handle.id();
        drop(handle);
        let cancel = world.spawn(move |world| world.timer.cancel(id));
        world.advance_and_run(&mut driver, 0);
        let cancelled = cancel.join();
        probe.assert_ended(!cancelled);
        world.finish([driver]);
        cancelled
    });
}

#[test]
fn two_threads_get_the_same_id() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        let handle = Arc::new(world.schedule(10).handle);
        let shared = Arc::clone(&handle);
        let other = spawn(move || shared.id());
        let id = handle.id();
        assert_eq!(id, other.join());
        drop(handle);
        assert!(world.timer.cancel(id));
        world.finish([driver]);
    });
}

#[test]
fn a_cancel_by_id_races_shutdown_and_its_freeing_of_pages() {
    check(2, &[false, true], || {
        let (world, driver) = World::new();
        let Scheduled { handle, probe } = world.schedule(10);
        let id = handle.id();
        drop(handle);
        let cancel = world.spawn(move |world| world.timer.cancel(id));
        let unfired = world.shut_down(|| driver.close());
        let cancelled = cancel.join();
        assert_eq!(unfired, usize::from(!cancelled));
        probe.assert_ended(false);
        world.assert_empty();
        cancelled
    });
}

/// Cancels a task by id on another thread, while `end` ends it here and its entry is used again.
/// Returns whether the cancel won.
fn cancel_against_reuse(end: fn(&World, &mut ModelDriver, TimerHandle)) -> bool {
    let (world, mut driver) = World::new();
    let neighbour = world.schedule(900).handle.cancel_on_drop();
    let Scheduled { handle, probe: old } = world.due(&mut driver);
    let id = handle.id();
    let cancel = world.spawn(move |world| world.timer.cancel(id));
    end(&world, &mut driver, handle);
    // The same tick as the old task's, so the state word may be the very same.
    let new = world.schedule(0).probe;
    let cancelled = cancel.join();
    world.advance_and_run(&mut driver, 0);
    assert_eq!(old.drops(), 1);
    new.assert_ended(true);
    drop(neighbour);
    world.finish([driver]);
    cancelled
}

#[test]
fn a_cancel_by_id_races_the_handles_recycling() {
    check(2, &[false, true], || {
        cancel_against_reuse(|_, _, handle| drop(handle.cancel_on_drop()))
    });
}

#[test]
fn a_cancel_by_id_races_the_pool_threads_freeing() {
    check(2, &[false, true], || {
        cancel_against_reuse(|world, driver, handle| {
            drop(handle);
            world.advance_and_run(driver, 0);
        })
    });
}

/// The winner recycles the entry. But if the loser is still reading the entry, the loser does.
#[test]
fn two_cancels_by_id_race_and_the_winner_reuses_the_entry() {
    check(2, &[false, true], || {
        let (world, mut driver) = anchored();
        let Scheduled { handle, probe: old } = world.schedule(10);
        let id = handle.id();
        drop(handle);
        let cancel_and_reuse =
            move |world: &World| (world.timer.cancel(id), world.schedule(10).probe);
        let other = world.spawn(cancel_and_reuse);
        let (won, first) = cancel_and_reuse(&world);
        let (lost, second) = other.join();
        assert_ne!(won, lost);
        world.advance_and_run(&mut driver, 10);
        old.assert_ended(false);
        first.assert_ended(true);
        second.assert_ended(true);
        world.finish([driver]);
        won
    });
}

/// A lone winner leaves a new serial in the entry, which the old id must not reach.
#[test]
fn a_cancel_by_id_races_another_and_the_id_of_the_entrys_next_task() {
    check(2, &[false, true], || {
        let (world, driver) = anchored();
        let Scheduled { handle, probe: old } = world.schedule(10);
        let old_id = handle.id();
        drop(handle);
        let other = world.spawn(move |world| world.timer.cancel(old_id));
        let won = world.timer.cancel(old_id);
        let Scheduled { handle, probe: new } = world.schedule(10);
        let new_id = handle.id();
        drop(handle);
        assert_ne!(won, other.join());
        assert_ne!(new_id, old_id);
        assert!(world.timer.cancel(new_id));
        old.assert_ended(false);
        new.assert_ended(false);
        world.finish([driver]);
        won
    });
}

#[test]
fn an_anchored_cancel_races_shutdown_and_its_freeing_of_pages() {
    check(2, &[false, true], || {
        let (world, driver) = anchored();
        let Scheduled { handle, probe } = world.schedule(10);
        let id = handle.id();
        drop(handle);
        let shutdown = world.spawn(|world| world.shut_down(|| driver.close()));
        let cancelled = world.timer.cancel(id);
        assert_eq!(shutdown.join(), usize::from(!cancelled));
        probe.assert_ended(false);
        world.assert_empty();
        cancelled
    });
}

/// The other thread frees the entry, takes it from the slab again, and then tries to free its page.
#[test]
fn an_anchored_cancel_races_firing_reuse_and_maintenance() {
    check(2, &[false, true], || {
        let (world, mut driver) = anchored();
        let Scheduled { handle, probe: old } = world.due(&mut driver);
        let id = handle.id();
        drop(handle);
        let worker = world.spawn(|world| {
            world.advance_and_run(&mut driver, 0);
            let new = world.schedule(0).probe;
            world.advance_and_run(&mut driver, 0);
            new.assert_ended(true);
            model::exit_thread();
            world.maintain(&mut driver);
            world.maintain(&mut driver);
            driver
        });
        let cancelled = world.timer.cancel(id);
        let driver = worker.join();
        old.assert_ended(!cancelled);
        world.finish([driver]);
        cancelled
    });
}
