//! Every other system: the standard library and `core_affinity`. See `linux` for what each does.
//!
//! Where there is no portable call, a function does nothing, or answers that it cannot.

use std::time::Instant;

use super::{THIS_THREAD, ThreadId};
use crate::sync::{AtomicU32, Relaxed};

/// A word that one thread at a time can sleep on, made of the standard library's parking.
#[derive(Default)]
pub(crate) struct Futex {
    pub(crate) word: AtomicU32,
    /// The last thread to sleep here. `wake` only tries this lock, so it never waits. If the try
    /// fails, the sleeper is still registering, and has yet to read `word`.
    #[cfg(not(shardwheel_loom))]
    sleeper: crate::sync::RwLock<Option<std::thread::Thread>>,
    #[cfg(shardwheel_loom)]
    queue: crate::sync::Mutex<()>,
    #[cfg(shardwheel_loom)]
    woken: loom::sync::Condvar,
}

#[cfg(not(shardwheel_loom))]
impl Futex {
    pub(crate) fn wait(&self, expected: u32, deadline: Option<Instant>) {
        let this_thread = std::thread::current();
        let is_registered = match self.sleeper.read().as_deref() {
            Ok(Some(sleeper)) => sleeper.id() == this_thread.id(),
            _ => false,
        };
        if !is_registered {
            if let Ok(mut sleeper) = self.sleeper.write() {
                *sleeper = Some(this_thread);
            }
        }
        // Pairs with `wake`: either it finds this thread, or the load below sees its change.
        // Loom cannot reach this, since it has a futex of its own.
        crate::sync::fence(crate::sync::SeqCst);
        if self.word.load(Relaxed) != expected {
            return;
        }
        match deadline {
            Some(deadline) => {
                std::thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
            }
            None => std::thread::park(),
        }
    }

    pub(crate) fn wake(&self) {
        // Loom cannot reach this either.
        crate::sync::fence(crate::sync::SeqCst);
        if let Ok(Some(sleeper)) = self.sleeper.try_read().as_deref() {
            sleeper.unpark();
        }
    }
}

/// A futex as the kernel defines it. Loom has no time, so a wait never times out.
#[cfg(shardwheel_loom)]
impl Futex {
    pub(crate) fn wait(&self, expected: u32, _deadline: Option<Instant>) {
        let queue = crate::sync::lock(&self.queue);
        if self.word.load(Relaxed) == expected {
            drop(self.woken.wait(queue));
        }
    }

    pub(crate) fn wake(&self) {
        let _queue = crate::sync::lock(&self.queue);
        self.woken.notify_one();
    }
}

pub(crate) fn thread_id() -> ThreadId {
    THIS_THREAD
}

pub(crate) fn cores_of(_thread: ThreadId) -> Vec<usize> {
    if cfg!(miri) {
        return Vec::new();
    }
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    cores.into_iter().map(|core| core.id).collect()
}

pub(crate) fn set_cores(_thread: ThreadId, _cores: &[usize]) -> bool {
    false
}

pub(crate) fn allowed_cores() -> Vec<usize> {
    cores_of(THIS_THREAD)
}

pub(crate) fn adopt_process_priority() -> std::io::Result<()> {
    Ok(())
}

#[inline]
pub(crate) fn current_core() -> Option<usize> {
    None
}

pub(crate) fn remove_timer_slack() {}

pub(crate) fn shorten_slice() {}

pub(crate) fn counter_is_trusted() -> bool {
    false
}

pub(crate) const CAN_DISCARD: bool = false;

/// # Safety
/// Nothing is required here.
pub(crate) unsafe fn discard(_start: *mut u8, _len: usize) {}

pub(crate) fn prefault(_start: *mut u8, _len: usize) {}
