//! Every other system: the standard library and `core_affinity`. See `linux` for what each does.

use std::time::Instant;

use crate::sync::{AtomicU32, Relaxed};

#[derive(Default)]
pub(crate) struct Futex {
    pub(crate) word: AtomicU32,
    #[cfg(not(shardwheel_loom))]
    sleeper: crate::sync::AtomicBool,
    #[cfg(not(shardwheel_loom))]
    thread: std::sync::OnceLock<std::thread::Thread>,
    #[cfg(shardwheel_loom)]
    kernel: (crate::sync::Mutex<()>, loom::sync::Condvar),
}

#[cfg(not(shardwheel_loom))]
impl Futex {
    pub(crate) fn wait(&self, expected: u32, deadline: Option<Instant>) {
        if !self.sleeper.load(Relaxed) {
            self.thread.get_or_init(std::thread::current);
            // Pairs with `wake`: either it sees the thread, or the load below sees its change.
            // Loom cannot reach this, since it has a futex of its own.
            self.sleeper.swap(true, crate::sync::AcqRel);
        }
        if self.word.load(Relaxed) == expected {
            let timeout = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            timeout.map_or_else(std::thread::park, std::thread::park_timeout);
        }
    }

    pub(crate) fn wake(&self) {
        // Loom cannot reach this either.
        if self.sleeper.fetch_or(false, crate::sync::AcqRel)
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
    }
}

/// A futex as the kernel defines it. Loom has no time, so a wait never times out.
#[cfg(shardwheel_loom)]
impl Futex {
    pub(crate) fn wait(&self, expected: u32, _deadline: Option<Instant>) {
        let queue = crate::sync::lock(&self.kernel.0);
        if self.word.load(Relaxed) == expected {
            drop(self.kernel.1.wait(queue));
        }
    }

    pub(crate) fn wake(&self) {
        let _queue = crate::sync::lock(&self.kernel.0);
        self.kernel.1.notify_one();
    }
}

pub(crate) fn allowed_cores() -> Option<Vec<usize>> {
    let cores = core_affinity::get_core_ids()?;
    Some(cores.into_iter().map(|core| core.id).collect())
}

pub(crate) fn pin(core: usize) -> bool {
    core_affinity::set_for_current(core_affinity::CoreId { id: core })
}

pub(crate) fn unpin(_cores: &[usize]) {}

#[inline]
pub(crate) fn current_core() -> Option<usize> {
    None
}

pub(crate) fn remove_timer_slack() {}

pub(crate) fn shorten_slice() {}

pub(crate) fn counter_is_trusted() -> bool {
    false
}

/// # Safety
/// Nothing is required here.
pub(crate) unsafe fn discard(_start: *mut u8, _len: usize) {}

pub(crate) fn prefault(_start: *mut u8, _len: usize) {}

#[derive(Clone, Copy)]
pub(crate) struct ThreadProbe;

impl ThreadProbe {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn is_runnable(self) -> bool {
        false
    }
}
