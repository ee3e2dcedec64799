//! Dropping a port and adopting its tasks, against callers, sleeps, ids and shutdown.

use std::sync::Arc;
use std::task::{Poll, Waker};

use shardwheel::model::{DroppedPorts, ModelDriver, ModelWorker, PlannedPark, Swept};
use shardwheel::{Port, Repeat, TimerHandle};

use crate::async_task::AsyncTask;
use crate::ports::Wakes;
use crate::support::{Probe, Scheduled, World, check, ms, schedule, spawn, spawn_on};

/// A port with a task in its wheel for 10 ms, and an owner that has gone to sleep.
fn with_task() -> (World, ModelDriver, Port, TimerHandle, Probe) {
    let (world, driver) = World::new();
    let mut port = world.timer.port();
    let Scheduled { handle, probe } = schedule(port.timer(), 10);
    assert!(port.next_due(Waker::noop()).is_some());
    (world, driver, port, handle, probe)
}

/// Runs `worker` until it plans a park that would not end at once.
fn run_until_parked(world: &World, worker: &mut ModelWorker) -> PlannedPark {
    loop {
        let planned = worker.work_until_idle();
        if !world.ends_within(&planned, ms(0)) {
            return planned;
        }
    }
}

/// Schedules on another thread while the port is dropped. True if the port got the task.
fn schedule_against_drop(
    (world, mut driver): (World, ModelDriver),
    port: Port,
    prepare: impl FnOnce() + Send + 'static,
) -> bool {
    let caller = spawn_on(port.timer(), |timer| {
        prepare();
        schedule(timer, 5).probe
    });
    drop(port);
    let probe = caller.join();
    let mut dropped_ports = DroppedPorts::default();
    world.advance_and_run_dropped(&mut dropped_ports, 4);
    assert_eq!(probe.runs(), 0);
    world.advance_and_run_dropped(&mut dropped_ports, 1);
    let was_adopted = probe.runs() == 1;
    world.advance_and_run(&mut driver, 0);
    probe.assert_ended(true);
    world.finish([driver]);
    was_adopted
}

#[test]
fn scheduling_on_a_new_page_races_the_drop() {
    check(2, &[false, true], || {
        let (world, driver) = World::new();
        let port = world.timer.port();
        schedule_against_drop((world, driver), port, || {})
    });
}

#[test]
fn rearming_in_place_races_the_drop() {
    check(2, &[false, true], || {
        let (world, driver, port, handle, _) = with_task();
        assert!(handle.cancel());
        schedule_against_drop((world, driver), port, || drop(handle))
    });
}

/// Whether it is armed on the port or on the engine, a sleep is never refused, and completes on
/// time.
#[test]
fn a_first_poll_races_the_drop() {
    check(2, &[0, 1], || {
        let (world, mut driver) = World::new();
        let task = AsyncTask::new();
        let port = world.timer.port();
        let mut sleep = port.timer().sleep(ms(5));
        let owner = spawn(|| drop(port));
        assert_eq!(task.poll(&mut sleep), Poll::Pending);
        owner.join();
        let wakes = task.wakes();
        assert!(wakes == 0 || task.poll(&mut sleep).is_pending());
        world.advance_and_run(&mut driver, 5);
        assert_eq!(task.wakes(), wakes + 1);
        assert_eq!(task.poll(&mut sleep), Poll::Ready(Ok(())));
        drop(sleep);
        world.finish([driver]);
        wakes
    });
}

/// The owner's waker may own the port's timer, so keeping it could leak them both.
#[test]
fn waking_the_owner_races_the_drop() {
    check(3, &[()], || {
        let (world, driver, mut port, handle, _) = with_task();
        let wakes = Arc::<Wakes>::default();
        let _ = port.next_due(&Waker::from(Arc::clone(&wakes)));
        // The second reset wakes nobody. But it conflicts with the drop, which makes loom try
        // ending the first reset in the middle of the drop.
        let reset = spawn_on(port.timer(), move |_| {
            assert!(handle.reset(ms(2)) && handle.reset(ms(1)));
        });
        wakes.pause();
        drop(port);
        reset.join();
        assert_eq!(Arc::strong_count(&wakes), 1);
        assert_eq!(world.shut_down(|| driver.close()), 1);
        world.assert_empty();
    });
}

/// Runs `race`, which returns the worker's last planned park. That park must end in time for a
/// task that is due in `millis`.
fn adopted_by(
    millis: u64,
    race: impl FnOnce(&World, &mut ModelWorker, Port, TimerHandle) -> PlannedPark,
) {
    let (world, driver, port, handle, _) = with_task();
    let mut worker = world.worker(driver);
    let mut planned = race(&world, &mut worker, port, handle);
    if world.ends_within(&planned, ms(0)) {
        planned = run_until_parked(&world, &mut worker);
    }
    assert!(world.ends_within(&planned, ms(millis)), "a lost wake-up");
    assert_eq!(world.shut_down(|| worker.close()), 1);
    world.assert_empty();
}

#[test]
fn the_drop_races_the_worker_going_to_sleep() {
    check(2, &[()], || {
        adopted_by(10, |world, worker, port, _| {
            let owner = spawn(|| drop(port));
            let planned = run_until_parked(world, worker);
            owner.join();
            planned
        });
    });
}

#[test]
fn a_reset_races_the_drop_and_the_adoption() {
    check(2, &[()], || {
        adopted_by(2, |world, worker, port, handle| {
            let reset = spawn_on(port.timer(), move |_| assert!(handle.reset(ms(2))));
            drop(port);
            let planned = run_until_parked(world, worker);
            reset.join();
            planned
        });
    });
}

#[test]
fn a_reset_races_the_adopter_going_back_to_sleep() {
    check(3, &[()], || {
        adopted_by(2, |world, worker, port, handle| {
            let timer = port.timer().clone();
            drop(port);
            run_until_parked(world, worker);
            let reset = spawn_on(&timer, move |_| assert!(handle.reset(ms(2))));
            let planned = run_until_parked(world, worker);
            reset.join();
            planned
        });
    });
}

/// If the cancel is first, the drop closes the port and frees the page that the id points into.
#[test]
fn a_cancel_by_id_races_the_drop() {
    check(2, &[()], || {
        let (world, driver, port, handle, probe) = with_task();
        let id = handle.id();
        drop(handle);
        let cancel = spawn_on(port.timer(), move |timer| assert!(timer.cancel(id)));
        drop(port);
        cancel.join();
        probe.assert_ended(false);
        world.advance_and_run_dropped(&mut DroppedPorts::default(), 10);
        shardwheel::model::exit_thread();
        assert_eq!(world.pages(), 0, "the port was never closed");
        world.finish([driver]);
    });
}

#[test]
fn the_drop_races_shutdown() {
    check(2, &[()], || {
        let (world, driver, port, handle, probe) = with_task();
        drop(handle);
        let owner = spawn(|| drop(port));
        let Swept { unfired, pages } = world.sweep();
        owner.join();
        driver.close();
        pages.release();
        assert_eq!(unfired.len(), 1);
        drop(unfired);
        probe.assert_ended(false);
        world.assert_empty();
    });
}

/// Both the adopting worker and shutdown try to close the port, and only one may succeed.
#[test]
fn the_adopter_closing_the_port_races_shutdown() {
    check(2, &[()], || {
        let (world, driver, port, handle, probe) = with_task();
        let mut dropped_ports = DroppedPorts::default();
        drop((handle, port));
        world.advance_and_run_dropped(&mut dropped_ports, 10);
        probe.assert_ended(true);
        let sweeper = world.spawn(|world| world.sweep().pages);
        world.advance_and_run_dropped(&mut dropped_ports, 200);
        let pages = sweeper.join();
        driver.close();
        pages.release();
        world.assert_empty();
    });
}

/// Not a race. The adopting worker tries only a few times to close a port whose wheels are empty.
/// They are empty during each run of a repeat too, and that must not use up the tries.
#[test]
fn a_port_closes_soon_after_its_repeat_ends() {
    check(0, &[()], || {
        let (world, driver) = World::new();
        let mut dropped_ports = DroppedPorts::default();
        let port = world.timer.port();
        let probe = Probe::default();
        let plan = Repeat::fixed_rate(ms(1)).times(8);
        let handle = port.timer().repeat(plan, probe.repeating()).unwrap();
        drop(port);
        for _ in 0..8 {
            world.advance_and_run_dropped(&mut dropped_ports, 1);
        }
        probe.assert_ended(8_usize);
        assert!(dropped_ports.are_waiting());
        world.advance_and_run_dropped(&mut dropped_ports, 100);
        assert!(!dropped_ports.are_waiting());
        drop(handle);
        world.finish([driver]);
    });
}
