//! Linux: futexes, affinity masks, timer slack and `madvise`.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, mem, ptr};

use crate::sync::AtomicU32;

/// A word that one thread can sleep on.
#[derive(Default)]
pub(crate) struct Futex {
    pub(crate) word: AtomicU32,
}

impl Futex {
    /// Sleeps if the word is `expected`, until woken or `deadline`. May also return for no reason.
    pub(crate) fn wait(&self, expected: u32, deadline: Option<Instant>) {
        let deadline = deadline.map(monotonic);
        // SAFETY: the word and the deadline outlive the call, which only reads them.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.word.as_ptr(),
                libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG,
                expected,
                deadline.as_ref().map_or(ptr::null(), ptr::from_ref),
                ptr::null::<u32>(),
                libc::FUTEX_BITSET_MATCH_ANY,
            );
        }
    }

    /// Wakes the sleeper, if there is one.
    pub(crate) fn wake(&self) {
        let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the kernel uses the address only as a key.
        unsafe { libc::syscall(libc::SYS_futex, self.word.as_ptr(), operation, 1) };
    }
}

/// `deadline` on the kernel's clock, or a little before. Unlike a relative timeout, it does not
/// grow if the thread is preempted on its way to sleep.
fn monotonic(deadline: Instant) -> libc::timespec {
    // SAFETY: all zeros is a valid `timespec`; some targets give it private padding.
    let mut spec: libc::timespec = unsafe { mem::zeroed() };
    // SAFETY: the pointer is to a `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut spec) };
    let at = Duration::new(spec.tv_sec as u64, spec.tv_nsec as u32)
        + deadline.saturating_duration_since(Instant::now());
    spec.tv_sec = at.as_secs().min(i32::MAX as u64) as _;
    spec.tv_nsec = at.subsec_nanos() as _;
    spec
}

fn empty_mask() -> libc::cpu_set_t {
    // SAFETY: a `cpu_set_t` is an array of integers, and all zeros is the empty set.
    unsafe { mem::zeroed() }
}

/// The cores that the process, meaning its main thread, may run on.
///
/// `core_affinity` lists the calling thread's instead, which may have been pinned.
pub(crate) fn allowed_cores() -> Option<Vec<usize>> {
    cores_of(std::process::id() as libc::pid_t)
}

/// The cores that a thread may run on. Zero means this one.
fn cores_of(thread: libc::pid_t) -> Option<Vec<usize>> {
    let mut mask = empty_mask();
    // SAFETY: the size is that of `mask`.
    if unsafe { libc::sched_getaffinity(thread, size_of_val(&mask), &mut mask) } != 0 {
        return None;
    }
    let cores = (0..8 * size_of_val(&mask))
        // SAFETY: the index is inside the mask.
        .filter(|&core| unsafe { libc::CPU_ISSET(core, &mask) });
    Some(cores.collect())
}

/// Confines this thread to `core`, one of [`allowed_cores`]. False if the system refuses.
pub(crate) fn pin(core: usize) -> bool {
    core_affinity::set_for_current(core_affinity::CoreId { id: core })
}

/// Lets this thread run on all of `cores`, from [`allowed_cores`], if the system agrees.
pub(crate) fn unpin(cores: &[usize]) {
    if cores_of(0).is_none_or(|own| own == cores) {
        return;
    }
    let mut mask = empty_mask();
    for &core in cores {
        // SAFETY: `CPU_SET` checks the index.
        unsafe { libc::CPU_SET(core, &mut mask) };
    }
    // SAFETY: the size is that of `mask`.
    unsafe { libc::sched_setaffinity(0, size_of_val(&mask), &mask) };
}

/// The core that this thread was on a moment ago.
#[inline]
pub(crate) fn current_core() -> Option<usize> {
    // SAFETY: the call has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Makes this thread's timed waits end on time. By default they may run 50 µs over.
pub(crate) fn remove_timer_slack() {
    // SAFETY: this option takes one integer. Zero would select the default.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
}

/// Asks for a short scheduler slice, with which a waking thread preempts a busy one (Linux 6.12
/// and later). A refusal costs only latency.
pub(crate) fn shorten_slice() {
    const SLICE_NANOS: u64 = 100_000;
    // SAFETY: `sched_attr` is made of integers.
    let mut attr: libc::sched_attr = unsafe { mem::zeroed() };
    let size = size_of_val(&attr) as libc::c_uint;
    // SAFETY: the size is that of `attr`.
    let read = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) };
    if read == 0 && attr.sched_policy == libc::SCHED_OTHER as u32 {
        attr.sched_runtime = SLICE_NANOS;
        // What a task spawns should not inherit this. The flag would also undo a raised priority.
        if attr.sched_nice >= 0 {
            attr.sched_flags |= libc::SCHED_FLAG_RESET_ON_FORK as u64;
        }
        // SAFETY: the kernel filled `attr` in, its size included, and now only reads it.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
    }
}

/// Whether the kernel derives its own monotonic clock from the cycle counter.
pub(crate) fn counter_is_trusted() -> bool {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    static TRUSTED: OnceLock<bool> = OnceLock::new();
    cfg!(target_arch = "x86_64")
        && *TRUSTED.get_or_init(|| fs::read_to_string(SOURCE).is_ok_and(|it| it.trim() == "tsc"))
}

/// Gives the system the whole pages inside a range that is about to be freed.
///
/// An allocator keeps freed memory resident unless it lies at the end of its heap.
///
/// # Safety
/// The caller owns the range, and no longer needs its contents.
pub(crate) unsafe fn discard(start: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { advise(start, len, libc::MADV_DONTNEED) };
}

/// Makes a new allocation resident in one call, at half the cost of a fault for each page.
pub(crate) fn prefault(start: *mut u8, len: usize) {
    /// From Linux 5.14. Older kernels refuse it, and the faults then come as usual.
    const MADV_POPULATE_WRITE: libc::c_int = 23;
    // SAFETY: this advice changes no contents.
    unsafe { advise(start, len, MADV_POPULATE_WRITE) };
}

/// Gives `advice` on the whole pages inside a range.
///
/// # Safety
/// What the advice does to the range is acceptable.
unsafe fn advise(start: *mut u8, len: usize, advice: libc::c_int) {
    // SAFETY: the call has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let pages = pages_inside(start.addr()..start.addr() + len, page);
    if !pages.is_empty() {
        // SAFETY: these pages lie inside the caller's range, and the kernel does not widen it.
        unsafe { libc::madvise(start.with_addr(pages.start).cast(), pages.len(), advice) };
    }
}

/// Whole pages inside `range`, which never start where a huge page could. In a heap of huge pages
/// some kernels round the length *up* to one, but all of them refuse a start in the middle of one.
fn pages_inside(range: Range<usize>, page: usize) -> Range<usize> {
    const LEAST_IN_A_HUGE_PAGE: usize = 16;
    let first = range.start.div_ceil(page);
    let first = first + usize::from(first.is_multiple_of(LEAST_IN_A_HUGE_PAGE));
    first * page..range.end / page * page
}

/// Lets one thread ask what another is doing.
#[derive(Clone, Copy)]
pub(crate) struct ThreadProbe(libc::c_long);

impl ThreadProbe {
    pub(crate) fn current() -> Self {
        // SAFETY: the call has no preconditions.
        Self(unsafe { libc::syscall(libc::SYS_gettid) })
    }

    /// Whether the thread is known to be on a core or waiting for one, as opposed to blocked.
    pub(crate) fn is_runnable(self) -> bool {
        // The state follows the thread's name, which is in brackets and may contain anything.
        fs::read(format!("/proc/self/task/{}/stat", self.0)).is_ok_and(|stat| {
            let after_name = stat.rsplit(|&byte| byte == b')').next();
            after_name.is_some_and(|rest| rest.starts_with(b" R"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::pages_inside;

    #[test]
    fn advice_stays_inside_its_range_and_off_the_start_of_a_huge_page() {
        assert_eq!(pages_inside(0x1001..0x5fff, 0x1000), 0x2000..0x5000);
        assert_eq!(
            pages_inside(0x1f_ffc0..0x21_0000, 0x1000),
            0x20_1000..0x21_0000
        );
        assert!(pages_inside(0x1001..0x2fff, 0x1000).is_empty());
    }
}
