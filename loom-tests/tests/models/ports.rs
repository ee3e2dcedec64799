//! Ports: delivery against cancel, reset, the owner's sleep, the port's drop and shutdown.
//!
//! Timers go to their port in batches of four ticks here. One for tick 10 goes on tick 4.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use shardwheel::model::Crank;
use shardwheel::{Port, TimerHandle};

use crate::support::{Probe, World, check, ms, spawn};

const ALL: usize = usize::MAX;

/// An owner's waker. Its count is not loom's, so it orders nothing.
#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Does what an owner does before it waits. The result says whether it will be up by `millis`.
fn wait(world: &World, port: &mut Port) -> impl Fn(u64) -> bool + Send + use<> {
    let (wakes, now) = (Arc::<Wakes>::default(), world.timer.now());
    let due = port.next_due(&Waker::from(Arc::clone(&wakes)));
    move |millis| wakes.0.load(SeqCst) != 0 || due.is_some_and(|due| due <= now + ms(millis))
}

fn schedule(timer: &shardwheel::Timer, millis: u64) -> (TimerHandle, Probe) {
    let probe = Probe::default();
    (timer.schedule(ms(millis), probe.task()).unwrap(), probe)
}

/// A task for 10 ms in the worker's wheel, at the moment when it becomes near.
fn about_to_be_forwarded() -> (World, Crank, Port, TimerHandle, Probe) {
    let (world, mut crank) = World::new();
    let port = world.timer.port();
    let (handle, probe) = schedule(port.timer(), 10);
    world.pump(&mut crank, 0);
    world.advance(ms(4));
    (world, crank, port, handle, probe)
}

/// The same task in the port's wheel, at the moment when it comes due.
fn due_at_the_port() -> (World, Crank, Port, TimerHandle, Probe) {
    let (world, mut crank, mut port, handle, probe) = about_to_be_forwarded();
    world.pump(&mut crank, 0);
    assert_eq!(port.run_due(ALL), 0);
    world.advance(ms(6));
    (world, crank, port, handle, probe)
}

/// Lets time pass, with both keepers awake. Returns how many tasks the port ran, and checks that
/// the worker fired none.
fn pump(world: &World, crank: &mut Crank, port: &mut Port, millis: u64) -> usize {
    world.advance(ms(millis));
    let before = port.run_due(ALL);
    assert!(world.turn(crank).is_empty(), "it fired off the port");
    before + port.run_due(ALL)
}

fn finish(world: &World, crank: Crank, port: Port) {
    drop(port);
    world.finish([crank]);
}

#[test]
fn a_cancel_races_running() {
    check(3, &[false, true], || {
        let (world, crank, mut port, handle, probe) = due_at_the_port();
        let cancel = world.spawn(move |_| handle.cancel());
        let ran = port.run_due(ALL);
        let cancelled = cancel.join();
        assert_eq!(ran, usize::from(!cancelled));
        probe.assert_ended(!cancelled);
        finish(&world, crank, port);
        cancelled
    });
}

#[test]
fn a_reset_to_far_off_races_running() {
    check(3, &[false, true], || {
        let (world, mut crank, mut port, handle, probe) = due_at_the_port();
        let reset = world.spawn(move |_| handle.reset(ms(30)));
        port.run_due(ALL);
        let moved = reset.join();
        assert_eq!(pump(&world, &mut crank, &mut port, 29), 0);
        assert_eq!(pump(&world, &mut crank, &mut port, 1), usize::from(moved));
        probe.assert_ended(true);
        finish(&world, crank, port);
        moved
    });
}

/// The reset goes to whichever keeper has the entry, and may hold the link that forwarding needs.
#[test]
fn a_reset_to_earlier_races_forwarding() {
    check(3, &[()], || {
        let (world, mut crank, mut port, handle, probe) = about_to_be_forwarded();
        let early = world.timer.now() - ms(1);
        let reset = world.spawn(move |_| assert!(handle.reset_at(early)));
        assert!(world.turn(&mut crank).is_empty());
        reset.join();
        assert_eq!(pump(&world, &mut crank, &mut port, 0), 1);
        probe.assert_ended(true);
        finish(&world, crank, port);
    });
}

/// The new timer is an ordinary one, and must not be left with the port.
#[test]
fn a_cancel_and_the_entrys_reuse_race_forwarding() {
    check(3, &[()], || {
        let (world, mut crank, port, handle, old) = about_to_be_forwarded();
        let reuse = world.spawn(move |world| {
            drop(handle.cancel_on_drop());
            world.schedule(6).1
        });
        world.pump(&mut crank, 0);
        let new = reuse.join();
        world.pump(&mut crank, 6);
        old.assert_ended(false);
        new.assert_ended(true);
        finish(&world, crank, port);
    });
}

#[test]
fn rearming_in_the_ports_wheel_races_running() {
    check(2, &[false, true], || {
        let (world, mut crank, mut port, handle, old) = due_at_the_port();
        let timer = port.timer().clone();
        let rearm = world.spawn(move |_| {
            let cancelled = handle.cancel();
            drop(handle);
            (cancelled, schedule(&timer, 2).1)
        });
        port.run_due(ALL);
        let (cancelled, new) = rearm.join();
        old.assert_ended(!cancelled);
        assert_eq!(pump(&world, &mut crank, &mut port, 1), 0);
        assert_eq!(pump(&world, &mut crank, &mut port, 1), 1);
        new.assert_ended(true);
        finish(&world, crank, port);
        cancelled
    });
}

#[test]
fn forwarding_races_the_owner_going_to_sleep() {
    check(3, &[()], || {
        let (world, mut crank, mut port, handle, probe) = about_to_be_forwarded();
        drop(handle);
        let worker = world.spawn(move |world| (world.turn(&mut crank).len(), crank));
        let is_up_by = wait(&world, &mut port);
        let (_, mut crank) = worker.join();
        assert!(is_up_by(6), "a lost wake-up");
        assert_eq!(pump(&world, &mut crank, &mut port, 6), 1);
        probe.assert_ended(true);
        finish(&world, crank, port);
    });
}

/// The owner has slept before, and comes back with another waker.
#[test]
fn a_near_timer_races_the_owner_changing_its_waker() {
    check(3, &[()], || {
        let (world, mut crank) = World::new();
        let mut port = world.timer.port();
        drop(wait(&world, &mut port));
        let timer = port.timer().clone();
        let producer = world.spawn(move |_| schedule(&timer, 2).1);
        let is_up_by = wait(&world, &mut port);
        let probe = producer.join();
        assert!(is_up_by(2), "a lost wake-up");
        assert_eq!(pump(&world, &mut crank, &mut port, 2), 1);
        probe.assert_ended(true);
        finish(&world, crank, port);
    });
}

#[test]
fn running_races_shutdown() {
    check(3, &[0, 1], || {
        let (world, crank, mut port, handle, probe) = due_at_the_port();
        drop(handle);
        let sweeper = world.spawn(|world| world.sweep());
        let ran = port.run_due(ALL);
        let (unfired, pages) = sweeper.join();
        assert_eq!(ran + unfired.len(), 1);
        drop(unfired);
        probe.assert_ended(ran);
        crank.close();
        pages.release();
        drop(port);
        world.assert_empty();
        ran
    });
}

#[test]
fn the_ports_drop_races_shutdown() {
    check(1, &[()], || {
        let (world, crank, port, handle, probe) = due_at_the_port();
        drop(handle);
        let owner = spawn(|| drop(port));
        let (unfired, pages) = world.sweep();
        crank.close();
        owner.join();
        pages.release();
        assert_eq!(unfired.len(), 1);
        drop(unfired);
        probe.assert_ended(false);
        world.assert_empty();
    });
}

#[test]
fn dropping_a_sleep_races_its_wake_at_the_port() {
    check(3, &[0, 1], || {
        let (world, crank) = World::new();
        let (mut port, wakes) = (world.timer.port(), Arc::<Wakes>::default());
        let mut sleep = port.timer().sleep(ms(2));
        let waker = Waker::from(Arc::clone(&wakes));
        let polled = sleep.poll_elapsed(&mut Context::from_waker(&waker));
        assert!(polled.is_pending() && port.run_due(ALL) == 0);
        drop(waker);
        world.advance(ms(2));
        let task = world.spawn(|_| drop(sleep));
        let woken = port.run_due(ALL);
        task.join();
        assert_eq!(
            (wakes.0.load(SeqCst), Arc::strong_count(&wakes)),
            (woken, 1)
        );
        finish(&world, crank, port);
        woken
    });
}
