//! Transitions made by whoever holds an entry's job.

use super::{ARMED, BUSY, DUE, EXPIRED, JOB, Notify, REPEAT, Released, State, Word};

/// The outcome of trying to start a task.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Claim {
    /// It was reset or cancelled first. The job is gone.
    Stale(Released),
    /// The caller owns the one-shot's payload. The job is gone.
    Once(Released),
    /// The caller holds `BUSY`, and runs the repeat that was due on this tick.
    Repeat(u64),
}

/// What follows one run of a repeat.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finish {
    /// It will run again. The caller still holds the job.
    Again(Notify),
    /// It has ended, and the caller owns the payload. The job is gone.
    Ended { cancelled: bool, rest: Released },
}

impl State {
    #[inline]
    pub(crate) fn claim(&self) -> Claim {
        self.apply(|old| {
            if !old.any(DUE) {
                let (new, rest) = old.without(JOB).settle();
                (new, Claim::Stale(rest))
            } else if old.any(REPEAT) {
                // `DUE` stays, so that `finish` can tell whether a reset came during the run.
                (old.with(BUSY), Claim::Repeat(old.tick()))
            } else {
                let (new, rest) = old.without(ARMED | DUE | JOB).with(EXPIRED).settle();
                (new, Claim::Once(rest))
            }
        })
    }

    /// Ends a run of a repeat whose plan has the next on tick `next`, if it has a next.
    pub(crate) fn finish(&self, next: Option<u64>) -> Finish {
        let again = |old: Word| {
            let planned = next.filter(|_| old.any(ARMED)).ok_or(())?;
            let tick = if old.any(DUE) { planned } else { old.tick() };
            Ok::<_, ()>(old.without(BUSY | DUE).at(tick))
        };
        if let Ok(notice) = self.retime(again) {
            return Finish::Again(notice);
        }
        self.apply(|old| {
            let cancelled = !old.any(ARMED);
            let ended = if cancelled { old } else { old.with(EXPIRED) };
            let (new, rest) = ended.without(ARMED | DUE | BUSY | JOB).settle();
            (new, Finish::Ended { cancelled, rest })
        })
    }

    /// Gives up the job, unless the task is due.
    pub(crate) fn drop_stale_job(&self) -> Option<Released> {
        let step = |old: Word| (!old.any(DUE)).then(|| old.without(JOB).settle()).ok_or(());
        self.update(step).ok()
    }

    /// Gives up the job and leaves the task as it is. True if it is due.
    pub(crate) fn detach(&self) -> (bool, Released) {
        self.apply(|old| {
            let (new, rest) = old.without(JOB).settle();
            (new, (old.any(DUE), rest))
        })
    }

    /// Undoes [`Self::detach`], if the task is still due and has no newer job.
    pub(crate) fn adopt(&self) -> bool {
        let detached = |old: Word| old.any(DUE) && !old.any(JOB);
        self.update(|old| detached(old).then(|| (old.with(JOB), ())).ok_or(()))
            .is_ok()
    }
}
