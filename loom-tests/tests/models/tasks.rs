//! One-shots: push against drain, and cancel, reset and re-arming against firing.

use std::sync::Arc;

use crate::support::{Scheduled, World, check, ms, spawn};

#[test]
fn two_pushes_race_a_drain() {
    check(2, &[0, 1, 2], || {
        let (world, mut driver) = World::new();
        let callers = [(); 2].map(|()| world.spawn(|world| world.schedule(0).probe));
        let jobs = world.pass(&mut driver);
        let in_time = jobs.len();
        let probes = callers.map(|thread| thread.join());
        for job in jobs {
            world.run_to_end(job);
        }
        world.advance_and_run(&mut driver, 0);
        for probe in &probes {
            probe.assert_ended(true);
        }
        world.finish([driver]);
        in_time
    });
}

#[test]
fn two_cancels_race_firing() {
    check(2, &[[false, false], [false, true], [true, false]], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let handle = Arc::new(handle);
        let cancels =
            [Arc::clone(&handle), handle].map(|handle| spawn(move || (handle.cancel(), handle)));
        world.advance_and_run(&mut driver, 0);
        let [(first_won, handle), (second_won, same_handle)] = cancels.map(|thread| thread.join());
        let won = [first_won, second_won];
        let ran = !first_won && !second_won;
        probe.assert_ended(ran);
        assert_eq!(handle.is_expired(), ran);
        drop((handle, same_handle));
        world.finish([driver]);
        won
    });
}

#[test]
fn a_reset_to_later_races_firing() {
    check(3, &[false, true], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let reset = spawn(move || handle.reset(ms(10)));
        world.advance_and_run(&mut driver, 0);
        let moved = reset.join();
        world.advance_and_run(&mut driver, 9);
        assert_eq!(probe.runs(), usize::from(!moved));
        world.advance_and_run(&mut driver, 1);
        probe.assert_ended(true);
        world.finish([driver]);
        moved
    });
}

/// The worker raises the filed tick while a reset reads that tick to decide that it need not push
/// the entry to the inbox.
#[test]
fn a_reset_to_earlier_races_refiling() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        assert!(handle.reset(ms(50)));
        let reset = spawn(move || assert!(handle.reset(ms(1))));
        world.advance_and_run(&mut driver, 0);
        reset.join();
        assert_eq!(probe.runs(), 0);
        world.advance_and_run(&mut driver, 1);
        probe.assert_ended(true);
        world.finish([driver]);
    });
}

/// The worker's first attempt stores a lower filed tick, and its second must take that back.
#[test]
fn resets_in_both_directions_race_a_drain() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.schedule(7);
        world.advance_and_run(&mut driver, 0);
        assert!(handle.reset(ms(2)));
        let reset = spawn(move || {
            assert!(handle.reset(ms(30)));
            handle
        });
        world.advance_and_run(&mut driver, 0);
        assert!(reset.join().reset(ms(3)));
        world.advance_and_run(&mut driver, 3);
        probe.assert_ended(true);
        world.finish([driver]);
    });
}

#[test]
fn a_reset_races_a_cascade() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.schedule(11);
        world.advance_and_run(&mut driver, 0);
        world.advance(ms(8));
        let reset = spawn(move || assert!(handle.reset(ms(1))));
        world.advance_and_run(&mut driver, 0);
        reset.join();
        world.advance_and_run(&mut driver, 1);
        probe.assert_ended(true);
        world.finish([driver]);
    });
}

#[test]
fn cancel_reset_and_firing_race() {
    check(2, &[(false, false), (true, false), (true, true)], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let handle = Arc::new(handle);
        let first = Arc::clone(&handle);
        let second = Arc::clone(&handle);
        let cancel = spawn(move || first.cancel());
        let reset = spawn(move || second.reset(ms(5)));
        world.advance_and_run(&mut driver, 0);
        let cancelled = cancel.join();
        let moved = reset.join();
        world.advance_and_run(&mut driver, 5);
        probe.assert_ended(!cancelled);
        drop(handle);
        world.finish([driver]);
        (cancelled, moved)
    });
}

/// The new closure is written into an entry that the worker and the pool thread may still be
/// reading.
#[test]
fn rearming_in_place_races_firing() {
    check(3, &[false, true], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe: old } = world.due(&mut driver);
        let rearm = world.spawn(move |world| {
            let cancelled = handle.cancel();
            drop(handle);
            (cancelled, world.schedule(5).probe)
        });
        world.advance_and_run(&mut driver, 0);
        let (cancelled, new) = rearm.join();
        old.assert_ended(!cancelled);
        world.advance_and_run(&mut driver, 4);
        assert_eq!(new.runs(), 0);
        world.advance_and_run(&mut driver, 1);
        new.assert_ended(true);
        world.finish([driver]);
        cancelled
    });
}

/// Nothing but the state word orders the pool thread's read of the payload before its reuse.
#[test]
fn reuse_after_firing_races_the_pool_thread() {
    check(3, &[false, true], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe: old } = world.due(&mut driver);
        let job = world.pass(&mut driver).remove(0);
        let pool_thread = world.spawn(|world| world.run_to_end(job));
        let expired = handle.is_expired();
        drop(handle);
        let new = world.schedule(0).probe;
        pool_thread.join();
        world.advance_and_run(&mut driver, 0);
        for probe in [old, new].iter() {
            probe.assert_ended(true);
        }
        world.finish([driver]);
        expired
    });
}

#[test]
fn a_stale_job_races_a_reset_and_the_next_firing() {
    check(3, &[false, true], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let job = world.pass(&mut driver).remove(0);
        let pool_thread = world.spawn(|world| world.run_to_end(job));
        let moved = handle.reset(ms(5));
        world.advance_and_run(&mut driver, 4);
        assert!(!moved || probe.runs() == 0, "early");
        world.advance_and_run(&mut driver, 1);
        pool_thread.join();
        probe.assert_ended(true);
        drop(handle);
        world.finish([driver]);
        moved
    });
}
