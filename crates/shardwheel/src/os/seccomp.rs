//! Noticing a seccomp filter.
//!
//! A filter cannot be read, and may kill the process for any call that its author did not expect.
//! So under one the engine leaves its threads' cores, priority and timer slack as they are.

use crate::sync::{Gauge, Relaxed};

/// Not zero once [`is_filtered`] has been true for any thread.
static SEEN: Gauge = Gauge::new(0);

/// Whether this thread may have a filter.
///
/// It reads `/proc`, as `available_parallelism` does. Many filters allow `prctl` only to name a
/// thread, so asking by `prctl` might itself kill the process.
pub(crate) fn is_filtered() -> bool {
    if !cfg!(all(target_os = "linux", not(miri))) {
        return false;
    }
    let is_filtered = match std::fs::read("/proc/thread-self/status") {
        Ok(status) => status
            .split(|&byte| byte == b'\n')
            .any(|line| line.starts_with(b"Seccomp:") && !line.ends_with(b"0")),
        // A sandbox may be what hides the file.
        Err(_) => true,
    };
    SEEN.fetch_or(is_filtered.into(), Relaxed);
    is_filtered
}

/// Whether [`is_filtered`] has been true for any thread.
#[allow(dead_code, reason = "only Linux has filters")]
pub(super) fn was_seen() -> bool {
    SEEN.load(Relaxed) != 0
}

/// Whether this thread has gained a filter since [`is_filtered`] found none.
///
/// A program that confines itself once it is set up usually forbids opening files, so this asks
/// by `prctl`.
pub(crate) fn was_added() -> bool {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        use rustix::thread::{SecureComputingMode::Disabled, secure_computing_mode};
        // A kernel without seccomp calls the question invalid.
        let mode = secure_computing_mode();
        !matches!(mode, Ok(Disabled) | Err(rustix::io::Errno::INVAL))
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    false
}
