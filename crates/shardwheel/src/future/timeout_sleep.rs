//! When a timeout gives up: the one rule behind `timeout`, idle timeouts and the adapters.
//!
//! A timeout polls its future first, and gives up once its sleep has completed. There are two cases
//! in which a pending future does not show that its result came too late:
//!
//! - **The task has no budget.** Once an async task has spent tokio's cooperative budget, even a
//!   ready future says `Pending`. The timeout then yields, and tries again with a new budget.
//! - **The timeout is polled late.** The executor has stalled, and a reply may be lying unread. The
//!   timeout then waits once more, for the [`EXTENSION`]. It does not if it was made after its
//!   deadline, or a loop of timeouts on one deadline would never end.
//!
//! A timeout that is on time takes its extension too if its future holds a timeout that is in the
//! middle of one. Otherwise the later deadline would win, and the inner one's fallback would be lost.
//!
//! When very many timeouts fire together, most are late only because of the others. So a runtime's
//! port publishes the tick that it had reached one extension ago. A [`Timeout`](super::Timeout) that
//! finds its own tick there, before it polls its future, has had its extension already.
//!
//! Overdue timeouts that are awaited one after another must not each wait in turn. So a thread also
//! remembers when the last extension that it saw end had begun. That one served every earlier deadline.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::{Deadline, Sleep};
use crate::clock::Nanos;
use crate::error::ShutDown;
use crate::raw::{Drive, ThreadContext};
use crate::timer::Timer;

/// A poll this long after the tick is late. Waking a worker and then an idle executor usually takes
/// less than half of it.
const LATE: Nanos = Nanos(250_000);
/// The same on a port, whose loop may wait in whole milliseconds, as `epoll_wait` does.
const LATE_ON_PORT: Nanos = Nanos(2_000_000);

/// How long a stalled executor gets to read its sockets and pass the replies on.
pub(crate) const EXTENSION: Nanos = Nanos(4_000_000);

// It is no part of any protocol between threads, so loom need not see it.
std::thread_local! {
    /// How many times a timeout has said `Pending` on this thread because of its extension. If it
    /// changes while a future is polled, that future holds such a timeout.
    static EXTENDED_POLLS: Cell<u32> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Extension {
    Available,
    /// The sleep is now set for the end of the extension.
    Begun,
    /// The timeout has no right to one, or was on time.
    Unavailable,
}

/// What held just before the guarded future was polled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BeforePoll {
    /// Not checked, since the timeout does not own its future.
    Unknown,
    /// Not checked, since the sleep had not fired. The next poll will check.
    NotFired,
    /// The async task had spent the runtime's cooperative budget.
    NoBudget,
    HadBudget {
        /// The runtime had been past the deadline for as long as an extension.
        had_extension: bool,
        /// The value of [`EXTENDED_POLLS`].
        extended_polls: u32,
    },
}

/// A [`Sleep`] for a timeout of your own. Poll it after the future that it guards.
///
/// It follows the rule of a [`Timeout`](crate::Timeout): if it is polled late, it waits once more,
/// for about 4 ms. When a test moves the clock, it is a plain sleep.
///
/// ```
/// use std::time::Duration;
/// use futures::future::{Either, pending, select};
/// use shardwheel::TimeoutSleep;
///
/// let limit = TimeoutSleep::after(shardwheel::global(), Duration::from_millis(5));
/// let first = futures::executor::block_on(select(pending::<()>(), limit));
/// assert!(matches!(first, Either::Right(_)));
/// ```
///
/// # Panics
/// As [`Sleep`] does.
#[derive(Debug)]
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct TimeoutSleep {
    pub(super) sleep: Sleep,
    extension: Extension,
    /// It has used its one yield for a future that spent the budget itself.
    has_yielded: bool,
}

impl TimeoutSleep {
    #[inline(always)]
    pub(super) fn new(sleep: Sleep, has_come: bool) -> Self {
        Self {
            sleep,
            extension: Extension::unless(has_come),
            has_yielded: false,
        }
    }

    /// As [`Timer::sleep`]. A zero limit asks not to wait, so it gets no extension.
    #[inline]
    pub fn after(timer: &Timer, limit: Duration) -> Self {
        Deadline::after(timer, limit).into_timeout_sleep(limit.is_zero())
    }

    /// As [`Timer::sleep_until`]. A deadline that has come already gets no extension.
    #[inline]
    pub fn at(timer: &Timer, deadline: Instant) -> Self {
        let deadline = Deadline::at(timer, deadline);
        let has_come = deadline.has_come();
        deadline.into_timeout_sleep(has_come)
    }

    /// As [`Timer::now`].
    #[inline]
    #[must_use]
    pub fn now(&self) -> Instant {
        self.sleep.shared().clock.instant()
    }

    /// As [`Sleep::reset`]. It then behaves as a new one from [`Self::at`] would.
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.sleep.reset(deadline);
        let time = self.sleep.deadline_time();
        let has_come = ThreadContext::enter(self.sleep.shared()).has_come(time);
        self.restart(has_come);
    }

    /// Starts the rule afresh, for a sleep that has just been reset.
    #[inline]
    pub(super) fn restart(&mut self, has_come: bool) {
        self.extension = Extension::unless(has_come);
        self.has_yielded = false;
    }

    /// As [`Sleep::poll_elapsed`].
    ///
    /// # Errors
    /// If the engine shut down before the deadline.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        if self.try_fast_poll(cx.waker()) {
            return Poll::Pending;
        }
        self.poll_in_full(BeforePoll::Unknown, cx)
    }

    /// Polls the guarded future through `poll`, and then this sleep. The output is `None` if the
    /// deadline came first.
    ///
    /// Prefer it to two separate polls. It can tell whether the task had spent tokio's budget before
    /// the future was polled, so that its `Pending` proves nothing.
    ///
    /// # Errors
    /// If the engine shut down before the deadline.
    #[inline]
    pub fn poll_guarding<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<Option<T>, ShutDown>> {
        let before = self.before_poll();
        if let Poll::Ready(output) = poll(cx) {
            return Poll::Ready(Ok(Some(output)));
        }
        if self.try_fast_poll(cx.waker()) {
            return Poll::Pending;
        }
        self.poll_in_full(before, cx).map_ok(|()| None)
    }

    /// Comes just before the guarded future is polled.
    #[inline(always)]
    pub(super) fn before_poll(&self) -> BeforePoll {
        if self.sleep.may_have_fired() {
            self.check_runtime()
        } else {
            BeforePoll::NotFired
        }
    }

    #[inline(never)]
    fn check_runtime(&self) -> BeforePoll {
        let had_extension = match self.sleep.shared().hosting() {
            Some(hosting) if !hosting.host.has_budget() => return BeforePoll::NoBudget,
            Some(hosting) => self.sleep.deadline_time().0 as i64 <= hosting.extended_up_to.get(),
            None => false,
        };
        BeforePoll::HadBudget {
            had_extension,
            extended_polls: EXTENDED_POLLS.get(),
        }
    }

    /// As [`Sleep::try_fast_poll`]. During the extension it fails, so that [`EXTENDED_POLLS`] counts
    /// every poll.
    #[inline(always)]
    pub(super) fn try_fast_poll(&mut self, waker: &Waker) -> bool {
        self.extension != Extension::Begun && self.sleep.try_fast_poll(waker)
    }

    /// Polls the timeout, whose future has just said `Pending`.
    #[inline(always)]
    pub(super) fn poll_after(&mut self, before: BeforePoll, cx: &mut Context<'_>) -> Poll<()> {
        if self.try_fast_poll(cx.waker()) {
            return Poll::Pending;
        }
        self.poll_on_any_engine(before, cx)
    }

    #[inline(never)]
    fn poll_on_any_engine(&mut self, before: BeforePoll, cx: &mut Context<'_>) -> Poll<()> {
        while let Err(cause) = ready!(self.poll_in_full(before, cx)) {
            self.sleep.move_to_global(cause);
        }
        Poll::Ready(())
    }

    #[inline]
    pub(super) fn poll_in_full(
        &mut self,
        before: BeforePoll,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), ShutDown>> {
        if self.extension == Extension::Begun {
            ready!(self.poll_extension(cx));
        } else {
            ready!(self.sleep.poll_in_full(cx.waker()))?;
        }
        self.give_up(before, cx).map(Ok)
    }

    /// A shutdown ends the extension. The deadline came first, so that is no error.
    #[cold]
    fn poll_extension(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.sleep.poll_in_full(cx.waker()).is_ready() {
            let began = self.sleep.deadline_time().since(EXTENSION);
            let mut context = ThreadContext::enter(self.sleep.shared());
            context.last_extension_began = context.last_extension_began.max(began);
            return Poll::Ready(());
        }
        EXTENDED_POLLS.set(EXTENDED_POLLS.get().wrapping_add(1));
        Poll::Pending
    }

    /// Decides, once the sleep has completed, whether the timeout elapses, yields or is extended.
    #[cold]
    fn give_up(&mut self, before: BeforePoll, cx: &mut Context<'_>) -> Poll<()> {
        let hosting = self.sleep.shared().hosting();
        let has_budget = hosting.is_none_or(|hosting| hosting.host.has_budget());
        // The future may have said `Pending` only for want of budget. But one that spends the whole
        // budget itself may do so at every poll, so it gets only one more poll.
        let must_yield = before == BeforePoll::NoBudget || (!has_budget && !self.has_yielded);
        // The extension serves as that poll, if it is known that the future spent the budget.
        if must_yield && matches!(before, BeforePoll::HadBudget { .. }) {
            self.has_yielded = true;
        }
        if self.extension == Extension::Available && self.needs_extension(before) {
            self.extension = Extension::Begun;
            // By the precise clock, so that of two nested timeouts the inner one ends first.
            self.sleep.reset(self.now() + EXTENSION.duration());
            ready!(self.poll_extension(cx));
        }
        if must_yield {
            self.has_yielded |= before == BeforePoll::Unknown;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if self.extension == Extension::Available {
            self.extension = Extension::Unavailable;
        }
        // A loop of timeouts that have all elapsed must run out of budget, or it would never yield.
        if let Some(hosting) = self.sleep.shared().hosting() {
            if hosting.host.has_budget() {
                let _ = hosting.host.spend_budget(cx);
            }
        }
        Poll::Ready(())
    }

    fn needs_extension(&self, before: BeforePoll) -> bool {
        match before {
            BeforePoll::HadBudget {
                had_extension,
                extended_polls,
            } => extended_polls != EXTENDED_POLLS.get() || (!had_extension && self.is_late()),
            _ => self.is_late(),
        }
    }

    fn is_late(&self) -> bool {
        let shared = self.sleep.shared();
        let runs_after_io = match shared.hosting() {
            Some(hosting) => hosting.drive != Drive::Engine,
            None => shared.port().is_some(),
        };
        let allowance = if runs_after_io { LATE_ON_PORT } else { LATE };
        let ticks = &shared.clock.ticks;
        let tick_start = ticks.start(ticks.ceil(self.sleep.deadline_time()));
        let mut context = ThreadContext::enter(shared);
        let has_had_extension = tick_start < context.last_extension_began;
        !has_had_extension && context.has_come(tick_start + allowance) && !shared.clock.is_exact()
    }
}

impl Extension {
    #[inline(always)]
    fn unless(has_come: bool) -> Self {
        if has_come {
            Self::Unavailable
        } else {
            Self::Available
        }
    }
}

impl Future for TimeoutSleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_after(BeforePoll::Unknown, cx)
    }
}
