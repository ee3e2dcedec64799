//! The C library's threads, clocks, affinity and futexes, as the program sees them.
//!
//! This library is linked before the C library, so these definitions win. Each has the contract of
//! the function that it replaces, and that contract is why its pointers are valid.

use std::arch::asm;
use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{clockid_t, cpu_set_t, pid_t, pthread_t, timespec};

use crate::fibres::{self, Start, block};
use crate::scheduler::Event;
use crate::{NANOSECOND, Time, cost, spend, with};

const SECOND: Time = 1_000_000_000 * NANOSECOND;
/// What the clocks read at the start, so that a program can subtract from them.
const BOOTED: Time = 1_000 * SECOND;
/// The id of thread 0's CPU clock. The other threads' follow it.
const CPU_CLOCKS: clockid_t = 1_000;

fn fail(error: c_int) -> c_int {
    // SAFETY: every thread has an `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}

/// `None` if the time is too far off to count.
fn deadline(time: &timespec, is_absolute: bool) -> Option<Time> {
    let seconds = (time.tv_sec as Time).checked_mul(SECOND)?;
    let time = seconds.checked_add(time.tv_nsec as Time * NANOSECOND)?;
    if is_absolute {
        Some(time.saturating_sub(BOOTED))
    } else {
        time.checked_add(with(|machine| machine.scheduler.now))
    }
}

#[unsafe(no_mangle)]
extern "C" fn pthread_create(
    thread: *mut pthread_t,
    _attributes: *const c_void,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    let spawned = fibres::spawn(move || _ = start(argument));
    // SAFETY: the function's contract.
    unsafe { thread.write(spawned) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn pthread_join(thread: pthread_t, _result: *mut c_void) -> c_int {
    let id = fibres::id_of(thread);
    if !with(|machine| machine.scheduler.threads[id].exited) {
        block(Event::Exit(id), None);
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn pthread_getcpuclockid(thread: pthread_t, clock: *mut clockid_t) -> c_int {
    // SAFETY: the function's contract.
    unsafe { clock.write(CPU_CLOCKS + fibres::id_of(thread) as clockid_t) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let thread = usize::try_from(clock - CPU_CLOCKS);
    spend(thread.map_or(cost::CLOCK, |_| cost::SYSTEM_CALL));
    let now = with(|machine| match thread {
        Ok(id) => machine.scheduler.threads[id].cpu,
        Err(_) => BOOTED + machine.scheduler.now,
    });
    let (tv_sec, tv_nsec) = ((now / SECOND) as _, (now % SECOND / NANOSECOND) as _);
    // SAFETY: the function's contract.
    unsafe { time.write(timespec { tv_sec, tv_nsec }) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn clock_nanosleep(_: clockid_t, flags: c_int, time: &timespec, _: usize) -> c_int {
    block(Event::Never, deadline(time, flags == libc::TIMER_ABSTIME));
    0
}

#[unsafe(no_mangle)]
extern "C" fn nanosleep(time: &timespec, left: usize) -> c_int {
    clock_nanosleep(libc::CLOCK_MONOTONIC, 0, time, left)
}

#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> c_int {
    spend(cost::SYSTEM_CALL);
    with(|machine| machine.scheduler.end_slice());
    fibres::switch();
    0
}

#[unsafe(no_mangle)]
extern "C" fn sched_getcpu() -> c_int {
    with(|machine| machine.scheduler.core as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn sched_getaffinity(thread: pid_t, size: usize, set: *mut cpu_set_t) -> c_int {
    let cores = with(|machine| match &mut machine.scheduler {
        it if thread == 0 && it.threads[it.current].pinned => 1 << it.core,
        it => u64::MAX >> (u64::BITS as usize - it.core_count()),
    });
    // SAFETY: the function's contract. A set is an array of at least one 64-bit word.
    unsafe {
        set.cast::<u8>().write_bytes(0, size);
        set.cast::<u64>().write(cores);
    }
    0
}

/// Only the calling thread's can be set, and any set of several cores means all of them.
#[unsafe(no_mangle)]
extern "C" fn sched_setaffinity(thread: pid_t, _size: usize, cores: &u64) -> c_int {
    assert_eq!(thread, 0, "the model cannot move another thread");
    let pinned = cores.is_power_of_two();
    with(|machine| machine.scheduler.thread().pinned = pinned);
    if pinned {
        with(|machine| machine.scheduler.thread().core = cores.ilog2() as usize);
        block(Event::Never, Some(0));
    }
    0
}

/// The same bytes in every run.
#[unsafe(no_mangle)]
extern "C" fn getrandom(buffer: *mut u8, len: usize, _flags: c_uint) -> isize {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    // SAFETY: the function's contract.
    let buffer = unsafe { slice::from_raw_parts_mut(buffer, len) };
    fastrand::Rng::with_seed(CALLS.fetch_add(1, Relaxed)).fill(buffer);
    len as isize
}

/// With no files the program finds no cgroup, and does not trust the cycle counter, whose
/// instruction could not be given simulated time.
#[unsafe(no_mangle)]
extern "C" fn open64(_path: *const c_char, _flags: c_int) -> c_int {
    fail(libc::ENOENT)
}

/// On x86-64 a variadic function gets its integers as a fixed one does.
#[unsafe(no_mangle)]
extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    match number {
        libc::SYS_futex => futex(a as _, b as _, c as _, d as _).into(),
        libc::SYS_getrandom => getrandom(a as _, b, 0) as _,
        libc::SYS_sched_setattr => 0,
        // SAFETY: the program was about to make this call.
        _ => match unsafe { real_syscall(number, [a, b, c, d, e, f]) } {
            error @ -4095..0 => fail(-error as c_int).into(),
            result => result,
        },
    }
}

fn futex(word: *const u32, operation: c_int, value: u32, timeout: *const timespec) -> c_int {
    let (event, operation) = (Event::Futex(word.addr()), operation & libc::FUTEX_CMD_MASK);
    spend(cost::SYSTEM_CALL / 2);
    match operation {
        libc::FUTEX_WAKE => {
            let woken = with(|machine| machine.scheduler.wake(event, value as usize));
            spend(woken as Time * cost::SYSTEM_CALL);
            woken as c_int
        }
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
            // SAFETY: the system call's contract.
            let (word, timeout) = unsafe { (*word, timeout.as_ref()) };
            let is_absolute = operation == libc::FUTEX_WAIT_BITSET;
            if word != value {
                fail(libc::EAGAIN)
            } else if block(event, timeout.and_then(|it| deadline(it, is_absolute))) {
                fail(libc::ETIMEDOUT)
            } else {
                0
            }
        }
        _ => panic!("the model has no futex operation {operation}"),
    }
}

/// Calls the real kernel, which gives an error as its negative.
///
/// # Safety
/// That of the system call.
pub unsafe fn real_syscall(mut number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> c_long {
    // SAFETY: the caller's promise. These are the registers that the kernel reads and clobbers.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    number
}
