//! Slowing a flood of tasks that come due faster than the engine can run them.
//!
//! With no `max_pending`, nothing else bounds such a flood's memory. Callers can schedule several
//! times faster than tasks can be run, and they crowd the worker off its core as well. A yield
//! gives the worker too little, so the caller sleeps. The pause is bounded, and waits for nobody.
//!
//! A port's own loop is never paused, since only it could end the backlog. Cancelled timers and
//! sleeps never need this, because their callers recycle the entries.

use std::cell::Cell;
use std::time::Duration;

use super::INBOX_BATCH;
use crate::clock::{Nanos, Tick};
use crate::raw::Shared;
use crate::sync::{Gauge, Relaxed};

const FAR_BEHIND: u64 = 16 * INBOX_BATCH as u64;
/// For each entry that the engine is behind: about the least that it costs there.
const NANOS_EACH: u64 = 15;
/// A queue also grows when its consumer is stuck, and then no pause helps.
const LONGEST_FOR_QUEUES: Duration = Duration::from_millis(4);
/// A worker with much in hand is running, but may be getting only a sliver of a busy core.
const LONGEST: Duration = Duration::from_millis(40);
/// A task due later than this can wait in the inbox for as long as a worker may be starved.
const SOON: Nanos = Nanos(100_000_000);

/// How far behind a shard's driver is.
#[derive(Default)]
pub(in crate::raw) struct Backlog {
    /// Entries that it has taken from the inbox, and not yet filed.
    pub(super) in_hand: Gauge,
    /// One while it has more timers due than one pass can expire.
    pub(super) is_behind: Gauge,
}

// It is no part of any protocol, so loom need not see it.
std::thread_local!(static THREAD_OF: Cell<u64> = const { Cell::new(0) });

impl Shared {
    /// Marks this thread as one of the engine's. It would have to end a backlog, and so is never
    /// paused.
    pub(crate) fn adopt_thread(&self) {
        THREAD_OF.set(self.number);
    }
}

/// The pause for an engine that has this many entries in queues, and in its worker's hands.
fn pause(queued: u64, in_hand: u64) -> Option<Duration> {
    let cost = |entries| Duration::from_nanos(entries * NANOS_EACH);
    (queued + in_hand >= FAR_BEHIND)
        .then(|| LONGEST.min(cost(queued).min(LONGEST_FOR_QUEUES) + cost(in_hand)))
}

impl Shared {
    /// Pauses a caller that is about to schedule a task for `tick`, if `shard` cannot keep up.
    #[cold]
    pub(in crate::raw) fn apply_backpressure(&self, shard: usize, tick: Tick) {
        if self.limit.is_some() || self.clock.is_manual() || THREAD_OF.get() != 0 {
            return;
        }
        let (mut queued, mut in_hand) = match self.port() {
            None => (self.pool_backlog(shard), 0),
            Some(port) if port.is_own_loop() => return,
            Some(port) => (port.backlog(), 0),
        };
        let shard = &self.shards[shard];
        // Unfiled timers are a backlog only if they are coming due. Otherwise they are just live.
        let is_soon = self.clock.ticks.start(tick) < self.clock.now() + SOON;
        if is_soon || shard.backlog.is_behind.load(Relaxed) != 0 {
            queued += u64::from(shard.inbox.len());
            in_hand = shard.backlog.in_hand.load(Relaxed);
        }
        if let Some(pause) = pause(queued, in_hand) {
            std::thread::sleep(pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starved_worker_gets_longer_pauses_than_a_stuck_one() {
        let micros = |queued, in_hand| pause(queued, in_hand).map(|it| it.as_micros());
        assert_eq!(micros(30_000, 2_767), None);
        assert_eq!(micros(30_000, 10_000), Some(600));
        assert_eq!(micros(10_000_000, 0), Some(4_000));
        assert_eq!(micros(10_000_000, 1_000_000), Some(19_000));
        assert_eq!(micros(0, 10_000_000), Some(40_000));
    }
}
