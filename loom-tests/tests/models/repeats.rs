//! A repeat's run against cancel, reset, the next firing and shutdown.

use shardwheel::model::{ModelDriver, ModelJob, Swept};
use shardwheel::{Repeat, TimerHandle};

use crate::support::{Probe, World, check, ms, spawn};

/// A repeat of 10 ms whose first run has been dispatched, at time `now`.
fn dispatched(now: u64, times: u64) -> (World, ModelDriver, TimerHandle, Probe, ModelJob) {
    let (world, mut driver) = World::new();
    let probe = Probe::default();
    let plan = Repeat::fixed_rate(ms(10)).times(times);
    let handle = world.timer.repeat(plan, probe.repeating()).unwrap();
    world.advance(ms(now));
    let job = world.pass(&mut driver).remove(0);
    (world, driver, handle, probe, job)
}

#[test]
fn a_cancel_races_a_run() {
    check(3, &[0, 1], || {
        let (world, mut driver, handle, probe, job) = dispatched(10, 9);
        let cancel = spawn(move || assert!(handle.cancel()));
        world.run_to_end(job);
        cancel.join();
        let runs = probe.runs();
        world.advance_and_run(&mut driver, 100);
        probe.assert_ended(runs);
        world.finish([driver]);
        runs
    });
}

#[test]
fn a_cancel_races_the_last_run() {
    check(3, &[(false, 1), (true, 0), (true, 1)], || {
        let (world, driver, handle, probe, job) = dispatched(10, 1);
        let cancel = spawn(move || (handle.cancel(), handle));
        world.run_to_end(job);
        let (cancelled, handle) = cancel.join();
        assert_eq!(handle.is_expired(), !cancelled);
        assert_eq!(
            (probe.drops(), world.timer.stats().cancelled),
            (1, cancelled.into())
        );
        drop(handle);
        world.finish([driver]);
        (cancelled, probe.runs())
    });
}

#[test]
fn a_reset_races_a_run() {
    check(3, &[0, 1], || {
        let (world, mut driver, handle, probe, job) = dispatched(10, 9);
        let reset = spawn(move || {
            assert!(handle.reset(ms(3)));
            handle
        });
        world.run_to_end(job);
        let handle = reset.join();
        let runs = probe.runs();
        world.advance_and_run(&mut driver, 2);
        assert_eq!(probe.runs(), runs);
        world.advance_and_run(&mut driver, 1);
        assert!(handle.cancel_on_drop().is_pending());
        probe.assert_ended(runs + 1);
        world.finish([driver]);
        runs
    });
}

/// The second run is overdue, so the worker may fire it while a pool thread still holds the
/// job of the first.
#[test]
fn runs_that_follow_at_once_never_overlap() {
    check(3, &[false, true], || {
        let (world, mut driver, handle, probe, job) = dispatched(20, 2);
        let pool_thread = world.spawn(|world| world.run(job));
        world.advance_and_run(&mut driver, 0);
        let again = pool_thread.join();
        let served_again = again.is_some();
        if let Some(job) = again {
            world.run_to_end(job);
        }
        world.advance_and_run(&mut driver, 0);
        probe.assert_ended(2_usize);
        drop(handle);
        world.finish([driver]);
        served_again
    });
}

#[test]
fn shutdown_races_a_run() {
    check(3, &[(0, 1), (1, 0), (1, 1)], || {
        let (world, driver, handle, probe, job) = dispatched(10, 9);
        let pool_thread = world.spawn(|world| world.run_to_end(job));
        let Swept { unfired, pages } = world.sweep();
        driver.close();
        pool_thread.join();
        pages.release();
        let outcome = (probe.runs(), unfired.len());
        assert!(handle.is_cancelled());
        drop((unfired, handle));
        assert_eq!(probe.drops(), 1);
        world.assert_empty();
        outcome
    });
}

#[test]
fn one_thread_keeps_at_most_one_repeat_out_of_shutdowns_report() {
    check(3, &[1, 2], || {
        let (world, mut driver) = World::new();
        let probes = [Probe::default(), Probe::default()];
        for probe in &probes {
            let plan = Repeat::fixed_rate(ms(10));
            world.timer.repeat(plan, probe.repeating()).unwrap();
        }
        world.advance(ms(10));
        let jobs = world.pass(&mut driver);
        let sweeper = world.spawn(|world| world.sweep());
        for job in jobs {
            world.run_to_end(job);
        }
        let Swept { unfired, pages } = sweeper.join();
        driver.close();
        pages.release();
        let listed = unfired.len();
        drop(unfired);
        assert!(probes.iter().all(|probe| probe.drops() == 1));
        world.assert_empty();
        listed
    });
}
