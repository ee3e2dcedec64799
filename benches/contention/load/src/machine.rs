//! The simulated machine's calls, which its own source describes.

use std::alloc::{GlobalAlloc, Layout, System};

#[link(name = "shardwheel_machine")]
unsafe extern "C" {
    #[link_name = "model_run"]
    pub safe fn run(cores: usize, main: extern "C" fn()) -> !;
    #[link_name = "model_op"]
    pub safe fn op();
    #[link_name = "model_work"]
    pub safe fn work(nanos: u64);
    #[link_name = "model_wait"]
    pub safe fn wait(ops: u64, nanos: u64);
    #[link_name = "model_measure"]
    pub safe fn measure(ops: u64, nanos: u64) -> !;
    #[link_name = "model_heap_grew"]
    safe fn heap_grew(bytes: i64);
}

/// Has the machine count the heap's size, since a counter here would be the hottest line of all.
struct Reporting;

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

// SAFETY: each call is passed on unchanged.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        heap_grew(layout.size() as i64);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        heap_grew(-(layout.size() as i64));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}
