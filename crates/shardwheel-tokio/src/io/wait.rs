//! The limit on one read, or on one write.
//!
//! A stream sees only polls, so it is not told when an operation is dropped. The next operation
//! looks like the same one, and would fail at once if the limit had passed in between.
//!
//! But an operation that is still waiting is polled soon after the timer has woken its task. So the
//! timer's waker notes the time, and a wake that went unanswered shows that the operation was
//! dropped. The lateness of the poll alone would not show that, since a stall makes a poll late too.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use shardwheel::{IdleTimeout, Timer};

/// A task may wait in the run queue, so a wake counts as unanswered only after this part of the
/// limit, and after [`MIN_TIME_TO_ANSWER`].
const PARTS_OF_LIMIT: u32 = 16;
const MIN_TIME_TO_ANSWER: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct WaitLimit {
    timeout: IdleTimeout,
    stamp: Arc<WakeStamp>,
    /// `stamp`, as the waker that `timeout` is polled with.
    waker: Waker,
}

impl WaitLimit {
    pub(super) fn new(timer: &Timer, limit: Duration) -> Self {
        let stamp = Arc::new(WakeStamp {
            task: AtomicWaker::new(),
            timer: timer.clone(),
            origin: timer.now(),
            woken_at: AtomicU64::new(NOT_WOKEN),
        });
        Self {
            timeout: timer.idle_timeout(limit),
            waker: Waker::from(Arc::clone(&stamp)),
            stamp,
        }
    }

    pub(super) fn limit(&self) -> Duration {
        self.timeout.limit()
    }

    /// Changes the limit, and counts it from now.
    pub(super) fn set_limit(&mut self, limit: Duration) {
        self.restart();
        self.timeout.set_limit(limit);
    }

    /// Counts the limit from now.
    pub(super) fn restart(&mut self) {
        self.stamp.clear();
        self.timeout.touch();
    }

    pub(super) fn disarm(&mut self) {
        self.timeout = self.stamp.timer.idle_timeout(self.limit());
    }

    pub(super) fn has_passed(&self) -> bool {
        self.timeout.deadline() < self.stamp.timer.now()
    }

    /// Whether the timer woke the task some time ago, and no poll has followed.
    pub(super) fn has_unanswered_wake(&self) -> bool {
        let time_to_answer = MIN_TIME_TO_ANSWER.max(self.limit() / PARTS_OF_LIMIT);
        self.stamp.age().is_some_and(|age| age > time_to_answer)
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stamp.clear();
        self.stamp.task.register(cx.waker());
        Pin::new(&mut self.timeout).poll(&mut Context::from_waker(&self.waker))
    }
}

const NOT_WOKEN: u64 = u64::MAX;

// A panic leaves neither the waker nor the time half-changed.
impl std::panic::RefUnwindSafe for WakeStamp {}

/// Wakes a task, and notes when.
#[derive(Debug)]
struct WakeStamp {
    task: AtomicWaker,
    /// Gives the runtime's time on any thread, even if the clock is paused.
    timer: Timer,
    origin: Instant,
    /// Nanoseconds from `origin`, or [`NOT_WOKEN`]. The wake that follows the store orders it.
    woken_at: AtomicU64,
}

impl WakeStamp {
    fn now(&self) -> Duration {
        self.timer.now().saturating_duration_since(self.origin)
    }

    /// How long ago the task was woken, if it was.
    fn age(&self) -> Option<Duration> {
        match self.woken_at.load(Relaxed) {
            NOT_WOKEN => None,
            woken_at => Some(self.now().saturating_sub(Duration::from_nanos(woken_at))),
        }
    }

    fn clear(&self) {
        self.woken_at.store(NOT_WOKEN, Relaxed);
    }
}

impl Wake for WakeStamp {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken_at.store(self.now().as_nanos() as u64, Relaxed);
        self.task.wake();
    }
}
