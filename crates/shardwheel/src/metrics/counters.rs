//! Counting tasks without a shared counter: each thread writes its own tally, and readers add up.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::Directory;
use crate::sync::{Acquire, AtomicBool, AtomicU64, Relaxed, Release};

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Scheduled,
    Cancelled,
    /// A one-shot started.
    Started,
    /// A run of a repeat started.
    Repeated,
    /// A repeat came to its own end.
    Completed,
    Rejected,
    Panicked,
}

const EVENTS: usize = Event::Panicked as usize + 1;

#[derive(Default)]
struct Counts {
    events: [AtomicU64; EVENTS],
    claimed: AtomicBool,
}

/// The right to write one set of counts. A later thread carries on from where this one stops.
pub(crate) struct ThreadCounters {
    counts: Arc<CachePadded<Counts>>,
    /// A small number that no other live tally of the ledger has.
    pub(crate) number: usize,
}

impl ThreadCounters {
    #[inline]
    pub(crate) fn add(&self, event: Event) {
        let count = &self.counts.events[event as usize];
        // Pairs with `Counters::total`, for the sake of `Counters::pending`.
        count.store(count.load(Relaxed) + 1, Release);
    }
}

impl Drop for ThreadCounters {
    fn drop(&mut self) {
        // Releases the counts to the next `claim`.
        self.counts.claimed.store(false, Release);
    }
}

#[derive(Default)]
pub(crate) struct Counters(Directory<Arc<CachePadded<Counts>>>);

impl Counters {
    pub(crate) fn claim(&self) -> ThreadCounters {
        let mut number = 0;
        loop {
            let counts = self.0.ensure(number);
            if !counts.claimed.load(Relaxed) && !counts.claimed.swap(true, Acquire) {
                let counts = Arc::clone(counts);
                return ThreadCounters { counts, number };
            }
            number += 1;
        }
    }

    pub(crate) fn total(&self, event: Event) -> u64 {
        self.0
            .iter()
            .map(|counts| counts.events[event as usize].load(Acquire))
            .sum()
    }

    /// Reads the beginnings before the endings, so a race can only make the result too low, and
    /// it never exceeds `max_pending`.
    pub(crate) fn pending(&self) -> u64 {
        let scheduled = self.total(Event::Scheduled);
        let endings = [Event::Cancelled, Event::Started, Event::Completed];
        scheduled.saturating_sub(endings.map(|event| self.total(event)).iter().sum())
    }
}
