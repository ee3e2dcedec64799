//! What the engine asks of the operating system and the processor.
//!
//! `linux` is the tuned implementation. `portable` serves every other system, Miri, and Linux too
//! under `--cfg shardwheel_portable`, so that it can be tested there.

mod counter;
mod cpu_clock;
pub(crate) mod fork;
pub(crate) mod seccomp;
mod signals;

#[cfg_attr(
    all(
        target_os = "linux",
        not(any(miri, shardwheel_portable, shardwheel_loom))
    ),
    path = "linux.rs"
)]
#[cfg_attr(
    not(all(
        target_os = "linux",
        not(any(miri, shardwheel_portable, shardwheel_loom))
    )),
    path = "portable.rs"
)]
mod system;

pub(crate) use counter::{COUNTER_IS_COARSE, cycles, unslewed_time};
pub(crate) use cpu_clock::CpuClock;
pub(crate) use signals::SignalGate;
pub(crate) use system::{
    CAN_DISCARD, Futex, adopt_process_priority, allowed_cores, cores_of, counter_is_trusted,
    current_core, discard, prefault, remove_timer_slack, set_cores, shorten_slice, thread_id,
};

/// The system's number for a thread.
pub(crate) type ThreadId = i32;
pub(crate) const THIS_THREAD: ThreadId = 0;

/// Confines this thread to `core`, one of [`allowed_cores`]. False if the system refuses.
pub(crate) fn pin(core: usize) -> bool {
    core_affinity::set_for_current(core_affinity::CoreId { id: core })
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline]
pub(crate) fn prefetch<T>(address: *const T) {
    // The simulated machine in `benches/contention` sees loads and stores by itself, but must be
    // told of a prefetch.
    #[cfg(shardwheel_contention)]
    {
        unsafe extern "C" {
            safe fn model_prefetch(address: usize);
        }
        model_prefetch(address.addr());
    }
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: every AArch64 processor has the instruction, and a prefetch never faults.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]",
            in(reg) address,
            options(readonly, nostack, preserves_flags),
        );
    }
    let _ = address;
}

/// Drops `items`, and lets the system have the memory even if the allocator holds on to it.
pub(crate) fn free<T>(mut items: Vec<T>) {
    items.clear();
    let buffer = items.spare_capacity_mut();
    // SAFETY: the range is this vector's own buffer, which holds nothing.
    unsafe { discard(buffer.as_mut_ptr().cast(), size_of_val(buffer)) };
}
