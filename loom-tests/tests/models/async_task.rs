//! A stand-in for the async task that polls a sleep.

use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;
use loom::thread::{self, ThreadId};
use shardwheel::{ShutDown, Sleep};

/// An async task whose waker counts its wakes and its live clones.
pub struct AsyncTask {
    wakes: AtomicUsize,
    clones: AtomicUsize,
    /// A wake reads it and the last drop writes it, so loom checks that they are ordered.
    memory: UnsafeCell<()>,
    woken_by: Mutex<Vec<ThreadId>>,
}

// SAFETY: loom checks every use of the cell.
unsafe impl Sync for AsyncTask {}

fn task<'a>(data: *const ()) -> &'a AsyncTask {
    // SAFETY: each model keeps its tasks until their wakers are gone.
    unsafe { &*data.cast() }
}

pub static TABLE: RawWakerVTable = RawWakerVTable::new(
    |data| {
        task(data).clones.fetch_add(1, AcqRel);
        RawWaker::new(data, &TABLE)
    },
    |data| {
        task(data).wake();
        task(data).drop_clone();
    },
    |data| task(data).wake(),
    |data| task(data).drop_clone(),
);

impl AsyncTask {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            wakes: 0.into(),
            clones: 0.into(),
            memory: UnsafeCell::new(()),
            woken_by: Mutex::default(),
        })
    }

    fn wake(&self) {
        let thread = thread::current().id();
        self.woken_by.lock().unwrap().push(thread);
        self.memory.with(|_| self.wakes.fetch_add(1, SeqCst));
    }

    fn drop_clone(&self) {
        if self.clones.load(SeqCst) == 1 {
            self.memory.with_mut(|_| ());
        }
        self.clones.fetch_sub(1, AcqRel);
    }

    /// A clone of the task's waker, such as an executor keeps. While it lives, no clone that the
    /// engine drops is the last one.
    pub fn waker(&self) -> Waker {
        self.clones.fetch_add(1, AcqRel);
        // SAFETY: the table's functions are sound while `self` lives, and the clone is counted.
        unsafe { Waker::new(std::ptr::from_ref(self).cast(), &TABLE) }
    }

    pub fn was_woken_by_this_thread(&self) -> bool {
        let thread = thread::current().id();
        self.woken_by.lock().unwrap().contains(&thread)
    }

    pub fn poll(&self, sleep: &mut Sleep) -> Poll<Result<(), ShutDown>> {
        // SAFETY: the table's functions are sound while `self` lives. This waker is never
        // dropped, so it is not counted as a clone.
        let waker = unsafe { Waker::new(std::ptr::from_ref(self).cast(), &TABLE) };
        sleep.poll_elapsed(&mut Context::from_waker(&std::mem::ManuallyDrop::new(
            waker,
        )))
    }

    /// As an executor would, this acquires what was done before each wake that it counts.
    pub fn wakes(&self) -> usize {
        self.wakes.load(SeqCst)
    }

    pub fn clones(&self) -> usize {
        self.clones.load(SeqCst)
    }
}

impl Drop for AsyncTask {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.clones.load(SeqCst) == 0,
            "a waker leaked"
        );
    }
}
