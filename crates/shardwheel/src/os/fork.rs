//! Noticing `fork`, which copies an engine's memory but none of its threads.

use crate::sync::{Gauge, Relaxed};

static FORKS: Gauge = Gauge::new(0);

/// Identifies this process among its ancestors and descendants.
#[inline]
pub(crate) fn generation() -> u64 {
    FORKS.load(Relaxed)
}

/// Makes every later `fork` change [`generation`] and call `in_child`. Only the first call counts.
#[cfg(all(unix, not(any(miri, shardwheel_loom))))]
pub(crate) fn watch(in_child: fn()) {
    static IN_CHILD: std::sync::OnceLock<fn()> = std::sync::OnceLock::new();

    extern "C" fn forked() {
        FORKS.fetch_add(1, Relaxed);
        if let Some(in_child) = IN_CHILD.get() {
            in_child();
        }
    }

    IN_CHILD.get_or_init(|| {
        self::in_child(forked);
        in_child
    });
}

/// There is no `fork` here.
#[cfg(not(all(unix, not(any(miri, shardwheel_loom)))))]
pub(crate) fn watch(_in_child: fn()) {}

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
