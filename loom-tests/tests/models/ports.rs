//! A port's turn and its owner's sleep, against callers, sleeps and shutdown.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Wake, Waker};

use shardwheel::model::{ModelDriver, Swept};
use shardwheel::{Port, TimerHandle};

use crate::async_task::AsyncTask;
use crate::support::{Probe, Scheduled, World, check, ms, schedule, spawn, spawn_on};

const ALL: usize = usize::MAX;

/// The waker of a port's owner. It counts its wakes, and adds no ordering that loom can see.
#[derive(Default)]
pub struct Wakes {
    count: std::sync::atomic::AtomicUsize,
    pause: loom::sync::atomic::AtomicUsize,
}

impl Wakes {
    /// Loom switches threads only where their accesses conflict. A wake calls this too, so calling
    /// it lets loom switch threads in the middle of a wake.
    pub fn pause(&self) {
        self.pause.fetch_add(1, Relaxed);
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.pause();
        self.count.fetch_add(1, SeqCst);
    }
}

/// Does what an owner does before it waits. The returned closure says whether the owner
/// will be awake within `millis`.
fn wait(port: &mut Port) -> impl Fn(u64) -> bool + Send + use<> {
    let wakes = Arc::<Wakes>::default();
    let now = port.timer().now();
    let due = port.next_due(&Waker::from(Arc::clone(&wakes)));
    move |millis| wakes.count.load(SeqCst) != 0 || due.is_some_and(|due| due <= now + ms(millis))
}

/// A task in the port's wheel, at the moment when it comes due.
fn due() -> (World, ModelDriver, Port, TimerHandle, Probe) {
    let (world, driver) = World::new();
    let mut port = world.timer.port();
    let Scheduled { handle, probe } = schedule(port.timer(), 10);
    assert_eq!(port.run_due(ALL), 0);
    world.advance(ms(10));
    (world, driver, port, handle, probe)
}

/// Lets time pass, and returns how many timers the port then fires.
fn advance_and_run(world: &World, port: &mut Port, millis: u64) -> usize {
    world.advance(ms(millis));
    port.run_due(ALL)
}

fn finish(world: &World, driver: ModelDriver, port: Port) {
    drop(port);
    world.finish([driver]);
}

#[test]
fn a_cancel_races_a_turn() {
    check(3, &[false, true], || {
        let (world, driver, mut port, handle, probe) = due();
        let cancel = spawn_on(port.timer(), move |_| handle.cancel());
        let ran = port.run_due(ALL);
        let cancelled = cancel.join();
        assert_eq!(ran, usize::from(!cancelled));
        probe.assert_ended(!cancelled);
        finish(&world, driver, port);
        cancelled
    });
}

#[test]
fn a_reset_races_a_turn_and_the_sleep_after_it() {
    check(2, &[false, true], || {
        let (world, driver, mut port, handle, probe) = due();
        let reset = spawn_on(port.timer(), move |_| handle.reset(ms(30)));
        port.run_due(ALL);
        let is_up_by = wait(&mut port);
        let moved = reset.join();
        assert!(!moved || is_up_by(30), "a lost wake-up");
        assert_eq!(advance_and_run(&world, &mut port, 29), 0);
        assert_eq!(advance_and_run(&world, &mut port, 1), usize::from(moved));
        probe.assert_ended(true);
        finish(&world, driver, port);
        moved
    });
}

#[test]
fn rearming_in_place_races_a_turn() {
    check(2, &[false, true], || {
        let (world, driver, mut port, handle, old) = due();
        let rearm = spawn_on(port.timer(), move |timer| {
            let cancelled = handle.cancel();
            drop(handle);
            (cancelled, schedule(timer, 2).probe)
        });
        port.run_due(ALL);
        let (cancelled, new) = rearm.join();
        old.assert_ended(!cancelled);
        assert_eq!(advance_and_run(&world, &mut port, 1), 0);
        assert_eq!(advance_and_run(&world, &mut port, 1), 1);
        new.assert_ended(true);
        finish(&world, driver, port);
        cancelled
    });
}

/// A port has one promise for all its shards, which its first shard keeps. So a push to the second
/// shard must read the promise there.
#[test]
fn a_push_to_another_shard_races_a_turn_and_the_sleep_after_it() {
    check(2, &[0, 1], || {
        let (world, drivers) = World::with(2, None);
        let mut port = world.timer.port();
        drop(port.timer().sleep(ms(1)));
        let caller = spawn_on(port.timer(), |timer| schedule(timer, 0).probe);
        let ran = port.run_due(ALL);
        let is_up_by = wait(&mut port);
        let probe = caller.join();
        assert_eq!(world.timer.stats().shards[1].pages, 1);
        assert!(ran == 1 || is_up_by(0), "a lost wake-up");
        assert_eq!(ran + port.run_due(ALL), 1);
        probe.assert_ended(true);
        drop(port);
        world.finish(drivers);
        ran
    });
}

/// The owner has slept before, and comes back with another waker.
#[test]
fn a_push_races_the_owner_changing_its_waker() {
    check(3, &[()], || {
        let (world, driver) = World::new();
        let mut port = world.timer.port();
        drop(wait(&mut port));
        let caller = spawn_on(port.timer(), |timer| schedule(timer, 2).probe);
        let is_up_by = wait(&mut port);
        let probe = caller.join();
        assert!(is_up_by(2), "a lost wake-up");
        assert_eq!(advance_and_run(&world, &mut port, 2), 1);
        probe.assert_ended(true);
        finish(&world, driver, port);
    });
}

/// A poll looks only at how far the port has got, so that must be published before the wake.
#[test]
fn a_poll_races_a_turn() {
    check(3, &[(0, false), (0, true), (1, true)], || {
        let (world, driver) = World::new();
        let task = AsyncTask::new();
        let mut port = world.timer.port();
        let mut sleep = port.timer().sleep(ms(2));
        assert!(task.poll(&mut sleep).is_pending());
        world.advance(ms(2));
        let owner = spawn(move || (port.run_due(ALL), port));
        let outcome = (task.wakes(), task.poll(&mut sleep).is_ready());
        let (woken, port) = owner.join();
        assert_eq!((woken, task.wakes()), (1, 1));
        drop(sleep);
        finish(&world, driver, port);
        outcome
    });
}

#[test]
fn dropping_a_sleep_races_its_wake() {
    check(3, &[0, 1], || {
        let (world, driver) = World::new();
        let task = AsyncTask::new();
        let mut port = world.timer.port();
        let mut sleep = port.timer().sleep(ms(2));
        assert!(task.poll(&mut sleep).is_pending() && port.run_due(ALL) == 0);
        world.advance(ms(2));
        let dropper = spawn_on(port.timer(), |_| drop(sleep));
        let woken = port.run_due(ALL);
        dropper.join();
        assert_eq!((task.wakes(), task.clones()), (woken, 0));
        finish(&world, driver, port);
        woken
    });
}

#[test]
fn a_turn_races_shutdown() {
    check(2, &[0, 1], || {
        let (world, driver, mut port, handle, probe) = due();
        drop(handle);
        let sweeper = world.spawn(|world| world.sweep());
        let ran = port.run_due(ALL);
        let _ = wait(&mut port);
        let Swept { unfired, pages } = sweeper.join();
        assert_eq!(ran + unfired.len(), 1);
        drop(unfired);
        probe.assert_ended(ran);
        driver.close();
        pages.release();
        drop(port);
        world.assert_empty();
        ran
    });
}

/// Either shutdown finds the port, or it is born closed.
#[test]
fn opening_a_port_races_shutdown() {
    check(2, &[()], || {
        let (world, driver) = World::new();
        let owner = world.spawn(|world| world.timer.port());
        let pages = world.sweep().pages;
        let port = owner.join();
        assert!(port.timer().schedule(ms(5), || ()).is_err());
        driver.close();
        pages.release();
        drop(port);
        world.assert_empty();
    });
}
