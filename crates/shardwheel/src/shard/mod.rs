//! The part of a shard that any thread may touch. Its wheel is private to its worker.

mod alarm;
mod bell;
mod inbox;

use crossbeam_utils::CachePadded;

pub(crate) use alarm::{Alarm, Promise};
pub(crate) use bell::{Bell, Ticket};
pub(crate) use inbox::{Chain, Inbox};

use crate::clock::NEVER;
use crate::slab::Slab;
use crate::sync::{Acquire, AtomicBool, Gauge, Relaxed, Release};

/// The worker is woken once this many entries wait, while they are still in its core's cache.
pub(crate) const PILE: u32 = 2048;

pub(crate) struct Shard<O> {
    pub(crate) inbox: CachePadded<Inbox>,
    pub(crate) alarm: CachePadded<Alarm>,
    pub(crate) slab: CachePadded<Slab<O>>,
    pub(crate) gauges: CachePadded<Gauges>,
    has_empty_page: AtomicBool,
}

/// What the worker publishes for `stats`.
#[derive(Default)]
pub(crate) struct Gauges {
    /// The core that it is pinned to, plus one.
    pub(crate) core: Gauge,
    pub(crate) wakeups: Gauge,
    pub(crate) linked: Gauge,
}

impl<O> Default for Shard<O> {
    fn default() -> Self {
        Self {
            inbox: CachePadded::default(),
            alarm: CachePadded::default(),
            slab: CachePadded::default(),
            gauges: CachePadded::default(),
            has_empty_page: AtomicBool::new(false),
        }
    }
}

impl<O> Shard<O> {
    /// Alerts the worker to a push that left `len` entries waiting, and that is due on `tick`.
    #[inline]
    pub(crate) fn pushed(&self, len: u32, tick: u64) {
        self.alarm.alert(if len >= PILE { 0 } else { tick });
    }

    /// Tells the worker that a page has become empty.
    #[cold]
    pub(crate) fn page_emptied(&self) {
        // Releases the page's record to `take_empty_page_news`.
        self.has_empty_page.swap(true, Release);
        self.alarm.alert(NEVER);
    }

    /// Whether a page has become empty since the last call.
    pub(crate) fn take_empty_page_news(&self) -> bool {
        self.has_empty_page.load(Relaxed) && self.has_empty_page.swap(false, Acquire)
    }
}
