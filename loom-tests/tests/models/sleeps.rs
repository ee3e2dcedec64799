//! A sleep's poll, change of waker, reset and drop, against firing and shutdown.

use std::sync::Arc;
use std::task::Poll;

use shardwheel::Sleep;
use shardwheel::model::Crank;

use crate::async_task::Task;
use crate::support::{World, check, ms, spawn};

/// A sleep that has been polled and filed for 10 ms.
fn armed() -> (World, Crank, Arc<Task>, Sleep) {
    let ((world, mut crank), task) = (World::new(), Task::new());
    let mut sleep = world.timer.sleep(ms(10));
    assert!(task.poll(&mut sleep).is_pending());
    world.pump(&mut crank, 0);
    (world, crank, task, sleep)
}

/// Runs `owner` while another thread takes the clock to 10 ms and fires what is due.
fn against_firing<T>(world: &World, mut crank: Crank, owner: impl FnOnce() -> T) -> (Crank, T) {
    let worker = world.spawn(|world| {
        world.pump(&mut crank, 10);
        crank
    });
    let result = owner();
    (worker.join(), result)
}

#[test]
fn a_poll_races_firing() {
    check(3, &[false, true], || {
        let (world, crank, task, mut sleep) = armed();
        let (crank, ready) = against_firing(&world, crank, || task.poll(&mut sleep).is_ready());
        assert!(ready || task.wakes() == 1, "left hanging");
        assert_eq!(task.poll(&mut sleep), Poll::Ready(Ok(())));
        drop(sleep);
        world.finish([crank]);
        ready
    });
}

/// The first shard never runs, so the sleep must go by how far its own has got.
#[test]
fn a_poll_races_firing_on_the_second_shard() {
    check(2, &[false, true], || {
        let ((world, [first, mut crank]), task) = (World::with_pool(1..=1), Task::new());
        let (mut sleep, owner) = (world.timer.sleep(ms(10)), Arc::clone(&task));
        let arm = world.spawn(move |_| owner.poll(&mut sleep).is_pending().then_some(sleep));
        let mut sleep = arm.join().unwrap();
        world.pump(&mut crank, 0);
        let (crank, ready) = against_firing(&world, crank, || task.poll(&mut sleep).is_ready());
        assert!(ready || task.wakes() == 1, "left hanging");
        assert!(task.poll(&mut sleep).is_ready());
        drop(sleep);
        world.finish([first, crank]);
        ready
    });
}

#[test]
fn a_change_of_waker_races_firing() {
    check(3, &[false, true], || {
        let ((world, crank, _old, mut sleep), new) = (armed(), Task::new());
        let (mut crank, ready) = against_firing(&world, crank, || new.poll(&mut sleep).is_ready());
        world.pump(&mut crank, 0);
        assert_eq!(new.wakes(), usize::from(!ready));
        assert!(new.poll(&mut sleep).is_ready());
        drop(sleep);
        world.finish([crank]);
        ready
    });
}

#[test]
fn a_reset_races_firing() {
    check(3, &[0, 1], || {
        let (world, crank, task, mut sleep) = armed();
        let later = world.timer.now() + ms(20);
        let (mut crank, ()) = against_firing(&world, crank, || {
            sleep.reset(later);
            assert!(
                task.poll(&mut sleep).is_pending(),
                "an old expiry completed a new deadline"
            );
        });
        world.pump(&mut crank, 9);
        let wakes = task.wakes();
        assert!(!sleep.is_elapsed());
        world.pump(&mut crank, 1);
        assert!(task.wakes() == wakes + 1 && sleep.is_elapsed());
        drop(sleep);
        world.finish([crank]);
        wakes
    });
}

#[test]
fn a_reset_to_a_time_that_has_come_races_firing() {
    check(3, &[()], || {
        let (world, crank, task, mut sleep) = armed();
        let now = world.timer.now();
        let (mut crank, ()) = against_firing(&world, crank, || sleep.reset(now));
        assert!(sleep.is_elapsed());
        world.pump(&mut crank, 0);
        assert!(task.wakes() != 0, "left hanging");
        assert_eq!(task.clones(), 0);
        drop(sleep);
        world.finish([crank]);
    });
}

#[test]
fn a_drop_and_the_entrys_reuse_race_firing() {
    check(2, &[0, 1], || {
        let (world, crank, task, sleep) = armed();
        let (mut crank, probe) = against_firing(&world, crank, || {
            drop(sleep);
            world.schedule(0).1
        });
        world.pump(&mut crank, 0);
        probe.assert_ended(true);
        assert_eq!(task.clones(), 0);
        world.finish([crank]);
        task.wakes()
    });
}

#[test]
fn a_reset_and_then_shutdown_race_firing() {
    check(2, &[()], || {
        let (world, crank, task, mut sleep) = armed();
        let executor = task.waker();
        let later = world.timer.now() + ms(20);
        let (crank, (waiting, pages)) = against_firing(&world, crank, || {
            sleep.reset(later);
            assert!(task.poll(&mut sleep).is_pending());
            (task.wakes(), world.sweep().1)
        });
        assert!(task.wakes() > waiting, "left hanging");
        assert!(matches!(task.poll(&mut sleep), Poll::Ready(Err(_))));
        drop(executor);
        assert_eq!(task.clones(), 0);
        crank.close();
        pages.release();
        drop(sleep);
        world.assert_empty();
    });
}

#[test]
fn a_reset_and_a_poll_race_shutdown() {
    check(2, &[false, true], || {
        let (world, crank, task, mut sleep) = armed();
        let sweeper = world.spawn(|world| world.sweep().1);
        sleep.reset_after(ms(20));
        let wakes = task.wakes();
        let waited = task.poll(&mut sleep).is_pending();
        let pages = sweeper.join();
        assert!(!waited || task.wakes() > wakes, "left hanging");
        assert!(matches!(task.poll(&mut sleep), Poll::Ready(Err(_))));
        crank.close();
        pages.release();
        drop(sleep);
        world.assert_empty();
        waited
    });
}

#[test]
fn a_drop_races_shutdown() {
    check(3, &[0, 1], || {
        let (world, crank, task, sleep) = armed();
        let owner = spawn(|| drop(sleep));
        let pages = world.sweep().1;
        crank.close();
        owner.join();
        pages.release();
        world.assert_empty();
        task.wakes()
    });
}
