//! tokio-util's `DelayQueue`, owned by one task and so behind no lock.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio_util::time::DelayQueue;
use tokio_util::time::delay_queue::Key;

use super::{Probe, Slot, Timers};

#[derive(Debug, Default)]
pub struct Queue {
    queue: DelayQueue<Option<&'static Probe>>,
    /// Taking out an expired entry frees its key for reuse. Only a probe's owner knows not to use
    /// that key again, so other timers are never taken out.
    has_probes: bool,
}

impl Timers for Queue {
    type Handle = Key;

    #[inline]
    fn arm(&mut self, mut slot: Slot<'_, Key>, delay: Duration) {
        *slot = Some(self.queue.insert(None, delay));
    }

    #[inline]
    fn arm_probe(&mut self, mut slot: Slot<'_, Key>, at: Instant, probe: &'static Probe) {
        self.has_probes = true;
        *slot = Some(self.queue.insert_at(Some(probe), at.into()));
    }

    #[inline]
    fn cancel(&mut self, mut slot: Slot<'_, Key>) {
        self.queue.remove(&slot.take().expect("the slot is armed"));
    }

    #[inline]
    fn reset(&mut self, slot: Slot<'_, Key>, delay: Duration) {
        self.queue.reset(&slot.expect("the slot is armed"), delay);
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        while self.has_probes
            && let Poll::Ready(Some(expired)) = self.queue.poll_expired(cx)
        {
            expired.into_inner().expect("only probes are armed").run();
        }
    }
}
