//! An allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use crate::support::eventually;

static LIVE: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
    static IS_HARNESS: Cell<bool> = const { Cell::new(false) };
}

/// Leaves out the process's first thread, which is the test harness's. It allocates after starting
/// a test, and when it gets to do so is chance.
fn count(bytes: isize) {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.load(Relaxed) && !STARTED.swap(true, Relaxed) {
        IS_HARNESS.set(true);
    }
    if !IS_HARNESS.get() {
        PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let address = unsafe { System.alloc(layout) };
        if !address.is_null() {
            count(layout.size() as isize);
            CALLS.set(CALLS.get() + 1);
        }
        address
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) };
    }
}

/// How many times this thread allocates in `work`.
pub fn allocations(work: impl FnOnce()) -> u64 {
    let before = CALLS.get();
    work();
    CALLS.get() - before
}

/// The size of the heap at one moment, to measure from.
pub struct Baseline(isize);

impl Baseline {
    pub fn now() -> Self {
        assert!(!IS_HARNESS.get(), "this thread would not be counted");
        let live = LIVE.load(Relaxed);
        PEAK.store(live, Relaxed);
        Self(live)
    }

    pub fn growth(&self) -> usize {
        (LIVE.load(Relaxed) - self.0).max(0) as usize
    }

    pub fn peak(&self) -> usize {
        (PEAK.load(Relaxed) - self.0) as usize
    }

    /// Waits, with no call to any engine, until the heap has grown by at most `allowance`.
    #[track_caller]
    pub fn returns_to_within(&self, allowance: usize) {
        let what = format!("growth of {} is down to {allowance}", self.growth());
        eventually(&what, || self.growth() <= allowance + what.capacity());
    }
}
