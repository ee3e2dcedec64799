//! Linux: futexes, affinity masks, priorities, timer slack and `madvise`.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::Instant;
use std::{fs, io};

use rustix::thread::futex::{self, Flags, Timespec};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use super::counter::CLOCK_SOURCE;
use super::{THIS_THREAD, ThreadId};
use crate::sync::AtomicU32;

/// A word that one thread at a time can sleep on.
#[derive(Default)]
pub(crate) struct Futex {
    pub(crate) word: AtomicU32,
}

impl Futex {
    /// Sleeps if the word is `expected`, until woken or `deadline`. May also return for no reason.
    pub(crate) fn wait(&self, expected: u32, deadline: Option<Instant>) {
        // An absolute time would be wrong if a library such as libfaketime has shifted `Instant`
        // from the kernel's clock.
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.map(|left| Timespec {
            // A 32-bit kernel before Linux 5.1 has no call that takes more.
            tv_sec: left.as_secs().min(i32::MAX as u64) as _,
            tv_nsec: left.subsec_nanos() as _,
        });
        let _ = futex::wait(&self.word, Flags::PRIVATE, expected, timeout.as_ref());
    }

    /// Wakes the sleeper, if there is one.
    pub(crate) fn wake(&self) {
        let _ = futex::wake(&self.word, Flags::PRIVATE, 1);
    }
}

pub(crate) fn thread_id() -> ThreadId {
    rustix::thread::gettid().as_raw_nonzero().get()
}

fn main_thread() -> ThreadId {
    std::process::id() as ThreadId
}

/// The cores that a thread may run on. There are none if that is unknown.
pub(crate) fn cores_of(thread: ThreadId) -> Vec<usize> {
    let mask = sched_getaffinity(Pid::from_raw(thread)).unwrap_or_default();
    Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)))
}

/// Lets a thread run on `cores` alone. False if the system refuses.
pub(crate) fn set_cores(thread: ThreadId, cores: &[usize]) -> bool {
    let mut mask = CpuSet::new();
    for &core in cores {
        mask.set(core);
    }
    sched_setaffinity(Pid::from_raw(thread), &mask).is_ok()
}

/// The cores that the process may use: this thread's and the main thread's.
///
/// A real-time main thread may never yield its cores, so the engine needs others to run on. In that
/// case the cores of every thread in the process count.
pub(crate) fn allowed_cores() -> Vec<usize> {
    let mut threads = vec![THIS_THREAD, main_thread()];
    if Scheduling::of(main_thread()).is_ok_and(Scheduling::is_real_time) {
        threads.extend(all_threads());
    }
    let cores = BTreeSet::from_iter(threads.into_iter().flat_map(cores_of));
    Vec::from_iter(cores)
}

/// The threads of this process. There are none if `/proc` cannot be read.
fn all_threads() -> Vec<ThreadId> {
    let Ok(entries) = fs::read_dir("/proc/self/task") else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// The core that this thread was on a moment ago.
#[inline]
pub(crate) fn current_core() -> Option<usize> {
    // SAFETY: the call has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Makes this thread's timed waits end on time. By default they may run 50 µs over.
pub(crate) fn remove_timer_slack() {
    // Zero would select the default.
    let _ = rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN));
}

/// A thread's scheduling policy and priority: the first version of the kernel's `sched_attr`.
/// Rustix has no call for it, and the C libraries do not agree on one.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Scheduling {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

impl Scheduling {
    const NORMAL: u32 = 0;
    const RESET_ON_FORK: u64 = 1;

    fn of(thread: ThreadId) -> io::Result<Self> {
        let mut read = Self::default();
        let size = size_of::<Self>();
        // SAFETY: the size is that of `read`.
        let result =
            unsafe { libc::syscall(libc::SYS_sched_getattr, thread, &raw mut read, size, 0) };
        match result {
            0 => Ok(read),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Gives these settings to the calling thread.
    fn apply(mut self) -> io::Result<()> {
        self.size = size_of::<Self>() as u32;
        // SAFETY: the kernel reads as many bytes as `size` says.
        match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut self, 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn is_real_time(self) -> bool {
        self.priority != 0 || self.deadline != 0
    }
}

/// Gives this thread the policy and niceness that it would have if the main thread had started it.
///
/// A real-time policy is not copied. A real-time thread is not preempted by one of equal priority,
/// so a main thread that busy-polls would starve this one.
pub(crate) fn adopt_process_priority() -> io::Result<()> {
    let (Ok(own), Ok(mut main)) = (Scheduling::of(THIS_THREAD), Scheduling::of(main_thread()))
    else {
        // If either thread's settings cannot be read, assume that they are the same.
        return Ok(());
    };
    // Do as the kernel does for a new thread. That inherits none of the flags, and under
    // `RESET_ON_FORK` no raised priority either.
    if main.flags & Scheduling::RESET_ON_FORK != 0 {
        main.nice = main.nice.max(0);
    }
    main.flags = 0;
    if main.is_real_time() || (own.policy, own.nice) == (main.policy, main.nice) {
        return Ok(());
    }
    main.apply()
}

/// Asks for a short scheduler slice, with which a waking thread preempts a busy one (Linux 6.12
/// and later). A refusal costs only latency.
///
/// Threads and processes that the caller starts inherit the slice, so a thread that runs closures
/// must not ask. `RESET_ON_FORK` would stop that, but each pool thread would then need a system call
/// of its own, for which a seccomp filter added since the engine started may kill the process.
pub(crate) fn shorten_slice() {
    const SLICE_NANOS: u64 = 100_000;
    let Ok(mut own) = Scheduling::of(THIS_THREAD) else {
        return;
    };
    if own.policy == Scheduling::NORMAL {
        own.runtime = SLICE_NANOS;
        let _ = own.apply();
    }
}

/// Whether the kernel derives its own monotonic clock from the cycle counter.
pub(crate) fn counter_is_trusted() -> bool {
    const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    static TRUSTED: OnceLock<bool> = OnceLock::new();
    let Some(counter) = CLOCK_SOURCE else {
        return false;
    };
    if let Some(&is_trusted) = TRUSTED.get() {
        return is_trusted;
    }
    // The file is read outside the cell, so that a `fork` meanwhile leaves no child waiting on it.
    let is_trusted = fs::read_to_string(SOURCE).is_ok_and(|source| source.trim() == counter);
    *TRUSTED.get_or_init(|| is_trusted)
}

/// Whether [`discard`] does anything.
pub(crate) const CAN_DISCARD: bool = true;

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
    // A seccomp filter may allow only the advice that `malloc` gives, and kill the process for
    // this.
    if !super::seccomp::was_seen() {
        // SAFETY: this advice changes no contents.
        unsafe { advise(start, len, MADV_POPULATE_WRITE) };
    }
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

/// The whole pages of memory inside `range`, less the first if a huge page could start there.
///
/// If the heap is made of huge pages, some kernels round the length *up* to a whole huge page,
/// which would discard memory beyond the range. But every kernel refuses a range that starts in the
/// middle of a huge page, so such a start is always safe.
fn pages_inside(range: Range<usize>, page: usize) -> Range<usize> {
    const MIN_PAGES_IN_A_HUGE_PAGE: usize = 16;
    let mut first = range.start.div_ceil(page);
    if first % MIN_PAGES_IN_A_HUGE_PAGE == 0 {
        first += 1;
    }
    first * page..range.end / page * page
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
