//! A port's turn and its owner's sleep, against producers, sleeps and shutdown.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Wake, Waker};

use shardwheel::model::Crank;
use shardwheel::{Port, TimerHandle};

use crate::async_task::Task;
use crate::support::{Probe, World, check, ms, schedule, spawn, spawn_on};

const ALL: usize = usize::MAX;

/// An owner's waker. It orders nothing.
#[derive(Default)]
pub struct Wakes {
    count: std::sync::atomic::AtomicUsize,
    pause: loom::sync::atomic::AtomicUsize,
}

impl Wakes {
    /// Loom switches threads only at a conflict. This makes one with the middle of a wake.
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

/// Does what an owner does before it waits. The result says whether it will be up by `millis`.
fn wait(port: &mut Port) -> impl Fn(u64) -> bool + Send + use<> {
    let (wakes, now) = (Arc::<Wakes>::default(), port.timer().now());
    let due = port.next_due(&Waker::from(Arc::clone(&wakes)));
    move |millis| wakes.count.load(SeqCst) != 0 || due.is_some_and(|due| due <= now + ms(millis))
}

/// A task in the port's wheel, at the moment when it comes due.
fn due() -> (World, Crank, Port, TimerHandle, Probe) {
    let (world, crank) = World::new();
    let mut port = world.timer.port();
    let (handle, probe) = schedule(port.timer(), 10);
    assert_eq!(port.run_due(ALL), 0);
    world.advance(ms(10));
    (world, crank, port, handle, probe)
}

/// Lets time pass, and returns how many timers the port then fires.
fn pump(world: &World, port: &mut Port, millis: u64) -> usize {
    world.advance(ms(millis));
    port.run_due(ALL)
}

fn finish(world: &World, crank: Crank, port: Port) {
    drop(port);
    world.finish([crank]);
}

#[test]
fn a_cancel_races_a_turn() {
    check(3, &[false, true], || {
        let (world, crank, mut port, handle, probe) = due();
        let cancel = spawn_on(port.timer(), move |_| handle.cancel());
        let ran = port.run_due(ALL);
        let cancelled = cancel.join();
        assert_eq!(ran, usize::from(!cancelled));
        probe.assert_ended(!cancelled);
        finish(&world, crank, port);
        cancelled
    });
}

#[test]
fn a_reset_races_a_turn_and_the_sleep_after_it() {
    check(2, &[false, true], || {
        let (world, crank, mut port, handle, probe) = due();
        let reset = spawn_on(port.timer(), move |_| handle.reset(ms(30)));
        port.run_due(ALL);
        let is_up_by = wait(&mut port);
        let moved = reset.join();
        assert!(!moved || is_up_by(30), "a lost wake-up");
        assert_eq!(pump(&world, &mut port, 29), 0);
        assert_eq!(pump(&world, &mut port, 1), usize::from(moved));
        probe.assert_ended(true);
        finish(&world, crank, port);
        moved
    });
}

#[test]
fn rearming_in_place_races_a_turn() {
    check(2, &[false, true], || {
        let (world, crank, mut port, handle, old) = due();
        let rearm = spawn_on(port.timer(), move |timer| {
            let cancelled = handle.cancel();
            drop(handle);
            (cancelled, schedule(timer, 2).1)
        });
        port.run_due(ALL);
        let (cancelled, new) = rearm.join();
        old.assert_ended(!cancelled);
        assert_eq!(pump(&world, &mut port, 1), 0);
        assert_eq!(pump(&world, &mut port, 1), 1);
        new.assert_ended(true);
        finish(&world, crank, port);
        cancelled
    });
}

/// All of a port's shards make their promise in the first one's word.
#[test]
fn a_push_to_another_shard_races_a_turn_and_the_sleep_after_it() {
    check(2, &[0, 1], || {
        let (world, cranks) = World::with(2, None);
        let mut port = world.timer.port();
        drop(port.timer().sleep(ms(1)));
        let producer = spawn_on(port.timer(), |timer| schedule(timer, 0).1);
        let ran = port.run_due(ALL);
        let is_up_by = wait(&mut port);
        let probe = producer.join();
        assert_eq!(world.timer.stats().shards[1].pages, 1);
        assert!(ran == 1 || is_up_by(0), "a lost wake-up");
        assert_eq!(ran + port.run_due(ALL), 1);
        probe.assert_ended(true);
        drop(port);
        world.finish(cranks);
        ran
    });
}

/// The owner has slept before, and comes back with another waker.
#[test]
fn a_push_races_the_owner_changing_its_waker() {
    check(3, &[()], || {
        let (world, crank) = World::new();
        let mut port = world.timer.port();
        drop(wait(&mut port));
        let producer = spawn_on(port.timer(), |timer| schedule(timer, 2).1);
        let is_up_by = wait(&mut port);
        let probe = producer.join();
        assert!(is_up_by(2), "a lost wake-up");
        assert_eq!(pump(&world, &mut port, 2), 1);
        probe.assert_ended(true);
        finish(&world, crank, port);
    });
}

/// A poll looks only at how far the port has got, so that must be published before the wake.
#[test]
fn a_poll_races_a_turn() {
    check(3, &[(0, false), (0, true), (1, true)], || {
        let ((world, crank), task) = (World::new(), Task::new());
        let mut port = world.timer.port();
        let mut sleep = port.timer().sleep(ms(2));
        assert!(task.poll(&mut sleep).is_pending());
        world.advance(ms(2));
        let owner = spawn(move || (port.run_due(ALL), port));
        let outcome = (task.wakes(), task.poll(&mut sleep).is_ready());
        let (woken, port) = owner.join();
        assert_eq!((woken, task.wakes()), (1, 1));
        drop(sleep);
        finish(&world, crank, port);
        outcome
    });
}

#[test]
fn dropping_a_sleep_races_its_wake() {
    check(3, &[0, 1], || {
        let ((world, crank), task) = (World::new(), Task::new());
        let mut port = world.timer.port();
        let mut sleep = port.timer().sleep(ms(2));
        assert!(task.poll(&mut sleep).is_pending() && port.run_due(ALL) == 0);
        world.advance(ms(2));
        let dropper = spawn_on(port.timer(), |_| drop(sleep));
        let woken = port.run_due(ALL);
        dropper.join();
        assert_eq!((task.wakes(), task.clones()), (woken, 0));
        finish(&world, crank, port);
        woken
    });
}

#[test]
fn a_turn_races_shutdown() {
    check(2, &[0, 1], || {
        let (world, crank, mut port, handle, probe) = due();
        drop(handle);
        let sweeper = world.spawn(|world| world.sweep());
        let ran = port.run_due(ALL);
        let _ = wait(&mut port);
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

/// Either shutdown finds the port, or it is born closed.
#[test]
fn opening_a_port_races_shutdown() {
    check(2, &[()], || {
        let (world, crank) = World::new();
        let owner = world.spawn(|world| world.timer.port());
        let pages = world.sweep().1;
        let port = owner.join();
        assert!(port.timer().schedule(ms(5), || ()).is_err());
        crank.close();
        pages.release();
        drop(port);
        world.assert_empty();
    });
}
