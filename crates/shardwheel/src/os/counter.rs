//! The clock that the cycle counter's rate is measured against.

use std::time::Duration;

/// The time on Linux's raw monotonic clock, which runs at the hardware's own rate however the
/// system clock is being slewed. Elsewhere the counter is not trusted, and this is never needed.
pub(crate) fn unslewed_time() -> Option<Duration> {
    #[cfg(all(target_os = "linux", target_arch = "x86_64", not(miri)))]
    // SAFETY: a `timespec` is made of integers, and the call only writes it.
    return unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        (libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut time) == 0)
            .then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    };
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64", not(miri))))]
    None
}
