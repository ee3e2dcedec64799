//! The pool's sleep and wake, and the jobs of a user's executor. A lost wake is a deadlock.
//!
//! Models with three threads stop exploring before shutdown, which would multiply their schedules.

use shardwheel::model::{ModelDriver, ModelJob};

use crate::support::{Latch, Scheduled, Thread, World, check, ms, spawn};

/// The jobs of `count` new tasks, each of which opens `latch`.
fn jobs(world: &World, driver: &mut ModelDriver, latch: &Latch, count: usize) -> Vec<ModelJob> {
    for _ in 0..count {
        world.timer.schedule(ms(0), latch.opener()).unwrap();
    }
    world.pass(driver)
}

fn start_pool_thread(world: &World) -> Thread<()> {
    let run = world.add_pool_thread();
    world.spawn(|_| run())
}

#[test]
fn submissions_and_closing_race_a_thread_going_idle() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        let latch = Latch::default();
        let batches = [(); 2].map(|()| jobs(&world, &mut driver, &latch, 1));
        let thread = start_pool_thread(&world);
        for (done, batch) in batches.into_iter().enumerate() {
            world.hand_over(0, batch);
            latch.wait(done + 1);
        }
        assert_eq!(
            world.shut_down(|| {
                thread.join();
                driver.close();
            }),
            0
        );
        world.assert_empty();
    });
}

#[test]
fn two_threads_share_one_batch() {
    check(2, &[()], || {
        let (world, [mut driver]) = World::with_pool(2..=2);
        let latch = Latch::default();
        world.hand_over(0, jobs(&world, &mut driver, &latch, 2));
        let pool_threads = [start_pool_thread(&world), start_pool_thread(&world)];
        latch.wait(2);
        loom::skip_branch();
        world.shut_down(|| {
            for thread in pool_threads {
                thread.join();
            }
            driver.close();
        });
        assert_eq!(world.timer.stats().fired, 2);
        world.assert_empty();
    });
}

#[test]
fn the_first_submission_races_the_supervisor_going_to_sleep() {
    check(2, &[()], || {
        let (world, mut driver) = World::new();
        let latch = Latch::default();
        let batch = jobs(&world, &mut driver, &latch, 1);
        let supervisor = world.spawn(|world| {
            let mut pool_threads = Vec::new();
            world.supervise(|pool_thread| pool_threads.push(spawn(pool_thread)));
            let started = pool_threads.len();
            for thread in pool_threads {
                thread.join();
            }
            started
        });
        world.hand_over(0, batch);
        latch.wait(1);
        loom::skip_branch();
        world.shut_down(|| {
            assert_eq!(supervisor.join(), 1);
            driver.close();
        });
        world.assert_empty();
    });
}

#[test]
fn a_workers_pass_races_a_thread_going_idle() {
    check(2, &[()], || {
        let (world, driver) = World::new();
        let latch = Latch::default();
        world.timer.schedule(ms(0), latch.opener()).unwrap();
        let thread = start_pool_thread(&world);
        let mut worker = world.worker(driver);
        worker.work_until_idle();
        latch.wait(1);
        assert_eq!(
            world.shut_down(|| {
                thread.join();
                worker.close();
            }),
            0
        );
        world.assert_empty();
    });
}

#[test]
fn two_workers_call_one_thread() {
    check(2, &[()], || {
        let (world, [mut driver, other]) = World::with_pool(1..=1);
        let latch = Latch::default();
        let [first, second] = [(); 2].map(|()| jobs(&world, &mut driver, &latch, 1));
        let thread = start_pool_thread(&world);
        let worker = world.spawn(|world| world.hand_over(1, second));
        world.hand_over(0, first);
        latch.wait(2);
        loom::skip_branch();
        worker.join();
        world.shut_down(|| {
            thread.join();
            driver.close();
            other.close();
        });
        world.assert_empty();
    });
}

#[test]
fn a_batch_with_no_idle_thread_races_the_supervisor_going_to_sleep() {
    check(3, &[()], || {
        let (world, mut driver) = World::new();
        let latch = Latch::default();
        let batch = jobs(&world, &mut driver, &latch, 1);
        let supervisor = world.spawn(|world| world.plan_supervisor_park());
        world.hand_over(0, batch);
        let will_check = supervisor.join();
        assert!(will_check(), "nobody will come for the task");
        drop(will_check);
        assert_eq!(world.shut_down(|| driver.close()), 1);
        world.assert_empty();
    });
}

/// The second task is either in the first task's batch, or sent just as the only pool thread wakes
/// to run the first.
#[test]
fn the_supervisor_hears_of_a_task_behind_one_that_blocks() {
    for one_batch in [true, false] {
        check(2, &[()], move || {
            let (world, mut driver) = World::new();
            let started = Latch::default();
            let released = Latch::default();
            let start = started.opener();
            let release = released.clone();
            let blocks = move || {
                start();
                release.wait(1);
            };
            world.timer.schedule(ms(0), blocks).unwrap();
            let mut first = world.pass(&mut driver);
            let mut second = jobs(&world, &mut driver, &Latch::default(), 1);
            if one_batch {
                first.append(&mut second);
            }
            let will_check = world.plan_supervisor_park();
            let thread = start_pool_thread(&world);
            world.hand_over(0, first);
            world.hand_over(0, second);
            started.wait(1);
            assert!(will_check(), "nobody will come for the second task");
            let unfired = world.shut_down(|| {
                released.open();
                thread.join();
                driver.close();
            });
            assert_eq!(unfired, 1);
            world.assert_empty();
        });
    }
}

/// With no supervisor, so the two threads must find both tasks by themselves.
#[test]
fn a_task_that_blocks_leaves_another_shards_to_the_other_thread() {
    check(1, &[()], || {
        let (world, [mut driver, other]) = World::with_pool(2..=2);
        let latch = Latch::default();
        let waits = latch.clone();
        let ended = latch.opener();
        let blocks = move || {
            waits.wait(1);
            ended();
        };
        world.timer.schedule(ms(0), blocks).unwrap();
        let first = world.pass(&mut driver);
        let second = jobs(&world, &mut driver, &latch, 1);
        world.hand_over(0, first);
        let pool_threads = [start_pool_thread(&world), start_pool_thread(&world)];
        world.hand_over(1, second);
        latch.wait(2);
        loom::skip_branch();
        world.shut_down(|| {
            for thread in pool_threads {
                thread.join();
            }
            driver.close();
            other.close();
        });
        world.assert_empty();
    });
}

/// The worker has announced a sleep and never runs again, as on a core that is hogged.
#[test]
fn a_call_to_a_worker_races_its_parking_and_the_supervisor_going_to_sleep() {
    check(2, &[false, true], || {
        let (world, driver) = World::new();
        world.watch_workers();
        let mut worker = world.worker(driver);
        let caller = world.spawn(|world| world.schedule(1000).handle);
        let supervisor = world.spawn(|world| world.plan_supervisor_park());
        let planned = worker.work_until_idle();
        let handle = caller.join();
        let will_check = supervisor.join();
        assert!(will_check(), "nobody would notice the worker");
        let was_called = world.ends_within(&planned, ms(0));
        assert_eq!(world.is_overdue_after(0, ms(50)), was_called);
        assert!(was_called || world.is_overdue_after(0, ms(1050)));
        drop((handle, will_check));
        assert_eq!(world.shut_down(|| worker.close()), 1);
        world.assert_empty();
        was_called
    });
}

/// If the task comes due again while the old job is held, that job serves, and dropping it cancels.
#[test]
fn dropping_an_old_job_races_a_reset_and_a_new_job() {
    check(2, &[(false, false), (true, false), (true, true)], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let old = world
            .external_job(world.pass(&mut driver).remove(0))
            .unwrap();
        let dropping = spawn(move || drop(old));
        let moved = handle.reset(ms(0));
        let new = world
            .pass(&mut driver)
            .pop()
            .and_then(|job| world.external_job(job));
        dropping.join();
        let ran = new.is_some();
        if let Some(job) = new {
            job.run();
        }
        probe.assert_ended(ran);
        assert_eq!(handle.is_cancelled(), !ran);
        drop(handle);
        world.finish([driver]);
        (moved, ran)
    });
}

#[test]
fn running_an_old_job_races_a_reset() {
    check(2, &[false, true], || {
        let (world, mut driver) = World::new();
        let Scheduled { handle, probe } = world.due(&mut driver);
        let old = world
            .external_job(world.pass(&mut driver).remove(0))
            .unwrap();
        let running = spawn(move || old.run());
        let moved = handle.reset(ms(5));
        running.join();
        assert_eq!(probe.runs(), usize::from(!moved));
        world.advance_and_run(&mut driver, 5);
        probe.assert_ended(true);
        drop(handle);
        world.finish([driver]);
        moved
    });
}
