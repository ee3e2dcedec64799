//! Transitions made by shutdown.

use super::{ARMED, BUSY, DEAD, DUE, Kind, Released, State, WAKER, Word};

/// What shutdown found in an entry.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Swept {
    Nothing,
    /// A repeat in mid-run. It is now cancelled, and its runner drops it.
    Running,
    /// The caller owns the payload, and holds `BUSY` until [`State::end_sweep`].
    Taken(Kind, Word),
}

impl State {
    /// Ends whatever the entry holds, and makes sure that it is never armed again.
    pub(crate) fn sweep(&self) -> Swept {
        self.apply(|old| {
            let dead = old.without(ARMED | DUE).with(DEAD);
            if old.any(ARMED | WAKER) && !old.any(BUSY) {
                (
                    dead.without(WAKER).with(BUSY),
                    Swept::Taken(old.kind(), old),
                )
            } else if old.any(ARMED) && old.kind() == Kind::Repeat {
                (dead, Swept::Running)
            } else {
                (dead, Swept::Nothing)
            }
        })
    }

    pub(crate) fn end_sweep(&self) -> Released {
        self.release(BUSY)
    }
}
