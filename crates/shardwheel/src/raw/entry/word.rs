//! What the bits of an entry's state word mean: a deadline's tick, and ten flags.

use crate::clock::Tick;

// The first six flags are references. The entry is freed when none of them is left.
/// The timer is pending. If it is a task, the entry owns its closure.
pub(super) const ARMED: u64 = 1 << 0;
/// The entry is in its shard's inbox, or on its way there.
pub(super) const QUEUED: u64 = 1 << 1;
/// The entry is in its shard's wheel.
pub(super) const LINKED: u64 = 1 << 2;
/// A handle or a sleep has the entry, or it is a spare in a cache.
pub(super) const HELD: u64 = 1 << 3;
/// The entry is in the executor's queue.
pub(super) const JOB: u64 = 1 << 4;
/// Someone is using the payload: to run a repeat, to wake a waker, or to take it for shutdown.
pub(super) const BUSY: u64 = 1 << 5;

/// The deadline came, and there has been no reset or cancel since. With `ARMED` the task is *due*,
/// and waits to start. Without it the timer has *expired*.
pub(super) const FIRED: u64 = 1 << 6;
/// The engine has shut down or the port has closed, and the entry can never be armed again.
pub(super) const DEAD: u64 = 1 << 7;
/// The payload is a repeat.
pub(super) const REPEAT: u64 = 1 << 8;
/// The payload is a waker, which the entry owns. A sleep that has fired usually loses this flag
/// when its wake ends.
pub(super) const WAKER: u64 = 1 << 9;

/// The other 54 bits are enough for a hundred years of the shortest tick, 1 µs. All ones
/// stands for [`Tick::NEVER`].
const TICK_SHIFT: u32 = 10;
const FLAGS: u64 = (1 << TICK_SHIFT) - 1;
/// The tick's bits for a deadline that never comes.
const NEVER: u64 = !FLAGS;

/// What a payload is, and its flag.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub(in crate::raw) enum Kind {
    Once = 0,
    Repeat = REPEAT,
    Waker = WAKER,
}

/// One reading of the state word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::raw) struct Word(pub(super) u64);

impl Word {
    #[inline]
    pub(super) fn any(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline]
    pub(super) fn all(self, flags: u64) -> bool {
        self.0 & flags == flags
    }

    #[inline]
    pub(super) fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    #[inline]
    pub(super) fn without(self, flags: u64) -> Self {
        Self(self.0 & !flags)
    }

    /// The same flags, with this deadline.
    #[inline]
    pub(super) fn at(self, tick: Tick) -> Self {
        Self((self.0 & FLAGS) + (tick.0 << TICK_SHIFT))
    }

    /// Whether the deadline is `tick` or later. The flags are in the bits below the tick, so they
    /// cannot change the answer, and need not be masked off.
    #[inline]
    pub(super) fn is_at_least(self, tick: Tick) -> bool {
        self.0 >= tick.0 << TICK_SHIFT
    }

    #[inline]
    pub(in crate::raw) fn tick(self) -> Tick {
        if self.all(NEVER) {
            Tick::NEVER
        } else {
            Tick(self.0 >> TICK_SHIFT)
        }
    }

    #[inline]
    pub(in crate::raw) fn is_pending(self) -> bool {
        self.any(ARMED)
    }

    #[inline]
    pub(in crate::raw) fn is_due(self) -> bool {
        self.all(ARMED | FIRED)
    }

    #[inline]
    pub(in crate::raw) fn is_expired(self) -> bool {
        self.0 & (ARMED | FIRED) == FIRED
    }

    #[inline]
    pub(in crate::raw) fn is_linked(self) -> bool {
        self.any(LINKED)
    }

    #[inline]
    pub(in crate::raw) fn is_busy(self) -> bool {
        self.any(BUSY)
    }

    /// Whether the holder of `HELD` is the only one left who can reach the payload. A driver may
    /// still have the entry, but it looks at the payload only after firing an armed timer.
    #[inline]
    pub(super) fn is_reusable(self) -> bool {
        !self.any(ARMED | JOB | BUSY | DEAD | WAKER)
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        if self.any(REPEAT) {
            Kind::Repeat
        } else if self.any(WAKER) {
            Kind::Waker
        } else {
            Kind::Once
        }
    }

    /// Whether the timer is waiting for a deadline that will come, and so belongs in a wheel. A
    /// repeat in mid-run is not: the thread that runs it arms it again afterwards, so that runs
    /// never overlap.
    #[inline]
    pub(super) fn is_waiting(self) -> bool {
        self.0 & (ARMED | FIRED) == ARMED && !self.all(BUSY | REPEAT) && !self.all(NEVER)
    }

    /// Panics, in a debug build, unless some sequence of transitions may produce this word.
    #[inline]
    #[track_caller]
    pub(super) fn debug_assert_legal(self) {
        let implies = |premise: bool, conclusion: bool, rule: &str| {
            debug_assert!(!premise || conclusion, "{rule}: {:#x}", self.0);
        };
        implies(self.any(DEAD), !self.any(ARMED), "dead, yet armed");
        implies(self.is_due(), !self.any(LINKED), "due, yet in a wheel");
        implies(self.is_due(), !self.any(WAKER), "a sleep is never due");
        implies(
            self.any(WAKER),
            !self.any(REPEAT | JOB),
            "a sleep as a task",
        );
        implies(self.any(WAKER), self.any(HELD | BUSY), "a leaked waker");
    }
}
