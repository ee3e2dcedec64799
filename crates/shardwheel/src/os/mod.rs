//! What the engine asks of the operating system and the processor.
//!
//! `linux` is the tuned implementation. `portable` serves every other system, and Linux too under
//! `--cfg shardwheel_portable`, so that it can be tested there.

pub(crate) mod fork;

#[cfg_attr(
    all(target_os = "linux", not(any(shardwheel_portable, shardwheel_loom))),
    path = "linux.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", not(any(shardwheel_portable, shardwheel_loom)))),
    path = "portable.rs"
)]
mod system;

pub(crate) use system::{
    Futex, ThreadProbe, allowed_cores, counter_is_trusted, current_core, discard, pin, prefault,
    remove_timer_slack, shorten_slice, unpin,
};

/// The processor's cycle counter. It means something only if [`counter_is_trusted`].
#[inline]
pub(crate) fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Drops `items`, and lets the system have the memory even if the allocator holds on to it.
pub(crate) fn free<T>(mut items: Vec<T>) {
    items.clear();
    let buffer = items.spare_capacity_mut();
    // SAFETY: the range is this vector's own buffer, which holds nothing.
    unsafe { discard(buffer.as_mut_ptr().cast(), size_of_val(buffer)) };
}
