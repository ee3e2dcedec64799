//! Noticing `fork`, which copies an engine's memory but none of its threads.

use crate::sync::{Gauge, Relaxed};

static FORKS: Gauge = Gauge::new(0);

/// A number that is higher in the child of a `fork` than in its parent. An engine notes it when it
/// is built, and so can tell later that it is in a child.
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
/// `registered` records that `handler` has been registered. Threads that race here may each
/// register it, so it must be harmless to call twice. A `Once` would prevent that, but a child
/// forked while another thread was inside the `Once` would wait on it for ever.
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
