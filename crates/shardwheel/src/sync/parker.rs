//! Putting one thread to sleep, so that any number of others can wake it without a lock.
//!
//! A ringer marks the parker `RUNG` only *after* its system call. So a ringer frozen half-way
//! silences nobody, and yet a sleeper that is slow to get a core costs one system call in all.
//!
//! The parker orders no data. Its user publishes "I am asleep" after [`Parker::prepare_park`], with a release,
//! and a ringer rings only after acquiring that.

use std::time::Instant;

use crate::os::Futex;
use crate::sync::Relaxed;

const RINGING: u32 = 1;
const RUNG: u32 = 2;
/// The remaining bits count sleeps, so that a late mark cannot land on a later one.
const SLEEP: u32 = 4;

#[derive(Default)]
pub(crate) struct Parker(Futex);

/// Names one sleep.
#[derive(Clone, Copy)]
pub(crate) struct ParkToken(u32);

impl Parker {
    /// Begins a sleep, and forgets earlier rings. Only the sleeper calls this.
    pub(crate) fn prepare_park(&self) -> ParkToken {
        let next = |old: u32| (old & !(RINGING | RUNG)).wrapping_add(SLEEP);
        let (Ok(old) | Err(old)) = self
            .0
            .word
            .fetch_update(Relaxed, Relaxed, |old| Some(next(old)));
        ParkToken(next(old))
    }

    /// Sleeps until a ring since `ticket`, or `deadline`. It may also return for no reason.
    pub(crate) fn park(&self, ticket: ParkToken, deadline: Option<Instant>) {
        self.0.wait(ticket.0, deadline);
    }

    /// Whether a sleep on `ticket` would end at once.
    #[cfg(shardwheel_loom)]
    pub(crate) fn is_unparked(&self, ticket: ParkToken) -> bool {
        self.0.word.load(Relaxed) != ticket.0
    }

    pub(crate) fn unpark(&self) {
        let word = &self.0.word;
        if word.load(Relaxed) & RUNG == 0 {
            let ringing = word.fetch_or(RINGING, Relaxed) | RINGING;
            self.0.wake();
            let _ = word.compare_exchange(ringing, ringing | RUNG, Relaxed, Relaxed);
        }
    }
}
