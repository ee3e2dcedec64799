//! Parking one thread, so that any number of others can unpark it without a lock.
//!
//! An unparker sets `UNPARKING`, makes the system call, and only *then* sets `UNPARKED`. Others
//! skip the call only if they see `UNPARKED`. So an unparker that is frozen half-way stops nobody
//! from making the call, and yet a woken thread that is slow to get a core costs just one call.
//!
//! A parker orders no data. Its user publishes "I am asleep" after [`Parker::prepare_park`], with a
//! release or a fence, and others unpark it only after acquiring that or fencing themselves.

use std::time::Instant;

use crate::os::Futex;
use crate::sync::Relaxed;

/// Someone has begun to unpark the thread. This changes the word, so a futex wait returns at once.
const UNPARKING: u32 = 1;
/// Someone has finished unparking the thread.
const UNPARKED: u32 = 2;
/// The remaining bits count parks, so that a slow unparker cannot mark a later park as `UNPARKED`.
const PARK: u32 = 4;

#[derive(Default)]
pub(crate) struct Parker(Futex);

/// Names one park.
#[derive(Clone, Copy)]
pub(crate) struct ParkToken(u32);

impl Parker {
    /// Forgets earlier unparks. Only the thread that parks calls this.
    pub(crate) fn prepare_park(&self) -> ParkToken {
        let next = |old: u32| (old & !(UNPARKING | UNPARKED)).wrapping_add(PARK);
        let (Ok(old) | Err(old)) = self
            .0
            .word
            .fetch_update(Relaxed, Relaxed, |old| Some(next(old)));
        ParkToken(next(old))
    }

    /// Sleeps until an unpark since `token`, or `deadline`. It may also return for no reason.
    pub(crate) fn park(&self, token: ParkToken, deadline: Option<Instant>) {
        self.0.wait(token.0, deadline);
    }

    /// Whether a park on `token` would end at once.
    pub(crate) fn is_unparked(&self, token: ParkToken) -> bool {
        self.0.word.load(Relaxed) != token.0
    }

    /// Whether an unpark has been completed since the last `prepare_park`.
    #[inline]
    pub(crate) fn has_been_woken(&self) -> bool {
        self.0.word.load(Relaxed) & UNPARKED != 0
    }

    pub(crate) fn unpark(&self) {
        self.unpark_with(|| {
            self.0.wake();
            true
        });
    }

    /// Calls `wake`, which returns whether it succeeded, unless someone has done so with success
    /// since the last `prepare_park`.
    #[inline]
    pub(crate) fn unpark_with(&self, wake: impl FnOnce() -> bool) {
        let word = &self.0.word;
        if !self.has_been_woken() {
            let unparking = word.fetch_or(UNPARKING, Relaxed) | UNPARKING;
            if wake() {
                let _ = word.compare_exchange(unparking, unparking | UNPARKED, Relaxed, Relaxed);
            }
        }
    }
}
