//! A shard's cache of spare entries, and the worker that clears it. It has room for two magazines
//! of two entries here.

use shardwheel::TimerHandle;
use shardwheel::model::ModelDriver;

use crate::support::{World, check, ms, spawn};

/// The handles of `count` tasks that are cancelled and still linked.
fn cancelled(world: &World, driver: &mut ModelDriver, count: usize) -> Vec<TimerHandle> {
    let schedule = |_| world.timer.schedule(ms(5_000), || ()).unwrap();
    let handles: Vec<_> = (0..count).map(schedule).collect();
    world.advance_and_run(driver, 0);
    assert!(handles.iter().all(TimerHandle::cancel));
    handles
}

fn assert_all_unlinked(world: &World, mut driver: ModelDriver) {
    for _ in 0..2 {
        world.maintain(&mut driver);
        world.advance_and_run(&mut driver, 0);
    }
    world.maintain(&mut driver);
    assert_eq!(world.timer.stats().shards[0].linked, 0);
    world.finish([driver]);
}

#[test]
fn a_deposit_races_a_withdrawal() {
    check(3, &[1, 2], || {
        let (world, mut driver) = World::new();
        let handles = cancelled(&world, &mut driver, 2);
        let depositor = spawn(|| drop(handles));
        let probes = [world.schedule(0).probe, world.schedule(0).probe];
        depositor.join();
        let pages = world.pages();
        world.advance_and_run(&mut driver, 0);
        for probe in &probes {
            probe.assert_ended(true);
        }
        world.finish([driver]);
        pages
    });
}

/// The second deposit takes a new magazine, or the one that the worker has just emptied.
#[test]
fn two_deposits_race_the_workers_maintenance() {
    check(2, &[()], || {
        let (world, mut driver) = World::new();
        let handles = cancelled(&world, &mut driver, 4);
        let depositor = spawn(|| drop(handles));
        world.maintain(&mut driver);
        world.advance_and_run(&mut driver, 0);
        depositor.join();
        assert_all_unlinked(&world, driver);
    });
}

fn deposit_against_shutdown(count: usize) {
    let (world, mut driver) = World::new();
    let handles = cancelled(&world, &mut driver, count);
    let depositor = spawn(|| drop(handles));
    let pages = world.sweep().pages;
    driver.close();
    depositor.join();
    pages.release();
    world.assert_empty();
}

#[test]
fn a_deposit_races_shutdown() {
    check(2, &[()], || deposit_against_shutdown(2));
}

/// The third magazine finds no room, and its entries go to the inbox.
#[test]
fn an_overflow_races_the_closing_of_the_inbox() {
    check(1, &[()], || deposit_against_shutdown(6));
}

/// The worker may see the engine swept before the sweep's own alert has fenced. Then only the
/// fences of the deposit and of the closing keep the spares from being left behind.
#[test]
fn a_deposit_races_a_worker_that_closes_by_itself() {
    check(2, &[false, true], || {
        let (world, mut driver) = World::new();
        let handles = cancelled(&world, &mut driver, 2);
        let depositor = spawn(|| drop(handles));
        let sweeper = world.spawn(|world| world.sweep().pages);
        let closes_early = world.is_swept();
        let still_open = if closes_early {
            driver.close();
            None
        } else {
            Some(driver)
        };
        depositor.join();
        let pages = sweeper.join();
        if let Some(driver) = still_open {
            driver.close();
        }
        pages.release();
        world.assert_empty();
        closes_early
    });
}
