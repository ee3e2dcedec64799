//! The processor's counter, and the clock that its rate is measured against.

use std::time::Duration;

/// Linux's name for the clock source that is derived from [`cycles`].
#[allow(dead_code, reason = "only Linux says what its clock is derived from")]
pub(super) const CLOCK_SOURCE: Option<&str> = if cfg!(target_arch = "x86_64") {
    Some("tsc")
} else if cfg!(target_arch = "aarch64") {
    Some("arch_sys_counter")
} else {
    None
};

/// Whether two readings in a row may be equal. ARM's counter runs at as little as 24 MHz, and even
/// one of 1 GHz may advance in steps of many cycles.
pub(crate) const COUNTER_IS_COARSE: bool = cfg!(target_arch = "aarch64");

/// The processor's counter. It means something only if [`super::counter_is_trusted`].
///
/// The reading is not ordered with earlier instructions, which the caller must allow for.
#[inline]
pub(crate) fn cycles() -> u64 {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(all(target_arch = "aarch64", target_os = "linux", not(miri)))]
    // SAFETY: Linux lets every process read this register. Where an erratum makes it unreliable,
    // the kernel traps the instruction and supplies a sound value.
    return unsafe {
        let cycles;
        std::arch::asm!(
            "mrs {}, cntvct_el0",
            out(reg) cycles,
            options(nomem, nostack, preserves_flags),
        );
        cycles
    };
    #[allow(unreachable_code, reason = "other systems have no counter")]
    0
}

/// The time on Linux's raw monotonic clock, which runs at the hardware's own rate however the
/// system clock is being slewed. Elsewhere the counter is not trusted, and this is never needed.
pub(crate) fn unslewed_time() -> Option<Duration> {
    #[cfg(all(target_os = "linux", not(miri)))]
    // SAFETY: a `timespec` is made of integers, and the call only writes it.
    return unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        if libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut time) == 0 {
            Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
        } else {
            None
        }
    };
    #[cfg(not(all(target_os = "linux", not(miri))))]
    None
}
