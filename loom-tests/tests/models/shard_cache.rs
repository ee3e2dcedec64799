//! A shard's cache of spare entries, and the worker that clears it. It has room for two magazines
//! of two entries here.

use shardwheel::TimerHandle;
use shardwheel::model::Crank;

use crate::support::{World, check, ms, spawn};

/// The handles of `count` tasks that are cancelled and still linked.
fn cancelled(world: &World, crank: &mut Crank, count: usize) -> Vec<TimerHandle> {
    let schedule = |_| world.timer.schedule(ms(5_000), || ()).unwrap();
    let handles: Vec<_> = (0..count).map(schedule).collect();
    world.pump(crank, 0);
    assert!(handles.iter().all(TimerHandle::cancel));
    handles
}

fn assert_all_unlinked(world: &World, mut crank: Crank) {
    for _ in 0..2 {
        world.maintain(&mut crank);
        world.pump(&mut crank, 0);
    }
    world.maintain(&mut crank);
    assert_eq!(world.timer.stats().shards[0].linked, 0);
    world.finish([crank]);
}

#[test]
fn a_deposit_races_a_withdrawal() {
    check(3, &[1, 2], || {
        let (world, mut crank) = World::new();
        let handles = cancelled(&world, &mut crank, 2);
        let depositor = spawn(|| drop(handles));
        let probes = [world.schedule(0).1, world.schedule(0).1];
        depositor.join();
        let pages = world.pages();
        world.pump(&mut crank, 0);
        probes.iter().for_each(|probe| probe.assert_ended(true));
        world.finish([crank]);
        pages
    });
}

/// The second deposit takes a new magazine, or the one that the worker has just emptied.
#[test]
fn two_deposits_race_the_workers_round() {
    check(2, &[()], || {
        let (world, mut crank) = World::new();
        let handles = cancelled(&world, &mut crank, 4);
        let depositor = spawn(|| drop(handles));
        world.maintain(&mut crank);
        world.pump(&mut crank, 0);
        depositor.join();
        assert_all_unlinked(&world, crank);
    });
}

fn deposit_against_shutdown(count: usize) {
    let (world, mut crank) = World::new();
    let handles = cancelled(&world, &mut crank, count);
    let depositor = spawn(|| drop(handles));
    let pages = world.sweep().1;
    crank.close();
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
        let (world, mut crank) = World::new();
        let handles = cancelled(&world, &mut crank, 2);
        let depositor = spawn(|| drop(handles));
        let sweeper = world.spawn(|world| world.sweep().1);
        let mut crank = Some(crank);
        let closed_early = crank.take_if(|_| world.is_swept()).map(Crank::close);
        depositor.join();
        let pages = sweeper.join();
        crank.into_iter().for_each(Crank::close);
        pages.release();
        world.assert_empty();
        closed_early.is_some()
    });
}
