//! A port's timers come due only inside `run_due`, on its owner's thread.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Instant;

use shardwheel::{Engine, Port, Repeat, ScheduleErrorKind};

use crate::support::*;

const ALL: usize = usize::MAX;

fn with_port() -> (Sim, Port) {
    let sim = Sim::new();
    let port = sim.timer.port();
    (sim, port)
}

/// An event loop with no sockets. It waits only as the port tells it to, until `done`.
fn run_until(port: &mut Port, mut done: impl FnMut() -> bool) {
    let (me, end) = (std::thread::current(), Instant::now() + PATIENCE);
    let waker = waker(move || me.unpark());
    while !done() {
        let due = port.next_due(&waker).unwrap_or(end).min(end);
        std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
        assert!(Instant::now() < end, "the port was never woken");
        port.run_due(ALL);
    }
}

#[test]
fn tasks_run_only_in_run_due_and_in_tick_order() {
    let ((mut sim, mut port), order) = (with_port(), Log::new());
    for delay in [30, 10, 40, 20] {
        let task = order.record(move || delay);
        port.timer().schedule(ms(delay), task).unwrap();
    }
    sim.advance(ms(9));
    assert_eq!(port.run_due(ALL), 0);
    sim.advance(ms(21));
    assert_eq!((order.count(), sim.timer.pending()), (0, 4));
    assert_eq!([port.run_due(0), port.run_due(2)], [0, 2]);
    assert_eq!(port.next_due(Waker::noop()), Some(sim.start + ms(30)));
    assert_eq!((port.run_due(ALL), order.take()), (1, vec![10, 20, 30]));
    assert_eq!((counts(&sim.timer), sim.timer.pending()), ([4, 3, 0], 1));
}

#[test]
fn the_owner_is_woken_once_for_a_batch() {
    let ((mut sim, mut port), wakes) = (with_port(), Counter::new());
    let waker = waker(wakes.task());
    for round in 1..=2 {
        for delay in 1..=100 {
            port.timer().schedule(ms(delay), || ()).unwrap();
        }
        assert_eq!(port.next_due(&waker), Some(sim.timer.now() + ms(1)));
        sim.advance(ms(100));
        assert_eq!((wakes.count(), port.run_due(ALL)), (round, 100));
    }
}

#[test]
fn a_new_waker_replaces_the_old_and_a_dropped_port_keeps_neither() {
    let ((_sim, mut port), wakes, drops) = (with_port(), Log::new(), Counter::new());
    for name in ["old", "new"] {
        let waker = waker(holding(drops.token(), wakes.record(move || name)));
        assert_eq!(port.next_due(&waker), None);
    }
    port.timer().schedule(ZERO, || ()).unwrap();
    assert_eq!((wakes.take(), drops.count()), (vec!["new"], 1));
    drop(port);
    assert_eq!(drops.count(), 2);
}

#[test]
fn a_task_can_cancel_or_reset_a_later_one_of_the_same_call() {
    let (mut sim, mut port) = with_port();
    let timer = port.timer().clone();
    let [cancelled, moved] = [(); 2].map(|()| timer.schedule(ms(2), sim.mark()).unwrap());
    let first = move || assert!(cancelled.cancel() && moved.reset(ms(5)));
    timer.schedule(ms(1), first).unwrap();
    sim.advance(ms(2));
    assert_eq!(port.run_due(ALL), 1);
    for (wait, runs) in [(4, 0), (1, 1)] {
        sim.advance(ms(wait));
        assert_eq!(port.run_due(ALL), runs);
    }
    assert_eq!((sim.marks(), sim.timer.stats().panicked), (vec![ms(7)], 0));
}

#[test]
fn what_a_task_schedules_for_right_now_waits_for_the_next_call() {
    let (mut sim, mut port) = with_port();
    let (timer, mark) = (port.timer().clone(), sim.mark());
    // Its entry is still in the port's wheel when the task schedules, and must not be reused.
    let later = timer.schedule(ms(2), || ()).unwrap().cancel_on_drop();
    let task = move || {
        drop(later);
        timer.schedule(ZERO, mark).unwrap();
    };
    port.timer().schedule(ms(1), task).unwrap();
    sim.advance(ms(2));
    assert_eq!((port.run_due(ALL), sim.marks()), (1, vec![]));
    assert!(port.next_due(Waker::noop()) <= Some(sim.timer.now()));
    assert_eq!((port.run_due(ALL), sim.marks()), (1, vec![ms(2)]));
}

#[test]
fn a_repeat_that_is_behind_runs_once_in_each_call() {
    let (mut sim, mut port) = with_port();
    let plan = Repeat::fixed_rate(ms(10)).times(4);
    let repeat = port.timer().repeat(plan, forever(|| ())).unwrap();
    sim.advance(ms(30));
    assert_eq!([(); 4].map(|()| port.run_due(ALL)), [1, 1, 1, 0]);
    assert!(sim.engine.advance_to_next() && port.run_due(ALL) == 1);
    assert_eq!((sim.elapsed(), state(&repeat)), (ms(40), State::Expired));
}

#[test]
fn an_armed_sleep_completes_only_in_run_due_whatever_is_done_to_it() {
    let (mut sim, mut port) = with_port();
    let (first, second) = (Waiter::new(), Waiter::new());
    let mut sleep = port.timer().sleep(ms(5));
    assert!(first.poll(&mut sleep).is_pending());
    sim.advance(HOUR);
    assert!(first.poll(&mut sleep).is_pending() && second.poll(&mut sleep).is_pending());
    sleep.reset(sim.start);
    assert!(second.poll(&mut sleep).is_pending() && !sleep.is_elapsed());
    assert_eq!(
        (sim.timer.stats().sleeps_pending, port.run_due(ALL)),
        (1, 1)
    );
    assert_eq!([first.wakes.count(), second.wakes.count()], [0, 1]);
    assert!(second.poll(&mut sleep).is_ready());
    let stats = sim.timer.stats();
    assert_eq!((stats.sleeps_pending, stats.sleeps_fired), (0, 1));
}

#[test]
fn a_sleep_that_was_ready_at_once_is_still_the_ports_after_a_reset() {
    let (mut sim, mut port) = with_port();
    let mut sleep = port.timer().sleep(ZERO);
    assert!(poll(&mut sleep).is_ready());
    sleep.reset_after(ms(1));
    assert!(poll(&mut sleep).is_pending());
    sim.advance(ms(1));
    assert!(poll(&mut sleep).is_pending());
    assert!(port.run_due(ALL) == 1 && poll(&mut sleep).is_ready());
}

#[test]
fn a_panic_is_reported_and_the_call_goes_on() {
    let (panics, ran) = (Log::new(), Counter::new());
    let log = panics.clone();
    let mut sim = Sim::with(Engine::builder().on_panic(move |it| log.push(message_of(it))));
    let mut port = sim.timer.port();
    port.timer().schedule(ms(1), || boom("task")).unwrap();
    let _sleep = armed(port.timer(), ms(2), || boom("waker"));
    port.timer().schedule(ms(3), ran.task()).unwrap();
    sim.advance(ms(3));
    assert_eq!((port.run_due(ALL), ran.count()), (3, 1));
    assert_eq!(panics.take(), ["task", "waker"]);
    assert_eq!(sim.timer.stats().panicked, 2);
}

#[test]
fn a_waker_that_panics_inside_schedule_loses_no_task() {
    let (sim, mut port) = with_port();
    assert_eq!(port.next_due(&waker(|| boom("waker"))), None);
    let handle = port.timer().schedule(ZERO, || ()).unwrap();
    assert_eq!((sim.timer.stats().panicked, port.run_due(ALL)), (1, 1));
    assert_eq!(state(&handle), State::Expired);
}

#[test]
fn a_dropped_ports_timers_go_on_as_ordinary_ones() {
    let (mut sim, mut port) = with_port();
    let timer = port.timer().clone();
    // Two are due when it is dropped.
    for delay in [1, 2, 5] {
        timer.schedule(ms(delay), sim.mark()).unwrap();
    }
    sim.advance(ms(1));
    assert!(port.next_due(Waker::noop()).is_some());
    sim.advance(ms(1));
    drop(port);
    let mut next = sim.timer.port();
    for delay in [0, 7] {
        timer.schedule(ms(delay), sim.mark()).unwrap();
    }
    assert_eq!(sim.run(HOUR), [2, 2, 2, 5, 9].map(ms));
    assert_eq!(next.run_due(ALL), 0);
}

/// The executor's timer here is ready when the test says so, and always wakes its task.
#[test]
fn run_yields_during_a_burst_and_sleeps_only_after_it() {
    const BURST: usize = 10_000;
    let (mut sim, mut port) = with_port();
    let (ran, alarms, waiter) = (Log::new(), Log::new(), Waiter::new());
    for _ in 0..BURST {
        port.timer().schedule(ms(5), ran.record(|| ())).unwrap();
    }
    let later = port.timer().schedule(ms(6), || ()).unwrap();
    // This files them all, so that the first alarm is for their tick.
    assert_eq!(port.run_due(ALL), 0);
    let may_ring = Cell::new(false);
    let mut run = Box::pin(port.run(|at| {
        alarms.push(at);
        poll_fn(|cx| {
            cx.waker().wake_by_ref();
            if may_ring.take() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
    }));
    assert!(waiter.poll(&mut run).is_pending());
    assert_eq!(alarms.take(), [sim.timer.now() + ms(5)]);

    sim.advance(ms(6));
    may_ring.set(true);
    while ran.count() < BURST {
        assert_eq!(alarms.count(), 0, "it sleeps while timers are due");
        let (ran_before, wakes_before) = (ran.count(), waiter.wakes.count());
        assert!(waiter.poll(&mut run).is_pending());
        assert!((1..=1024).contains(&(ran.count() - ran_before)));
        assert!(waiter.wakes.count() > wakes_before);
    }
    // The executor's timer has not reached this task's deadline, whatever the clock says.
    assert!(later.is_pending());
    assert_eq!(alarms.count(), 1);
}

#[test]
fn many_ports_can_come_and_go() {
    let (mut sim, first) = with_port();
    first.timer().schedule(ms(1), sim.mark()).unwrap();
    drop(first);
    (0..65_535).for_each(|_| drop(sim.timer.port()));
    let mut ports = [(); 2].map(|()| sim.timer.port());
    ports[0].timer().schedule(ms(1), || ()).unwrap();
    assert_eq!(sim.run(ms(1)), [ms(1)]);
    assert_eq!(ports.each_mut().map(|port| port.run_due(ALL)), [1, 0]);
}

#[test]
fn the_limit_ids_and_shutdown_cover_ports() {
    let mut sim = Sim::with(Engine::builder().max_pending(3));
    let (mut port, waiter) = (sim.timer.port(), Waiter::new());
    let handles = fill(port.timer(), 3);
    let mut sleep = port.timer().sleep(HOUR);
    assert!(waiter.poll(&mut sleep).is_pending());
    sim.advance(HOUR);
    assert!(port.run_due(0) == 0 && sim.timer.cancel(handles[0].id()));
    assert_eq!(sim.engine.shutdown().unfired.len(), 2);
    let outcome = sleep.poll_elapsed(&mut waiter.context());
    assert!(waiter.wakes.count() == 1 && matches!(outcome, Poll::Ready(Err(_))));
    assert_eq!((port.run_due(ALL), port.next_due(Waker::noop())), (0, None));
    let refused = port.timer().schedule(ZERO, || ()).unwrap_err();
    assert_eq!(refused.kind(), ScheduleErrorKind::ShutDown);
}

#[test]
fn any_threads_timers_run_on_the_owners_thread_and_never_early() {
    let (engine, runs) = (Engine::builder().shards(3).build().unwrap(), Log::new());
    let mut port = engine.timer().port();
    let timer = port.timer().clone();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            in_parallel(4, |_| {
                for delay in (0..200).map(ms) {
                    let due = Instant::now() + delay;
                    let task = runs.record(move || (thread_name(), Instant::now() >= due));
                    timer.schedule(delay, task).unwrap();
                }
            })
        });
        run_until(&mut port, || runs.count() == 800);
    });
    assert_eq!(runs.take(), vec![(thread_name(), true); 800]);
    assert_eq!(engine.timer().stats().pool_backlog, 0);
}

#[test]
fn a_ports_entries_are_in_the_engines_statistics() {
    let (engine, ran) = (Engine::new().unwrap(), Counter::new());
    let mut port = engine.timer().port();
    let handle = port.timer().schedule(ms(10), ran.task()).unwrap();
    for delay in [HOUR, ms(20), HOUR] {
        assert!(handle.reset(delay));
        let _ = port.next_due(Waker::noop());
    }
    let linked = || {
        engine
            .timer()
            .stats()
            .shards
            .iter()
            .any(|it| it.linked == 1)
    };
    eventually("it is linked", || port.run_due(ALL) == 0 && linked());
    assert!(handle.reset(ms(1)));
    run_until(&mut port, || ran.count() == 1);
}

#[test]
fn a_stalled_owner_delays_only_its_own_port() {
    let (engine, ran) = (serial().build().unwrap(), Counter::new());
    let (mut stalled, mut other) = (engine.timer().port(), engine.timer().port());
    let near = |_| stalled.timer().schedule(ms(5), || ()).unwrap();
    let (waiting, cancelled) = (near(0), Vec::from_iter((0..100).map(near)));
    let _ = stalled.next_due(Waker::noop());
    // Their entries stay in the stalled port's wheel, and this thread now has them to reuse.
    cancelled
        .into_iter()
        .for_each(|it| drop(it.cancel_on_drop()));
    for _ in 0..100 {
        other.timer().schedule(ms(6), ran.task()).unwrap();
        engine.timer().schedule(ms(6), ran.task()).unwrap();
    }
    eventually("all have run", || {
        other.run_due(ALL) == 0 && ran.count() == 200
    });
    assert!(waiting.is_pending());
}
