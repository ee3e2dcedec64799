//! Reusing entries and freeing pages, through the real crossbeam-epoch.
//!
//! Each model's outcomes show that in some schedule the memory really was reused or freed while
//! the other thread was running. A page has two entries here.

use shardwheel::TimerId;
use shardwheel::model::{self, Crank};

use crate::support::{World, check};

/// The id of a task that has run, and whose entry is free.
fn stale_id(world: &World, crank: &mut Crank) -> TimerId {
    let id = world.schedule(0).0.id();
    world.pump(crank, 0);
    id
}

/// An engine whose one page is empty, and will be retired in the next round.
fn idle_page() -> (World, Crank, TimerId) {
    let (world, mut crank) = World::new();
    let id = stale_id(&world, &mut crank);
    model::exit_thread();
    world.maintain(&mut crank);
    assert_eq!(world.pages(), 1);
    (world, crank, id)
}

#[test]
fn a_stale_id_races_the_reuse_of_its_entry() {
    check(2, &[false, true], || {
        let (world, mut crank) = World::new();
        let neighbour = world.schedule(900).0.cancel_on_drop();
        let id = world.schedule(0).0.id();
        let cancel = world.spawn(move |world| world.timer.cancel(id));
        world.pump(&mut crank, 0);
        world.pump(&mut crank, 0);
        world.maintain(&mut crank);
        let stranger = world.schedule(500).0.cancel_on_drop();
        let reused = world.pages() == 1;
        cancel.join();
        assert!(stranger.is_pending(), "a stale id cancelled a stranger");
        drop((neighbour, stranger));
        world.finish([crank]);
        reused
    });
}

#[test]
fn a_stale_id_races_the_freeing_of_its_page() {
    check(2, &[0, 1], || {
        let (world, mut crank, id) = idle_page();
        let cancel = world.spawn(move |world| assert!(!world.timer.cancel(id)));
        world.maintain(&mut crank);
        let pages = world.pages();
        cancel.join();
        world.maintain(&mut crank);
        assert_eq!(world.pages(), 0);
        world.finish([crank]);
        pages
    });
}

#[test]
fn a_stale_id_races_a_new_page_in_the_same_place() {
    check(2, &[()], || {
        let (world, mut crank, id) = idle_page();
        world.maintain(&mut crank);
        assert_eq!(world.pages(), 0);
        let cancel = world.spawn(move |world| assert!(!world.timer.cancel(id)));
        let stranger = world.schedule(500).0;
        cancel.join();
        assert!(stranger.cancel_on_drop().is_pending());
        world.finish([crank]);
    });
}

#[test]
fn scheduling_races_the_freeing_of_a_page() {
    check(2, &[0, 1], || {
        let (world, mut crank, _) = idle_page();
        let producer = world.spawn(|world| world.schedule(0).1);
        world.maintain(&mut crank);
        let pages = world.pages();
        let probe = producer.join();
        world.pump(&mut crank, 0);
        probe.assert_ended(true);
        world.finish([crank]);
        pages.min(1)
    });
}

#[test]
fn scheduling_shutdown_and_the_freeing_of_a_page_race() {
    check(2, &[false, true], || {
        let (world, mut crank, _) = idle_page();
        let producer =
            world.spawn(|world| world.timer.schedule(crate::support::ms(5), || ()).is_ok());
        let sweeper = world.spawn(|world| world.sweep());
        world.maintain(&mut crank);
        let (accepted, (unfired, pages)) = (producer.join(), sweeper.join());
        assert_eq!(unfired.len(), usize::from(accepted));
        crank.close();
        pages.release();
        world.assert_empty();
        accepted
    });
}
