//! Nothing panics where tokio's timers would not, even if the panic is caught.

use std::future::pending;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::Timer;
use shardwheel_tokio::time::{sleep, timeout};
use tokio::runtime::Builder;

use crate::in_turn;
use crate::support::{current_thread, ms, multi_thread};

/// Each timer is the earliest so far, and so moves the runtime's alarm.
fn keep_moving_the_alarm(timer: &Timer) {
    let mut cx = Context::from_waker(Waker::noop());
    for delay in (30..60)
        .rev()
        .map(|seconds| Duration::from_secs(2 * seconds))
    {
        if let Ok(task) = timer.schedule(delay, || ()) {
            task.cancel();
        }
        _ = timer.sleep(delay - ms(1000)).poll_elapsed(&mut cx);
    }
}

#[test]
fn calls_race_with_the_shutdown_of_their_runtime() {
    in_turn(|| {
        let (give, timers) = mpsc::channel();
        let (began, has_begun) = mpsc::channel();
        let caller = thread::spawn(move || {
            for timer in timers {
                began.send(()).unwrap();
                keep_moving_the_alarm(&timer);
            }
        });
        // Each round hands over between threads, which is slow on a busy machine.
        let end = Instant::now() + Duration::from_secs(15);
        for round in (0..3000).take_while(|_| Instant::now() < end) {
            let runtime = match round % 4 {
                0 => multi_thread(1),
                _ => current_thread(),
            };
            let timer = runtime.block_on(async { shardwheel_tokio::timer() });
            give.send(timer).unwrap();
            has_begun.recv().unwrap();
            // The shutdown comes at a different point of the calls each time.
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(round % 101) {}
            drop(runtime);
        }
        drop(give);
        caller.join().unwrap();
    });
}

#[test]
fn a_runtime_shuts_down_while_its_tasks_make_their_first_timers() {
    in_turn(|| {
        for round in 0..500 {
            let runtime = multi_thread(2);
            for task in 0..4 {
                runtime.spawn(async move {
                    loop {
                        sleep(Duration::from_micros(300 * task)).await;
                    }
                });
            }
            thread::sleep(Duration::from_micros(round * 4));
        }
    });
}

#[test]
fn a_task_of_a_runtime_with_no_time_driver_awaits_a_timeout_from_another() {
    in_turn(|| {
        let mut builder = Builder::new_multi_thread();
        let compute = builder.worker_threads(1).build().unwrap();
        for main in [current_thread(), multi_thread(1)] {
            let job = async { compute.spawn(timeout(ms(20), pending::<()>())).await };
            assert!(main.block_on(job).unwrap().is_err());
        }
    });
}

#[test]
fn a_closure_that_spawns_is_still_pending_when_its_runtime_is_dropped() {
    in_turn(|| {
        for runtime in [current_thread(), multi_thread(1)] {
            let (held, dropped) = mpsc::channel::<()>();
            let spawn = move || drop(tokio::spawn(async { drop(held) }));
            runtime.block_on(async { shardwheel_tokio::timer().schedule(ms(50), spawn).unwrap() });
            drop(runtime);
            assert_eq!(dropped.recv(), Err(mpsc::RecvError));
        }
    });
}

#[test]
fn a_runtime_shuts_down_while_another_thread_makes_its_first_timer() {
    in_turn(|| {
        for attempt in 0..3000 {
            let runtime = match attempt % 2 {
                0 => current_thread(),
                _ => multi_thread(1),
            };
            let handle = runtime.handle().clone();
            let (begin, begun) = mpsc::channel();
            let other = thread::spawn(move || {
                handle.block_on(async {
                    begin.send(()).unwrap();
                    _ = shardwheel_tokio::timer().schedule(ms(5), || ());
                });
            });
            begun.recv().unwrap();
            let drop_at = Instant::now() + Duration::from_micros(attempt / 2 % 300);
            while Instant::now() < drop_at {}
            drop(runtime);
            other.join().unwrap();
        }
    });
}
