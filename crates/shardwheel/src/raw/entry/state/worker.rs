//! Transitions made by the shard's worker.

use super::{
    ARMED, BUSY, DEAD, DUE, EXPIRED, HELD, JOB, LINKED, NAMED, QUEUED, Released, State, WAKER, Word,
};
use crate::sync::Relaxed;

/// Where the worker has just taken an entry from, and the tick of its wheel's cursor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Inbox(u64),
    Wheel(u64),
}

/// What the worker must do with an entry. Unless it is `Stay`, any place in the wheel is void.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WorkerAction {
    /// It is filed early enough.
    Stay,
    /// File it for this tick.
    File(u64),
    /// It is due, and the worker now holds `JOB`.
    Dispatch,
    /// It is due, and the worker now holds `BUSY`.
    Wake,
    /// The worker has no more to do with it.
    Leave(Released),
}

impl State {
    /// Decides what becomes of an entry. `when_due` is called before anyone can see it fire.
    #[inline(always)]
    pub(crate) fn review(&self, source: Source, when_due: impl Fn()) -> WorkerAction {
        let filed = self.filed.load(Relaxed);
        let (taken, cursor) = match source {
            Source::Inbox(cursor) => (QUEUED, cursor),
            Source::Wheel(cursor) => (LINKED, cursor),
        };
        if taken == LINKED && cursor < filed {
            // A cascade. If neither word needs to change, a racing holder's check stays good.
            let word = Word(self.word.load(Relaxed));
            if word.is_waiting() && word.tick() == filed {
                return WorkerAction::File(filed);
            }
        }
        self.apply(|old| {
            let (word, tick) = (old.without(taken), old.tick());
            if !word.is_waiting() {
                let (new, rest) = word.without(LINKED).settle();
                (new, WorkerAction::Leave(rest))
            } else if taken == LINKED && tick <= cursor {
                when_due();
                fire(word)
            } else if word.any(LINKED) && filed <= tick {
                // An attempt that failed may have stored something else.
                self.filed.store(filed, Relaxed);
                (word, WorkerAction::Stay)
            } else {
                let at = if word.any(LINKED) {
                    well_before(tick, cursor)
                } else {
                    tick
                };
                self.filed.store(at, Relaxed);
                (word.with(LINKED), WorkerAction::File(at))
            }
        })
    }

    /// Gives up `BUSY` after waking a sleep. Returns the word from before if the caller now owns
    /// the waker, because the sleep was dropped or the engine shut down meanwhile.
    #[inline]
    pub(crate) fn end_wake(&self) -> (Option<Word>, Released) {
        self.apply(|old| {
            let owns = old.any(DEAD) || !old.any(HELD);
            let (new, rest) = old.without(if owns { BUSY | WAKER } else { BUSY }).settle();
            (new, (owns.then_some(old), rest))
        })
    }

    /// Makes an entry free, once the grace period for its id is over.
    pub(crate) fn unname(&self) {
        self.apply(|old| (old.without(NAMED | QUEUED), ()));
    }
}

/// Where to file a deadline that has moved earlier. It may well do so again, and each move to
/// before the filed tick costs a message, whereas filing it early costs one look.
#[inline]
fn well_before(tick: u64, cursor: u64) -> u64 {
    match tick.saturating_sub(cursor) {
        0..128 => tick,
        distance => cursor + distance / 8,
    }
}

#[inline]
fn fire(word: Word) -> (Word, WorkerAction) {
    if word.any(WAKER) {
        (
            word.without(ARMED).with(EXPIRED).with(BUSY),
            WorkerAction::Wake,
        )
    } else if word.any(JOB) {
        // The job from before a reset is still in the executor's queue, and serves again.
        (word.with(DUE), WorkerAction::Leave(Released::Shared))
    } else {
        (word.with(DUE).with(JOB), WorkerAction::Dispatch)
    }
}
