//! Reusing entries and freeing pages, through the real crossbeam-epoch.
//!
//! Each model's outcomes show that in some schedule the memory really was reused or freed while
//! the other thread was running. A page has two entries here.

use shardwheel::TimerId;
use shardwheel::model::{self, ModelDriver, Swept};

use crate::support::{World, check};

/// The id of a task that has run, and whose entry is free.
fn stale_id(world: &World, driver: &mut ModelDriver) -> TimerId {
    let id = world.schedule(0).handle.id();
    world.advance_and_run(driver, 0);
    id
}

/// An engine whose one page is empty, and will be retired by the next maintenance.
fn idle_page() -> (World, ModelDriver, TimerId) {
    let (world, mut driver) = World::new();
    let id = stale_id(&world, &mut driver);
    model::exit_thread();
    world.maintain(&mut driver);
    assert_eq!(world.pages(), 1);
    (world, driver, id)
}

#[test]
fn a_stale_id_races_the_reuse_of_its_entry() {
    check(2, &[false, true], || {
        let (world, mut driver) = World::new();
        let neighbour = world.schedule(900).handle.cancel_on_drop();
        let id = world.schedule(0).handle.id();
        let cancel = world.spawn(move |world| world.timer.cancel(id));
        world.advance_and_run(&mut driver, 0);
        world.advance_and_run(&mut driver, 0);
        world.maintain(&mut driver);
        let stranger = world.schedule(500).handle.cancel_on_drop();
        let reused = world.pages() == 1;
        cancel.join();
        assert!(stranger.is_pending(), "a stale id cancelled a stranger");
        drop((neighbour, stranger));
        world.finish([driver]);
        reused
    });
}

#[test]
fn a_stale_id_races_the_freeing_of_its_page() {
    check(2, &[0, 1], || {
        let (world, mut driver, id) = idle_page();
        let cancel = world.spawn(move |world| assert!(!world.timer.cancel(id)));
        world.maintain(&mut driver);
        let pages = world.pages();
        cancel.join();
        world.maintain(&mut driver);
        assert_eq!(world.pages(), 0);
        world.finish([driver]);
        pages
    });
}

#[test]
fn a_stale_id_races_a_new_page_in_the_same_place() {
    check(2, &[()], || {
        let (world, mut driver, id) = idle_page();
        world.maintain(&mut driver);
        assert_eq!(world.pages(), 0);
        let cancel = world.spawn(move |world| assert!(!world.timer.cancel(id)));
        let stranger = world.schedule(500).handle;
        cancel.join();
        assert!(stranger.cancel_on_drop().is_pending());
        world.finish([driver]);
    });
}

#[test]
fn scheduling_races_the_freeing_of_a_page() {
    check(2, &[0, 1], || {
        let (world, mut driver, _) = idle_page();
        let caller = world.spawn(|world| world.schedule(0).probe);
        world.maintain(&mut driver);
        let pages = world.pages();
        let probe = caller.join();
        world.advance_and_run(&mut driver, 0);
        probe.assert_ended(true);
        world.finish([driver]);
        pages.min(1)
    });
}

#[test]
fn scheduling_shutdown_and_the_freeing_of_a_page_race() {
    check(2, &[false, true], || {
        let (world, mut driver, _) = idle_page();
        let caller =
            world.spawn(|world| world.timer.schedule(crate::support::ms(5), || ()).is_ok());
        let sweeper = world.spawn(|world| world.sweep());
        world.maintain(&mut driver);
        let accepted = caller.join();
        let Swept { unfired, pages } = sweeper.join();
        assert_eq!(unfired.len(), usize::from(accepted));
        driver.close();
        pages.release();
        world.assert_empty();
        accepted
    });
}
