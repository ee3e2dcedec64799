//! An allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::eventually;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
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
            PEAK.fetch_max(
                LIVE.fetch_add(layout.size(), Relaxed) + layout.size(),
                Relaxed,
            );
            CALLS.set(CALLS.get() + 1);
        }
        address
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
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
pub struct Baseline(usize);

impl Baseline {
    pub fn now() -> Self {
        let live = LIVE.load(Relaxed);
        PEAK.store(live, Relaxed);
        Self(live)
    }

    pub fn growth(&self) -> usize {
        LIVE.load(Relaxed).saturating_sub(self.0)
    }

    pub fn peak(&self) -> usize {
        PEAK.load(Relaxed) - self.0
    }

    /// Waits, with no call to any engine, until the heap has grown by at most `allowance`.
    #[track_caller]
    pub fn returns_to_within(&self, allowance: usize) {
        let what = format!("growth of {} is down to {allowance}", self.growth());
        eventually(&what, || self.growth() <= allowance + what.capacity());
    }
}
