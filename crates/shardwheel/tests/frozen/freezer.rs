//! Freezing one of the test's own threads in mid-call, with a signal handler that waits.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::cell::Cell;
use std::os::unix::thread::JoinHandleExt;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::eventually;

const RUNNING: u8 = 0;
const SIGNALLED: u8 = 1;
const FROZEN: u8 = 2;
const THAWING: u8 = 3;

static STATE: AtomicU8 = AtomicU8::new(RUNNING);
/// There is one `STATE`, so there is one victim at a time.
static TURN: Mutex<()> = Mutex::new(());
/// Whether the victim is to leave its backtrace in `FROZEN_AT`.
static WANTS_STACK: AtomicBool = AtomicBool::new(false);
static FROZEN_AT: Mutex<Option<Backtrace>> = Mutex::new(None);

thread_local! {
    static MAY_FREEZE: Cell<bool> = const { Cell::new(false) };
}

fn with_may_freeze<R>(may: bool, work: impl FnOnce() -> R) -> R {
    let before = MAY_FREEZE.replace(may);
    compiler_fence(SeqCst);
    let result = work();
    compiler_fence(SeqCst);
    MAY_FREEZE.set(before);
    result
}

/// Marks the call that the victim is to be frozen in.
pub fn exposed<R>(call: impl FnOnce() -> R) -> R {
    with_may_freeze(true, call)
}

/// The allocator has locks, as the promise allows, so nobody is frozen inside it.
struct Sheltered;

#[global_allocator]
static ALLOCATOR: Sheltered = Sheltered;

// SAFETY: every call is passed on to the system allocator.
unsafe impl GlobalAlloc for Sheltered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        with_may_freeze(false, || unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        with_may_freeze(false, || unsafe { System.dealloc(address, layout) });
    }
}

extern "C" fn on_signal(_: libc::c_int) {
    if MAY_FREEZE.get() {
        if WANTS_STACK.load(SeqCst) {
            *FROZEN_AT.lock().unwrap() = Some(Backtrace::force_capture());
        }
        STATE.store(FROZEN, SeqCst);
        while STATE.load(SeqCst) == FROZEN {
            thread::sleep(Duration::from_micros(100));
        }
    }
    STATE.store(RUNNING, SeqCst);
}

/// A thread that does the same round again and again.
pub struct Victim {
    thread: Option<JoinHandle<()>>,
    stop: Arc<AtomicBool>,
    _turn: MutexGuard<'static, ()>,
}

impl Victim {
    pub fn start(mut round: impl FnMut() + Send + 'static) -> Self {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: all zeros is a valid `sigaction`. The handler acts only inside an exposed call,
        // where its thread holds no lock of the allocator, of the unwinder or of this file.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_RESTART;
            assert_eq!(libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut()), 0);
        }
        let (stop, warm) = <(Arc<AtomicBool>, Arc<AtomicBool>)>::default();
        let (stopped, warmed) = (Arc::clone(&stop), Arc::clone(&warm));
        let thread = Some(thread::spawn(move || {
            while !stopped.load(SeqCst) {
                round();
                warmed.store(true, SeqCst);
            }
        }));
        // A thread's first call may block.
        eventually("the victim has done a round", || warm.load(SeqCst));
        Self {
            thread,
            stop,
            _turn,
        }
    }

    /// Freezes it wherever a signal next finds it inside an exposed call.
    pub fn freeze(&self) {
        let thread = self.thread.as_ref().unwrap();
        eventually("the victim is frozen", || {
            assert!(!thread.is_finished(), "the victim panicked");
            if STATE
                .compare_exchange(RUNNING, SIGNALLED, SeqCst, SeqCst)
                .is_ok()
            {
                // SAFETY: the thread has not been joined, so its id is valid.
                let sent = unsafe { libc::pthread_kill(thread.as_pthread_t() as _, libc::SIGUSR1) };
                assert_eq!(sent, 0);
            }
            STATE.load(SeqCst) == FROZEN
        });
    }

    /// Freezes it at a point where no function on its stack has any of `names` in its path.
    /// Returns that stack.
    #[cfg(target_env = "gnu")]
    pub fn freeze_outside(&self, names: &[&str]) -> String {
        WANTS_STACK.store(true, SeqCst);
        let mut stack = String::new();
        eventually("a whole stack shows none of those functions", || {
            self.freeze();
            stack = FROZEN_AT.lock().unwrap().take().unwrap().to_string();
            // The signal may land in code that has no unwind information, which hides its callers.
            let is_whole = stack.contains("frozen::calls::");
            let is_outside = is_whole && !names.iter().any(|name| stack.contains(name));
            if !is_outside {
                self.thaw();
            }
            is_outside
        });
        WANTS_STACK.store(false, SeqCst);
        stack
    }

    pub fn thaw(&self) {
        let _ = STATE.compare_exchange(FROZEN, THAWING, SeqCst, SeqCst);
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        let thread = self.thread.take().unwrap();
        while !thread.is_finished() {
            self.thaw();
            thread::yield_now();
        }
        STATE.store(RUNNING, SeqCst);
        assert!(
            thread.join().is_ok() || thread::panicking(),
            "the victim panicked"
        );
    }
}
