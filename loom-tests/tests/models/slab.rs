//! Taking and giving back entries, and the threads' counters, with no pin anywhere. A page has two
//! entries.

use std::time::Duration;

use shardwheel::Repeat;
use shardwheel::model::{self, ModelDriver, ModelJob};

use crate::support::{Probe, World, check, ms, spawn};

/// The jobs of `count` tasks that have no handle, so that running one frees its entry.
fn last_jobs(world: &World, driver: &mut ModelDriver, count: usize) -> Vec<ModelJob> {
    for _ in 0..count {
        drop(world.schedule(0));
    }
    world.pass(driver)
}

fn free(world: &World, jobs: Vec<ModelJob>) {
    for job in jobs {
        world.run_to_end(job);
    }
}

/// Had two tasks shared an entry, one would not run.
fn assert_all_run(world: &World, mut driver: ModelDriver, probes: impl IntoIterator<Item = Probe>) {
    world.advance_and_run(&mut driver, 0);
    for probe in probes {
        probe.assert_ended(true);
    }
    world.finish([driver]);
}

#[test]
fn freeing_races_allocation() {
    check(3, &[1, 2], || {
        let (world, mut driver) = World::new();
        let jobs = last_jobs(&world, &mut driver, 2);
        let freeing = world.spawn(|world| free(world, jobs));
        let probes = [world.schedule(0).probe, world.schedule(0).probe];
        freeing.join();
        let pages = world.pages();
        assert_all_run(&world, driver, probes);
        pages
    });
}

#[test]
fn listing_a_page_races_taking_from_the_stack() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        let mut jobs = last_jobs(&world, &mut driver, 4);
        let late = jobs.split_off(2);
        free(&world, jobs);
        let freeing = world.spawn(|world| free(world, late));
        let first = world.schedule(0).probe;
        freeing.join();
        let rest = [(); 3].map(|()| world.schedule(0).probe);
        assert_eq!(world.pages(), 2, "a page fell off the stack");
        assert_all_run(&world, driver, rest.into_iter().chain([first]));
    });
}

/// One thread pops two pages and pushes the first back, while another is in the middle of a pop.
#[test]
fn the_stack_of_pages_survives_a_recurring_top() {
    check(2, &[()], || {
        let (world, mut driver) = World::new();
        free(&world, last_jobs(&world, &mut driver, 6));
        let slow = world.spawn(|world| world.schedule(50).probe);
        let first_page = last_jobs(&world, &mut driver, 2);
        let second_page = [world.schedule(50).probe, world.schedule(50).probe];
        free(&world, first_page);
        let rest = [
            slow.join(),
            world.schedule(50).probe,
            world.schedule(50).probe,
            world.schedule(50).probe,
        ];
        assert_eq!(world.pages(), 3, "a page fell off the stack");
        world.advance(ms(50));
        assert_all_run(&world, driver, rest.into_iter().chain(second_page));
    });
}

#[test]
fn a_page_that_empties_during_maintenance_is_not_forgotten() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        let jobs = last_jobs(&world, &mut driver, 2);
        let freeing = world.spawn(|world| free(world, jobs));
        world.maintain(&mut driver);
        freeing.join();
        for _ in 0..2 {
            world.maintain(&mut driver);
        }
        assert_eq!(world.pages(), 0);
        world.finish([driver]);
    });
}

#[test]
fn a_set_of_counters_passes_from_one_thread_to_the_next() {
    check(2, &[()], || {
        let (world, driver) = World::new();
        let first = world.clone();
        let first = spawn(move || {
            assert!(
                first
                    .timer
                    .repeat(Repeat::fixed_rate(Duration::ZERO), || unreachable!())
                    .is_err()
            );
            model::exit_thread();
        });
        assert!(
            world
                .timer
                .repeat(Repeat::fixed_rate(Duration::ZERO), || unreachable!())
                .is_err()
        );
        first.join();
        assert_eq!(world.timer.stats().rejected, 2);
        world.finish([driver]);
    });
}
