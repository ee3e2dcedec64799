//! Transitions made through a handle, a sleep or an id.

use super::{
    ARMED, BUSY, DEAD, DUE, EXPIRED, HELD, JOB, Kind, LINKED, Notify, QUEUED, REPEAT, Released,
    State, WAKER, Word,
};

/// A successful cancellation.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cancelled {
    /// The payload that the caller now owns. `None` for a running repeat, which its runner drops.
    pub(crate) payload: Option<Kind>,
    pub(crate) rest: Released,
}

impl Word {
    #[inline]
    fn idle_payload(self) -> Option<Kind> {
        (!self.any(BUSY)).then(|| self.kind())
    }
}

impl State {
    /// Arms an entry whose payload its exclusive holder has just written. `None` after shutdown.
    #[inline(always)]
    pub(crate) fn arm(&self, kind: Kind, tick: u64) -> Option<Notify> {
        let kind = match kind {
            Kind::Once => 0,
            Kind::Repeat => REPEAT,
            Kind::Waker => WAKER,
        };
        let step = move |old: Word| {
            if old.any(DEAD) {
                return Err(());
            }
            let kept = old.without(!(QUEUED | LINKED));
            Ok(kept.with(ARMED).with(HELD).with(kind).at(tick))
        };
        self.retime(step).ok()
    }

    /// Moves a pending task's deadline, which makes any job for it stale. `None` if it has ended.
    #[inline(always)]
    pub(crate) fn reset(&self, tick: u64) -> Option<Notify> {
        let step = move |old: Word| old.any(ARMED).then(|| old.without(DUE).at(tick)).ok_or(());
        self.retime(step).ok()
    }

    /// Moves a sleep's deadline, whether or not it has fired. `None` after shutdown.
    #[inline(always)]
    pub(crate) fn rearm(&self, tick: u64) -> Option<Notify> {
        let rearmed = move |old: Word| old.without(EXPIRED).with(ARMED).at(tick);
        self.retime(move |old| (!old.any(DEAD)).then(|| rearmed(old)).ok_or(()))
            .ok()
    }

    /// Cancels a pending task for its holder, and returns [`Cancelled::payload`].
    #[inline(always)]
    pub(crate) fn cancel_held(&self) -> Option<Option<Kind>> {
        let step = |old: Word| {
            old.any(ARMED)
                .then(|| (old.without(ARMED | DUE), old))
                .ok_or(())
        };
        self.update(step).ok().map(Word::idle_payload)
    }

    /// Cancels a pending task.
    pub(crate) fn cancel(&self) -> Option<Cancelled> {
        self.cancel_if(|old| old.any(ARMED))
    }

    /// Cancels a task that is waiting for the job that a user's executor holds.
    pub(crate) fn cancel_detached(&self) -> Option<Cancelled> {
        self.cancel_if(|old| old.any(DUE) && !old.any(JOB))
    }

    #[inline]
    fn cancel_if(&self, allowed: impl Fn(Word) -> bool) -> Option<Cancelled> {
        let step = |old: Word| {
            if !allowed(old) {
                return Err(());
            }
            let (new, rest) = old.without(ARMED | DUE).settle();
            let payload = old.idle_payload();
            Ok((new, Cancelled { payload, rest }))
        };
        self.update(step).ok()
    }

    /// Disarms a sleep. On success the caller owns the waker and still holds the entry.
    ///
    /// If the waker is in use or gone, this gives up `HELD` too, which leaves the waker to its user.
    #[inline(always)]
    pub(crate) fn disarm(&self) -> Result<(), Released> {
        self.apply(|old| {
            if old.any(WAKER) && !old.any(BUSY) {
                return (old.without(ARMED | WAKER), Ok(()));
            }
            let (new, rest) = old.without(ARMED | HELD).settle();
            (new, Err(rest))
        })
    }

    /// Gives up `HELD`.
    #[inline]
    pub(crate) fn let_go(&self) -> Released {
        self.release(HELD)
    }
}
