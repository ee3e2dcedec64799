//! Keeping the process's signals away from the engine's threads.
//!
//! The system gives a signal that is meant for the process to any thread that has not blocked it.
//! A server that blocks `SIGTERM` in its own threads, so as to wait for it, would die of it on ours.
//! So engine threads block such signals, except while they run the user's code: a task, and any
//! thread or process that it starts, must find the mask that it would have had without us.

use std::cell::Cell;

use mask::Mask;

/// Switches one thread between blocking the process's signals and the mask for user code.
///
/// The gate is *closed* while the signals are blocked, and *open* while the thread has the mask for
/// user code. The default does nothing, for a thread that is not the engine's own.
#[derive(Clone, Default)]
pub(crate) struct SignalGate {
    /// The mask for user code, while the gate is closed.
    saved: Cell<Option<Mask>>,
    is_open: Cell<bool>,
}

impl SignalGate {
    /// Blocks the process's signals in this thread, and so in any that it starts.
    pub(crate) fn closed() -> Self {
        Self {
            saved: Cell::new(Mask::block()),
            is_open: Cell::new(false),
        }
    }

    /// A gate for threads that are started closed, which opens to this thread's present mask.
    pub(crate) fn for_new_threads() -> Self {
        let gate = Self::closed();
        // Closing has read this thread's mask, and changed it. Put it back through a clone, so that
        // `gate` itself stays closed.
        gate.clone().open();
        gate
    }

    /// Gives this thread the mask that it had when the gate last closed.
    #[inline]
    pub(crate) fn open(&self) {
        let was_open = self.is_open.replace(true);
        if was_open {
            return;
        }
        if let Some(mask) = self.saved.get() {
            mask.set();
        }
    }

    /// Blocks the process's signals again, and saves the mask as user code left it.
    pub(crate) fn close(&self) {
        let was_open = self.is_open.replace(false);
        if was_open && self.saved.get().is_some() {
            self.saved.set(Mask::block());
        }
    }
}

#[cfg(all(unix, not(any(miri, shardwheel_loom))))]
mod mask {
    use std::{mem, ptr};

    /// A fault kills the process if its signal is blocked, whatever handler there is. And a
    /// profiler's timer should find the thread that used the time.
    const NEVER_BLOCKED: [libc::c_int; 8] = [
        libc::SIGBUS,
        libc::SIGFPE,
        libc::SIGILL,
        libc::SIGSEGV,
        libc::SIGSYS,
        libc::SIGTRAP,
        libc::SIGPROF,
        libc::SIGVTALRM,
    ];

    #[derive(Clone, Copy)]
    pub(super) struct Mask(libc::sigset_t);

    impl Mask {
        /// Blocks all other signals in this thread, and returns the mask that it had.
        pub(super) fn block() -> Option<Self> {
            // SAFETY: a `sigset_t` is made of integers, and every pointer is to one.
            unsafe {
                let (mut blocked, mut before) = mem::zeroed();
                libc::sigfillset(&raw mut blocked);
                for signal in NEVER_BLOCKED {
                    libc::sigdelset(&raw mut blocked, signal);
                }
                let result =
                    libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
                if result == 0 {
                    Some(Self(before))
                } else {
                    None
                }
            }
        }

        pub(super) fn set(&self) {
            // SAFETY: the pointer is to a `sigset_t`, which the call only reads.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, ptr::null_mut()) };
        }
    }
}

/// There are no signals here.
#[cfg(not(all(unix, not(any(miri, shardwheel_loom)))))]
mod mask {
    #[derive(Clone, Copy)]
    pub(super) struct Mask;

    impl Mask {
        pub(super) fn block() -> Option<Self> {
            None
        }

        pub(super) fn set(&self) {}
    }
}
