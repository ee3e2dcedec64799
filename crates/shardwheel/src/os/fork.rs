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

    static REGISTERED: Gauge = Gauge::new(0);
    in_child_once(&REGISTERED, count_fork);
}

/// Makes the child of every later `fork` call `handler`, which must neither allocate nor lock.
///
/// `registered` is the handler's own flag. Threads that race here each register it, so it must be
/// harmless twice. If they waited for one another, a child forked meanwhile would wait for ever.
pub(crate) fn in_child_once(registered: &Gauge, handler: extern "C" fn()) {
    if registered.load(Relaxed) == 0 {
        in_child(handler);
        registered.store(1, Relaxed);
    }
}

fn in_child(handler: extern "C" fn()) {
    #[cfg(all(unix, not(any(miri, shardwheel_loom))))]
    // SAFETY: a function is valid for the life of the process. Registration fails only when memory
    // has run out, and then forks go unnoticed.
    unsafe {
        libc::pthread_atfork(None, None, Some(handler));
    }
    #[cfg(not(all(unix, not(any(miri, shardwheel_loom)))))]
    let _ = handler;
}
