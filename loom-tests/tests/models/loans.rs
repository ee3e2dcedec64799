//! The references by which timers and sleeps keep their set alive, against the threads that come and go.
//! A *loan* is one such reference, which a thread counts by itself, and dropping it *repays* it.
//!
//! Loom fails a model that leaks an `Arc`, drops one twice, or frees one before another thread's
//! use of it is ordered.

use std::task::{Context, Poll, Waker};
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

/// Neither thread has a context, so only the count of loans orders the one's use before the other's drop.
#[test]
fn two_threads_race_to_drop_the_last_timers() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        let timers = [(); 2].map(|()| world.timer.clone());
        world.finish([driver]);
        drop(world);
        model::exit_thread();
        let threads = timers.map(|timer| spawn(move || drop(timer)));
        for thread in threads {
            thread.join();
        }
    });
}

/// The sleep of a dropped port borrows from the port's engine, just as that loses its last timer.
#[test]
fn a_first_loan_races_the_last_repayment() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        let last_timer = world.timer.clone();
        let mut sleep = world.timer.port().timer().sleep(Duration::MAX);
        world.finish([driver]);
        drop(world);
        let repayer = spawn(move || drop(last_timer));
        let polled = sleep.poll_elapsed(&mut Context::from_waker(Waker::noop()));
        assert!(matches!(polled, Poll::Ready(Err(_))));
        repayer.join();
        assert!(!sleep.is_elapsed());
        drop(sleep);
        model::exit_thread();
    });
}

/// This thread clones on credit, and the other, which has no context, by the shared count.
#[test]
fn clones_of_a_timer_race_the_end_of_the_thread_that_lent_them() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        drop(world.timer.sleep(Duration::MAX));
        let on_credit = world.timer.clone();
        let other = spawn(move || {
            let clone = on_credit.clone();
            drop(on_credit);
            assert_eq!(clone.pending(), 0);
        });
        world.finish([driver]);
        drop(world);
        other.join();
    });
}
