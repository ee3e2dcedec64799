//! A spinning thread for each core. They live in the runner, so their CPU is not the subject's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

/// The threads stop when this is dropped.
pub struct Spinners(Arc<AtomicBool>);

impl Spinners {
    pub fn start() -> Spinners {
        let stop = Arc::new(AtomicBool::new(false));
        for _ in 0..crate::cores() {
            let stop = stop.clone();
            // No `spin_loop`: a hypervisor takes a run of pause instructions as a cue to yield.
            thread::spawn(move || while !stop.load(Relaxed) {});
        }
        Spinners(stop)
    }
}

impl Drop for Spinners {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
