//! A sleep's poll, change of waker, reset and drop, against firing and shutdown.

use std::sync::Arc;
use std::task::Poll;

use shardwheel::Sleep;
use shardwheel::model::ModelDriver;

use crate::async_task::AsyncTask;
use crate::support::{World, check, ms, spawn};

/// A sleep that has been polled and filed for 10 ms.
fn armed() -> (World, ModelDriver, Arc<AsyncTask>, Sleep) {
    let (world, mut driver) = World::new();
    let task = AsyncTask::new();
    let mut sleep = world.timer.sleep(ms(10));
    assert!(task.poll(&mut sleep).is_pending());
    world.advance_and_run(&mut driver, 0);
    (world, driver, task, sleep)
}

/// Runs `owner` while another thread takes the clock to 10 ms and fires what is due.
fn against_firing<T>(
    world: &World,
    mut driver: ModelDriver,
    owner: impl FnOnce() -> T,
) -> (ModelDriver, T) {
    let worker = world.spawn(|world| {
        world.advance_and_run(&mut driver, 10);
        driver
    });
    let result = owner();
    (worker.join(), result)
}

#[test]
fn a_poll_races_firing() {
    check(3, &[false, true], || {
        let (world, driver, task, mut sleep) = armed();
        let (driver, ready) = against_firing(&world, driver, || task.poll(&mut sleep).is_ready());
        assert!(ready || task.wakes() == 1, "left hanging");
        assert_eq!(task.poll(&mut sleep), Poll::Ready(Ok(())));
        drop(sleep);
        world.finish([driver]);
        ready
    });
}

/// The first shard never runs, so the sleep must go by how far its own shard has run.
#[test]
fn a_poll_races_firing_on_the_second_shard() {
    check(2, &[false, true], || {
        let (world, [first, mut driver]) = World::with_pool(1..=1);
        let task = AsyncTask::new();
        let mut sleep = world.timer.sleep(ms(10));
        let owner = Arc::clone(&task);
        let arm = world.spawn(move |_| {
            assert!(owner.poll(&mut sleep).is_pending());
            sleep
        });
        let mut sleep = arm.join();
        world.advance_and_run(&mut driver, 0);
        let (driver, ready) = against_firing(&world, driver, || task.poll(&mut sleep).is_ready());
        assert!(ready || task.wakes() == 1, "left hanging");
        assert!(task.poll(&mut sleep).is_ready());
        drop(sleep);
        world.finish([first, driver]);
        ready
    });
}

#[test]
fn a_change_of_waker_races_firing() {
    check(3, &[false, true], || {
        let (world, driver, _old, mut sleep) = armed();
        let new = AsyncTask::new();
        let (mut driver, ready) =
            against_firing(&world, driver, || new.poll(&mut sleep).is_ready());
        world.advance_and_run(&mut driver, 0);
        assert_eq!(new.wakes(), usize::from(!ready));
        assert!(new.poll(&mut sleep).is_ready());
        drop(sleep);
        world.finish([driver]);
        ready
    });
}

#[test]
fn a_reset_races_firing() {
    check(3, &[0, 1], || {
        let (world, driver, task, mut sleep) = armed();
        let later = world.timer.now() + ms(20);
        let (mut driver, ()) = against_firing(&world, driver, || {
            sleep.reset(later);
            assert!(
                task.poll(&mut sleep).is_pending(),
                "an old expiry completed a new deadline"
            );
        });
        world.advance_and_run(&mut driver, 9);
        let wakes = task.wakes();
        assert!(!sleep.is_elapsed());
        world.advance_and_run(&mut driver, 1);
        assert!(task.wakes() == wakes + 1 && sleep.is_elapsed());
        drop(sleep);
        world.finish([driver]);
        wakes
    });
}

#[test]
fn a_reset_to_a_time_that_has_come_races_firing() {
    check(3, &[()], || {
        let (world, driver, task, mut sleep) = armed();
        let now = world.timer.now();
        let (mut driver, ()) = against_firing(&world, driver, || sleep.reset(now));
        assert!(sleep.is_elapsed());
        world.advance_and_run(&mut driver, 0);
        assert!(task.wakes() != 0, "left hanging");
        assert_eq!(task.clones(), 0);
        drop(sleep);
        world.finish([driver]);
    });
}

#[test]
fn a_drop_and_the_entrys_reuse_race_firing() {
    check(2, &[0, 1], || {
        let (world, driver, task, sleep) = armed();
        let (mut driver, probe) = against_firing(&world, driver, || {
            drop(sleep);
            world.schedule(0).probe
        });
        world.advance_and_run(&mut driver, 0);
        probe.assert_ended(true);
        assert_eq!(task.clones(), 0);
        world.finish([driver]);
        task.wakes()
    });
}

#[test]
fn a_reset_and_then_shutdown_race_firing() {
    check(2, &[()], || {
        let (world, driver, task, mut sleep) = armed();
        let executor = task.waker();
        let later = world.timer.now() + ms(20);
        let (driver, (waiting, pages)) = against_firing(&world, driver, || {
            sleep.reset(later);
            assert!(task.poll(&mut sleep).is_pending());
            (task.wakes(), world.sweep().pages)
        });
        assert!(task.wakes() > waiting, "left hanging");
        assert!(matches!(task.poll(&mut sleep), Poll::Ready(Err(_))));
        drop(executor);
        assert_eq!(task.clones(), 0);
        driver.close();
        pages.release();
        drop(sleep);
        world.assert_empty();
    });
}

#[test]
fn a_reset_and_a_poll_race_shutdown() {
    check(2, &[false, true], || {
        let (world, driver, task, mut sleep) = armed();
        let sweeper = world.spawn(|world| world.sweep().pages);
        sleep.reset_after(ms(20));
        let wakes = task.wakes();
        let waited = task.poll(&mut sleep).is_pending();
        let pages = sweeper.join();
        assert!(!waited || task.wakes() > wakes, "left hanging");
        assert!(matches!(task.poll(&mut sleep), Poll::Ready(Err(_))));
        driver.close();
        pages.release();
        drop(sleep);
        world.assert_empty();
        waited
    });
}

#[test]
fn a_drop_races_shutdown() {
    check(3, &[0, 1], || {
        let (world, driver, task, sleep) = armed();
        let owner = spawn(|| drop(sleep));
        let pages = world.sweep().pages;
        driver.close();
        owner.join();
        pages.release();
        world.assert_empty();
        task.wakes()
    });
}
