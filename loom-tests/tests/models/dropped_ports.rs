//! Dropping a port and adopting its tasks, against producers, sleeps, ids and shutdown.

use std::sync::Arc;
use std::task::{Poll, Waker};

use shardwheel::model::{Crank, Nap, Stepper, Wards};
use shardwheel::{Port, Repeat, TimerHandle};

use crate::async_task::Task;
use crate::ports::Wakes;
use crate::support::{Probe, World, check, ms, schedule, spawn, spawn_on};

/// A port with a task in its wheel for 10 ms, and an owner that has gone to sleep.
fn with_task() -> (World, Crank, Port, TimerHandle, Probe) {
    let (world, crank) = World::new();
    let mut port = world.timer.port();
    let (handle, probe) = schedule(port.timer(), 10);
    assert!(port.next_due(Waker::noop()).is_some());
    (world, crank, port, handle, probe)
}

/// Works until the worker can really sleep.
fn rest(world: &World, worker: &mut Stepper) -> Nap {
    loop {
        let nap = worker.settle();
        if !world.ends_within(&nap, ms(0)) {
            return nap;
        }
    }
}

/// Schedules on another thread while the port is dropped. True if the port got the task.
fn schedule_against_drop(
    (world, mut crank): (World, Crank),
    port: Port,
    prepare: impl FnOnce() + Send + 'static,
) -> bool {
    let producer = spawn_on(port.timer(), |timer| {
        prepare();
        schedule(timer, 5).1
    });
    drop(port);
    let (probe, mut wards) = (producer.join(), Wards::default());
    world.tend(&mut wards, 4);
    assert_eq!(probe.runs(), 0);
    world.tend(&mut wards, 1);
    let was_adopted = probe.runs() == 1;
    world.pump(&mut crank, 0);
    probe.assert_ended(true);
    world.finish([crank]);
    was_adopted
}

#[test]
fn scheduling_on_a_new_page_races_the_drop() {
    check(2, &[false, true], || {
        let (world, crank) = World::new();
        let port = world.timer.port();
        schedule_against_drop((world, crank), port, || {})
    });
}

#[test]
fn rearming_in_place_races_the_drop() {
    check(2, &[false, true], || {
        let (world, crank, port, handle, _) = with_task();
        assert!(handle.cancel());
        schedule_against_drop((world, crank), port, || drop(handle))
    });
}

/// Whichever set it is armed on, a sleep is never refused, and completes on time.
#[test]
fn a_first_poll_races_the_drop() {
    check(2, &[0, 1], || {
        let ((world, mut crank), task) = (World::new(), Task::new());
        let port = world.timer.port();
        let mut sleep = port.timer().sleep(ms(5));
        let owner = spawn(|| drop(port));
        assert_eq!(task.poll(&mut sleep), Poll::Pending);
        owner.join();
        let wakes = task.wakes();
        assert!(wakes == 0 || task.poll(&mut sleep).is_pending());
        world.pump(&mut crank, 5);
        assert_eq!(task.wakes(), wakes + 1);
        assert_eq!(task.poll(&mut sleep), Poll::Ready(Ok(())));
        drop(sleep);
        world.finish([crank]);
        wakes
    });
}

/// The owner's waker may own the port's timer, so keeping it could leak them both.
#[test]
fn waking_the_owner_races_the_drop() {
    check(3, &[()], || {
        let (world, crank, mut port, handle, _) = with_task();
        let wakes = Arc::<Wakes>::default();
        let _ = port.next_due(&Waker::from(Arc::clone(&wakes)));
        // The second wakes nobody. Its conflict makes loom end the first in the middle of the drop.
        let reset = spawn_on(port.timer(), move |_| {
            assert!(handle.reset(ms(2)) && handle.reset(ms(1)));
        });
        wakes.pause();
        drop(port);
        reset.join();
        assert_eq!(Arc::strong_count(&wakes), 1);
        assert_eq!(world.shut_down(|| crank.close()), 1);
        world.assert_empty();
    });
}

/// Runs `race`, which returns the worker's last sleep. It must end for a task that is due in `millis`.
fn adopted_by(millis: u64, race: impl FnOnce(&World, &mut Stepper, Port, TimerHandle) -> Nap) {
    let (world, crank, port, handle, _) = with_task();
    let mut worker = world.worker(crank);
    let mut nap = race(&world, &mut worker, port, handle);
    if world.ends_within(&nap, ms(0)) {
        nap = rest(&world, &mut worker);
    }
    assert!(world.ends_within(&nap, ms(millis)), "a lost wake-up");
    assert_eq!(world.shut_down(|| worker.close()), 1);
    world.assert_empty();
}

#[test]
fn the_drop_races_the_worker_going_to_sleep() {
    check(2, &[()], || {
        adopted_by(10, |world, worker, port, _| {
            let owner = spawn(|| drop(port));
            let nap = rest(world, worker);
            owner.join();
            nap
        });
    });
}

#[test]
fn a_reset_races_the_drop_and_the_adoption() {
    check(2, &[()], || {
        adopted_by(2, |world, worker, port, handle| {
            let reset = spawn_on(port.timer(), move |_| assert!(handle.reset(ms(2))));
            drop(port);
            let nap = rest(world, worker);
            reset.join();
            nap
        });
    });
}

#[test]
fn a_reset_races_the_adopter_going_back_to_sleep() {
    check(3, &[()], || {
        adopted_by(2, |world, worker, port, handle| {
            let timer = port.timer().clone();
            drop(port);
            rest(world, worker);
            let reset = spawn_on(&timer, move |_| assert!(handle.reset(ms(2))));
            let nap = rest(world, worker);
            reset.join();
            nap
        });
    });
}

/// If the cancel is first, the drop closes the port and frees the page that the id points into.
#[test]
fn a_cancel_by_id_races_the_drop() {
    check(2, &[()], || {
        let (world, crank, port, handle, probe) = with_task();
        let id = handle.id();
        drop(handle);
        let cancel = spawn_on(port.timer(), move |timer| assert!(timer.cancel(id)));
        drop(port);
        cancel.join();
        probe.assert_ended(false);
        world.tend(&mut Wards::default(), 10);
        shardwheel::model::exit_thread();
        assert_eq!(world.pages(), 0, "the port was never closed");
        world.finish([crank]);
    });
}

#[test]
fn the_drop_races_shutdown() {
    check(2, &[()], || {
        let (world, crank, port, handle, probe) = with_task();
        drop(handle);
        let owner = spawn(|| drop(port));
        let (unfired, pages) = world.sweep();
        owner.join();
        crank.close();
        pages.release();
        assert_eq!(unfired.len(), 1);
        drop(unfired);
        probe.assert_ended(false);
        world.assert_empty();
    });
}

/// Either could close the port, and only one may.
#[test]
fn the_adopter_closing_the_port_races_shutdown() {
    check(2, &[()], || {
        let (world, crank, port, handle, probe) = with_task();
        let mut wards = Wards::default();
        drop((handle, port));
        world.tend(&mut wards, 10);
        probe.assert_ended(true);
        let sweeper = world.spawn(|world| world.sweep().1);
        world.tend(&mut wards, 200);
        let pages = sweeper.join();
        crank.close();
        pages.release();
        world.assert_empty();
    });
}

/// No race: the wheels are empty during each run, which must not use up the adopter's tries.
#[test]
fn a_port_closes_soon_after_its_repeat_ends() {
    check(0, &[()], || {
        let ((world, crank), mut wards) = (World::new(), Wards::default());
        let (port, probe) = (world.timer.port(), Probe::default());
        let plan = Repeat::fixed_rate(ms(1)).times(8);
        let handle = port.timer().repeat(plan, probe.repeating()).unwrap();
        drop(port);
        (0..8).for_each(|_| world.tend(&mut wards, 1));
        probe.assert_ended(8_usize);
        assert!(wards.are_waiting());
        world.tend(&mut wards, 100);
        assert!(!wards.are_waiting());
        drop(handle);
        world.finish([crank]);
    });
}
