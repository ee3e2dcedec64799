//! A future that completes at a deadline.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crate::clock::{Clock, Nanos};
use crate::error::ShutDown;
use crate::raw::{EngineRef, Entered, ThreadContext};
use crate::raw::{Phase, Shared};
use crate::raw::{SleepRef, SleepState};
use crate::sync::Arc;
use crate::timer::Timer;

/// A deadline in the form it was given in. Converting costs as much as arming.
#[derive(Clone, Copy)]
enum Deadline {
    Time(Nanos),
    Instant(Instant),
}

impl Deadline {
    #[inline]
    fn time(self, clock: &Clock) -> Nanos {
        match self {
            Self::Time(time) => time,
            Self::Instant(instant) => clock.ticks.time_of(instant),
        }
    }
}

enum Stage {
    /// Not polled since it was made, or since it was reset from `Elapsed`.
    Fresh(EngineRef),
    Armed(SleepRef),
    /// Armed, and then reset to a deadline that had been reached.
    Overdue(SleepRef),
    /// Polled when its deadline had been reached, so it never needed an entry.
    Elapsed(EngineRef),
}

/// A future that completes once its deadline has come, from [`Timer::sleep`].
///
/// The deadline is fixed when it is made, and the first poll arms it. It never allocates, it is
/// `Unpin`, and dropping it cancels it.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let start = Instant::now();
/// futures::executor::block_on(shardwheel::sleep(Duration::from_millis(5)));
/// assert!(start.elapsed() >= Duration::from_millis(5));
/// ```
///
/// # Panics
/// Polling it panics if the engine shut down before it completed, since it could then neither
/// complete nor wait. [`Self::poll_elapsed`] returns an error instead.
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Sleep {
    stage: Stage,
    deadline: Deadline,
}

impl Timer {
    /// A future that completes `delay` from now.
    #[inline(always)]
    pub fn sleep(&self, delay: Duration) -> Sleep {
        let mut context = ThreadContext::enter(&self.shared);
        Sleep {
            deadline: Deadline::Time(context.time_after(delay)),
            stage: Stage::Fresh(context.anchor()),
        }
    }

    /// A future that completes at `deadline`.
    #[inline]
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep {
            deadline: Deadline::Instant(deadline),
            stage: Stage::Fresh(ThreadContext::enter(&self.shared).anchor()),
        }
    }
}

impl Sleep {
    #[inline]
    pub(super) fn shared(&self) -> &Arc<Shared> {
        match &self.stage {
            Stage::Fresh(anchor) | Stage::Elapsed(anchor) => anchor.shared(),
            Stage::Armed(sleeper) | Stage::Overdue(sleeper) => sleeper.shared(),
        }
    }

    #[inline(always)]
    fn enter(&self) -> Entered {
        match &self.stage {
            Stage::Fresh(anchor) | Stage::Elapsed(anchor) => ThreadContext::enter(anchor.shared()),
            Stage::Armed(sleeper) | Stage::Overdue(sleeper) => sleeper.enter(),
        }
    }

    /// The deadline, not rounded. From a delay it may be up to 11 µs later than asked, and one
    /// that means never reads as an instant just over 100 years after the engine's start.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        match self.deadline {
            Deadline::Time(time) => self
                .shared()
                .clock
                .ticks
                .instant(time.min(Nanos::HORIZON + Nanos(1))),
            Deadline::Instant(instant) => instant,
        }
    }

    /// Whether it has completed. It is false until the sleep has been polled.
    #[must_use]
    pub fn is_elapsed(&self) -> bool {
        match &self.stage {
            Stage::Fresh(_) => false,
            Stage::Armed(sleeper) => sleeper.state() == SleepState::Fired,
            Stage::Overdue(_) | Stage::Elapsed(_) => true,
        }
    }

    /// Moves the deadline, in any state. An earlier expiry no longer counts, and the task that
    /// last found the sleep pending is woken at the new deadline.
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        let mut context = self.enter();
        self.deadline = Deadline::Instant(deadline);
        let time = self.deadline.time(&context.shared.clock);
        let reached = context.has_reached(time);
        self.retime(&mut context, time, reached);
    }

    /// As [`Self::reset`], to `delay` from now. It is the cheaper of the two.
    #[inline]
    pub fn reset_after(&mut self, delay: Duration) {
        let mut context = self.enter();
        let time = context.time_after(delay);
        self.deadline = Deadline::Time(time);
        self.retime(&mut context, time, delay.is_zero());
    }

    #[inline]
    fn retime(&mut self, context: &mut ThreadContext, time: Nanos, reached: bool) {
        if let Stage::Armed(sleeper) = &mut self.stage
            && !reached
            && let tick = context.tick_at(time)
            && sleeper.rearm(context, tick)
        {
            return;
        }
        self.restage(context, time, reached);
    }

    /// Every reset but the usual one.
    #[inline(never)]
    fn restage(&mut self, context: &mut ThreadContext, time: Nanos, reached: bool) {
        let fresh = Stage::Fresh(context.anchor());
        match mem::replace(&mut self.stage, fresh) {
            Stage::Fresh(anchor) | Stage::Elapsed(anchor) => context.stash(anchor),
            Stage::Armed(mut sleeper) | Stage::Overdue(mut sleeper) => {
                let clock = &context.shared.clock;
                let tick = if reached {
                    clock.current_tick().0
                } else {
                    clock.tick_at(time).0
                };
                // If the engine has stopped, the next poll finds that out as a first poll would.
                if sleeper.rearm(context, tick) {
                    self.set_stage(
                        context,
                        if reached {
                            Stage::Overdue(sleeper)
                        } else {
                            Stage::Armed(sleeper)
                        },
                    );
                }
            }
        }
    }

    #[inline(always)]
    fn set_stage(&mut self, context: &mut ThreadContext, stage: Stage) {
        if let Stage::Fresh(anchor) = mem::replace(&mut self.stage, stage) {
            context.stash(anchor);
        }
    }

    /// As [`Self::reset`], when no task is waiting, so a deadline already reached wakes nobody.
    pub(super) fn reset_idle(&mut self, deadline: Instant) {
        if deadline > self.shared().clock.instant() {
            return self.reset(deadline);
        }
        self.deadline = Deadline::Instant(deadline);
        self.disarm();
    }

    #[inline(never)]
    fn disarm(&mut self) {
        let anchor = self.enter().anchor();
        self.stage = Stage::Fresh(anchor);
    }

    /// Polls the sleep, and gives an error where polling it as a future would panic.
    ///
    /// # Errors
    /// If the engine shut down before the sleep completed.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        match &self.stage {
            Stage::Fresh(_) => {}
            Stage::Overdue(_) | Stage::Elapsed(_) => return Poll::Ready(Ok(())),
            Stage::Armed(sleeper) => match sleeper.state() {
                SleepState::Fired => return Poll::Ready(Ok(())),
                SleepState::ShutDown => return Poll::Ready(Err(ShutDown { by_fork: false })),
                SleepState::Pending if sleeper.will_wake(cx.waker()) && !sleeper.is_forked() => {
                    return Poll::Pending;
                }
                SleepState::Pending => self.disarm(),
            },
        }
        self.arm(cx.waker())
    }

    #[inline]
    fn arm(&mut self, waker: &Waker) -> Poll<Result<(), ShutDown>> {
        let mut context = self.enter();
        let time = self.deadline.time(&context.shared.clock);
        let stopped = Poll::Ready(Err(ShutDown {
            by_fork: context.forked,
        }));
        if context.has_reached(time) {
            if context.forked || context.shared.has_reached(Phase::Swept) {
                return stopped;
            }
            let elapsed = Stage::Elapsed(context.anchor());
            self.set_stage(&mut context, elapsed);
            return Poll::Ready(Ok(()));
        }
        let tick = context.tick_at(time);
        let Ok(sleeper) = SleepRef::arm(&mut context, waker.clone(), tick) else {
            return stopped;
        };
        self.set_stage(&mut context, Stage::Armed(sleeper));
        Poll::Pending
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.get_mut()
            .poll_elapsed(cx)
            .map(|outcome| outcome.unwrap_or_else(|cause| stranded(cause)))
    }
}

#[cold]
fn stranded(cause: ShutDown) -> ! {
    panic!("a sleep was polled after its engine's shutdown: {cause}")
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep")
            .field("deadline", &self.deadline())
            .field("is_elapsed", &self.is_elapsed())
            .finish()
    }
}
