//! Every Rust subject behind the traits that the workloads call, dispatched at compile time.

mod closures;
mod collections;
mod delay_queue;
mod maps;
mod no_timer;
mod on_tokio;
mod peers;
mod probe;
mod sleeps;
mod slots;
mod timeouts;

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

pub use closures::{Closures, Ids, Repeats, schedule};
pub use collections::{Collection, CoreQueue, NexusWheel, OurWheel};
pub use delay_queue::Queue;
pub use maps::{Lifetimes, LockedQueue, Map, MapKey, Moka, Session};
pub use no_timer::NoTimer;
pub use on_tokio::{ShardwheelTokio, Tokio};
pub use peers::{AsyncIo, pingora};
pub use probe::{PlanClock, Probe};
pub use sleeps::{IdleTimeouts, Sleeper, Sleeps};
pub use slots::{Slot, Slots};
pub use timeouts::Timeouts;

/// One task's access to a subject.
pub trait Timers: Send + 'static {
    /// What a caller keeps for each timer.
    type Handle: Send + 'static;

    /// Arms a timer that does nothing, in an empty slot.
    fn arm(&mut self, slot: Slot<'_, Self::Handle>, delay: Duration);

    /// Arms a timer that fires `probe`, in an empty slot.
    fn arm_probe(&mut self, _slot: Slot<'_, Self::Handle>, _at: Instant, _probe: &'static Probe) {
        unreachable!("no workload that fires timers suits this subject")
    }

    /// Cancels the timer and empties its slot.
    fn cancel(&mut self, slot: Slot<'_, Self::Handle>);

    fn reset(&mut self, mut slot: Slot<'_, Self::Handle>, delay: Duration) {
        self.cancel(slot.as_mut());
        self.arm(slot, delay);
    }

    /// Postpones an armed timer. A future keeps its waker, and is not polled again.
    #[inline]
    fn touch(&mut self, slot: Slot<'_, Self::Handle>, delay: Duration) {
        self.reset(slot, delay);
    }

    /// Fires what is due, for a subject that needs its owner to do that.
    fn drive(&mut self, _cx: &mut Context<'_>) {}
}

/// The waker of the calling task.
pub async fn own_waker() -> Waker {
    poll_fn(|cx| Poll::Ready(cx.waker().clone())).await
}

/// Awaits `future` while driving `timers`.
pub async fn driving<F: Future>(timers: &mut impl Timers, future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    poll_fn(|cx| {
        timers.drive(cx);
        future.as_mut().poll(cx)
    })
    .await
}

/// Lets the runtime do its timer work, as it could between a real task's polls.
pub async fn breathe(timers: &mut impl Timers) {
    driving(timers, tokio::task::yield_now()).await;
}
