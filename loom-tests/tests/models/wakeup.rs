//! A worker's going to sleep, against everything that must wake it.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use shardwheel::model::Stepper;

use crate::support::{Latch, World, check, ms, spawn};

/// Runs `producers` while the worker goes to sleep. It must then be up within `wait`.
fn against_settling(world: &World, mut worker: Stepper, wait: Duration, producers: impl FnOnce()) {
    let settling = spawn(|| (worker.settle(), worker));
    producers();
    let (nap, worker) = settling.join();
    assert!(world.ends_within(&nap, wait), "a lost wake-up");
    world.shut_down(|| worker.close());
}

#[test]
fn a_push_races_going_to_sleep() {
    check(3, &[()], || {
        let (world, crank) = World::new();
        against_settling(&world, world.worker(crank), ms(5), || {
            drop(world.schedule(5))
        });
        world.assert_empty();
    });
}

/// The parker still reads as unparked from last time, until the producer sees it prepared again.
#[test]
fn a_push_races_going_back_to_sleep() {
    check(2, &[()], || {
        let (world, crank) = World::new();
        let mut worker = world.worker(crank);
        worker.settle();
        drop(world.schedule(50));
        against_settling(&world, worker, ms(5), || drop(world.schedule(5)));
        world.assert_empty();
    });
}

#[test]
fn two_pushes_race_going_to_sleep() {
    check(2, &[()], || {
        let (world, mut crank) = World::new();
        let (late, early) = (world.schedule(90).0, world.schedule(90).0);
        world.pump(&mut crank, 0);
        let mut kept = None;
        against_settling(&world, world.worker(crank), ms(5), || {
            let other = world.spawn(|_| (late.reset(ms(50)), late));
            assert!(early.reset(ms(5)));
            kept = Some(other.join());
        });
        drop((kept, early));
        world.assert_empty();
    });
}

#[test]
fn a_reset_of_a_queued_entry_races_going_to_sleep() {
    check(3, &[()], || {
        let (world, crank) = World::new();
        let handle = world.schedule(50).0;
        against_settling(&world, world.worker(crank), ms(5), || {
            assert!(handle.reset(ms(5)))
        });
        drop(handle);
        world.assert_empty();
    });
}

/// One reset sets `QUEUED` and is slow to push. The other, which is earlier, pushes nothing.
#[test]
fn two_resets_race_going_to_sleep() {
    check(2, &[ms(5), ms(20)], || {
        let (world, crank) = World::new();
        let mut worker = world.worker(crank);
        let handle = Arc::new(world.schedule(50).0);
        worker.settle();
        // With this the worker's own promise is good enough for the slow reset, which unparks nobody.
        drop(world.schedule(10));
        worker.settle();
        let shared = Arc::clone(&handle);
        let slow = world.spawn(move |_| assert!(shared.reset(ms(20))));
        assert!(handle.reset(ms(5)));
        let nap = worker.settle();
        slow.join();
        let delay = handle.deadline() - world.timer.now();
        assert!(world.ends_within(&nap, delay), "a lost wake-up");
        world.shut_down(|| worker.close());
        drop(handle);
        world.assert_empty();
        delay
    });
}

#[test]
fn emptying_a_page_races_going_to_sleep() {
    check(3, &[()], || {
        let (world, mut crank) = World::new();
        drop([world.schedule(0), world.schedule(0)]);
        let jobs = world.turn(&mut crank);
        against_settling(&world, world.worker(crank), ms(100), || {
            jobs.into_iter().for_each(|job| world.run_out(job));
        });
        world.assert_empty();
    });
}

/// The real loop, really asleep. Timed waits never end here, so a lost unpark is a deadlock.
#[test]
fn a_sleeping_worker_is_unparked_for_each_timer_and_for_shutdown() {
    check(2, &[()], || {
        let ((world, crank), latch) = (World::new(), Latch::default());
        let waker = Waker::from(Arc::new(latch.clone()));
        let mut sleeps = [(); 2].map(|()| world.timer.sleep(ms(50)));
        for sleep in &mut sleeps {
            let poll = sleep.poll_elapsed(&mut Context::from_waker(&waker));
            assert!(poll.is_pending());
        }
        let worker = world.worker(crank);
        let worker = spawn(|| worker.run());
        for (sleep, round) in sleeps.iter_mut().zip(1..) {
            sleep.reset_after(ms(0));
            latch.wait(round);
        }
        world.shut_down(|| worker.join());
        drop(sleeps);
        world.assert_empty();
    });
}
