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
}

#[derive(Clone, Copy, Debug)]
enum Step {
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

impl Step {
    /// A zero limit asks for a single poll, so it waits for no tick.
    #[inline]
    fn first(limit: Duration) -> Self {
        if limit.is_zero() {
            Self::Unchecked
        } else {
            Self::Waiting
        }
    }
}

/// A [`Sleep`] that completes only once its task has had a fair chance to see a result that came by
/// the deadline. Poll it after the future that it guards. Under manual time it is a plain sleep.
///
/// It is public only for this project's adapters, and may change in any release.
#[derive(Debug)]
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct TimeoutSleep {
    sleep: Sleep,
    step: Step,
}

impl TimeoutSleep {
    /// As [`Timer::sleep`].
    #[inline]
    pub fn after(timer: &Timer, limit: Duration) -> Self {
        Self {
            sleep: timer.sleep(limit),
            step: Step::first(limit),
        }
    }

    /// As [`Timer::sleep_until`].
    #[inline]
    pub fn at(timer: &Timer, deadline: Instant) -> Self {
        Self {
            sleep: timer.sleep_until(deadline),
            step: Step::Waiting,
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
        self.step = Step::Waiting;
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

    /// Takes the next steps, given that the sleep has ended with `outcome`.
    #[cold]
    fn check(
        &mut self,
        mut outcome: Result<(), ShutDown>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), ShutDown>> {
        loop {
            let checks = match self.step {
                Step::Unchecked => return Poll::Ready(outcome),
                Step::Waiting if outcome.is_err() || self.sleep.shared().clock.is_manual() => {
                    return Poll::Ready(outcome);
                }
                Step::Waiting => Checks::default(),
                Step::Paused(checks) if outcome.is_ok() => checks,
                Step::Yielded(checks) => {
                    self.step = checks
                        .and(self.is_prompt())
                        .map_or(Step::Elapsed, Step::Paused);
                    if let Step::Paused(_) = self.step {
                        self.sleep.reset_after(PAUSE);
                        outcome = ready!(self.sleep.poll_elapsed(cx));
                    }
                    continue;
                }
                // A shutdown between checks ends them. The deadline came first, so it is no error.
                Step::Paused(_) | Step::Elapsed => return Poll::Ready(Ok(())),
            };
            self.step = Step::Yielded(checks);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
    }

    fn is_prompt(&self) -> bool {
        let clock = &self.sleep.shared().clock;
        let tick = clock.ticks.ceil(clock.ticks.time_of(self.sleep.deadline()));
        clock.instant() <= clock.ticks.instant_of_tick(tick) + PROMPT
    }
}

impl Future for TimeoutSleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match ready!(self.poll_elapsed(cx)) {
            Ok(()) => Poll::Ready(()),
            // The sleep has the panic that explains a shutdown.
            Err(_) => Pin::new(&mut self.sleep).poll(cx),
        }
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
