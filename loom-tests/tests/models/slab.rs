//! Taking and giving back entries, and the threads' counters, with no pin anywhere. A page has two entries.

use std::time::Duration;

use shardwheel::Repeat;
use shardwheel::model::{self, Crank, Loose};

use crate::support::{Probe, World, check, ms, spawn};

/// The jobs of `count` tasks that have no handle, so that running one frees its entry.
fn last_jobs(world: &World, crank: &mut Crank, count: usize) -> Vec<Loose> {
    (0..count).for_each(|_| drop(world.schedule(0)));
    world.turn(crank)
}

fn free(world: &World, jobs: Vec<Loose>) {
    jobs.into_iter().for_each(|job| world.run_out(job));
}

/// Had two tasks shared an entry, one would not run.
fn assert_all_run(world: &World, mut crank: Crank, probes: impl IntoIterator<Item = Probe>) {
    world.pump(&mut crank, 0);
    probes
        .into_iter()
        .for_each(|probe| probe.assert_ended(true));
    world.finish([crank]);
}

#[test]
fn freeing_races_allocation() {
    check(3, &[1, 2], || {
        let (world, mut crank) = World::new();
        let jobs = last_jobs(&world, &mut crank, 2);
        let freeing = world.spawn(|world| free(world, jobs));
        let probes = [world.schedule(0).1, world.schedule(0).1];
        freeing.join();
        let pages = world.pages();
        assert_all_run(&world, crank, probes);
        pages
    });
}

#[test]
fn listing_a_page_races_taking_from_the_stack() {
    check(3, &[()], || {
        let (world, mut crank) = World::new();
        let mut jobs = last_jobs(&world, &mut crank, 4);
        let late = jobs.split_off(2);
        free(&world, jobs);
        let freeing = world.spawn(|world| free(world, late));
        let first = world.schedule(0).1;
        freeing.join();
        let rest = [(); 3].map(|()| world.schedule(0).1);
        assert_eq!(world.pages(), 2, "a page fell off the stack");
        assert_all_run(&world, crank, rest.into_iter().chain([first]));
    });
}

/// One thread pops two pages and pushes the first back, while another is in the middle of a pop.
#[test]
fn the_stack_of_pages_survives_a_recurring_top() {
    check(2, &[()], || {
        let (world, mut crank) = World::new();
        free(&world, last_jobs(&world, &mut crank, 6));
        let slow = world.spawn(|world| world.schedule(50).1);
        let first_page = last_jobs(&world, &mut crank, 2);
        let second_page = [world.schedule(50).1, world.schedule(50).1];
        free(&world, first_page);
        let rest = [
            slow.join(),
            world.schedule(50).1,
            world.schedule(50).1,
            world.schedule(50).1,
        ];
        assert_eq!(world.pages(), 3, "a page fell off the stack");
        world.advance(ms(50));
        assert_all_run(&world, crank, rest.into_iter().chain(second_page));
    });
}

#[test]
fn a_page_that_empties_during_a_round_is_not_forgotten() {
    check(3, &[()], || {
        let (world, mut crank) = World::new();
        let jobs = last_jobs(&world, &mut crank, 2);
        let freeing = world.spawn(|world| free(world, jobs));
        world.maintain(&mut crank);
        freeing.join();
        (0..2).for_each(|_| world.maintain(&mut crank));
        assert_eq!(world.pages(), 0);
        world.finish([crank]);
    });
}

#[test]
fn a_set_of_counters_passes_from_one_thread_to_the_next() {
    check(2, &[()], || {
        let (world, crank) = World::new();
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
        world.finish([crank]);
    });
}
