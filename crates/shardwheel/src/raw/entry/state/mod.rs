//! An entry's state: one atomic word that holds its deadline tick and twelve flags.
//!
//! Only this module changes the word. Each transition is one successful read-modify-write, and
//! returns what its caller must do next. They are grouped by who makes them: `holder`, `worker`,
//! `runner` and `sweeper`.
//!
//! Every transition is `AcqRel`, in [`State::swap`]. Each may be the one that hands over the
//! payload or frees the entry, so each releases this party's accesses and acquires the others'.
//!
//! **The race that matters.** The worker looks at a linked entry no later than the tick in
//! `filed`, so a deadline may move anywhere from there on with no message. The worker raises
//! `filed` and *then* writes the word; a holder writes the word and *then* reads `filed`. If the
//! holder's write is first, the worker's fails and it sees the new deadline. If it is second, the
//! holder sees the new `filed`, and tells the worker if its deadline is before that.

mod holder;
mod runner;
mod sweeper;
mod worker;

pub(crate) use holder::Cancelled;
pub(crate) use runner::{Claim, Finish};
pub(crate) use sweeper::Swept;
pub(crate) use worker::{Source, WorkerAction};

use crate::clock::NEVER;
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed};

// References. The entry is freed when none of these six is left.
/// The timer is pending. For a closure, the entry owns the payload.
const ARMED: u64 = 1 << 0;
/// In the inbox, on its way there, or waiting out a grace period.
const QUEUED: u64 = 1 << 1;
/// In the wheel.
const LINKED: u64 = 1 << 2;
/// A handle, a sleep or a thread's cache has it.
const HELD: u64 = 1 << 3;
/// The executor has a job for it.
const JOB: u64 = 1 << 4;
/// A repeat is running, a waker is being woken, or shutdown is taking the payload.
const BUSY: u64 = 1 << 5;

/// It came due, and has not been reset or cancelled since.
const DUE: u64 = 1 << 6;
/// It ended by firing.
const EXPIRED: u64 = 1 << 7;
/// It has an id, so it may be reused only after a grace period.
const NAMED: u64 = 1 << 8;
/// The engine has shut down, and it can never be armed again.
const DEAD: u64 = 1 << 9;
/// The payload is a repeat.
const REPEAT: u64 = 1 << 10;
/// The payload is a waker, which the entry owns.
const WAKER: u64 = 1 << 11;

/// The other 52 bits hold a hundred years of the shortest tick. All ones is `NEVER`.
const TICK_SHIFT: u32 = 12;
const FLAGS: u64 = (1 << TICK_SHIFT) - 1;

/// What a payload is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Once,
    Repeat,
    Waker,
}

/// What the shard must be told of a new deadline.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Notify {
    /// The worker will look in time.
    Nothing,
    /// The caller set `QUEUED`: it must push the entry, then alert the worker.
    Push,
    /// The entry is queued already, but the worker may be asleep.
    Alert,
}

/// What is left to do after giving up a reference.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Released {
    /// Someone else still refers to the entry. The caller must not touch it again.
    Shared,
    /// The caller set `QUEUED`, so that the worker unlinks the entry or holds it for a grace period.
    Enqueue,
    /// That was the last reference.
    Free,
}

/// One reading of the state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Word(u64);

impl Word {
    #[inline]
    fn any(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline]
    fn all(self, flags: u64) -> bool {
        self.0 & flags == flags
    }

    #[inline]
    fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    #[inline]
    fn without(self, flags: u64) -> Self {
        Self(self.0 & !flags)
    }

    #[inline]
    fn at(self, tick: u64) -> Self {
        Self((self.0 & FLAGS) + (tick << TICK_SHIFT))
    }

    #[inline]
    pub(crate) fn tick(self) -> u64 {
        if self.all(!FLAGS) {
            NEVER
        } else {
            self.0 >> TICK_SHIFT
        }
    }

    #[inline]
    pub(crate) fn is_pending(self) -> bool {
        self.any(ARMED)
    }

    #[inline]
    pub(crate) fn is_expired(self) -> bool {
        self.any(EXPIRED)
    }

    #[inline]
    pub(crate) fn is_due(self) -> bool {
        self.any(DUE)
    }

    #[inline]
    pub(crate) fn is_linked(self) -> bool {
        self.any(LINKED)
    }

    /// Whether the holder is the only one who can reach the payload, now and from now on.
    #[inline]
    pub(crate) fn is_reusable(self) -> bool {
        !self.any(ARMED | JOB | BUSY | NAMED | DEAD | WAKER)
    }

    #[inline]
    fn kind(self) -> Kind {
        if self.any(REPEAT) {
            Kind::Repeat
        } else if self.any(WAKER) {
            Kind::Waker
        } else {
            Kind::Once
        }
    }

    /// Whether the entry belongs in the wheel.
    #[inline]
    fn is_waiting(self) -> bool {
        self.any(ARMED) && !self.any(DUE) && !self.all(BUSY | REPEAT) && !self.all(!FLAGS)
    }

    #[inline]
    fn enqueue(self) -> (Self, Notify) {
        let notice = if self.any(QUEUED) {
            Notify::Alert
        } else {
            Notify::Push
        };
        (self.with(QUEUED), notice)
    }

    /// Completes a word from which a reference has been removed.
    #[inline]
    fn settle(self) -> (Self, Released) {
        if self.any(ARMED | QUEUED | HELD | JOB | BUSY) || self.all(DEAD | LINKED) {
            (self, Released::Shared)
        } else if self.any(LINKED | NAMED) && !self.any(DEAD) {
            (self.with(QUEUED), Released::Enqueue)
        } else {
            (self, Released::Free)
        }
    }
}

pub(crate) struct State {
    word: AtomicU64,
    /// While linked, the worker will look at the entry by this tick. Only the worker writes it.
    filed: AtomicU64,
}

impl State {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            word: AtomicU64::new(0),
            filed: AtomicU64::new(0),
        }
    }

    /// Pairs with [`Self::swap`]: a holder that finds the entry reusable overwrites a payload
    /// that others have read.
    #[inline]
    pub(crate) fn load(&self) -> Word {
        Word(self.word.load(Acquire))
    }

    /// Applies `step` atomically, unless it declines with an error.
    #[inline(always)]
    fn update<T, E>(&self, mut step: impl FnMut(Word) -> Result<(Word, T), E>) -> Result<T, E> {
        let mut old = Word(self.word.load(Relaxed));
        loop {
            let (new, outcome) = step(old)?;
            match self.swap(old, new) {
                Ok(_) => return Ok(outcome),
                Err(changed) => old = Word(changed),
            }
        }
    }

    #[inline(always)]
    fn swap(&self, old: Word, new: Word) -> Result<u64, u64> {
        self.word
            .compare_exchange_weak(old.0, new.0, AcqRel, Relaxed)
    }

    /// Applies a `step` that never declines.
    #[inline(always)]
    fn apply<T>(&self, mut step: impl FnMut(Word) -> (Word, T)) -> T {
        let Ok(outcome) = self.update(|old| Ok::<_, std::convert::Infallible>(step(old)));
        outcome
    }

    #[inline]
    fn release(&self, flags: u64) -> Released {
        self.apply(|old| old.without(flags).settle())
    }

    /// Applies a `step` that sets a deadline, and works out whether the worker must be told.
    ///
    /// The usual case is kept to a few instructions, so that the cache misses of successive calls
    /// overlap.
    #[inline(always)]
    fn retime<E>(&self, step: impl Fn(Word) -> Result<Word, E>) -> Result<Notify, E> {
        let old = Word(self.word.load(Relaxed));
        let new = step(old)?;
        if !(old.any(LINKED) && self.is_filed_by(new) && self.swap(old, new).is_ok()) {
            return self.retime_any(step);
        }
        Ok(if self.is_filed_by(new) {
            Notify::Nothing
        } else {
            self.enqueue()
        })
    }

    #[inline(never)]
    fn retime_any<E>(&self, step: impl Fn(Word) -> Result<Word, E>) -> Result<Notify, E> {
        let is_unseen =
            |word: Word| word.is_waiting() && !(word.any(LINKED) && self.is_filed_by(word));
        let (new, notice) = self.update(|old| {
            let new = step(old)?;
            // This reading of `filed` is only a guess, which usually saves a second transition.
            let (new, notice) = if is_unseen(new) {
                new.enqueue()
            } else {
                (new, Notify::Nothing)
            };
            Ok((new, (new, notice)))
        })?;
        Ok(if notice == Notify::Nothing && is_unseen(new) {
            self.enqueue()
        } else {
            notice
        })
    }

    /// Whether the worker would look at a linked entry in time for this deadline.
    #[inline(always)]
    fn is_filed_by(&self, word: Word) -> bool {
        word.0 >= self.filed.load(Relaxed) << TICK_SHIFT
    }

    #[cold]
    fn enqueue(&self) -> Notify {
        self.apply(Word::enqueue)
    }

    /// Gives the entry an id. The caller holds a reference.
    pub(crate) fn name(&self) {
        self.apply(|old| (old.with(NAMED), ()));
    }

    /// Gives up `QUEUED` on an entry that a closed inbox refused or that no grace period awaits.
    pub(crate) fn unqueue(&self) -> Released {
        self.release(QUEUED)
    }
}

#[cfg(test)]
mod tests;
