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

/// A backlog of fewer entries than this causes no pause.
const FAR_BEHIND: u64 = 16 * INBOX_BATCH as u64;
/// The pause for each entry of the backlog: about the least time that the engine needs for one.
const NANOS_PER_ENTRY: u64 = 15;
/// The limit on the pause for entries in queues. It is short, because a queue also grows when its
/// consumer is stuck, and then no pause helps.
const MAX_PAUSE_FOR_QUEUES: Duration = Duration::from_millis(4);
/// The limit on the whole pause. A worker with many unfiled entries has taken its inbox, and so is
/// not stuck. It may be getting little of a busy core, and then a long pause does help.
const MAX_PAUSE: Duration = Duration::from_millis(40);
/// A task due later than this can wait in the inbox for as long as a worker may be starved.
const SOON: Nanos = Nanos(100_000_000);

/// How far behind a shard's driver is.
#[derive(Default)]
pub(in crate::raw) struct Backlog {
    /// Entries that the driver has taken from the inbox, and not yet filed.
    pub(super) unfiled: Gauge,
    /// 1 while more timers are due than one pass can expire, and otherwise 0.
    pub(super) is_behind: Gauge,
}

// The number of the engine that this thread belongs to, or zero. It is no part of any protocol, so
// loom need not see it.
std::thread_local!(static ENGINE_OF_THREAD: Cell<u64> = const { Cell::new(0) });

impl Shared {
    /// Marks this thread as one of the engine's. Such threads clear the backlog, so they are never
    /// paused.
    pub(crate) fn mark_engine_thread(&self) {
        ENGINE_OF_THREAD.set(self.number);
    }
}

/// The pause for a backlog of `queued` entries in queues, and `unfiled` ones that the driver has
/// taken.
fn pause(queued: u64, unfiled: u64) -> Option<Duration> {
    if queued + unfiled < FAR_BEHIND {
        return None;
    }
    let cost = |entries| Duration::from_nanos(entries * NANOS_PER_ENTRY);
    let for_queues = cost(queued).min(MAX_PAUSE_FOR_QUEUES);
    Some(MAX_PAUSE.min(for_queues + cost(unfiled)))
}

impl Shared {
    /// Pauses a caller that is about to schedule a task for `tick`, if `shard` cannot keep up.
    #[cold]
    pub(in crate::raw) fn apply_backpressure(&self, shard: usize, tick: Tick) {
        if self.limit.is_some() || self.clock.is_manual() || ENGINE_OF_THREAD.get() != 0 {
            return;
        }
        let mut queued = match self.port() {
            None => self.pool_backlog(shard),
            Some(port) if port.is_own_loop() => return,
            Some(port) => port.backlog(),
        };
        let mut unfiled = 0;
        let shard = &self.shards[shard];
        // Timers that wait to be filed are a backlog only if they will soon be due. Far-off timers
        // would take the same memory in the wheel, so a pause would gain nothing.
        let is_soon = self.clock.ticks.start(tick) < self.clock.now() + SOON;
        if is_soon || shard.backlog.is_behind.load(Relaxed) != 0 {
            queued += u64::from(shard.inbox.len());
            unfiled = shard.backlog.unfiled.load(Relaxed);
        }
        if let Some(pause) = pause(queued, unfiled) {
            std::thread::sleep(pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starved_worker_gets_longer_pauses_than_a_stuck_one() {
        let micros = |queued, unfiled| pause(queued, unfiled).map(|pause| pause.as_micros());
        assert_eq!(micros(30_000, 2_767), None);
        assert_eq!(micros(30_000, 10_000), Some(600));
        assert_eq!(micros(10_000_000, 0), Some(4_000));
        assert_eq!(micros(10_000_000, 1_000_000), Some(19_000));
        assert_eq!(micros(0, 10_000_000), Some(40_000));
    }
}
