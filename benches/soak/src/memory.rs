//! Watching that memory stays flat, by the allocator's count and by the system's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use crate::ledger::wait_until;

const MIB: isize = 1 << 20;
/// What an engine with no timers may hold: its wheels, and pages in its threads' caches.
const IDLE_HEAP: isize = 16 * MIB;
/// What may be left once every engine and thread has gone.
const FINAL_HEAP: isize = 4096;
/// The system allocator also keeps freed memory, in an arena for each of many threads.
const IDLE_RSS: isize = 256 * MIB;

#[repr(align(128))]
struct Stripe(AtomicIsize);

/// Live bytes, spread by address so that counting seldom makes threads share a line.
static STRIPES: [Stripe; 61] = [const { Stripe(AtomicIsize::new(0)) }; 61];

fn count(address: *mut u8, bytes: isize) {
    let stripe = &STRIPES[(address.addr() >> 20) % STRIPES.len()];
    stripe.0.fetch_add(bytes, Relaxed);
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let address = unsafe { System.alloc(layout) };
        count(address, layout.size() as isize);
        address
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        count(address, -(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) };
    }
}

fn heap() -> isize {
    STRIPES.iter().map(|stripe| stripe.0.load(Relaxed)).sum()
}

/// Resident bytes, or zero where the system does not say.
fn rss() -> isize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mut words = status.split_whitespace().skip_while(|&it| it != "VmRSS:");
    words
        .nth(1)
        .and_then(|kib| kib.parse::<isize>().ok())
        .unwrap_or(0)
        << 10
}

pub struct Watch {
    heap_at_start: isize,
    check_rss: bool,
}

impl Watch {
    pub fn new(check_rss: bool) -> Self {
        Self {
            heap_at_start: heap(),
            check_rss,
        }
    }

    fn growth(&self) -> isize {
        heap() - self.heap_at_start
    }

    /// Between rounds, when no timer is live.
    pub fn check_flat(&self) {
        let is_flat = || self.growth() <= IDLE_HEAP && !(self.check_rss && rss() > IDLE_RSS);
        wait_until(is_flat, || format!("memory is not flat: {self}"));
    }

    pub fn check_all_returned(&self) {
        let describe = || format!("{} bytes outlived the engines", self.growth());
        wait_until(|| self.growth() <= FINAL_HEAP, describe);
    }
}

impl fmt::Display for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [heap, rss] = [self.growth(), rss()].map(|bytes| bytes as f64 / MIB as f64);
        write!(f, "heap {heap:>5.1} MiB  RSS {rss:>5.1} MiB")
    }
}
