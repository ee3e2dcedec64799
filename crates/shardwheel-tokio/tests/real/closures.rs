//! Closures on a runtime's timer: their order, their budget, and their end.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use shardwheel::{Repeat, ScheduleErrorKind, Timer};
use tokio::runtime::Runtime;

use crate::support::{HOUR, bounded, current_thread, ms, multi_thread, run_until};

fn timer_of(runtime: &Runtime) -> Timer {
    runtime.block_on(async { shardwheel_tokio::timer() })
}

fn on_each_runtime(test: fn(Runtime, Timer)) {
    bounded(move || {
        for runtime in [current_thread(), multi_thread(2)] {
            let timer = timer_of(&runtime);
            test(runtime, timer);
        }
    });
}

#[test]
fn pending_closures_end_with_their_runtime() {
    on_each_runtime(|runtime, timer| {
        let held = Arc::new(());
        let (by_once, by_repeat) = (Arc::clone(&held), Arc::clone(&held));
        let once = timer.schedule(HOUR, move || drop(by_once)).unwrap();
        let repeat = timer.repeat(Repeat::fixed_rate(HOUR), move || {
            drop(Arc::clone(&by_repeat));
            ControlFlow::Continue(())
        });
        drop(runtime);
        assert!(once.is_cancelled() && repeat.unwrap().is_cancelled());
        assert_eq!(Arc::strong_count(&held), 1);
    });
}

#[test]
fn a_closure_that_is_due_and_waiting_ends_with_its_runtime_too() {
    bounded(|| {
        let runtime = current_thread();
        let timer = timer_of(&runtime);
        let (ran, runs) = mpsc::channel();
        let due = timer.schedule(Duration::ZERO, move || ran.send(()).unwrap());
        thread::sleep(ms(5));
        drop(runtime);
        assert!(due.unwrap().is_cancelled());
        assert_eq!(runs.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    });
}

#[test]
fn a_schedule_after_the_runtime_is_refused_and_gives_the_task_back() {
    on_each_runtime(|runtime, timer| {
        drop(runtime);
        let (ran, runs) = mpsc::channel();
        let task = move || ran.send(()).unwrap();
        let refused = timer.schedule(ms(1), task).unwrap_err();
        assert_eq!(refused.kind(), ScheduleErrorKind::ShutDown);
        assert_eq!(runs.try_recv(), Err(mpsc::TryRecvError::Empty));
        refused.into_task()();
        assert_eq!(runs.try_recv(), Ok(()));
    });
}

#[test]
fn closures_that_waited_for_a_slow_one_run_in_the_order_in_which_they_came_due() {
    on_each_runtime(|runtime, timer| {
        let order = Arc::new(Mutex::new(Vec::new()));
        let (inner_timer, log) = (timer.clone(), Arc::clone(&order));
        let slow = move || {
            // A deadline that is past when it is given counts as now, so take note of any such.
            let start = Instant::now() + ms(20);
            for place in (0..20).map(|index| index * 7 % 20) {
                let log = Arc::clone(&log);
                let is_ahead = Arc::new(Mutex::new(false));
                let was_ahead = Arc::clone(&is_ahead);
                let task = move || {
                    let place = was_ahead.lock().unwrap().then_some(place);
                    log.lock().unwrap().push(place);
                };
                let deadline = start + ms(2 * place);
                inner_timer.schedule_at(deadline, task).unwrap();
                *is_ahead.lock().unwrap() = Instant::now() < start;
            }
            thread::sleep(ms(70));
        };
        timer.schedule(Duration::ZERO, slow).unwrap();
        run_until(&runtime, "all have run", || {
            order.lock().unwrap().len() == 20
        });
        let order = order.lock().unwrap();
        assert!(order.iter().flatten().is_sorted(), "{order:?}");
    });
}

#[test]
fn a_repeat_that_overruns_takes_its_turn_with_the_others() {
    on_each_runtime(|runtime, timer| {
        let (ran, has_run) = mpsc::channel();
        let runs = Arc::new(AtomicUsize::new(0));
        let inner_timer = timer.clone();
        let overrun = move || {
            if runs.fetch_add(1, SeqCst) == 20 {
                let (ran, runs) = (ran.clone(), Arc::clone(&runs));
                let other = move || ran.send(runs.load(SeqCst) - 21).unwrap();
                inner_timer.schedule(Duration::ZERO, other).unwrap();
            }
            thread::sleep(ms(3));
            ControlFlow::Continue(())
        };
        let repeat = timer.repeat(Repeat::fixed_rate(ms(1)), overrun).unwrap();
        let mut runs_ahead = None;
        run_until(&runtime, "the other closure has run", || {
            runs_ahead = has_run.try_recv().ok();
            runs_ahead.is_some()
        });
        repeat.cancel();
        assert!(runs_ahead <= Some(2), "it waited for {runs_ahead:?} runs");
    });
}

#[test]
fn no_closure_finds_the_budget_spent_by_another() {
    const CLOSURES: usize = 1000;
    on_each_runtime(|runtime, timer| {
        let (sender, _receiver) = tokio::sync::mpsc::channel(CLOSURES);
        let were_ready = Arc::new(Mutex::new(Vec::new()));
        let deadline = Instant::now() + ms(20);
        for _ in 0..CLOSURES {
            let (sender, were_ready) = (sender.clone(), Arc::clone(&were_ready));
            let send = move || {
                let is_ready = sender.send(()).now_or_never().is_some();
                were_ready.lock().unwrap().push(is_ready);
            };
            timer.schedule_at(deadline, send).unwrap();
        }
        run_until(&runtime, "all have run", || {
            were_ready.lock().unwrap().len() == CLOSURES
        });
        assert!(!were_ready.lock().unwrap().contains(&false));
    });
}

/// A task that a worker spawns or wakes goes into a slot of its own, from which no other can steal.
#[test]
fn a_task_that_schedules_and_stays_busy_holds_up_no_closure() {
    bounded(|| {
        let runtime = multi_thread(2);
        let timer = timer_of(&runtime);
        for delay in [Duration::ZERO, ms(2)].repeat(5) {
            let (release, released) = mpsc::channel::<()>();
            let (began, has_begun) = mpsc::channel();
            let busy = runtime.spawn(async move {
                shardwheel_tokio::time::sleep(ms(2)).await;
                let own = shardwheel_tokio::timer().schedule(delay, || ());
                began.send(own.unwrap()).unwrap();
                _ = released.recv();
            });
            let own = has_begun.recv().unwrap();
            let other = timer.schedule(ms(5), || ()).unwrap();
            run_until(&runtime, "both closures have run", || {
                own.is_expired() && other.is_expired()
            });
            drop(release);
            runtime.block_on(busy).unwrap();
        }
    });
}

/// How many times this thread has gone to sleep.
#[cfg(target_os = "linux")]
fn sleeps_so_far() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let mut lines = status.lines();
    let count = lines.find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

/// Nobody runs the runtime, so all of the flood is backlog.
#[cfg(target_os = "linux")]
#[test]
fn a_flood_from_the_blocking_pool_is_slowed_as_one_from_a_plain_thread_is() {
    fn pauses_in_a_flood(timer: &Timer) -> u64 {
        // A port slows callers only once it is 100 ms behind, which a fast flood would outrun.
        timer.schedule(ms(1), || ()).unwrap();
        thread::sleep(ms(110));
        let before = sleeps_so_far();
        for _ in 0..200_000 {
            timer.schedule(ms(1), || ()).unwrap();
        }
        sleeps_so_far() - before
    }

    bounded(|| {
        let runtime = current_thread();
        let timer = timer_of(&runtime);
        let pauses = thread::spawn(move || pauses_in_a_flood(&timer)).join();
        assert!(pauses.unwrap() >= 40);

        let runtime = current_thread();
        let flood = runtime.spawn_blocking(|| pauses_in_a_flood(&shardwheel_tokio::timer()));
        let pauses = crate::support::block_on(flood).unwrap();
        assert!(pauses >= 40, "{pauses} pauses");
    });
}
