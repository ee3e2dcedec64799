//! A worker's going to sleep, against everything that must wake it.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use shardwheel::model::ModelWorker;

use crate::support::{Latch, World, check, ms, spawn};

/// Runs `callers` while the worker goes to sleep. It must then be up within `wait`.
fn against_parking(world: &World, mut worker: ModelWorker, wait: Duration, callers: impl FnOnce()) {
    let parking = spawn(|| (worker.work_until_idle(), worker));
    callers();
    let (planned, worker) = parking.join();
    assert!(world.ends_within(&planned, wait), "a lost wake-up");
    world.shut_down(|| worker.close());
}

#[test]
fn a_push_races_going_to_sleep() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        against_parking(&world, world.worker(driver), ms(5), || {
            drop(world.schedule(5))
        });
        world.assert_empty();
    });
}

/// The parker still reads as unparked from last time, until the caller sees it prepared again.
#[test]
fn a_push_races_going_back_to_sleep() {
    check(2, &[()], || {
        let (world, driver) = World::new();
        let mut worker = world.worker(driver);
        worker.work_until_idle();
        drop(world.schedule(50));
        against_parking(&world, worker, ms(5), || drop(world.schedule(5)));
        world.assert_empty();
    });
}

#[test]
fn two_pushes_race_going_to_sleep() {
    check(2, &[()], || {
        let (world, mut driver) = World::new();
        let late = world.schedule(90).handle;
        let early = world.schedule(90).handle;
        world.advance_and_run(&mut driver, 0);
        let mut kept = None;
        against_parking(&world, world.worker(driver), ms(5), || {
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
        let (world, driver) = World::new();
        let handle = world.schedule(50).handle;
        against_parking(&world, world.worker(driver), ms(5), || {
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
        let (world, driver) = World::new();
        let mut worker = world.worker(driver);
        let handle = Arc::new(world.schedule(50).handle);
        worker.work_until_idle();
        // This task makes the worker promise a pass within 10 ms. That is soon enough for the slow
        // reset, which therefore does not unpark the worker.
        drop(world.schedule(10));
        worker.work_until_idle();
        let shared = Arc::clone(&handle);
        let slow = world.spawn(move |_| assert!(shared.reset(ms(20))));
        assert!(handle.reset(ms(5)));
        let planned = worker.work_until_idle();
        slow.join();
        let delay = handle.deadline() - world.timer.now();
        assert!(world.ends_within(&planned, delay), "a lost wake-up");
        world.shut_down(|| worker.close());
        drop(handle);
        world.assert_empty();
        delay
    });
}

#[test]
fn emptying_a_page_races_going_to_sleep() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        drop([world.schedule(0), world.schedule(0)]);
        let jobs = world.pass(&mut driver);
        against_parking(&world, world.worker(driver), ms(100), || {
            for job in jobs {
                world.run_to_end(job);
            }
        });
        world.assert_empty();
    });
}

/// This runs the worker's real loop, which really parks. Timed waits never end under loom,
/// so a lost unpark is a deadlock.
#[test]
fn a_sleeping_worker_is_unparked_for_each_timer_and_for_shutdown() {
    check(2, &[()], || {
        let (world, driver) = World::new();
        let latch = Latch::default();
        let waker = Waker::from(Arc::new(latch.clone()));
        let mut sleeps = [(); 2].map(|()| world.timer.sleep(ms(50)));
        for sleep in &mut sleeps {
            let poll = sleep.poll_elapsed(&mut Context::from_waker(&waker));
            assert!(poll.is_pending());
        }
        let worker = world.worker(driver);
        let worker = spawn(|| worker.run());
        for (sleep, wakes) in sleeps.iter_mut().zip(1..) {
            sleep.reset_after(ms(0));
            latch.wait(wakes);
        }
        world.shut_down(|| worker.join());
        drop(sleeps);
        world.assert_empty();
    });
}
