//! Every transition of an entry's state word.
//!
//! A transition is one successful compare-and-swap (here, a *swap*), and returns what its caller must do next.
//! This file deals only in flags. `refs` turns each outcome into types, and adds the payload.
//!
//! # Why a reset may be lazy
//!
//! An entry in a wheel has a second atomic, `filed`: the tick by which its driver will look at it
//! again. When the driver looks, it reads the deadline from the word, and fires the timer only if
//! that has come. Otherwise it files the entry again. So moving the deadline to any tick from
//! `filed` on needs no message, and that is nearly every reset in a server. Only a deadline
//! before `filed` needs the entry pushed to the driver's inbox.
//!
//! # A reset against an expiry
//!
//! Both are a compare-and-swap of the same word, so one comes first.
//!
//! - **The reset is first.** The driver's swap fails. It reads the new deadline, and files the
//!   entry for that.
//! - **The expiry is first.** It takes the entry out of the wheel and sets `FIRED`. A task is then
//!   still `ARMED`, so the reset succeeds: it clears `FIRED`, and pushes the entry to the inbox.
//!   The job in the executor's queue is now stale, which [`State::claim`] finds out, unless the task
//!   has come due again by then. So a reset wins until a one-shot's claim clears `ARMED`. A sleep
//!   loses `ARMED` as it expires, but a reset sets it again, and the wake is then a spurious one.
//!
//! # A reset against a re-filing
//!
//! The driver stores a later `filed` and *then* swaps the word, even if no bit of it changes. A
//! holder swaps the word and *then* loads `filed`. If the holder's swap is first, the driver's
//! fails, and it tries again with the new deadline. If it is second, it acquires the new `filed`,
//! and the holder sends a message if its deadline is before that.

use super::word::{ARMED, BUSY, DEAD, FIRED, HELD, JOB, Kind, LINKED, QUEUED, REPEAT, WAKER, Word};
use crate::clock::Tick;
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed};

/// What the driver must be told of a new deadline.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Notify {
    /// It will look in time.
    Nothing,
    /// The caller has set `QUEUED`, and must push the entry and then alert the driver.
    Push,
    /// The entry is queued already, but the driver may be asleep until a later tick.
    Alert,
}

/// What is left to do after giving up a reference.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Released {
    /// Someone else still refers to the entry.
    Referenced,
    /// Only the wheel does. The caller has set `QUEUED`, to ask the driver to unlink it.
    Unlink,
    /// That was the last reference.
    Free,
}

/// Where a driver has just taken an entry from. One from the inbox is out of the wheel as well.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::raw) enum Source {
    Inbox,
    /// From the wheel, to fire if it is due.
    Due,
    /// From the wheel, only to be filed again or let go of.
    Early,
}

/// What a driver must do with an entry that it has reviewed.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// It holds `LINKED`, and files the entry for this tick.
    File(Tick),
    /// The task is due, and the driver holds `JOB`.
    Dispatch,
    /// The sleep has expired, and the driver holds `BUSY`.
    Wake,
    /// It has no more to do with the entry.
    Leave(Released),
}

/// The outcome of trying to start a task.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Claim {
    /// It was reset or cancelled first. The job is gone.
    Stale(Released),
    /// The caller owns the one-shot's payload. The job is gone.
    Once(Released),
    /// The caller holds `BUSY` as well, and runs the repeat that was due on this tick.
    Repeat(Tick),
}

/// What follows one run of a repeat.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finish {
    /// It will run again. The caller still holds the job.
    Again(Notify),
    /// It has ended, and the caller owns the payload. The job is gone.
    Ended { cancelled: bool, released: Released },
}

/// What shutdown found in an entry.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Swept {
    Nothing,
    Kept,
    /// A pending timer whose payload is in use. It is now cancelled, and its user drops it.
    InUse(Kind),
    /// The caller owns the payload, and holds `BUSY`.
    Taken(Kind),
}

/// The steps that several transitions share.
impl Word {
    /// Completes a word from which a reference has just been removed.
    #[inline]
    fn released(self) -> (Self, Released) {
        // A driver that is closing looks at all that it has.
        let unlinks_unasked = self.all(LINKED | DEAD);
        if self.any(ARMED | QUEUED | HELD | JOB | BUSY) || unlinks_unasked {
            (self, Released::Referenced)
        } else if self.any(LINKED) {
            (self.with(QUEUED), Released::Unlink)
        } else {
            (self, Released::Free)
        }
    }

    #[inline]
    fn queued(self) -> (Self, Notify) {
        let notify = if self.any(QUEUED) {
            Notify::Alert
        } else {
            Notify::Push
        };
        (self.with(QUEUED), notify)
    }

    #[inline]
    fn left(self) -> (Self, Action) {
        let (new, released) = self.without(LINKED).released();
        (new, Action::Leave(released))
    }

    #[inline]
    fn fired(self) -> (Self, Action) {
        let word = self.without(LINKED).with(FIRED);
        if word.any(WAKER) {
            // A second grant of `BUSY` would give the waker two owners.
            assert!(
                !word.any(BUSY),
                "a driver must finish a wake before its next pass"
            );
            (word.without(ARMED).with(BUSY), Action::Wake)
        } else if word.any(JOB) {
            // The job from before a reset is still in the executor's queue, and serves again.
            (word, Action::Leave(Released::Referenced))
        } else {
            (word.with(JOB), Action::Dispatch)
        }
    }
}

pub(super) struct State {
    word: AtomicU64,
    /// While the entry is linked, its driver will look at it by this tick. Only the driver writes
    /// it, and the swaps of `word` order it.
    filed: AtomicU64,
}

/// How a transition is made.
impl State {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            word: AtomicU64::new(0),
            filed: AtomicU64::new(0),
        }
    }

    /// Acquires, because a holder that finds the entry reusable goes on to overwrite a payload
    /// that others have read.
    #[inline]
    pub(super) fn load(&self) -> Word {
        Word(self.word.load(Acquire))
    }

    /// Any transition may be the one that hands over the payload or frees the entry. So each
    /// releases this thread's accesses, and acquires everyone else's.
    #[inline(always)]
    fn compare_and_swap(&self, old: Word, new: Word) -> Result<u64, u64> {
        new.debug_assert_legal();
        self.word
            .compare_exchange_weak(old.0, new.0, AcqRel, Relaxed)
    }

    /// Applies `step` atomically, unless it declines.
    #[inline(always)]
    fn try_apply<T>(&self, mut step: impl FnMut(Word) -> Option<(Word, T)>) -> Option<T> {
        let mut old = Word(self.word.load(Relaxed));
        loop {
            let (new, outcome) = step(old)?;
            match self.compare_and_swap(old, new) {
                Ok(_) => return Some(outcome),
                Err(changed) => old = Word(changed),
            }
        }
    }

    #[inline(always)]
    fn apply<T>(&self, mut step: impl FnMut(Word) -> (Word, T)) -> T {
        self.try_apply(|old| Some(step(old)))
            .expect("the step never declines")
    }

    #[inline]
    fn release(&self, flags: u64) -> Released {
        self.apply(|old| old.without(flags).released())
    }

    /// Applies a `step` that sets a deadline. Returns the word from before, and whether the driver
    /// must be told.
    #[inline(always)]
    fn retime(&self, step: impl Fn(Word) -> Option<Word>) -> Option<(Word, Notify)> {
        let is_unseen = |word: Word| {
            let is_filed_by = word.any(LINKED) && word.is_at_least(self.filed());
            !is_filed_by && word.is_waiting()
        };
        let (old, new, notify) = self.try_apply(|old| {
            let new = step(old)?;
            // Before the swap, `filed` is only a guess. It usually saves a second transition.
            let (new, notify) = if is_unseen(new) {
                new.queued()
            } else {
                (new, Notify::Nothing)
            };
            Some((new, (old, new, notify)))
        })?;
        // This is the load of `filed` that counts: see "A reset against a re-filing".
        if notify == Notify::Nothing && is_unseen(new) {
            return Some((old, self.queue()));
        }
        Some((old, notify))
    }

    #[cold]
    fn queue(&self) -> Notify {
        self.apply(Word::queued)
    }

    #[inline(always)]
    pub(super) fn filed(&self) -> Tick {
        Tick(self.filed.load(Relaxed))
    }
}

/// Transitions made through a handle, a sleep or an id.
impl State {
    /// Arms a spare entry, whose payload has just been written. `None` after shutdown.
    #[inline(always)]
    pub(super) fn arm(&self, kind: Kind, tick: Tick) -> Option<Notify> {
        let kind = match kind {
            Kind::Once => 0,
            Kind::Repeat => REPEAT,
            Kind::Waker => WAKER,
        };
        let step = move |old: Word| {
            debug_assert!(old.any(DEAD) || old.is_reusable());
            let drivers = old.without(!(QUEUED | LINKED));
            (!old.any(DEAD)).then(|| drivers.with(ARMED | HELD | kind).at(tick))
        };
        self.retime(step).map(|(_, notify)| notify)
    }

    /// Moves a pending task's deadline, which makes any job for it stale. `None` if it has ended.
    #[inline(always)]
    pub(super) fn reset(&self, tick: Tick) -> Option<Notify> {
        self.retime(move |old| old.any(ARMED).then(|| old.without(FIRED).at(tick)))
            .map(|(_, notify)| notify)
    }

    /// Moves a sleep's deadline, and says whether it had expired. `None` after shutdown.
    #[inline(always)]
    pub(super) fn rearm(&self, tick: Tick) -> Option<(bool, Notify)> {
        self.retime(move |old| (!old.any(DEAD)).then(|| old.without(FIRED).with(ARMED).at(tick)))
            .map(|(old, notify)| (!old.any(ARMED), notify))
    }

    /// Cancels a pending task for the holder of `HELD`, and returns the word from before. The
    /// caller then owns the payload, unless that word has `BUSY`.
    #[inline(always)]
    pub(super) fn cancel(&self) -> Option<Word> {
        self.try_apply(|old| old.any(ARMED).then(|| (old.without(ARMED | FIRED), old)))
    }

    /// As [`Self::cancel`], for a caller with no reference flag.
    ///
    /// If nobody else would be left to recycle the entry, the caller takes `HELD` to do so, and
    /// the second result is true.
    #[inline]
    pub(super) fn cancel_by_id(&self) -> Option<(Word, bool)> {
        self.try_apply(|old| {
            let takes_hold = !old.any(HELD | JOB | BUSY);
            let new = old.without(ARMED | FIRED);
            let new = if takes_hold { new.with(HELD) } else { new };
            old.any(ARMED).then_some((new, (old, takes_hold)))
        })
    }

    /// Ends a sleep, and returns the word from before. If that has `WAKER` and not `BUSY`, the
    /// caller owns the waker and still holds the entry. Otherwise the waker is in use or gone, and
    /// this gives up `HELD` too, which tells the waker's user to drop it.
    #[inline(always)]
    pub(super) fn disarm(&self) -> (Word, Option<Released>) {
        self.apply(|old| {
            if old.any(WAKER) && !old.any(BUSY) {
                return (old.without(ARMED | WAKER), (old, None));
            }
            let (new, released) = old.without(ARMED | HELD).released();
            (new, (old, Some(released)))
        })
    }

    /// Gives up `HELD`. On an entry that has no reference at all, it just says `Free`.
    #[inline]
    pub(super) fn release_hold(&self) -> Released {
        self.release(HELD)
    }
}

/// Transitions made by the driver.
impl State {
    /// Decides what becomes of an entry, in a wheel that has got to tick `cursor`.
    #[inline(always)]
    pub(super) fn review(&self, source: Source, cursor: Tick) -> Action {
        let filed = self.filed();
        // An entry that comes out of the wheel before its tick is only cascading to a lower level.
        // If it is still wanted on that tick then `filed` stays true, and no holder needs to hear
        // of the move, so the swap can be saved.
        if source != Source::Inbox && cursor < filed {
            let word = Word(self.word.load(Relaxed));
            if word.is_waiting() && word.tick() == filed {
                return Action::File(filed);
            }
        }
        let taken = if source == Source::Inbox {
            QUEUED
        } else {
            LINKED
        };
        self.apply(|old| {
            let word = old.without(taken);
            if !word.is_waiting() {
                word.left()
            } else if source == Source::Due && word.tick() <= cursor {
                word.fired()
            } else {
                // An attempt that fails leaves `filed` wrong only until the next attempt, which
                // reads the deadline that any holder has set meanwhile.
                let tick = where_to_file(word, filed, cursor);
                self.filed.store(tick.0, Relaxed);
                (word.with(LINKED), Action::File(tick))
            }
        })
    }

    /// Gives up `QUEUED`, because the inbox has closed.
    pub(super) fn unqueue(&self) -> Released {
        self.release(QUEUED)
    }

    /// Gives up `BUSY` after waking a sleep. Returns the word from before if the caller now owns
    /// the waker, because the sleep was dropped or the engine shut down meanwhile.
    #[inline]
    pub(super) fn end_wake(&self) -> (Option<Word>, Released) {
        self.apply(|old| {
            let owns = old.any(DEAD) || !old.any(HELD);
            let (new, released) = old
                .without(if owns { BUSY | WAKER } else { BUSY })
                .released();
            (new, (owns.then_some(old), released))
        })
    }
}

/// Where the driver files an entry, so as to see it again by its deadline.
#[inline(always)]
fn where_to_file(word: Word, filed: Tick, cursor: Tick) -> Tick {
    /// Nearer than this many ticks, a second look would cost about as much as it could save.
    const NOT_WORTH_IT: u64 = 128;
    let wanted = word.tick();
    let distance = wanted.0.saturating_sub(cursor.0);
    if !word.any(LINKED) {
        wanted
    } else if filed <= wanted {
        filed
    } else if distance < NOT_WORTH_IT {
        wanted
    } else {
        // The deadline has moved earlier, and may well do so again. Each such move costs a
        // message, whereas filing the entry early costs one more look.
        Tick(cursor.0 + distance / 8)
    }
}

/// Transitions made by the holder of `JOB`.
impl State {
    /// Starts the task, unless it has been reset or cancelled since it came due.
    #[inline]
    pub(super) fn claim(&self) -> Claim {
        self.apply(|old| {
            debug_assert!(old.any(JOB));
            if !old.is_due() {
                let (new, released) = old.without(JOB).released();
                (new, Claim::Stale(released))
            } else if old.any(REPEAT) {
                // `FIRED` stays, so that `finish` can tell whether a reset came during the run.
                (old.with(BUSY), Claim::Repeat(old.tick()))
            } else {
                let (new, released) = old.without(ARMED | JOB).released();
                (new, Claim::Once(released))
            }
        })
    }

    /// Ends a run of a repeat whose plan has the next on tick `next`, if it has a next.
    pub(super) fn finish(&self, next: Option<Tick>) -> Finish {
        let again = |old: Word| {
            let planned = next.filter(|_| old.any(ARMED))?;
            let tick = if old.any(FIRED) { planned } else { old.tick() };
            Some(old.without(BUSY | FIRED).at(tick))
        };
        if let Some((_, notify)) = self.retime(again) {
            return Finish::Again(notify);
        }
        self.apply(|old| {
            let cancelled = !old.any(ARMED);
            let ended = if cancelled { old } else { old.with(FIRED) };
            let (new, released) = ended.without(ARMED | BUSY | JOB).released();
            (
                new,
                Finish::Ended {
                    cancelled,
                    released,
                },
            )
        })
    }

    /// Gives up the job, unless the task is due.
    pub(super) fn drop_stale_job(&self) -> Option<Released> {
        self.try_apply(|old| (!old.is_due()).then(|| old.without(JOB).released()))
    }

    /// Gives up the job and leaves the task as it is.
    pub(super) fn release_job(&self) -> Released {
        self.release(JOB)
    }

    /// Gives up the job. If the task is due it is cancelled, and the caller owns its payload.
    pub(super) fn cancel_job(&self) -> (Option<Kind>, Released) {
        self.apply(|old| {
            let gone = if old.is_due() { ARMED | FIRED } else { 0 };
            let (new, released) = old.without(gone | JOB).released();
            (new, (old.is_due().then(|| old.kind()), released))
        })
    }
}

/// Transitions made by shutdown.
impl State {
    /// Cancels whatever timer the entry holds, and makes sure that it is never armed again,
    /// unless it is pending and of a kind that is to be `kept`.
    pub(super) fn sweep(&self, kept: &[Kind]) -> Swept {
        self.apply(|old| {
            if old.any(ARMED) && kept.contains(&old.kind()) {
                return (old, Swept::Kept);
            }
            let cancelled = if old.any(ARMED) {
                old.without(ARMED | FIRED)
            } else {
                old
            };
            let dead = cancelled.with(DEAD);
            if old.any(ARMED | WAKER) && !old.any(BUSY) {
                (dead.without(WAKER).with(BUSY), Swept::Taken(old.kind()))
            } else if old.any(ARMED) {
                (dead, Swept::InUse(old.kind()))
            } else {
                (dead, Swept::Nothing)
            }
        })
    }

    /// Gives up `BUSY`, once the payload has been taken out.
    pub(super) fn end_sweep(&self) -> Released {
        self.release(BUSY)
    }
}

#[cfg(test)]
mod tests;
