//! The references by which sleeps keep their set alive, against the threads that come and go.
//! A *loan* is one such reference, which a thread counts by itself, and dropping it *repays* it.
//!
//! Loom fails a model that leaks an `Arc`, drops one twice, or frees one before another thread's
//! use of it is ordered.

use std::time::Duration;

use shardwheel::model;

use crate::support::{World, check, spawn};

/// The last loan is repaid by whichever thread ends last, and that frees the engine.
#[test]
fn two_threads_race_to_repay_the_last_loan() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        let sleeps = [(); 2].map(|()| world.timer.idle_timeout(Duration::MAX));
        world.finish([driver]);
        drop(world);
        let threads = sleeps.map(|sleep| spawn(move || _ = sleep.deadline()));
        for thread in threads {
            thread.join();
        }
    });
}

#[test]
fn a_first_loan_races_the_last_repayment() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        let old = world.timer.sleep(Duration::MAX);
        model::exit_thread();
        let repayer = loom::thread::spawn(move || {
            drop(old);
            model::exit_thread();
        });
        let new = world.timer.sleep(Duration::MAX);
        repayer.join().unwrap();
        world.finish([driver]);
        drop(world);
        assert!(!new.is_elapsed());
        drop(new);
        model::exit_thread();
    });
}
