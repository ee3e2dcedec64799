//! A port that a runtime runs: its lock, its alarm, the async task that runs its closures, and
//! its sleeps. A *ring* is the runtime's waking of the alarm.

use std::sync::Arc;
use std::task::Poll;

use loom::cell::UnsafeCell;
use shardwheel::Sleep;
use shardwheel::host::HostedPort;
use shardwheel::model::ModelDriver;

use crate::async_task::AsyncTask;
use crate::runtime::Runtime;
use crate::support::{Scheduled, Thread, World, check, ms, schedule, spawn, spawn_on};

fn open() -> (World, ModelDriver, Runtime, Arc<HostedPort>) {
    let (world, driver) = World::new();
    let (runtime, port) = Runtime::open(&world, 1);
    (world, driver, runtime, Arc::new(port))
}

/// Calls `act` on a thread of the runtime's.
fn on_runtime(runtime: &Runtime, port: &HostedPort, act: fn(&Runtime)) -> Thread<()> {
    let runtime = runtime.clone();
    spawn_on(port.timer(), move |_| act(&runtime))
}

fn shut_down(runtime: &Runtime, port: &Arc<HostedPort>) -> Thread<()> {
    let runtime = runtime.clone();
    let stopped = Arc::clone(port);
    spawn_on(port.timer(), move |_| runtime.shut_down(&stopped))
}

fn finish(world: &World, driver: ModelDriver, port: impl Into<Arc<HostedPort>>) {
    drop(port);
    world.finish([driver]);
}

/// Two threads each bring a task forward. One was due at 9 ms, and the other at `late_millis`.
fn race_two_resets(workers: usize, late_millis: u64) {
    check(2, &[()], move || {
        let (world, driver) = World::new();
        let (runtime, port) = Runtime::with_workers(&world, 1, workers);
        let Scheduled {
            handle: early,
            probe: first,
        } = schedule(port.timer(), 9);
        let Scheduled {
            handle: late,
            probe: second,
        } = schedule(port.timer(), late_millis);
        let other = spawn_on(port.timer(), move |_| assert!(late.reset(ms(3))));
        assert!(early.reset(ms(2)));
        other.join();
        for (millis, runs) in [(1, [0, 0]), (2, [1, 0]), (3, [1, 1])] {
            runtime.run_to(&world, millis);
            assert_eq!([first.runs(), second.runs()], runs);
        }
        drop(early);
        finish(&world, driver, port);
    });
}

/// Whoever finds the lock taken leaves the alarm to its holder.
#[test]
fn two_callers_race_to_move_the_alarm() {
    race_two_resets(0, 9);
}

/// Among many workers a push guesses the inbox's word. Both entries are of this thread's shard,
/// whose word has changed since this thread's last push, and is new to the other thread.
#[test]
fn two_pushes_that_guess_race_for_one_inbox() {
    race_two_resets(2, 8);
}

/// The ring may find a caller holding the lock, with the old alarm just checked.
#[test]
fn a_ring_races_a_caller() {
    check(2, &[()], || {
        let (world, driver, runtime, port) = open();
        let due = schedule(port.timer(), 2).probe;
        let Scheduled {
            handle,
            probe: later,
        } = schedule(port.timer(), 9);
        world.advance(ms(2));
        let ring = on_runtime(&runtime, &port, |runtime| runtime.reach(2));
        assert!(handle.reset(ms(1)));
        ring.join();
        runtime.run_tasks();
        assert_eq!([due.runs(), later.runs()], [1, 0]);
        runtime.run_to(&world, 3);
        later.assert_ended(true);
        drop(handle);
        finish(&world, driver, port);
    });
}

/// The ring comes as soon as the alarm is set, while the caller that set it has the lock.
#[test]
fn a_ring_races_the_setting_of_its_alarm() {
    check(3, &[()], || {
        let (world, driver, runtime, port) = open();
        let Scheduled { handle, probe } = schedule(port.timer(), 9);
        world.advance(ms(2));
        let ring = on_runtime(&runtime, &port, |runtime| runtime.reach(2));
        assert!(handle.reset(ms(0)));
        ring.join();
        runtime.run_tasks();
        probe.assert_ended(true);
        drop(handle);
        finish(&world, driver, port);
    });
}

#[test]
fn a_ring_races_the_end_of_the_task_that_runs_closures() {
    check(3, &[()], || {
        let (world, driver, runtime, port) = open();
        let probes = [1, 2].map(|millis| schedule(port.timer(), millis).probe);
        world.advance(ms(2));
        runtime.reach(1);
        let task = on_runtime(&runtime, &port, Runtime::run_tasks);
        runtime.reach(2);
        task.join();
        runtime.run_tasks();
        for probe in &probes {
            probe.assert_ended(true);
        }
        finish(&world, driver, port);
    });
}

/// The runtime's ticks are longer than the engine's, so a worker rings the alarm.
#[test]
fn a_workers_ring_races_a_caller() {
    check(2, &[()], || {
        let (world, mut driver) = World::new();
        let (runtime, port) = Runtime::open(&world, 10);
        let first = schedule(port.timer(), 2).probe;
        let Scheduled {
            handle,
            probe: second,
        } = schedule(port.timer(), 9);
        world.advance_and_run(&mut driver, 0);
        world.advance(ms(2));
        let caller = spawn_on(port.timer(), move |_| assert!(handle.reset(ms(1))));
        world.advance_and_run(&mut driver, 0);
        caller.join();
        runtime.run_tasks();
        assert_eq!([first.runs(), second.runs()], [1, 0]);
        world.advance_and_run(&mut driver, 1);
        runtime.run_tasks();
        second.assert_ended(true);
        finish(&world, driver, port);
    });
}

/// The runtime passes both ticks while the caller is moving the alarm from one to the other, so
/// the alarm may ring on the caller's own thread.
#[test]
fn a_caller_fires_no_timer_however_it_races_a_ring() {
    check(2, &[()], || {
        let (world, driver, runtime, port) = open();
        let task = AsyncTask::new();
        let early = world.timer.now() + ms(1);
        let mut sleep = port.timer().sleep(ms(2));
        assert!(task.poll(&mut sleep).is_pending());
        let Scheduled { handle, probe } = schedule(port.timer(), 9);
        world.advance(ms(2));
        let ring = on_runtime(&runtime, &port, |runtime| runtime.reach(2));
        assert!(handle.reset_at(early));
        ring.join();
        assert!(!task.was_woken_by_this_thread());
        runtime.run_tasks();
        assert_eq!(task.wakes(), 1);
        probe.assert_ended(true);
        drop((sleep, handle));
        finish(&world, driver, port);
    });
}

#[test]
fn a_caller_races_the_runtimes_shutdown() {
    check(2, &[false, true], || {
        let (world, driver, runtime, port) = open();
        let Scheduled { handle, probe } = schedule(port.timer(), 9);
        let stop = shut_down(&runtime, &port);
        let was_pending = handle.reset(ms(2));
        stop.join();
        assert!(runtime.is_closed() && port.has_stopped());
        probe.assert_ended(false);
        drop(handle);
        finish(&world, driver, port);
        was_pending
    });
}

/// A closure that is due runs in the runtime's task or is cancelled, and never both.
#[test]
fn a_ring_and_its_closure_race_the_ports_stop() {
    check(2, &[0, 1], || {
        let (world, driver, runtime, port) = open();
        let probe = schedule(port.timer(), 2).probe;
        world.advance(ms(2));
        let ring = on_runtime(&runtime, &port, |runtime| {
            runtime.reach(2);
            runtime.run_tasks();
        });
        port.stop();
        ring.join();
        assert!(runtime.is_closed());
        probe.assert_ended(probe.runs() != 0);
        assert_eq!(port.timer().stats().pool_backlog, 0);
        finish(&world, driver, port);
        probe.runs()
    });
}

/// A sleep completes by how far the port has got, and then sees what the runtime read before that.
#[test]
fn a_poll_races_the_runtime_reaching_its_deadline() {
    struct Socket(UnsafeCell<()>);
    // SAFETY: loom checks every use of the cell.
    unsafe impl Sync for Socket {}

    check(3, &[(0, false), (0, true), (1, true)], || {
        let (world, driver, runtime, port) = open();
        let task = AsyncTask::new();
        let socket = Arc::new(Socket(UnsafeCell::new(())));
        let mut sleep = port.timer().sleep(ms(2));
        assert!(task.poll(&mut sleep).is_pending());
        world.advance(ms(2));
        let polled = Arc::clone(&socket);
        let ring = spawn(move || {
            polled.0.with_mut(|_| ());
            runtime.reach(2);
        });
        let wakes = task.wakes();
        let is_ready = task.poll(&mut sleep).is_ready();
        if is_ready {
            socket.0.with(|_| ());
        }
        ring.join();
        assert!(is_ready || task.wakes() == 1, "left hanging");
        drop(sleep);
        finish(&world, driver, port);
        (wakes, is_ready)
    });
}

/// The entry may be armed for a tick that the port has just run.
#[test]
fn a_first_poll_races_the_runtime_reaching_its_deadline() {
    check(2, &[false, true], || {
        let (world, driver, runtime, port) = open();
        let task = AsyncTask::new();
        let mut sleep = port.timer().sleep(ms(2));
        drop(schedule(port.timer(), 2));
        world.advance(ms(2));
        let ring = on_runtime(&runtime, &port, |runtime| runtime.reach(2));
        let is_ready = task.poll(&mut sleep).is_ready();
        ring.join();
        runtime.run_tasks();
        assert!(is_ready || task.wakes() == 1, "left hanging");
        assert!(task.poll(&mut sleep).is_ready());
        drop(sleep);
        finish(&world, driver, port);
        is_ready
    });
}

/// The second reset may come while the runtime is still in the wake that the task has just used up.
#[test]
fn a_later_reset_and_then_one_to_a_time_that_has_come_race_firing() {
    check(2, &[()], || {
        let (world, driver, runtime, port) = open();
        let task = AsyncTask::new();
        let _executor = task.waker();
        let start = world.timer.now();
        let mut sleep = port.timer().sleep(ms(2));
        assert!(task.poll(&mut sleep).is_pending());
        world.advance(ms(2));
        let ring = on_runtime(&runtime, &port, |runtime| runtime.reach(2));
        sleep.reset(start + ms(50));
        let seen = task.wakes();
        assert!(task.poll(&mut sleep).is_pending());
        sleep.reset(start);
        ring.join();
        runtime.run_tasks();
        assert!(task.wakes() > seen, "left hanging");
        assert!(task.poll(&mut sleep).is_ready());
        drop(sleep);
        finish(&world, driver, port);
    });
}

/// Drops a sleep for 8 ms, which stays armed. Returns one for 9 ms, which can take it over.
fn drop_an_armed_sleep(port: &HostedPort, task: &AsyncTask) -> Sleep {
    assert!(task.poll(&mut port.timer().sleep(ms(8))).is_pending());
    assert_eq!(task.clones(), 1);
    port.timer().sleep(ms(9))
}

#[test]
fn a_take_over_races_the_firing_of_the_dropped_sleep() {
    check(2, &[false, true], || {
        let (world, driver, runtime, port) = open();
        let task = AsyncTask::new();
        let mut sleep = drop_an_armed_sleep(&port, &task);
        world.advance(ms(8));
        let ring = on_runtime(&runtime, &port, |runtime| runtime.reach(8));
        let seen = task.wakes();
        assert!(task.poll(&mut sleep).is_pending(), "early");
        let was_first = runtime.reached() < ms(8);
        ring.join();
        let wakes = task.wakes();
        assert!(!was_first || wakes == 1, "the entry was moved");
        assert!(wakes == seen || task.poll(&mut sleep).is_pending());
        runtime.run_to(&world, 9);
        assert_eq!(task.wakes(), wakes + 1, "left hanging");
        assert!(task.poll(&mut sleep).is_ready());
        drop(sleep);
        finish(&world, driver, port);
        was_first
    });
}

#[test]
fn a_take_over_races_the_runtimes_shutdown() {
    check(2, &[false, true], || {
        let (world, mut driver, runtime, port) = open();
        let task = AsyncTask::new();
        let mut sleep = drop_an_armed_sleep(&port, &task);
        let stop = shut_down(&runtime, &port);
        let seen = task.wakes();
        assert_eq!(task.poll(&mut sleep), Poll::Pending);
        stop.join();
        let wakes = task.wakes();
        assert!(wakes == seen || task.poll(&mut sleep).is_pending());
        world.advance_and_run(&mut driver, 9);
        assert_eq!(task.wakes(), wakes + 1, "left hanging");
        assert_eq!(task.poll(&mut sleep), Poll::Ready(Ok(())));
        drop(sleep);
        finish(&world, driver, port);
        wakes == seen
    });
}

#[test]
fn the_end_of_a_thread_races_the_firing_of_its_dropped_sleep() {
    check(2, &[0, 1], || {
        let (world, driver, runtime, port) = open();
        let task = AsyncTask::new();
        drop(drop_an_armed_sleep(&port, &task));
        world.advance(ms(8));
        let ring = on_runtime(&runtime, &port, |runtime| runtime.reach(8));
        shardwheel::model::exit_thread();
        ring.join();
        assert_eq!(task.clones(), 0);
        finish(&world, driver, port);
        task.wakes()
    });
}
