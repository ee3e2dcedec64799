//! Every Rust subject behind one trait, dispatched at compile time.

mod closures;
#[cfg(feature = "peers")]
mod delay_queue;
#[cfg(feature = "peers")]
mod peers;
mod probe;
mod ring;
mod sleeps;
mod slots;

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

pub use closures::Closures;
#[cfg(feature = "peers")]
pub use delay_queue::Queue;
#[cfg(feature = "peers")]
pub use peers::{AsyncIo, Tokio, pingora};
pub use probe::{Probe, Stage};
pub use ring::{BATCH, Pattern, Ring, TIMEOUT, random_delay};
pub use sleeps::{Sleeper, Sleeps};
pub use slots::{Slot, Slots};

/// One task's access to a subject.
pub trait Timers: Send + 'static {
    /// What a caller keeps for each timer.
    type Handle: Send + 'static;

    /// Arms a timer that does nothing, in an empty slot.
    fn arm(&mut self, slot: Slot<'_, Self::Handle>, delay: Duration);

    /// Arms a timer that fires `probe`, in an empty slot.
    fn arm_probe(&mut self, slot: Slot<'_, Self::Handle>, deadline: Instant, probe: &'static Probe);

    /// Cancels the timer and empties its slot.
    fn cancel(&mut self, slot: Slot<'_, Self::Handle>);

    fn reset(&mut self, slot: Slot<'_, Self::Handle>, delay: Duration);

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
