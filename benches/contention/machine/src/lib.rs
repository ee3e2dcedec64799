//! A simulated many-core machine that counts the cache lines that move between its cores.
//!
//! ThreadSanitizer makes the compiler report every memory access of a program. This library takes
//! the place of the sanitizer's runtime, and of the C library's threads, futexes and clocks. Each
//! thread becomes a fibre on one real thread, and each core has a clock of its own, so a run gives
//! the same counts however busy the real machine is.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod counts;
mod fibres;
mod lines;
mod meter;
mod sanitizer;
mod scheduler;
mod system;

use std::cell::RefCell;

/// Simulated time, in picoseconds.
type Time = u64;
const NANOSECOND: Time = 1_000;

/// What each step costs. These are round guesses, which decide only how the threads interleave.
mod cost {
    use super::{NANOSECOND, Time};

    pub const ACCESS: Time = 300;
    pub const LOCKED_ACCESS: Time = 2 * NANOSECOND;
    pub const CLOCK: Time = 20 * NANOSECOND;
    pub const TRANSFER: Time = 50 * NANOSECOND;
    pub const SYSTEM_CALL: Time = 700 * NANOSECOND;
    pub const CONTEXT_SWITCH: Time = 1_500 * NANOSECOND;
    /// From a futex's wake until its waiter can run.
    pub const WAKE: Time = 5_000 * NANOSECOND;
}

struct Machine {
    scheduler: scheduler::Scheduler,
    lines: lines::Lines,
    meter: meter::Meter,
}

/// A value that the fibres share. A thread-local would not do, since each fibre has its own.
struct Shared<T>(RefCell<T>);

// SAFETY: all fibres run on one real thread, and the other real threads never call this library.
unsafe impl<T> Sync for Shared<T> {}

/// Empty until the program calls [`model_run`].
static MACHINE: Shared<Option<Machine>> = Shared(RefCell::new(None));

#[inline]
fn if_running<R>(step: impl FnOnce(&mut Machine) -> R) -> Option<R> {
    MACHINE.0.borrow_mut().as_mut().map(step)
}

#[inline]
fn with<R>(step: impl FnOnce(&mut Machine) -> R) -> R {
    if_running(step).expect("the machine is running")
}

/// Moves this core's clock on, and lets any core that is now behind it run.
fn spend(time: Time) {
    if with(|machine| machine.scheduler.spend(time, 0)) {
        fibres::switch();
    }
}

/// Runs `main` as the first thread of a machine with so many cores.
#[unsafe(no_mangle)]
extern "C" fn model_run(cores: usize, main: extern "C" fn()) -> ! {
    assert!((1..=lines::MAX_CORES).contains(&cores), "{cores} cores");
    MACHINE.0.replace(Some(Machine {
        scheduler: scheduler::Scheduler::new(cores),
        lines: lines::Lines::default(),
        meter: meter::Meter::default(),
    }));
    fibres::run(move || main())
}
