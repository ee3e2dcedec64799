//! Timers are on time when the C library's clock is shifted from the kernel's, as by libfaketime.
//!
//! It is a program of its own, since it replaces that clock for the whole process.

#![cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]

use std::sync::mpsc;
use std::time::{Duration, Instant};

const SHIFT: libc::time_t = 86_400;

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> i32 {
    // SAFETY: the caller's `time` is valid for reads and writes.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time);
        (*time).tv_sec += SHIFT;
        result as i32
    }
}

#[test]
fn a_task_runs_when_the_clock_is_a_day_ahead() {
    let ((ran, has_run), start) = (mpsc::channel(), Instant::now());
    let delay = Duration::from_millis(50);
    let task = move || ran.send(Instant::now()).unwrap();
    shardwheel::global().schedule(delay, task).unwrap();
    // The standard library's own timed waits take an absolute time, and would last a day.
    let ran_at = (0..60_000).find_map(|_| {
        std::thread::sleep(Duration::from_millis(1));
        has_run.try_recv().ok()
    });
    assert!(ran_at.expect("the task runs") >= start + delay);
}
