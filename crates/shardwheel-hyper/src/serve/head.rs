//! The limit on an HTTP/1 request's head.
//!
//! hyper starts its header timeout at the end of the response before, so that limit would also
//! close a connection that is merely idle. But only hyper knows when it is waiting for a head. So it
//! is given a timer whose sleeps ignore their deadline, and count the limit from the next read.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt;
use shardwheel::TimeoutSleep;

use crate::timer::with_default_timer;

/// One connection's timer for heads.
#[derive(Clone)]
pub(super) struct HeadTimer {
    limit: Duration,
    /// How often the connection has been read. It is atomic only because hyper's timers must be `Sync`.
    reads: Arc<AtomicU64>,
}

impl HeadTimer {
    pub(super) fn new(limit: Duration) -> Self {
        let reads = Arc::default();
        Self { limit, reads }
    }

    pub(super) fn count_read(&self) {
        self.reads.fetch_add(1, Relaxed);
    }
}

impl rt::Timer for HeadTimer {
    fn sleep(&self, _: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(HeadSleep {
            timer: self.clone(),
            reads_before: self.reads.load(Relaxed),
            sleep: None,
        })
    }

    fn sleep_until(&self, _: Instant) -> Pin<Box<dyn rt::Sleep>> {
        self.sleep(self.limit)
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, _: Instant) {
        match sleep.as_mut().downcast_mut_pin::<HeadSleep>() {
            Some(mut ours) => (ours.reads_before, ours.sleep) = (self.reads.load(Relaxed), None),
            None => *sleep = self.sleep(self.limit),
        }
    }
}

/// hyper polls this whenever it has read all that there is, and has no whole head.
struct HeadSleep {
    timer: HeadTimer,
    reads_before: u64,
    sleep: Option<TimeoutSleep>,
}

impl Future for HeadSleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // Between requests, nothing is timed until more bytes come. The first head has no such wait.
        if self.reads_before > 0 && self.reads_before == self.timer.reads.load(Relaxed) {
            return Poll::Pending;
        }
        let limit = self.timer.limit;
        let start = || with_default_timer(|timer| TimeoutSleep::after(timer, limit));
        Pin::new(self.sleep.get_or_insert_with(start)).poll(cx)
    }
}

impl rt::Sleep for HeadSleep {}
