//! Eight threads outrun the workers, or an executor that is blocked.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use shardwheel::{Builder, ScheduleErrorKind, Timer};

use crate::counting::Baseline;
use crate::support::{PATIENCE, eventually, isolated};
use crate::{MIB, burst, for_an_hour, two_shards};

const THREADS: usize = 8;
const EACH: usize = 50_000;
/// An entry, and its share of the wheel and of the executor's queue, with room to spare.
const PER_TASK: usize = 192;
/// What does not depend on the number of tasks: wheels, and each thread's pages.
const FIXED: usize = 3 * MIB;

static RAN: AtomicUsize = AtomicUsize::new(0);

fn count_run() {
    RAN.fetch_add(1, Relaxed);
}

fn on_every_thread(times: usize, act: impl Fn() + Sync) {
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| (0..times).for_each(|_| act()));
        }
    });
}

/// Calls `send` from eight threads with the pool's one thread blocked, and `check` after that.
///
/// A sleep armed before the flood fires with the pool still blocked, and a task once it is free.
fn flood(builder: Builder, send: impl Fn(&Timer) + Sync, check: impl FnOnce(&Timer, &Baseline)) {
    let engine = builder.executor_threads(1..=1).build().unwrap();
    let timer = engine.timer();
    let (release, released) = mpsc::channel::<()>();
    let blocker = timer.schedule(Duration::ZERO, move || _ = released.recv());
    let blocker = blocker.unwrap();
    eventually("the pool is blocked", || blocker.is_expired());

    let (soon, (ring, rung)) = (Duration::from_millis(30), mpsc::channel());
    timer
        .schedule(soon, move || ring.send(()).unwrap())
        .unwrap();
    let mut sleep = timer.sleep(soon);
    let _ = sleep.poll_elapsed(&mut Context::from_waker(Waker::noop()));

    let start = Baseline::now();
    on_every_thread(EACH, || send(timer));
    eventually("the earlier sleep fires", || sleep.is_elapsed());
    check(timer, &start);

    let waiting = timer.pending() - 1;
    drop(release);
    rung.recv_timeout(PATIENCE).unwrap();
    eventually("the flood has run", || RAN.load(Relaxed) == waiting);
    start.returns_to_within(FIXED);
}

#[test]
fn without_a_limit_memory_follows_pending() {
    isolated(|| {
        let send = |timer: &Timer| drop(timer.schedule(Duration::ZERO, count_run).unwrap());
        flood(two_shards(), send, |timer, start| {
            assert_eq!(timer.pending(), THREADS * EACH + 1);
            let bound = FIXED + PER_TASK * timer.pending();
            assert!(start.peak() < bound, "{} bytes", start.peak());
        });
    });
}

#[test]
fn a_limit_bounds_memory() {
    const LIMIT: usize = 5_000;
    isolated(|| {
        let send = |timer: &Timer| {
            if let Err(refusal) = timer.schedule(Duration::ZERO, count_run) {
                assert_eq!(refusal.kind(), ScheduleErrorKind::Full);
            }
        };
        flood(two_shards().max_pending(LIMIT), send, |timer, start| {
            assert_eq!(timer.pending(), LIMIT);
            let bound = FIXED + PER_TASK * LIMIT;
            assert!(start.peak() < bound, "{} bytes", start.peak());
        });
    });
}

#[test]
fn tasks_cancelled_in_the_executors_queue_give_their_memory_back() {
    isolated(|| {
        let guards = std::sync::Mutex::new(Vec::new());
        let send = |timer: &Timer| {
            let handle = timer.schedule(Duration::ZERO, count_run).unwrap();
            guards.lock().unwrap().push(handle.cancel_on_drop());
        };
        flood(two_shards(), send, |timer, start| {
            eventually("all are queued", || {
                timer.stats().pool_backlog > THREADS * EACH
            });
            drop(std::mem::take(&mut *guards.lock().unwrap()));
            start.returns_to_within(FIXED);
        });
    });
}

/// Has each thread `churn` through five million timers, `batch` at a time. They crowd the
/// one worker off its core, so they must recycle their own entries.
fn stays_flat(batch: usize, churn: fn(&Timer, usize)) {
    isolated(|| {
        let engine = shardwheel::Engine::builder().shards(1).build().unwrap();
        let start = Baseline::now();
        on_every_thread(5_000_000 / batch, || churn(engine.timer(), batch));
        assert!(start.peak() < 128 * MIB, "{} bytes", start.peak());
    });
}

#[test]
#[cfg_attr(debug_assertions, ignore = "heavy: run it with --release")]
fn cancelling_as_fast_as_possible_by_id_stays_flat() {
    stays_flat(1, |timer, _| assert!(timer.cancel(for_an_hour(timer).id())));
}

#[test]
#[cfg_attr(debug_assertions, ignore = "heavy: run it with --release")]
fn cancelling_as_fast_as_possible_in_bursts_stays_flat() {
    stays_flat(20_000, |timer, batch| burst(timer, batch, || ()));
}
