//! Promise 4: no poll, cancel or reset ever sleeps, however far behind the worker is.
//!
//! The one worker is stuck in a waker throughout, so callers get no help from it. A filter makes
//! each of their sleeps fail, which the standard library turns into a panic.

use std::thread;

use shardwheel::{Builder, Timer};

use crate::linux::forbid;
use crate::support::*;

const THREADS: usize = 8;
/// Together, several times what it takes to be slowed.
const EACH: usize = 25_000;

fn forbid_sleeping() {
    for call in [libc::SYS_nanosleep, libc::SYS_clock_nanosleep] {
        forbid(call, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    }
}

/// Calls `flood` with the worker stuck. Returns its result, and how many pages there are then.
fn with_stuck_worker<T>(builder: Builder, flood: impl FnOnce(&Timer) -> T) -> (T, usize) {
    let (engine, gate) = (builder.shards(1).build().unwrap(), Gate::new());
    let _stuck = armed(engine.timer(), ZERO, gate.task());
    gate.entered.wait_for(1);
    let outcome = flood(engine.timer());
    let pages = engine.timer().stats().shards[0].pages;
    gate.open();
    (outcome, pages)
}

/// Calls `act` on eight threads, and says whether any of them slept.
fn any_sleeps(timer: &Timer, times: usize, act: fn(&Timer)) -> bool {
    let flood = || {
        forbid_sleeping();
        (0..times).for_each(|_| act(timer));
    };
    thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(flood));
        threads.map(|it| it.join().is_err()).contains(&true)
    })
}

fn assert_flat(times: usize, most_pages: usize, act: fn(&Timer)) {
    isolated(|| {
        let (slept, pages) = with_stuck_worker(serial(), |timer| any_sleeps(timer, times, act));
        assert!(!slept && pages <= most_pages, "{slept}, {pages} pages");
    });
}

fn soon(timer: &Timer) {
    timer.schedule(ms(1), || ()).unwrap();
}

#[test]
fn cancels_by_id_reuse_their_entries() {
    assert_flat(EACH, THREADS + 1, |timer| {
        assert!(timer.cancel(timer.schedule(ms(1), || ()).unwrap().id()));
    });
}

#[test]
fn polled_and_dropped_sleeps_reuse_their_entries() {
    assert_flat(EACH, THREADS + 1, |timer| drop(armed(timer, ms(1), || ())));
}

#[test]
fn bursts_of_any_size_reuse_their_entries() {
    const BURST: usize = 5_000;
    // Room for one burst on each thread, in pages that start small and grow to 127 entries.
    assert_flat(20, THREADS * (BURST / 127 + 10), |timer| {
        drop(Vec::from_iter(
            (0..BURST).map(|_| armed(timer, HOUR, || ())),
        ));
    });
}

#[test]
fn only_an_unlimited_flood_of_tasks_that_come_due_is_slowed() {
    let sleeps = |builder, act| with_stuck_worker(builder, |it| any_sleeps(it, EACH, act)).0;
    isolated(|| {
        assert!(sleeps(serial(), soon));
        assert!(!sleeps(serial().max_pending(THREADS * EACH), soon));
        let far = |timer: &Timer| drop(timer.schedule(HOUR, || ()));
        assert!(!sleeps(serial(), far));
    });
}

#[test]
fn a_task_is_never_slowed_by_the_backlog_that_it_makes() {
    isolated(|| {
        let (engine, finished) = (serial().build().unwrap(), Log::new());
        let (timer, log) = (engine.timer().clone(), finished.clone());
        let flood = move || {
            forbid_sleeping();
            let _ending = on_drop(log.record(thread::panicking));
            (0..THREADS * EACH).for_each(|_| soon(&timer));
        };
        engine.timer().schedule(ZERO, flood).unwrap();
        assert!(!finished.next());
    });
}
