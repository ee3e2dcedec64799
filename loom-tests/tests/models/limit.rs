//! `max_pending`, spread over two shards. Threads get shards in the order of their first call.

use std::time::Duration;

use shardwheel::model::ModelDriver;
use shardwheel::{ScheduleErrorKind, TimerGuard};

use crate::support::{World, check};

fn try_schedule(world: &World) -> Option<TimerGuard> {
    let handle = world.timer.schedule(Duration::MAX, || ());
    handle.ok().map(|handle| handle.cancel_on_drop())
}

#[test]
fn two_threads_race_for_the_last_place() {
    check(3, &[(false, true), (true, false)], || {
        let (world, drivers) = World::with(2, Some(1));
        let other = world.spawn(try_schedule);
        let ours = try_schedule(&world);
        let theirs = other.join();
        let outcome = (ours.is_some(), theirs.is_some());
        drop((ours, theirs));
        world.finish(drivers);
        outcome
    });
}

/// There is a free place at every moment, but it moves from one shard to the other.
#[test]
fn a_place_that_moves_is_still_found() {
    check(2, &[()], || {
        let (world, drivers) = World::with(2, Some(2));
        let held = try_schedule(&world).unwrap();
        let mover = world.spawn(|world| {
            // The third thread shares the first one's shard, and gives the place back there.
            world.spawn(|_| drop(held)).join();
            try_schedule(world).expect("refused below the limit")
        });
        let places = (
            try_schedule(&world).expect("refused below the limit"),
            mover.join(),
        );
        assert!(try_schedule(&world).is_none());
        drop(places);
        world.finish(drivers);
    });
}

#[test]
fn pending_never_reads_above_the_limit() {
    check(2, &[0, 1], || {
        let (world, drivers) = World::with(1, Some(1));
        let held = try_schedule(&world).unwrap();
        let caller = world.spawn(try_schedule);
        let observer = world.spawn(|world| world.timer.pending());
        drop(held);
        let place = caller.join();
        let pending = observer.join();
        drop(place);
        world.finish(drivers);
        pending
    });
}

/// A caller that finds the slab closed must find the shutdown too, or it would blame the limit.
#[test]
fn a_refusal_during_shutdown_names_the_shutdown() {
    check(1, &[false, true], || {
        let (world, drivers) = World::with(1, Some(1));
        let caller = world.spawn(|world| {
            let scheduled = world.timer.schedule(Duration::MAX, || ());
            scheduled.map(drop).map_err(|error| error.kind())
        });
        let pages = world.sweep().pages;
        let scheduled = caller.join();
        assert!(matches!(
            scheduled,
            Ok(()) | Err(ScheduleErrorKind::ShutDown)
        ));
        drivers.into_iter().for_each(ModelDriver::close);
        pages.release();
        world.assert_empty();
        scheduled.is_ok()
    });
}
