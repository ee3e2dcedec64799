//! Promise 8: the global engine has the process's priority, whichever thread uses it first, and
//! closures have its scheduler slice.

use std::process::{Command, Stdio};

use shardwheel::{Engine, Pinning, global};

use crate::linux::*;
use crate::logger::warnings;
use crate::support::*;

/// A thread's scheduling policy and niceness.
fn priority(thread: i32) -> (i32, i32) {
    // SAFETY: neither call is given memory.
    unsafe {
        let policy = libc::syscall(libc::SYS_sched_getscheduler, thread) as i32;
        let nice = libc::getpriority(libc::PRIO_PROCESS, thread as _);
        (policy & !libc::SCHED_RESET_ON_FORK, nice)
    }
}

fn set_nice(nice: i32) -> bool {
    // SAFETY: the call is given no memory. On Linux it changes the calling thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, nice) == 0 }
}

/// Calls `start` on a thread of the lowest niceness and the batch policy.
fn in_the_background<T: Send + 'static>(start: impl FnOnce() -> T + Send + 'static) -> T {
    on_thread(|| {
        // SAFETY: the kernel reads one integer, the static priority.
        let set = unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_BATCH, &0) };
        assert!(set == 0 && set_nice(19));
        start()
    })
}

fn assert_all_have(expected: (i32, i32)) {
    let found = Vec::from_iter(threads("shardwheel").into_iter().map(priority));
    assert!(
        found.len() >= 3 && found.iter().all(|it| *it == expected),
        "{found:?}"
    );
}

/// A thread's scheduler slice, in nanoseconds. Before Linux 6.12 it reads as zero.
fn slice(thread: i32) -> u64 {
    let mut attributes = [0_u64; 6];
    let size = size_of_val(&attributes);
    // SAFETY: the size is that of `attributes`, which is the kernel's first `sched_attr`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_sched_getattr,
            thread,
            &raw mut attributes,
            size,
            0,
        )
    };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
    attributes[3]
}

#[test]
fn workers_have_a_short_slice_and_what_a_closure_starts_does_not() {
    isolated(|| {
        let usual = slice(main_thread());
        let core = affinity(main_thread())[0];
        let builder = Engine::builder().pinning(Pinning::Cores(vec![core]));
        let engine = builder.build().unwrap();
        let found = Log::new();
        let task = found.record(|| {
            let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let of_process = slice(child.id() as i32);
            child.wait().unwrap();
            [on_thread(|| slice(THIS_THREAD)), of_process]
        });
        engine.timer().schedule(ZERO, task).unwrap();
        eventually("the closure has run", || found.count() == 1);
        assert_eq!(found.take(), [[usual; 2]]);
        if usual != 0 {
            assert_eq!(slice(threads("shardwheel-w")[0]), 100_000);
        }
    });
}

#[test]
#[ignore = "needs the right to raise a priority"]
fn the_global_engine_takes_the_priority_of_the_process() {
    isolated(|| {
        let process = priority(main_thread());
        let may_raise = on_thread(move || set_nice(19) && set_nice(process.1));
        assert!(may_raise, "this needs the right to raise a priority");
        let warnings = warnings();
        round_trip(in_the_background(global));
        assert_all_have(process);
        assert_eq!(warnings.count(), 0);
    });
}

#[test]
#[ignore = "needs a niceness below 19"]
fn where_that_is_refused_it_works_and_warns_once() {
    isolated(|| {
        assert!(
            priority(main_thread()).1 < 19,
            "this needs a niceness below 19"
        );
        set_soft_limit(libc::RLIMIT_NICE as _, Some(0));
        // SAFETY: neither call is given memory. Any user but root lacks the right.
        assert!(unsafe { libc::getuid() != 0 || libc::setuid(65_534) == 0 });
        let warnings = warnings();
        round_trip(in_the_background(global));
        let [warning] = warnings.take().try_into().unwrap();
        assert_mentions(warning, &["priority", "`shardwheel::global()`"]);
    });
}

#[test]
fn an_engine_of_ones_own_keeps_the_priority_of_its_builder() {
    isolated(|| {
        let engine = in_the_background(|| Engine::new().unwrap());
        round_trip(engine.timer());
        assert_all_have((libc::SCHED_BATCH, 19));
    });
}
