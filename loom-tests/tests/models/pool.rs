//! The pool's sleep and wake, and the jobs of a user's executor. A lost wake is a deadlock.
//!
//! Models with three threads stop exploring before shutdown, which would multiply their schedules.

use shardwheel::model::{Crank, Loose};

use crate::support::{Latch, Thread, World, check, ms, spawn};

fn jobs(world: &World, crank: &mut Crank, latch: &Latch, count: usize) -> Vec<Loose> {
    for _ in 0..count {
        world.timer.schedule(ms(0), latch.opener()).unwrap();
    }
    world.turn(crank)
}

fn runner(world: &World) -> Thread<()> {
    let run = world.add_runner();
    world.spawn(|_| run())
}

#[test]
fn submissions_and_closing_race_a_thread_going_idle() {
    check(3, &[()], || {
        let ((world, mut crank), latch) = (World::new(), Latch::default());
        let batches = [(); 2].map(|()| jobs(&world, &mut crank, &latch, 1));
        let thread = runner(&world);
        for (done, batch) in batches.into_iter().enumerate() {
            world.hand_over(0, batch);
            latch.wait(done + 1);
        }
        assert_eq!(world.shut_down(|| (thread.join(), crank.close()).1), 0);
        world.assert_empty();
    });
}

#[test]
fn two_threads_share_one_batch() {
    check(2, &[()], || {
        let ((world, [mut crank]), latch) = (World::with_pool(2..=2), Latch::default());
        world.hand_over(0, jobs(&world, &mut crank, &latch, 2));
        let runners = [runner(&world), runner(&world)];
        latch.wait(2);
        loom::skip_branch();
        world.shut_down(|| (runners.map(|thread| thread.join()), crank.close()).1);
        assert_eq!(world.timer.stats().fired, 2);
        world.assert_empty();
    });
}

#[test]
fn the_first_submission_races_the_supervisor_going_to_sleep() {
    check(2, &[()], || {
        let ((world, mut crank), latch) = (World::new(), Latch::default());
        let batch = jobs(&world, &mut crank, &latch, 1);
        let supervisor = world.spawn(|world| {
            let mut runners = Vec::new();
            world.supervise(|runner| runners.push(spawn(runner)));
            runners.into_iter().map(|thread| thread.join()).count()
        });
        world.hand_over(0, batch);
        latch.wait(1);
        loom::skip_branch();
        world.shut_down(|| (assert_eq!(supervisor.join(), 1), crank.close()).1);
        world.assert_empty();
    });
}

#[test]
fn a_workers_pass_races_a_thread_going_idle() {
    check(2, &[()], || {
        let ((world, crank), latch) = (World::new(), Latch::default());
        world.timer.schedule(ms(0), latch.opener()).unwrap();
        let (thread, mut worker) = (runner(&world), world.worker(crank));
        worker.settle();
        latch.wait(1);
        assert_eq!(world.shut_down(|| (thread.join(), worker.close()).1), 0);
        world.assert_empty();
    });
}

#[test]
fn two_workers_call_one_thread() {
    check(2, &[()], || {
        let ((world, [mut crank, other]), latch) = (World::with_pool(1..=1), Latch::default());
        let [first, second] = [(); 2].map(|()| jobs(&world, &mut crank, &latch, 1));
        let thread = runner(&world);
        let worker = world.spawn(|world| world.hand_over(1, second));
        world.hand_over(0, first);
        latch.wait(2);
        loom::skip_branch();
        worker.join();
        world.shut_down(|| (thread.join(), crank.close(), other.close()).1);
        world.assert_empty();
    });
}

#[test]
fn a_batch_with_no_idle_thread_races_the_supervisor_going_to_sleep() {
    check(3, &[()], || {
        let ((world, mut crank), latch) = (World::new(), Latch::default());
        let batch = jobs(&world, &mut crank, &latch, 1);
        let supervisor = world.spawn(|world| world.rest_supervisor());
        world.hand_over(0, batch);
        assert!(supervisor.join()(), "nobody will come for the task");
        assert_eq!(world.shut_down(|| crank.close()), 1);
        world.assert_empty();
    });
}

/// Whether the second task is in the first one's batch, or sent as the thread leaves for that.
#[test]
fn the_supervisor_hears_of_a_task_behind_one_that_blocks() {
    for one_batch in [true, false] {
        check(2, &[()], move || {
            let (world, mut crank) = World::new();
            let (started, released) = (Latch::default(), Latch::default());
            let (start, release) = (started.opener(), released.clone());
            let blocks = move || (start(), release.wait(1)).1;
            world.timer.schedule(ms(0), blocks).unwrap();
            let mut first = world.turn(&mut crank);
            let mut second = jobs(&world, &mut crank, &Latch::default(), 1);
            if one_batch {
                first.append(&mut second);
            }
            let will_look = world.rest_supervisor();
            let thread = runner(&world);
            world.hand_over(0, first);
            world.hand_over(0, second);
            started.wait(1);
            assert!(will_look(), "nobody will come for the second task");
            assert_eq!(
                world.shut_down(|| (released.open(), thread.join(), crank.close()).2),
                1
            );
            world.assert_empty();
        });
    }
}

/// With no supervisor, so the two threads must find both tasks by themselves.
#[test]
fn a_task_that_blocks_leaves_another_shards_to_the_other_thread() {
    check(1, &[()], || {
        let ((world, [mut crank, other]), latch) = (World::with_pool(2..=2), Latch::default());
        let (waits, ended) = (latch.clone(), latch.opener());
        let blocks = move || (waits.wait(1), ended()).1;
        world.timer.schedule(ms(0), blocks).unwrap();
        let (first, second) = (world.turn(&mut crank), jobs(&world, &mut crank, &latch, 1));
        world.hand_over(0, first);
        let runners = [runner(&world), runner(&world)];
        world.hand_over(1, second);
        latch.wait(2);
        loom::skip_branch();
        world.shut_down(|| (runners.map(|it| it.join()), crank.close(), other.close()).1);
        world.assert_empty();
    });
}

/// The worker has announced a sleep and never runs again, as on a core that is hogged.
#[test]
fn a_call_to_a_worker_races_its_parking_and_the_supervisor_going_to_sleep() {
    check(2, &[false, true], || {
        let (world, crank) = World::new();
        world.watch_workers();
        let mut worker = world.worker(crank);
        let caller = world.spawn(|world| world.schedule(1000).0);
        let supervisor = world.spawn(|world| world.rest_supervisor());
        let nap = worker.settle();
        let (handle, will_look) = (caller.join(), supervisor.join());
        assert!(will_look(), "nobody would notice the worker");
        let was_called = world.ends_within(&nap, ms(0));
        assert_eq!(world.is_overdue_after(0, ms(50)), was_called);
        assert!(was_called || world.is_overdue_after(0, ms(1050)));
        drop((handle, will_look));
        assert_eq!(world.shut_down(|| worker.close()), 1);
        world.assert_empty();
        was_called
    });
}

/// If the task comes due again while the old job is held, that job serves, and dropping it cancels.
#[test]
fn dropping_an_old_job_races_a_reset_and_a_new_job() {
    check(2, &[(false, false), (true, false), (true, true)], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let old = world.issue(world.turn(&mut crank).remove(0)).unwrap();
        let dropping = spawn(move || drop(old));
        let moved = handle.reset(ms(0));
        let new = world
            .turn(&mut crank)
            .pop()
            .and_then(|job| world.issue(job));
        dropping.join();
        let ran = new.map(|job| job.run()).is_some();
        probe.assert_ended(ran);
        assert_eq!(handle.is_cancelled(), !ran);
        drop(handle);
        world.finish([crank]);
        (moved, ran)
    });
}

#[test]
fn running_an_old_job_races_a_reset() {
    check(2, &[false, true], || {
        let (world, mut crank) = World::new();
        let (handle, probe) = world.due(&mut crank);
        let old = world.issue(world.turn(&mut crank).remove(0)).unwrap();
        let running = spawn(move || old.run());
        let moved = handle.reset(ms(5));
        running.join();
        assert_eq!(probe.runs(), usize::from(!moved));
        world.pump(&mut crank, 5);
        probe.assert_ended(true);
        drop(handle);
        world.finish([crank]);
        moved
    });
}
