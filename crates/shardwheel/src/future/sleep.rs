//! A future that completes at a deadline.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::WakerId;
use crate::clock::{Clock, Nanos, Tick};
use crate::error::ShutDown;
use crate::raw::{EngineRef, Entered, Phase, PortId, Shared, SleepRef, Status, ThreadContext};
use crate::sync::Arc;
use crate::timer::Timer;

/// A deadline in the form it was given in. Converting costs as much as arming.
#[derive(Clone, Copy)]
enum Deadline {
    Time(Nanos),
    /// A time that arming takes to be far off, without reading the clock.
    Far(Nanos),
    Instant(Instant),
}

impl Deadline {
    #[inline]
    fn time(self, clock: &Clock) -> Nanos {
        match self {
            Self::Time(time) | Self::Far(time) => time,
            Self::Instant(instant) => clock.ticks.time_of(instant),
        }
    }
}

/// A sleep needs an entry only while someone waits for it. Until then it keeps its engine alive,
/// and remembers its port, by itself.
enum Stage {
    /// Not polled since it was made, or since it was reset from `Elapsed`.
    Fresh(EngineRef, Option<PortId>),
    Armed(SleepRef),
    /// Armed, and then reset to a deadline that had come. It has completed, and the entry remains
    /// only to wake the task that was waiting.
    Overdue(SleepRef),
    /// Polled when its deadline had come, so it has no entry.
    Elapsed(EngineRef, Option<PortId>),
}

/// A future that completes once its deadline has come, from [`Timer::sleep`].
///
/// The deadline is fixed when it is made, and the first poll arms it. In steady state it does not
/// allocate. It is `Unpin`, and dropping it cancels it.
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
            stage: Stage::Fresh(context.engine_ref(), self.port),
        }
    }

    /// As [`Self::sleep`], but after a long `delay` on a real clock, the first poll is always pending.
    ///
    /// That saves a clock reading. If the deadline has passed by then, the worker fires it at once.
    ///
    /// It is public only for this project's adapters, and may change in any release.
    #[doc(hidden)]
    #[inline(always)]
    pub fn sleep_for_timeout(&self, delay: Duration) -> Sleep {
        /// Long enough that it is seldom over, or even near, by the first poll.
        const LONG: Duration = Duration::from_secs(1);

        let mut sleep = self.sleep(delay);
        if delay >= LONG && !self.shared.clock.is_manual() {
            sleep.deadline = Deadline::Far(sleep.deadline.time(&self.shared.clock));
        }
        sleep
    }

    /// A future that completes at `deadline`.
    #[inline]
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep {
            deadline: Deadline::Instant(deadline),
            stage: Stage::Fresh(ThreadContext::enter(&self.shared).engine_ref(), self.port),
        }
    }
}

impl Sleep {
    #[inline]
    pub(super) fn shared(&self) -> &Arc<Shared> {
        match &self.stage {
            Stage::Fresh(engine, _) | Stage::Elapsed(engine, _) => engine.shared(),
            Stage::Armed(entry) | Stage::Overdue(entry) => entry.shared(),
        }
    }

    #[inline(always)]
    fn enter(&self) -> Entered {
        match &self.stage {
            Stage::Fresh(engine, _) | Stage::Elapsed(engine, _) => {
                ThreadContext::enter(engine.shared())
            }
            Stage::Armed(entry) | Stage::Overdue(entry) => entry.enter(),
        }
    }

    /// The deadline, not rounded. From a delay it may be up to 11 µs later than asked, and one
    /// that means never reads as an instant just over 100 years after the engine's start.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        match self.deadline {
            Deadline::Time(time) | Deadline::Far(time) => self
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
            Stage::Fresh(..) => false,
            Stage::Armed(entry) => entry.status() == Status::Expired,
            Stage::Overdue(_) | Stage::Elapsed(..) => true,
        }
    }

    /// The id of `waker`, if the sleep is armed with an equal one. A clone need not be equal.
    ///
    /// It is public only for this project's adapters, and may change in any release.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn waker_id(&self, waker: &Waker) -> WakerId {
        match &self.stage {
            Stage::Armed(entry) if entry.will_wake(waker) => WakerId::of(waker),
            _ => WakerId::default(),
        }
    }

    /// Whether it was armed before a `fork` that left its engine's threads behind.
    ///
    /// It is public only for this project's adapters, and may change in any release.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn is_forked(&self) -> bool {
        matches!(&self.stage, Stage::Armed(entry) if entry.is_forked())
    }

    /// Moves the deadline, in any state. An earlier expiry no longer counts, and the task that
    /// last found the sleep pending is woken at the new deadline.
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.reset_and_check(deadline);
    }

    /// As [`Self::reset`], and says whether the deadline has come already.
    ///
    /// It is public only for this project's adapters, and may change in any release.
    #[doc(hidden)]
    #[inline]
    pub fn reset_and_check(&mut self, deadline: Instant) -> bool {
        let mut context = self.enter();
        self.deadline = Deadline::Instant(deadline);
        let time = self.deadline.time(&context.shared().clock);
        let has_come = context.has_come(time);
        self.retime(&mut context, time, has_come);
        has_come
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
    fn retime(&mut self, context: &mut ThreadContext, time: Nanos, has_come: bool) {
        if let (Stage::Armed(entry), false) = (&mut self.stage, has_come) {
            let tick = context.tick_at(time);
            if entry.rearm(context, tick) {
                return;
            }
        }
        self.restage(context, time, has_come);
    }

    /// Every reset but the usual one.
    #[inline(never)]
    fn restage(&mut self, context: &mut ThreadContext, time: Nanos, has_come: bool) {
        let port = self.port();
        let fresh = Stage::Fresh(context.engine_ref(), port);
        match mem::replace(&mut self.stage, fresh) {
            Stage::Fresh(engine, _) | Stage::Elapsed(engine, _) => context.stash(engine),
            Stage::Armed(mut entry) | Stage::Overdue(mut entry) => {
                let tick = tick_for(context, time, has_come);
                // If the engine has stopped, the next poll finds that out as a first poll would.
                if entry.rearm(context, tick) {
                    // A port's armed sleep completes only when the port says so.
                    let stage = if has_come && port.is_none() {
                        Stage::Overdue(entry)
                    } else {
                        Stage::Armed(entry)
                    };
                    self.set_stage(context, stage);
                }
            }
        }
    }

    pub(super) fn port(&self) -> Option<PortId> {
        match &self.stage {
            Stage::Fresh(_, port) | Stage::Elapsed(_, port) => *port,
            Stage::Armed(entry) | Stage::Overdue(entry) => entry.port(),
        }
    }

    #[inline(always)]
    fn set_stage(&mut self, context: &mut ThreadContext, stage: Stage) {
        if let Stage::Fresh(engine, _) = mem::replace(&mut self.stage, stage) {
            context.stash(engine);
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
        let engine = self.enter().engine_ref();
        self.stage = Stage::Fresh(engine, self.port());
    }

    /// Polls the sleep, and gives an error where polling it as a future would panic.
    ///
    /// # Errors
    /// If the engine shut down before the sleep completed.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        match &self.stage {
            Stage::Fresh(_, port) => self.arm(cx.waker(), *port, true),
            Stage::Overdue(_) | Stage::Elapsed(..) => Poll::Ready(Ok(())),
            Stage::Armed(entry) => match entry.status() {
                Status::Expired => Poll::Ready(Ok(())),
                Status::Cancelled => Poll::Ready(Err(ShutDown(crate::error::Cause::Shutdown))),
                Status::Pending if entry.will_wake(cx.waker()) && !entry.is_forked() => {
                    Poll::Pending
                }
                Status::Pending => self.change_waker(cx.waker()),
            },
        }
    }

    #[inline(never)]
    fn change_waker(&mut self, waker: &Waker) -> Poll<Result<(), ShutDown>> {
        self.disarm();
        let port = self.port();
        self.arm(waker, port, port.is_none())
    }

    /// Arms a fresh sleep. If `may_complete` and its deadline has come, it completes instead.
    #[inline(always)]
    fn arm(
        &mut self,
        waker: &Waker,
        port: Option<PortId>,
        may_complete: bool,
    ) -> Poll<Result<(), ShutDown>> {
        let mut context = self.enter();
        let time = self.deadline.time(&context.shared().clock);
        let is_far = matches!(self.deadline, Deadline::Far(_)) || context.is_surely_far(time, port);
        let has_come = !is_far && context.has_come(time);
        if has_come && may_complete {
            return Poll::Ready(self.complete(&mut context));
        }
        let tick = tick_for(&mut context, time, has_come);
        let Ok(entry) = SleepRef::arm(&mut context, waker.clone(), tick, port, is_far) else {
            return Poll::Ready(Err(ShutDown::of(context.shared())));
        };
        self.set_stage(&mut context, Stage::Armed(entry));
        Poll::Pending
    }

    #[inline(never)]
    fn complete(&mut self, context: &mut ThreadContext) -> Result<(), ShutDown> {
        if context.shared().is_forked() || context.shared().has_reached(Phase::Swept) {
            return Err(ShutDown::of(context.shared()));
        }
        let elapsed = Stage::Elapsed(context.engine_ref(), self.port());
        self.set_stage(context, elapsed);
        Ok(())
    }
}

/// The tick for deadline `time`. One that has come need not wait for the next boundary.
#[inline(always)]
fn tick_for(context: &mut ThreadContext, time: Nanos, has_come: bool) -> Tick {
    if has_come {
        context.shared().clock.current_tick()
    } else {
        context.tick_at(time)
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
    panic!(
        "a sleep was polled after its engine's shutdown: {cause}. An engine must outlive the tasks \
         that wait on it. One in a `#[tokio::main]` function is dropped before the runtime is, so \
         give it to `shardwheel::set_global`, or make it before the runtime"
    )
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep")
            .field("deadline", &self.deadline())
            .field("is_elapsed", &self.is_elapsed())
            .finish()
    }
}
