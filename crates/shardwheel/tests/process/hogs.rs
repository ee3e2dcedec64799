//! Promise 8: a thread that never gives up its core does not hold up timers.
//!
//! A hog gives up after less than the second at which Linux would throttle it, and the tests ask
//! on which core a timer was woken. So a fault fails them whatever the machine's load.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Instant;

use shardwheel::{Engine, Pinning, global};

use crate::linux::*;
use crate::placement::{automatic, pins};
use crate::support::*;

fn set_real_time(is_on: bool) -> bool {
    let policy = if is_on {
        libc::SCHED_FIFO
    } else {
        libc::SCHED_OTHER
    };
    // SAFETY: the kernel reads one integer, the static priority.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &i32::from(is_on)) == 0 }
}

/// Calls `case` in a process of its own, with a core that it may hog.
fn with_spare_core(case: impl FnOnce(usize)) {
    isolated(|| {
        assert!(
            on_thread(|| set_real_time(true)),
            "this needs the right to be real-time"
        );
        case(first_of_two_cores());
    });
}

fn first_of_two_cores() -> usize {
    let [Some(core), Some(_), ..] = automatic()[..] else {
        panic!("this needs two cores, and no CPU quota");
    };
    core
}

/// Takes this thread's core from every ordinary thread, calls `begin`, and spins until `is_done`.
fn hog<T>(begin: impl FnOnce() -> T, is_done: impl Fn() -> bool) -> T {
    assert!(set_real_time(true));
    let (start, begun) = (Instant::now(), begin());
    while !is_done() && start.elapsed() < ms(800) {}
    assert!(set_real_time(false));
    begun
}

/// A waker's action that notes its core without a lock, and the flag that it then sets.
fn note_core(cores: &Log<usize>) -> (impl Fn() + Send + Sync + use<>, impl Fn() -> bool + use<>) {
    let (cores, flag) = (cores.clone(), Arc::new(AtomicBool::new(false)));
    let is_set = Arc::clone(&flag);
    let note = move || {
        // SAFETY: the call has no preconditions.
        cores.push(unsafe { libc::sched_getcpu() } as usize);
        flag.store(true, SeqCst);
    };
    (note, move || is_set.load(SeqCst))
}

#[test]
#[ignore = "needs two cores and the right to be real-time"]
fn a_worker_that_sleeps_until_a_deadline_leaves_a_hogged_core_and_later_returns() {
    with_spare_core(|core| {
        let (placement, engine, cores) = (automatic(), Engine::new().unwrap(), Log::new());
        confine(THIS_THREAD, core);
        let (note, is_woken) = note_core(&cores);
        let _sleep = armed(engine.timer(), ms(200), note);
        eventually("it is filed", || {
            engine.timer().stats().shards[0].linked == 1
        });
        hog(|| (), is_woken);
        assert_ne!(cores.next(), core);
        eventually("the worker is back", || {
            round_trip(engine.timer());
            pins(&engine) == placement && affinity(threads("shardwheel-w0")[0]) == [core]
        });
    });
}

#[test]
#[ignore = "needs two cores and the right to be real-time"]
fn a_hog_that_arms_a_timer_on_an_idle_engine_has_it_fired() {
    with_spare_core(|core| {
        let (engine, cores) = (Engine::new().unwrap(), Log::new());
        confine(THIS_THREAD, core);
        falls_quiet(|| wakeups(engine.timer()));
        let (note, is_woken) = note_core(&cores);
        let _sleep = hog(|| armed(engine.timer(), ms(1), note), is_woken);
        assert_ne!(cores.next(), core);
    });
}

/// In a fork, the calling thread is the main one.
#[test]
#[ignore = "needs two cores and the right to be real-time"]
fn an_engine_starts_and_fires_while_the_main_thread_hogs_its_one_core() {
    with_spare_core(|core| {
        forked(|| {
            let (cores, gate, other) = (Log::new(), Gate::new(), affinity(THIS_THREAD)[1]);
            let ((note, is_woken), wait) = (note_core(&cores), gate.task());
            let user = thread::spawn(move || {
                confine(THIS_THREAD, other);
                wait();
                armed(global(), ms(1), note)
            });
            gate.entered.wait_for(1);
            confine(THIS_THREAD, core);
            hog(|| gate.open(), &is_woken);
            assert!(is_woken());
            assert_ne!(cores.next(), core);
            drop(finish(user));
        });
    });
}

/// A worker that is stuck in a waker is as overdue as one that is kept off its core.
#[test]
#[ignore = "needs two cores"]
fn only_a_worker_that_the_engine_placed_is_moved() {
    isolated(|| {
        let core = first_of_two_cores();
        let (gate, pinnings) = (Gate::new(), [Pinning::Cores(vec![core]), Pinning::Auto]);
        let engines = pinnings.map(|it| Engine::builder().shards(1).pinning(it).build().unwrap());
        let _stuck = [0, 1].map(|index| {
            let sleep = armed(engines[index].timer(), ms(100 * index as u64), gate.task());
            gate.entered.wait_for(index + 1);
            sleep
        });
        eventually("one is moved", || pins(&engines[1]) == [None]);
        assert_eq!(pins(&engines[0]), [Some(core)]);
        gate.open();
    });
}
