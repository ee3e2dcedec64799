//! When a timeout may give up: the one rule behind `timeout`, idle timeouts and the adapters.
//!
//! A pending future at the deadline does not prove that its result came too late. A worker wakes
//! the task directly, so after a stall the task can run before its executor has polled the sockets.
//! And once a task has spent tokio's cooperative budget, futures that are ready say `Pending`.
//!
//! No executor can be asked about either, so a timeout watches how it is scheduled. It makes a
//! *check* when its sleep fires: it yields, which lets every queued task run and renews the budget,
//! and then reads the clock. A check is *prompt* if it ends just after the sleep's tick, as it does
//! on an executor that was idle, and so was polling its sockets. The timeout then sleeps until the
//! next tick and checks again. It gives up after two prompt checks in a row, since one could be a
//! stall that happened to end on the tick. Its owner polls the guarded future before each step.
//!
//! On a port every check counts as prompt. Its loop polls the sockets and runs timers in turn, so it
//! has polled them between any two checks, however late those are.
//!
//! The yield also serves many timeouts in one `FuturesUnordered`. That returns to the executor
//! when its futures wake themselves, so the rest are polled with a new budget.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Sleep;
use crate::error::ShutDown;
use crate::timer::Timer;

/// How long after its tick a check still counts as prompt. Waking the worker and then an idle
/// executor usually takes less than half of this.
const PROMPT: Duration = Duration::from_micros(250);

/// The least time between checks, in which an executor can poll its sockets. It is half the default
/// tick, so that a prompt check is followed by one on the very next tick.
const PAUSE: Duration = Duration::from_micros(500);

/// An overloaded executor is never prompt, and needs its timeouts most. By this many checks its
/// whole queue has run as many times.
const MOST_CHECKS: u8 = 5;

/// The checks made since the deadline.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Checks {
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
pub(super) enum Grace {
    /// Waiting for the deadline.
    Waiting,
    /// In the middle of a check.
    Yielded(Checks),
    /// Waiting for the next check.
    Paused(Checks),
    /// The sleep is believed as it is, because the limit is zero.
    Unchecked,
    Elapsed,
}

impl Grace {
    /// For a new deadline. A zero limit asks for a single poll, so it waits for no tick.
    #[inline]
    pub(super) fn new(limit: Duration) -> Self {
        if limit.is_zero() {
            Self::Unchecked
        } else {
            Self::Waiting
        }
    }

    /// For a deadline that a shorter limit has moved earlier. The checks made so far still count.
    pub(super) fn sooner(self, limit: Duration) -> Self {
        if limit.is_zero() {
            Self::Unchecked
        } else {
            self
        }
    }

    /// Takes the next steps, given that `sleep` has ended with `outcome`. It may set `sleep` again.
    #[cold]
    pub(super) fn poll(
        &mut self,
        sleep: &mut Sleep,
        mut outcome: Result<(), ShutDown>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), ShutDown>> {
        loop {
            let checks = match *self {
                Self::Unchecked => return Poll::Ready(outcome),
                Self::Waiting if outcome.is_err() || sleep.shared().clock.is_manual() => {
                    return Poll::Ready(outcome);
                }
                Self::Waiting => Checks::default(),
                Self::Paused(checks) if outcome.is_ok() => checks,
                Self::Yielded(checks) => {
                    let Some(checks) = checks.and(is_prompt(sleep)) else {
                        *self = Self::Elapsed;
                        return Poll::Ready(Ok(()));
                    };
                    *self = Self::Paused(checks);
                    sleep.reset_after(PAUSE);
                    outcome = ready!(sleep.poll_elapsed(cx));
                    // The thread lost its core for the whole pause, so the executor has not run.
                    *self = Self::Paused(checks.stalled());
                    continue;
                }
                // A shutdown between checks ends them. The deadline came first, so it is no error.
                Self::Paused(_) | Self::Elapsed => return Poll::Ready(Ok(())),
            };
            *self = Self::Yielded(checks);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
    }
}

fn is_prompt(sleep: &Sleep) -> bool {
    let clock = &sleep.shared().clock;
    let tick = clock.ticks.ceil(clock.ticks.time_of(sleep.deadline()));
    sleep.port().is_some() || clock.instant() <= clock.ticks.instant_of_tick(tick) + PROMPT
}

/// A [`Sleep`] that completes only once its task has had a fair chance to see a result that came by
/// the deadline. Poll it after the future that it guards. Under manual time it is a plain sleep.
///
/// It is public only for this project's adapters, and may change in any release.
#[derive(Debug)]
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct TimeoutSleep {
    sleep: Sleep,
    grace: Grace,
}

impl TimeoutSleep {
    /// As [`Timer::sleep`].
    #[inline]
    pub fn after(timer: &Timer, limit: Duration) -> Self {
        Self {
            sleep: timer.sleep_for_timeout(limit),
            grace: Grace::new(limit),
        }
    }

    /// As [`Timer::sleep_until`].
    #[inline]
    pub fn at(timer: &Timer, deadline: Instant) -> Self {
        Self {
            sleep: timer.sleep_until(deadline),
            grace: Grace::Waiting,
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
        self.grace = Grace::Waiting;
    }

    /// As [`Sleep::poll_elapsed`].
    ///
    /// # Errors
    /// If the engine shut down before the deadline.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        let outcome = ready!(self.sleep.poll_elapsed(cx));
        self.grace.poll(&mut self.sleep, outcome, cx)
    }
}

impl Future for TimeoutSleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let outcome = ready!(self.poll_elapsed(cx));
        panic_on_shutdown(outcome, &mut self.sleep, cx)
    }
}

/// Leaves an error to `sleep`, which has the panic that explains it.
pub(super) fn panic_on_shutdown(
    outcome: Result<(), ShutDown>,
    sleep: &mut Sleep,
    cx: &mut Context<'_>,
) -> Poll<()> {
    outcome.map_or_else(|_| Pin::new(sleep).poll(cx), Poll::Ready)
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
