//! Noticing `fork`, which copies an engine's memory but none of its threads.

use crate::sync::{Gauge, Relaxed};

static FORKS: Gauge = Gauge::new(0);

/// Identifies this process among its ancestors and descendants.
#[inline]
pub(crate) fn generation() -> u64 {
    FORKS.load(Relaxed)
}

/// Makes every later `fork` change [`generation`].
pub(crate) fn watch() {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
    }

    static REGISTER: std::sync::Once = std::sync::Once::new();
    REGISTER.call_once(|| in_child(count_fork));
}

/// Makes the child of every later `fork` call `handler`, which must neither allocate nor lock.
pub(crate) fn in_child(handler: extern "C" fn()) {
    #[cfg(all(unix, not(any(miri, shardwheel_loom))))]
    // SAFETY: a function is valid for the life of the process. Registration fails only when memory
    // has run out, and then forks go unnoticed.
    unsafe {
        libc::pthread_atfork(None, None, Some(handler));
    }
    #[cfg(not(all(unix, not(any(miri, shardwheel_loom)))))]
    let _ = handler;
}
