//! Counting timers without a shared counter: each thread writes its own, and readers add them up.
//!
//! A thread claims one [`Counts`], and gives it up when it exits. The values stay, and the next
//! thread to claim it adds to them. Giving up is a release and claiming an acquire, so the new
//! writer sees the old one's last values, and each has one writer at a time.
//!
//! **The race that matters** is a reading of `pending` against tasks that begin and end. Under
//! `max_pending`, a task is scheduled with a freed permit only after the task that last had it has
//! been counted as ended. Counts are released when written and acquired when read, and the reader
//! takes beginnings before endings. So a reader that sees the new beginning also sees that ending,
//! and never reports more than the limit.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::{Acquire, AtomicBool, AtomicU64, Directory, Relaxed, Release};

/// Something that is counted. The first eight are the frequent ones, and share a cache line.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    /// A task was accepted.
    Scheduled,
    /// A task was cancelled, or ended by shutdown.
    Cancelled,
    /// A task that runs once has started.
    Started,
    /// A run of a repeat started.
    Repeated,
    /// A repeat ended by itself, without being cancelled.
    Completed,
    /// A sleep began to wait.
    SleepArmed,
    /// A sleep stopped waiting before it completed.
    SleepCancelled,
    /// A sleep that had waited completed.
    SleepFired,
    /// A due task joined the queue of an async runtime's port.
    Queued,
    /// A task left that queue.
    Dequeued,
    /// A task was refused.
    Rejected,
    /// A panic in user code was caught.
    Panicked,
}

const EVENTS: usize = Event::Panicked as usize + 1;

#[derive(Default)]
#[repr(C)]
struct Counts {
    events: [AtomicU64; EVENTS],
    /// Whether a thread has the right to write these counts.
    claimed: AtomicBool,
}

/// The right to write one [`Counts`]. A later thread carries on from where this one stops.
pub(crate) struct ThreadCounters {
    counts: Arc<CachePadded<Counts>>,
    /// A small number that no other thread has at present.
    pub(crate) number: usize,
}

impl ThreadCounters {
    #[inline]
    pub(crate) fn add(&self, event: Event, times: u64) {
        // There is one writer, so this needs no atomic addition.
        let count = &self.counts.events[event as usize];
        // Pairs with `Counters::total`, so that `Counters::pending` never exceeds the limit.
        count.store(count.load(Relaxed) + times, Release);
    }
}

impl Drop for ThreadCounters {
    fn drop(&mut self) {
        // Releases the counts to the next `claim`.
        self.counts.claimed.store(false, Release);
    }
}

/// Every thread's counts for one engine.
#[derive(Default)]
pub(crate) struct Counters {
    by_thread: Directory<Arc<CachePadded<Counts>>>,
}

impl Counters {
    /// Claims the first [`Counts`] that no thread has, or a new one.
    pub(crate) fn claim(&self) -> ThreadCounters {
        let mut number = 0;
        loop {
            let counts = self.by_thread.ensure(number);
            if !counts.claimed.load(Relaxed) && !counts.claimed.swap(true, Acquire) {
                let counts = Arc::clone(counts);
                return ThreadCounters { counts, number };
            }
            number += 1;
        }
    }

    /// How often `event` has happened, on all threads.
    pub(crate) fn total(&self, event: Event) -> u64 {
        self.by_thread
            .iter()
            .map(|counts| counts.events[event as usize].load(Acquire))
            .sum()
    }

    /// How many tasks are pending. It never exceeds `max_pending`, even during other calls.
    pub(crate) fn pending(&self) -> u64 {
        let endings = [Event::Cancelled, Event::Started, Event::Completed];
        self.unended(Event::Scheduled, &endings)
    }

    pub(crate) fn sleeps_pending(&self) -> u64 {
        self.unended(
            Event::SleepArmed,
            &[Event::SleepCancelled, Event::SleepFired],
        )
    }

    /// How many due tasks wait in the queues of async runtimes' ports.
    pub(crate) fn queued(&self) -> u64 {
        self.unended(Event::Queued, &[Event::Dequeued])
    }

    /// Reads the beginnings before the endings, so that a race can only make the result too low.
    fn unended(&self, beginning: Event, endings: &[Event]) -> u64 {
        let begun = self.total(beginning);
        begun.saturating_sub(endings.iter().map(|&event| self.total(event)).sum())
    }
}
