//! A repeat's run against cancel, reset, the next firing and shutdown.

use shardwheel::model::{Crank, Loose};
use shardwheel::{Repeat, TimerHandle};

use crate::support::{Probe, World, check, ms, spawn};

/// A repeat of 10 ms whose first run has been dispatched, at time `now`.
fn dispatched(now: u64, times: u64) -> (World, Crank, TimerHandle, Probe, Loose) {
    let ((world, mut crank), probe) = (World::new(), Probe::default());
    let plan = Repeat::fixed_rate(ms(10)).times(times);
    let handle = world.timer.repeat(plan, probe.repeating()).unwrap();
    world.advance(ms(now));
    let job = world.turn(&mut crank).remove(0);
    (world, crank, handle, probe, job)
}

#[test]
fn a_cancel_races_a_run() {
    check(3, &[0, 1], || {
        let (world, mut crank, handle, probe, job) = dispatched(10, 9);
        let cancel = spawn(move || assert!(handle.cancel()));
        world.run_out(job);
        cancel.join();
        let runs = probe.runs();
        world.pump(&mut crank, 100);
        probe.assert_ended(runs);
        world.finish([crank]);
        runs
    });
}

#[test]
fn a_cancel_races_the_last_run() {
    check(3, &[(false, 1), (true, 0), (true, 1)], || {
        let (world, crank, handle, probe, job) = dispatched(10, 1);
        let cancel = spawn(move || (handle.cancel(), handle));
        world.run_out(job);
        let (cancelled, handle) = cancel.join();
        assert_eq!(handle.is_expired(), !cancelled);
        assert_eq!(
            (probe.drops(), world.timer.stats().cancelled),
            (1, cancelled.into())
        );
        drop(handle);
        world.finish([crank]);
        (cancelled, probe.runs())
    });
}

#[test]
fn a_reset_races_a_run() {
    check(3, &[0, 1], || {
        let (world, mut crank, handle, probe, job) = dispatched(10, 9);
        let reset = spawn(move || handle.reset(ms(3)).then_some(handle));
        world.run_out(job);
        let (handle, runs) = (reset.join().unwrap(), probe.runs());
        world.pump(&mut crank, 2);
        assert_eq!(probe.runs(), runs);
        world.pump(&mut crank, 1);
        assert!(handle.cancel_on_drop().is_pending());
        probe.assert_ended(runs + 1);
        world.finish([crank]);
        runs
    });
}

/// The second run is overdue, so the worker may fire it before the first runner has let go.
#[test]
fn runs_that_follow_at_once_never_overlap() {
    check(3, &[false, true], || {
        let (world, mut crank, handle, probe, job) = dispatched(20, 2);
        let runner = world.spawn(|world| world.run(job));
        world.pump(&mut crank, 0);
        let served_again = runner.join().map(|job| world.run_out(job)).is_some();
        world.pump(&mut crank, 0);
        probe.assert_ended(2_usize);
        drop(handle);
        world.finish([crank]);
        served_again
    });
}

#[test]
fn shutdown_races_a_run() {
    check(3, &[(0, 1), (1, 0), (1, 1)], || {
        let (world, crank, handle, probe, job) = dispatched(10, 9);
        let runner = world.spawn(|world| world.run_out(job));
        let (unfired, pages) = world.sweep();
        crank.close();
        runner.join();
        pages.release();
        let outcome = (probe.runs(), unfired.len());
        assert!(handle.is_cancelled());
        drop((unfired, handle));
        assert_eq!(probe.drops(), 1);
        world.assert_empty();
        outcome
    });
}
