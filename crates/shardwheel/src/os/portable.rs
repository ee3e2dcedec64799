//! Every other system: the standard library and `core_affinity`. See `linux` for what each does.

use std::time::Instant;

use super::{THIS_THREAD, ThreadId};
use crate::sync::{AtomicU32, Relaxed};

#[derive(Default)]
pub(crate) struct Futex {
    pub(crate) word: AtomicU32,
    /// The last thread to sleep here. A waker only ever tries the lock, and for reading.
    #[cfg(not(shardwheel_loom))]
    sleeper: crate::sync::RwLock<Option<std::thread::Thread>>,
    #[cfg(shardwheel_loom)]
    kernel: (crate::sync::Mutex<()>, loom::sync::Condvar),
}

#[cfg(not(shardwheel_loom))]
impl Futex {
    pub(crate) fn wait(&self, expected: u32, deadline: Option<Instant>) {
        let me = std::thread::current();
        let is_me =
            |sleeper: &Option<_>| sleeper.as_ref().map(std::thread::Thread::id) == Some(me.id());
        let is_new = !self.sleeper.read().is_ok_and(|sleeper| is_me(&sleeper));
        if let Some(Ok(mut sleeper)) = is_new.then(|| self.sleeper.write()) {
            *sleeper = Some(me);
        }
        // Pairs with `wake`: either it finds this thread, or the load below sees its change.
        // Loom cannot reach this, since it has a futex of its own.
        crate::sync::fence(crate::sync::SeqCst);
        if self.word.load(Relaxed) == expected {
            let timeout = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            timeout.map_or_else(std::thread::park, std::thread::park_timeout);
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

pub(crate) fn thread_id() -> ThreadId {
    THIS_THREAD
}

pub(crate) fn cores_of(_thread: ThreadId) -> Vec<usize> {
    let cores = (!cfg!(miri)).then(core_affinity::get_core_ids).flatten();
    cores.into_iter().flatten().map(|core| core.id).collect()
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
