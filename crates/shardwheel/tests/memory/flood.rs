//! Eight threads outrun the workers while the executor is blocked.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use shardwheel::{Builder, ScheduleErrorKind, Timer};

use crate::counting::Baseline;
use crate::rig::{PATIENCE, wait_until};
use crate::{MIB, alone, two_shards};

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

/// Calls `send` from eight threads with the pool's one thread blocked, and `check` after that.
///
/// A sleep armed before the flood fires with the pool still blocked, and a task once it is free.
fn flood(builder: Builder, send: impl Fn(&Timer) + Sync, check: impl FnOnce(&Timer, &Baseline)) {
    let engine = builder.executor_threads(1..=1).build().unwrap();
    let timer = engine.timer();
    let (release, released) = mpsc::channel::<()>();
    let blocker = timer.schedule(Duration::ZERO, move || _ = released.recv());
    let blocker = blocker.unwrap();
    wait_until("the pool is blocked", || blocker.is_expired());

    let (soon, (ring, rung)) = (Duration::from_millis(30), mpsc::channel());
    timer
        .schedule(soon, move || ring.send(()).unwrap())
        .unwrap();
    let mut sleep = timer.sleep(soon);
    let _ = sleep.poll_elapsed(&mut Context::from_waker(Waker::noop()));

    let start = Baseline::now();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                (0..EACH).for_each(|_| send(timer));
            });
        }
    });
    wait_until("the earlier sleep fires", || sleep.is_elapsed());
    check(timer, &start);

    let waiting = timer.pending() - 1;
    drop(release);
    rung.recv_timeout(PATIENCE).unwrap();
    wait_until("the flood has run", || RAN.load(Relaxed) == waiting);
    start.returns_to_within(FIXED);
}

#[test]
fn without_a_limit_memory_follows_pending() {
    alone(|| {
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
    alone(|| {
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
    alone(|| {
        let guards = std::sync::Mutex::new(Vec::new());
        let send = |timer: &Timer| {
            let handle = timer.schedule(Duration::ZERO, count_run).unwrap();
            guards.lock().unwrap().push(handle.cancel_on_drop());
        };
        flood(two_shards(), send, |timer, start| {
            wait_until("all are queued", || {
                timer.stats().pool_backlog > THREADS * EACH
            });
            drop(std::mem::take(&mut *guards.lock().unwrap()));
            start.returns_to_within(FIXED);
        });
    });
}
