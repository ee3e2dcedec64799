//! One-shots: push against drain, and cancel, reset and re-arming against firing.

use std::sync::Arc;

use crate::support::{World, check, ms, spawn};

#[test]
fn two_pushes_race_a_drain() {
    check(2, &[0, 1, 2], || {
        let (world, mut crank) = World::new();
        let producers = [(); 2].map(|()| world.spawn(|world| world.schedule(0).1));
        let jobs = world.turn(&mut crank);
        let (in_time, probes) = (jobs.len(), producers.map(|thread| thread.join()));
        jobs.into_iter().for_each(|job| world.run_out(job));
        world.pump(&mut crank, 0);
        probes.iter().for_each(|probe| probe.assert_ended(true));
        world.finish([crank]);
        in_time
    });
}

#[test]
fn two_cancels_race_firing() {
    check(2, &[[false, false], [false, true], [true, false]], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let cancels = [Arc::new(handle)]
            .map(|it| [Arc::clone(&it), it])
            .into_iter()
            .flatten();
        let cancels: Vec<_> = cancels
            .map(|handle| spawn(move || (handle.cancel(), handle)))
            .collect();
        world.pump(&mut crank, 0);
        let ends: Vec<_> = cancels.into_iter().map(|thread| thread.join()).collect();
        let won = [ends[0].0, ends[1].0];
        probe.assert_ended(won == [false; 2]);
        assert_eq!(ends[0].1.is_expired(), won == [false; 2]);
        drop(ends);
        world.finish([crank]);
        won
    });
}

#[test]
fn a_reset_to_later_races_firing() {
    check(3, &[false, true], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let reset = spawn(move || handle.reset(ms(10)));
        world.pump(&mut crank, 0);
        let moved = reset.join();
        world.pump(&mut crank, 9);
        assert_eq!(probe.runs(), usize::from(!moved));
        world.pump(&mut crank, 1);
        probe.assert_ended(true);
        world.finish([crank]);
        moved
    });
}

/// The worker raises the filed tick while a holder decides that it need send no message.
#[test]
fn a_reset_to_earlier_races_refiling() {
    check(3, &[()], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        assert!(handle.reset(ms(50)));
        let reset = spawn(move || assert!(handle.reset(ms(1))));
        world.pump(&mut crank, 0);
        reset.join();
        assert_eq!(probe.runs(), 0);
        world.pump(&mut crank, 1);
        probe.assert_ended(true);
        world.finish([crank]);
    });
}

/// The worker's first attempt stores a lower filed tick, and its second must take that back.
#[test]
fn resets_in_both_directions_race_a_drain() {
    check(3, &[()], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.schedule(7);
        world.pump(&mut crank, 0);
        assert!(handle.reset(ms(2)));
        let reset = spawn(move || handle.reset(ms(30)).then_some(handle));
        world.pump(&mut crank, 0);
        assert!(reset.join().unwrap().reset(ms(3)));
        world.pump(&mut crank, 3);
        probe.assert_ended(true);
        world.finish([crank]);
    });
}

#[test]
fn a_reset_races_a_cascade() {
    check(3, &[()], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.schedule(11);
        world.pump(&mut crank, 0);
        world.advance(ms(8));
        let reset = spawn(move || assert!(handle.reset(ms(1))));
        world.pump(&mut crank, 0);
        reset.join();
        world.pump(&mut crank, 1);
        probe.assert_ended(true);
        world.finish([crank]);
    });
}

#[test]
fn cancel_reset_and_firing_race() {
    check(2, &[(false, false), (true, false), (true, true)], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let handle = Arc::new(handle);
        let (first, second) = (Arc::clone(&handle), Arc::clone(&handle));
        let (cancel, reset) = (
            spawn(move || first.cancel()),
            spawn(move || second.reset(ms(5))),
        );
        world.pump(&mut crank, 0);
        let (cancelled, moved) = (cancel.join(), reset.join());
        world.pump(&mut crank, 5);
        probe.assert_ended(!cancelled);
        drop(handle);
        world.finish([crank]);
        (cancelled, moved)
    });
}

/// The new closure is written into an entry that the worker and the runner may still be reading.
#[test]
fn rearming_in_place_races_firing() {
    check(3, &[false, true], || {
        let (world, mut crank) = World::new();
        let (handle, old) = world.due(&mut crank);
        let rearm = world.spawn(move |world| {
            let cancelled = handle.cancel();
            drop(handle);
            (cancelled, world.schedule(5).1)
        });
        world.pump(&mut crank, 0);
        let (cancelled, new) = rearm.join();
        old.assert_ended(!cancelled);
        world.pump(&mut crank, 4);
        assert_eq!(new.runs(), 0);
        world.pump(&mut crank, 1);
        new.assert_ended(true);
        world.finish([crank]);
        cancelled
    });
}

/// Nothing but the state word orders the runner's read of the payload before its reuse.
#[test]
fn reuse_after_firing_races_the_runner() {
    check(3, &[false, true], || {
        let (world, mut crank) = World::new();
        let (handle, old) = world.due(&mut crank);
        let job = world.turn(&mut crank).remove(0);
        let runner = world.spawn(|world| world.run_out(job));
        let expired = handle.is_expired();
        drop(handle);
        let new = world.schedule(0).1;
        runner.join();
        world.pump(&mut crank, 0);
        [old, new].iter().for_each(|probe| probe.assert_ended(true));
        world.finish([crank]);
        expired
    });
}

#[test]
fn a_stale_job_races_a_reset_and_the_next_firing() {
    check(3, &[false, true], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let job = world.turn(&mut crank).remove(0);
        let runner = world.spawn(|world| world.run_out(job));
        let moved = handle.reset(ms(5));
        world.pump(&mut crank, 4);
        assert!(!moved || probe.runs() == 0, "early");
        world.pump(&mut crank, 1);
        runner.join();
        probe.assert_ended(true);
        drop(handle);
        world.finish([crank]);
        moved
    });
}
