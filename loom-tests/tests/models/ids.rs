//! Cancelling by id, against firing and naming. These pin the real crossbeam-epoch.

use std::sync::Arc;

use crate::support::{World, check, spawn};

#[test]
fn a_cancel_by_id_races_firing() {
    check(2, &[false, true], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let id = handle.id();
        drop(handle);
        let cancel = world.spawn(move |world| world.timer.cancel(id));
        world.pump(&mut crank, 0);
        let cancelled = cancel.join();
        probe.assert_ended(!cancelled);
        world.finish([crank]);
        cancelled
    });
}

#[test]
fn two_threads_get_the_same_id() {
    check(3, &[()], || {
        let (world, crank) = World::new();
        let handle = Arc::new(world.schedule(10).0);
        let shared = Arc::clone(&handle);
        let other = spawn(move || shared.id());
        let id = handle.id();
        assert_eq!(id, other.join());
        drop(handle);
        assert!(world.timer.cancel(id));
        world.finish([crank]);
    });
}

#[test]
fn a_cancel_by_id_races_shutdown_and_its_freeing_of_pages() {
    check(2, &[false, true], || {
        let (world, crank) = World::new();
        let (handle, probe) = world.schedule(10);
        let id = handle.id();
        drop(handle);
        let cancel = world.spawn(move |world| world.timer.cancel(id));
        let unfired = world.shut_down(|| crank.close());
        let cancelled = cancel.join();
        assert_eq!(unfired, usize::from(!cancelled));
        probe.assert_ended(false);
        world.assert_empty();
        cancelled
    });
}
