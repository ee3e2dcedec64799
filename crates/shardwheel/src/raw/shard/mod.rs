//! The part of a shard that any thread may touch. Its wheel is private to its worker.

pub(super) mod driver;
mod inbox;
mod pace;
mod post;
mod wakeup;

use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::ShardCache;
pub(crate) use inbox::{Chain, Inbox};
pub(crate) use wakeup::{Promise, Wakeup};

use crate::clock::NEVER;
use crate::raw::Slab;
use crate::sync::{Acquire, AtomicBool, Gauge, Relaxed, Release};

/// The worker is woken once this many entries wait, while they are still in its core's cache.
pub(crate) const PILE: u32 = 2048;

pub(crate) struct Shard<O> {
    pub(crate) inbox: CachePadded<Inbox>,
    pub(crate) wakeup: CachePadded<Wakeup>,
    pub(crate) slab: CachePadded<Slab<O>>,
    pub(crate) depot: CachePadded<ShardCache>,
    pub(crate) gauges: CachePadded<Gauges>,
    has_slack: AtomicBool,
}

/// What the worker publishes.
#[derive(Default)]
pub(crate) struct Gauges {
    /// The core that it is pinned to, plus one.
    pub(crate) core: Gauge,
    pub(crate) wakeups: Gauge,
    pub(crate) linked: Gauge,
    /// Entries that it has taken from the inbox, and not yet filed or freed.
    pub(crate) in_hand: Gauge,
}

impl<O> Default for Shard<O> {
    fn default() -> Self {
        Self {
            inbox: CachePadded::default(),
            wakeup: CachePadded::default(),
            slab: CachePadded::default(),
            depot: CachePadded::default(),
            gauges: CachePadded::default(),
            has_slack: AtomicBool::new(false),
        }
    }
}

impl<O> Shard<O> {
    /// Alerts the worker to a push that left `len` entries waiting, and that is due on `tick`.
    #[inline]
    pub(crate) fn pushed(&self, len: u32, tick: u64) {
        self.wakeup.alert(if len >= PILE { 0 } else { tick });
    }

    /// How long a caller that wants more entries should give way to the worker first.
    pub(crate) fn pause(&self) -> Option<Duration> {
        pace::pause(self.inbox.len().into(), self.gauges.in_hand.load(Relaxed))
    }

    /// Tells the worker that a page has become empty, or that the depot no longer is.
    #[cold]
    pub(crate) fn report_slack(&self) {
        // Releases the page's record or the depot to `take_slack_report`.
        self.has_slack.swap(true, Release);
        self.wakeup.alert(NEVER);
    }

    /// Whether there has been a report since the last call.
    pub(crate) fn take_slack_report(&self) -> bool {
        self.has_slack.load(Relaxed) && self.has_slack.swap(false, Acquire)
    }
}
