//! A future that completes at a deadline.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use shardwheel::Timer;
use tokio::task::coop;

use super::postponement::Postponement;
use super::{Duration, FAR_FUTURE, Instant};
use crate::runtime::{self, PauseWatch};

/// Waits until `duration` has passed. More than 30 years counts as 30.
///
/// ```
/// use shardwheel_tokio::time::{Duration, Instant, sleep};
///
/// # #[tokio::main] async fn main() {
/// let start = Instant::now();
/// sleep(Duration::from_millis(5)).await;
/// assert!(start.elapsed() >= Duration::from_millis(5));
/// # }
/// ```
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
#[inline(always)]
#[track_caller]
pub fn sleep(duration: Duration) -> Sleep {
    let duration = duration.min(FAR_FUTURE);
    Sleep::new(|timer| timer.sleep(duration))
}

/// Waits until `deadline`.
///
/// # Panics
/// Outside a tokio runtime, or in one that has no time driver.
#[inline]
#[track_caller]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(|timer| timer.sleep_until(deadline.into_std()))
}

/// A future that completes once its deadline has come, from [`sleep`] or [`sleep_until`].
///
/// The first poll arms it, and dropping it cancels it. Unlike tokio's, it is `Unpin`.
///
/// ```
/// use shardwheel_tokio::time::{Duration, Instant, sleep};
///
/// # #[tokio::main] async fn main() {
/// let mut idle = std::pin::pin!(sleep(Duration::from_secs(60)));
/// idle.as_mut().reset(Instant::now() + Duration::from_millis(5));
/// idle.as_mut().await;
/// assert!(idle.is_elapsed());
/// # }
/// ```
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Sleep {
    sleep: shardwheel::Sleep,
    stage: Stage,
    /// It allows none unless the stage is `Armed`.
    postponement: Postponement,
    /// It comes after `sleep`, so that it is dropped once that has been cancelled.
    pause: PauseWatch,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    New,
    /// Reset while no poll had it armed. tokio arms on a reset, so this can elapse without a poll.
    Reset,
    Armed,
    /// The deadline has come, and the runtime has looked at its sockets since.
    Completed,
}

impl Sleep {
    #[inline(always)]
    #[track_caller]
    pub(super) fn new(make: impl FnOnce(&Timer) -> shardwheel::Sleep) -> Self {
        let (sleep, pause) = runtime::with_timer(make);
        Self {
            sleep,
            stage: Stage::New,
            postponement: Postponement::default(),
            pause,
        }
    }

    /// A sleep on a timer that follows a paused clock already.
    pub(crate) fn paused(timer: &Timer, deadline: std::time::Instant) -> Self {
        Self {
            sleep: timer.sleep_until(deadline),
            stage: Stage::New,
            postponement: Postponement::default(),
            pause: PauseWatch::default(),
        }
    }

    /// When it will complete. From [`sleep`], this may be up to 11 µs later than was asked.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        Instant::from_std(self.sleep.deadline() + self.postponement.length())
    }

    #[inline]
    fn is_postponed(&self) -> bool {
        !self.postponement.length().is_zero()
    }

    /// Whether it has completed. It is false until the sleep has been polled or reset.
    #[must_use]
    pub fn is_elapsed(&self) -> bool {
        match self.stage {
            Stage::New => false,
            Stage::Reset => has_passed(self.deadline()),
            Stage::Armed if self.is_postponed() => has_passed(self.deadline()),
            Stage::Armed => self.pause.is_elapsed().unwrap_or(self.sleep.is_elapsed()),
            Stage::Completed => true,
        }
    }

    /// Moves the deadline, whether or not the sleep has completed.
    ///
    /// After a move to later, the waiting task may be woken once, up to 4 s before the deadline. It
    /// then finds the sleep pending. As with tokio's, a sleep that has woken its task must be
    /// polled again to wake it again.
    #[inline]
    pub fn reset(self: Pin<&mut Self>, deadline: Instant) {
        let this = self.get_mut();
        let is_noted = this.postponement.is_allowed()
            && (this.postponement).try_reset(this.sleep.deadline(), deadline.into_std());
        if !is_noted {
            this.move_timer(deadline);
        }
    }

    fn move_timer(&mut self, deadline: Instant) {
        let may_have_passed = self.sleep.reset_and_check(deadline.into_std());
        self.pause.reset(deadline);
        self.stage = match self.stage {
            _ if may_have_passed && has_passed(deadline) => Stage::Completed,
            Stage::Armed => Stage::Armed,
            _ => Stage::Reset,
        };
        // A paused clock would stop at the timer's deadline, and a test could see that.
        self.postponement = if self.stage == Stage::Armed && !self.pause.can_pause() {
            Postponement::within(deadline - Instant::now())
        } else {
            Postponement::default()
        };
    }

    /// Polls without regard to tokio's budget.
    #[inline]
    pub(crate) fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.postponement.is_allowed() {
            return self.poll_after_reset(cx);
        }
        self.poll_timer(cx)
    }

    #[inline(never)]
    fn poll_after_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_postponed() {
            let armed = self.sleep.deadline();
            if self.postponement.is_waiting(armed, cx.waker()) && !self.sleep.is_forked() {
                return Poll::Pending;
            }
            self.move_timer(self.deadline());
        }
        let postponement = mem::take(&mut self.postponement);
        let poll = self.poll_timer(cx);
        if poll.is_pending() {
            self.postponement = postponement.with_waker(self.sleep.waker_id(cx.waker()));
        }
        poll
    }

    /// As [`Self::poll_deadline`], for a sleep that is not postponed.
    #[inline(always)]
    pub(super) fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.stage == Stage::Completed {
            return Poll::Ready(());
        }
        if let Some(timer) = self.pause.take_timer(true) {
            self.sleep = timer.sleep_until(self.sleep.deadline());
        }
        let was_fired = self.sleep.is_elapsed();
        if Pin::new(&mut self.sleep).poll(cx).is_ready() {
            if was_fired || !runtime::is_behind(self.deadline()) {
                self.stage = Stage::Completed;
                return Poll::Ready(());
            }
            self.wait_for_the_runtime(cx);
        }
        self.stage = Stage::Armed;
        let deadline = || Instant::from_std(self.sleep.deadline());
        self.pause.wake_at(cx, deadline);
        Poll::Pending
    }

    /// Has the port fire a sleep that found its deadline passed before it could be armed.
    ///
    /// That is how a stall before the first poll looks, and a reply may be waiting unseen. An armed
    /// sleep completes only when its port runs, so it is armed ahead and then moved back.
    #[cold]
    fn wait_for_the_runtime(&mut self, cx: &mut Context<'_>) {
        /// Long enough that arming seldom takes a second try.
        const AHEAD: Duration = Duration::from_millis(5);

        let deadline = self.sleep.deadline();
        while Pin::new(&mut self.sleep).poll(cx).is_ready() {
            self.sleep.reset_after(AHEAD);
        }
        self.sleep.reset(deadline);
    }
}

fn has_passed(deadline: Instant) -> bool {
    deadline <= Instant::now() && !runtime::is_behind(deadline)
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.get_mut().poll_deadline(cx));
        ready!(coop::poll_proceed(cx)).made_progress();
        Poll::Ready(())
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep")
            .field("deadline", &self.deadline())
            .field("is_elapsed", &self.is_elapsed())
            .finish()
    }
}
