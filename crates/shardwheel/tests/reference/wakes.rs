//! A waker that notes when it is woken, and a poll that survives shutdown.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use shardwheel::Timer;

struct Log(Timer, Mutex<Vec<Instant>>);

impl Wake for Log {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push(self.0.now());
    }
}

pub struct Wakes(Arc<Log>);

impl Wakes {
    pub fn new(timer: &Timer) -> Self {
        Self(Arc::new(Log(timer.clone(), Mutex::default())))
    }

    pub fn take(&self) -> Vec<Instant> {
        std::mem::take(&mut self.0.1.lock().unwrap())
    }

    pub fn waker(&self) -> Waker {
        Waker::from(Arc::clone(&self.0))
    }

    /// How many clones of the waker are out.
    pub fn clones(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// Polls with this waker. `None` if that panics, as it does after shutdown.
    pub fn poll<T>(&self, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Option<Poll<T>> {
        let waker = self.waker();
        catch_unwind(AssertUnwindSafe(|| poll(&mut Context::from_waker(&waker))))
            .map_err(|panic| assert!(panic.downcast::<String>().unwrap().contains("shutdown")))
            .ok()
    }
}
