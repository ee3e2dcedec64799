//! Looking at this process's threads, and changing where they may run.

use std::{fs, io, mem, process};

use crate::support::eventually;

/// In place of a thread's id: the calling thread.
pub const THIS_THREAD: i32 = 0;

pub fn main_thread() -> i32 {
    process::id() as i32
}

/// One line of a thread's status, without its label. `None` if the thread has ended.
pub fn status(thread: i32, label: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/self/task/{thread}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(label)?.strip_prefix(':')?.trim().into());
    status.lines().find_map(value)
}

/// The ids of the threads whose names start with `prefix`, in the order of their names.
pub fn threads(prefix: &str) -> Vec<i32> {
    let entries = fs::read_dir("/proc/self/task").unwrap().flatten();
    let ids = entries.map(|it| it.file_name().to_str().unwrap().parse().unwrap());
    let mut named = Vec::from_iter(ids.filter_map(|id| Some((status(id, "Name")?, id))));
    named.retain(|(name, _)| name.starts_with(prefix));
    named.sort();
    named.into_iter().map(|(_, id)| id).collect()
}

/// Waits for the count of all threads, since one that has been joined stays listed for a moment.
#[track_caller]
pub fn wait_for_threads(count: usize) {
    eventually("the thread count is right", || threads("").len() == count);
}

fn empty_mask() -> libc::cpu_set_t {
    // SAFETY: a `cpu_set_t` is an array of integers, and all zeros is the empty set.
    unsafe { mem::zeroed() }
}

/// The cores that a thread may run on.
pub fn affinity(thread: i32) -> Vec<usize> {
    let mut mask = empty_mask();
    // SAFETY: the size is that of `mask`.
    let result = unsafe { libc::sched_getaffinity(thread, size_of_val(&mask), &raw mut mask) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    // SAFETY: the index is inside the mask.
    let allowed = |&core: &usize| unsafe { libc::CPU_ISSET(core, &mask) };
    (0..8 * size_of_val(&mask)).filter(allowed).collect()
}

pub fn confine(thread: i32, core: usize) {
    let mut mask = empty_mask();
    // SAFETY: `CPU_SET` checks the index, and the size is that of `mask`.
    let result = unsafe {
        libc::CPU_SET(core, &mut mask);
        libc::sched_setaffinity(thread, size_of_val(&mask), &raw const mask)
    };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// Gives a system call the seccomp `verdict` in this thread and those it starts, as a sandbox would.
pub fn forbid(call: libc::c_long, verdict: u32) {
    add_filter(call, None, verdict, 0);
}

/// As [`forbid`], unless the call's first argument is `allowed`.
pub fn forbid_unless(call: libc::c_long, allowed: u32, verdict: u32) {
    add_filter(call, Some(allowed), verdict, 0);
}

/// As [`forbid`], in every thread of this process.
pub fn forbid_everywhere(call: libc::c_long, verdict: u32) {
    add_filter(call, None, verdict, libc::SECCOMP_FILTER_FLAG_TSYNC);
}

fn add_filter(call: libc::c_long, allowed: Option<u32>, verdict: u32, flags: libc::c_ulong) {
    let step = |code: u32, skip_if_true, skip_if_false, value| libc::sock_filter {
        code: code as u16,
        jt: skip_if_true,
        jf: skip_if_false,
        k: value,
    };
    let (load, compare) = (libc::BPF_LD | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
    let first_argument = if cfg!(target_endian = "big") { 20 } else { 16 };
    let mut steps = [
        // The number of the system call is the first word.
        step(load, 0, 0, 0),
        step(compare, 0, 3, call as u32),
        step(load, 0, 0, first_argument),
        step(compare, allowed.is_some().into(), 0, allowed.unwrap_or(0)),
        step(libc::BPF_RET, 0, 0, verdict),
        step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let [on, unused, filter] = [1, 0, libc::SECCOMP_SET_MODE_FILTER].map(libc::c_ulong::from);
    // SAFETY: each option has the arguments that it takes, and the kernel copies the program.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused) == 0
            && libc::syscall(libc::SYS_seccomp, filter, flags, &raw const program) == 0
    };
    assert!(installed, "{}", io::Error::last_os_error());
}

/// Sets a soft limit of this process, and returns the one before. `None` is the most allowed.
pub fn set_soft_limit(resource: libc::c_int, soft: Option<u64>) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is valid for the write.
    assert_eq!(unsafe { libc::getrlimit(resource as _, &raw mut limit) }, 0);
    let soft = soft.map_or(limit.rlim_max, |soft| soft as _);
    let before = mem::replace(&mut limit.rlim_cur, soft);
    // SAFETY: `limit` is valid for the read.
    let result = unsafe { libc::setrlimit(resource as _, &raw const limit) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    before as _
}
