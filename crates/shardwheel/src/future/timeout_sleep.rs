//! When a timeout may give up: the one rule behind `timeout`, idle timeouts and the adapters.
//!
//! A pending future at the deadline does not prove that its result came too late. After a stall the
//! task can run before its executor has read the sockets, or before a reply has crossed the tasks
//! on its way. And once a task has spent tokio's budget, futures that are ready say `Pending`.
//!
//! So a timeout watches how it is scheduled. It makes a *check* when its sleep fires: it yields,
//! which lets every queued task run and renews the budget, and then reads the clock. A check is
//! *prompt* if it ends just after the sleep's tick, as it does on an executor that was idle, and so
//! was reading its sockets. Its owner polls the guarded future before each step.
//!
//! A port runs just after its loop has read the sockets, so there a first check that is prompt is
//! enough. Otherwise the timeout sleeps until the next tick and checks again. It gives up after two
//! prompt checks in a row, since one could be a stall that happened to end on the tick.
//!
//! The yield also serves many timeouts in one `FuturesUnordered`. That returns to the executor
//! when its futures wake themselves, so the rest are polled with a new budget.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Sleep;
use crate::error::ShutDown;
use crate::raw::Runtime;
use crate::timer::Timer;

/// How long after its tick a check still counts as prompt. Waking the worker and then an idle
/// executor usually takes less than half of this.
const PROMPT: Duration = Duration::from_micros(250);
/// The same on a port, whose loop may wait in whole milliseconds, as `epoll_wait` does.
const PROMPT_ON_PORT: Duration = Duration::from_millis(2);

/// The least time between checks, in which an executor can poll its sockets. It is half the default
/// tick, so that a prompt check is followed by one on the very next tick.
const PAUSE: Duration = Duration::from_micros(500);

/// An overloaded executor is never prompt, and needs its timeouts most. By this many checks its
/// whole queue has run as many times.
const MOST_CHECKS: u8 = 5;

/// The checks made since the deadline.
#[derive(Clone, Copy, Debug, Default)]
struct Checks {
    count: u8,
    last_was_prompt: bool,
}

impl Checks {
    /// Adds a check. `None` means that there have been enough.
    fn and(self, prompt: bool) -> Option<Self> {
        let count = self.count + 1;
        let enough = (prompt && self.last_was_prompt) || count == MOST_CHECKS;
        (!enough).then_some(Self {
            count,
            last_was_prompt: prompt,
        })
    }

    fn stalled(self) -> Self {
        Self {
            last_was_prompt: false,
            ..self
        }
    }
}

/// How far a timeout is with its checks.
#[derive(Clone, Copy, Debug)]
enum Progress {
    /// Waiting for the deadline.
    Waiting,
    /// In the middle of a check.
    Yielded(Checks),
    /// Waiting for the next check.
    Paused(Checks),
    /// The sleep is believed as it is, because the limit is zero.
    Unchecked,
    /// The checks are over, but the task had spent its budget, and has yielded for more.
    Starved,
    Elapsed,
}

/// A [`Sleep`] for a timeout of your own. Poll it after the future that it guards.
///
/// It completes only once its task has had a fair chance to see a result that came by the deadline,
/// as a [`Timeout`](crate::Timeout) does. When a test moves the clock, it is a plain sleep.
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
    progress: Progress,
}

impl TimeoutSleep {
    /// As [`Timer::sleep`]. A zero limit asks not to wait, so it makes no check.
    #[inline]
    pub fn after(timer: &Timer, limit: Duration) -> Self {
        let progress = if limit.is_zero() {
            Progress::Unchecked
        } else {
            Progress::Waiting
        };
        Self {
            sleep: timer.sleep(limit),
            progress,
        }
    }

    /// As [`Timer::sleep_until`].
    #[inline]
    pub fn at(timer: &Timer, deadline: Instant) -> Self {
        Self {
            sleep: timer.sleep_until(deadline),
            progress: Progress::Waiting,
        }
    }

    /// As [`Timer::now`].
    #[inline]
    #[must_use]
    pub fn now(&self) -> Instant {
        self.sleep.shared().clock.instant()
    }

    /// As [`Sleep::reset`].
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.sleep.reset(deadline);
        self.progress = Progress::Waiting;
    }

    /// Moves the deadline earlier. The checks made so far still count.
    pub(super) fn hasten(&mut self, deadline: Instant) {
        self.sleep.reset(deadline);
    }

    pub(super) fn skip_checks(&mut self) {
        self.progress = Progress::Unchecked;
    }

    /// As [`Sleep::poll_elapsed`].
    ///
    /// # Errors
    /// If the engine shut down before the deadline.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        let outcome = ready!(self.sleep.poll_elapsed(cx));
        self.check(outcome, cx)
    }

    /// Whether the deadline has come, and the task has spent its budget before this poll.
    #[inline]
    pub(super) fn is_futile(&self) -> bool {
        !matches!(self.progress, Progress::Waiting | Progress::Elapsed) && !self.has_budget()
    }

    fn has_budget(&self) -> bool {
        self.sleep
            .shared()
            .runtime()
            .is_none_or(Runtime::has_budget)
    }

    /// Takes the next steps, given that the sleep has ended with `outcome`. It may set it again.
    #[cold]
    pub(super) fn check(
        &mut self,
        mut outcome: Result<(), ShutDown>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), ShutDown>> {
        self.progress = loop {
            match self.progress {
                Progress::Waiting | Progress::Unchecked => {
                    outcome?;
                    let is_checked = matches!(self.progress, Progress::Waiting);
                    if is_checked && !self.sleep.shared().clock.is_exact() {
                        // The loop's look at its sockets stands for the check before.
                        let port = self.sleep.shared().port();
                        let last_was_prompt = port.is_some_and(|it| !it.traits.has_fine_ticks);
                        break Progress::Yielded(Checks {
                            count: 0,
                            last_was_prompt,
                        });
                    }
                }
                Progress::Paused(checks) if outcome.is_ok() => break Progress::Yielded(checks),
                Progress::Yielded(checks) => {
                    if let Some(checks) = checks.and(self.is_prompt()) {
                        self.progress = Progress::Paused(checks);
                        self.sleep.reset_after(PAUSE);
                        outcome = ready!(self.sleep.poll_elapsed(cx));
                        // The thread lost its core for the whole pause, so the executor has not run.
                        self.progress = Progress::Paused(checks.stalled());
                        continue;
                    }
                }
                // A shutdown between checks ends them. The deadline came first, so it is no error.
                Progress::Paused(_) | Progress::Starved | Progress::Elapsed => {
                    self.progress = Progress::Elapsed;
                    return Poll::Ready(Ok(()));
                }
            }
            // There is only one more poll, or a future that always spends the budget would never
            // time out.
            if !self.has_budget() {
                break Progress::Starved;
            }
            self.progress = Progress::Elapsed;
        };
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_prompt(&self) -> bool {
        let shared = self.sleep.shared();
        let (clock, ticks) = (&shared.clock, &shared.clock.ticks);
        let is_on_port = shared.port().is_some_and(|it| !it.traits.has_fine_ticks);
        let tick = ticks.ceil(ticks.time_of(self.sleep.deadline()));
        clock.instant()
            <= ticks.instant_of_tick(tick) + if is_on_port { PROMPT_ON_PORT } else { PROMPT }
    }
}

impl Future for TimeoutSleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        while let Err(cause) = ready!(self.poll_elapsed(cx)) {
            self.sleep.go_global(cause);
        }
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many checks a timeout makes, if those marked `P` are prompt.
    fn checks_made(pattern: &str) -> usize {
        let mut checks = Checks::default();
        let mut is_last = |mark| checks.and(mark == 'P').map(|next| checks = next).is_none();
        1 + pattern.chars().position(&mut is_last).unwrap()
    }

    #[test]
    fn it_takes_two_prompt_checks_in_a_row_or_five_of_any_kind() {
        let patterns = ["PPPPPP", "-PPPPP", "P-PPPP", "P-P-P-", "------"];
        assert_eq!(patterns.map(checks_made), [2, 3, 4, 5, 5]);
    }
}
