//! When a shard's worker will next look at its inbox, and how to make that sooner.
//!
//! The word holds a promise: *a new pass will begin by this tick*, and with `MAINTENANCE`, *and within
//! a housekeeping period*. A pass goes
//!
//! 1. [`Wakeup::begin`]: withdraw the promise, set `AWAKE`, fence;
//! 2. take the inbox, and work;
//! 3. [`Wakeup::settle`]: promise the earlier of its own plan and what producers have asked for.
//!
//! A producer publishes its entry, fences, and reads the word. **If its fence is before that of
//! some step 1**, the step 2 that follows sees the entry. **Otherwise it reads that step's word or
//! a later one**, and either the promise there is good enough, or the worker is awake and the
//! producer improves the promise before step 3 can complete, or the worker is asleep and the
//! producer rings. No producer relies on another having finished anything.

use crate::clock::NEVER;
use crate::sync::{Acquire, AtomicU64, Relaxed, Release, fence_after_rmw};
use crate::sync::{ParkToken, Parker};

const AWAKE: u64 = 1;
const MAINTENANCE: u64 = 2;
const TICK_SHIFT: u32 = 2;
const NO_TICK: u64 = NEVER << TICK_SHIFT;

/// What a worker has promised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Promise {
    pub(crate) tick: u64,
    pub(crate) maintenance: bool,
}

impl Promise {
    /// `word`'s promise and this one together, with `AWAKE` clear.
    #[inline]
    fn merge(self, word: u64) -> u64 {
        let maintenance = if self.maintenance {
            MAINTENANCE
        } else {
            word & MAINTENANCE
        };
        (self.tick << TICK_SHIFT).min(word & NO_TICK) | maintenance
    }
}

pub(crate) struct Wakeup {
    word: AtomicU64,
    pub(crate) parker: Parker,
}

impl Default for Wakeup {
    fn default() -> Self {
        Self {
            word: AtomicU64::new(NO_TICK | AWAKE),
            parker: Parker::default(),
        }
    }
}

impl Wakeup {
    /// Makes the worker begin a pass by `tick`, and within a housekeeping period anyway.
    ///
    /// The caller has just published its news by a read-modify-write.
    #[inline]
    pub(crate) fn alert(&self, tick: u64) {
        fence_after_rmw();
        let wanted = Promise {
            tick,
            maintenance: true,
        };
        // Acquires the parker's arming from `settle`.
        let mut word = self.word.load(Acquire);
        while wanted.merge(word) != word & !AWAKE {
            if word & AWAKE == 0 {
                return self.parker.unpark();
            }
            let better = wanted.merge(word) | AWAKE;
            match self
                .word
                .compare_exchange_weak(word, better, Relaxed, Acquire)
            {
                Ok(_) => return,
                Err(changed) => word = changed,
            }
        }
    }

    pub(crate) fn begin(&self) {
        self.word.swap(NO_TICK | AWAKE, Relaxed);
        fence_after_rmw();
    }

    /// Announces a sleep, and returns the promise that the worker must now keep.
    pub(crate) fn settle(&self, plan: Promise) -> (Promise, ParkToken) {
        let ticket = self.parker.prepare_park();
        let (Ok(old) | Err(old)) = self
            .word
            .fetch_update(Release, Relaxed, |old| Some(plan.merge(old)));
        let word = plan.merge(old);
        let tick = if word & NO_TICK == NO_TICK {
            NEVER
        } else {
            word >> TICK_SHIFT
        };
        (
            Promise {
                tick,
                maintenance: word & MAINTENANCE != 0,
            },
            ticket,
        )
    }
}
