//! A future that completes at a deadline.
//!
//! A sleep is in its task, and so in the cache. Among many connections its entry is not, and
//! fetching that costs more than all the rest. So the usual calls leave the entry alone:
//!
//! - **A poll** is pending if the entry has this task's waker and its time has not *passed*.
//! - **A reset** to a little later only notes the *postponement*. If the entry fires, the poll that
//!   it causes arms it for the later time. All that can come of this is one needless wake.
//! - **A drop**, on a runtime's port, *keeps* the entry in the thread's context, still armed. If
//!   the same task's next sleep is for a little later, that takes it over as a postponement.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::clock::{Nanos, Tick};
use crate::engine::global;
use crate::error::ShutDown;
use crate::metrics::Event;
use crate::raw::{
    GiveUp, Owner, Passed, PortState, SetRef, Shared, SleepRef, Status, ThreadContext,
};
use crate::sync::{Arc, MODEL};
use crate::timer::Timer;

/// How many sleeps in a row may be ready at their first poll, before one yields.
const MOST_IN_A_ROW: u8 = 128;

/// All delays that mean never give this deadline.
const NEVER: Nanos = Nanos(Nanos::HORIZON.0 + 1);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// No task is waiting for it. Any entry is left from an earlier deadline.
    Fresh,
    /// Fresh, and taken to be far off, so that arming it need not read the clock.
    Far,
    Waiting,
    /// Waiting for a port's next turn, since its deadline has come.
    Overdue,
    Complete,
}

/// A future that completes once its deadline has come, from [`Timer::sleep`].
///
/// The deadline is fixed when it is made, and the first poll arms it, unless that deadline has come.
/// In steady state it does not allocate. It is `Unpin`, and dropping it cancels it.
///
/// Once armed it keeps its task's waker until it is dropped, so that a reset can wake that task.
///
/// A loop of sleeps that are all ready at once yields now and then, unless a test moves the clock.
/// If its engine shuts down first, awaiting it goes on waiting on the [`global`] engine.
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
/// Polling it panics if it can never complete: its [`ManualEngine`](crate::ManualEngine) has shut
/// down, a task of the pool waits for it during shutdown, or the system refuses the global engine
/// every thread. [`Self::poll_elapsed`] returns an error instead.
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Sleep(Owner<State>);

struct State {
    set: SetRef,
    entry: Option<SleepRef>,
    /// What the entry is armed for, as an offset on the set's clock.
    time: i64,
    /// How many nanoseconds after that the deadline is.
    postponed: u32,
    /// The shard whose [`Passed`] it goes by: its entry's on an engine, and the first on a port.
    shard: u16,
    stage: Stage,
}

impl Timer {
    /// A future that completes `delay` from now.
    #[inline]
    pub fn sleep(&self, delay: Duration) -> Sleep {
        /// Long enough that it is seldom over by the first poll. If it is, it fires at once.
        const LONG: Duration = Duration::from_secs(1);

        let is_far = delay >= LONG && self.shared.clock.is_system();
        let stage = if is_far { Stage::Far } else { Stage::Fresh };
        Sleep::new(self.start_after(delay), stage)
    }

    /// A future that completes at `deadline`.
    #[inline]
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep::new(self.start_at(deadline), Stage::Fresh)
    }

    // These two return in registers, so that the caller builds the sleep in its final place.
    // Copying one that has just been written stalls the processor for longer than making it takes.

    fn start_after(&self, delay: Duration) -> (SetRef, i64) {
        let mut context = ThreadContext::enter(&self.shared);
        let time = context.time_after(delay).min(NEVER).0 as i64;
        (context.set_ref(), time)
    }

    fn start_at(&self, deadline: Instant) -> (SetRef, i64) {
        let time = self.shared.clock.ticks.offset_of(deadline);
        (ThreadContext::enter(&self.shared).set_ref(), time)
    }
}

impl Sleep {
    #[inline]
    fn new((set, time): (SetRef, i64), stage: Stage) -> Self {
        Self(Owner::new(State {
            set,
            entry: None,
            time,
            postponed: 0,
            shard: 0,
            stage,
        }))
    }

    #[inline]
    pub(super) fn shared(&self) -> &Arc<Shared> {
        self.0.set.shared()
    }

    /// The deadline, not rounded. From a delay it may be up to 11 µs later than asked, and one
    /// that means never reads as an instant from 100 to 136 years after the engine's start.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        self.shared()
            .clock
            .ticks
            .instant_of_offset(self.0.deadline())
    }

    /// Whether it has completed. It is false until the sleep has been polled, or, on the timer of an
    /// async runtime, reset.
    #[must_use]
    pub fn is_elapsed(&self) -> bool {
        match self.0.stage {
            Stage::Fresh | Stage::Far => false,
            Stage::Waiting | Stage::Overdue => self.0.has_fired(),
            Stage::Complete => true,
        }
    }

    /// Moves the deadline, in any state. An earlier expiry no longer counts, and the task that
    /// last found the sleep pending is woken by the new deadline.
    ///
    /// After a move to later, that task may be woken once, up to 4 s early. It then finds the sleep
    /// pending, and as with any future must poll it to be woken again.
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        let time = self.shared().clock.ticks.offset_of(deadline);
        // A port's sleeps wait for its next turn whatever the clock says.
        let has_come =
            |set: &Arc<Shared>, at| set.port().is_none() && ThreadContext::enter(set).has_come(at);
        if !self.0.postpone(time, has_come) {
            self.0.retime(time, None);
        }
    }

    /// As [`Self::reset`], to `delay` from now. It is the cheaper of the two.
    #[inline]
    pub fn reset_after(&mut self, delay: Duration) {
        let time = ThreadContext::enter(self.shared()).time_after(delay);
        let (now, time) = (time.since(Nanos::of(delay)), time.min(NEVER).0 as i64);
        if !self.0.postpone(time, |_, at| at <= now) {
            self.0.retime(time, Some(delay.is_zero()));
        }
    }

    /// Polls the sleep, and gives an error if its engine has stopped.
    ///
    /// # Errors
    /// If the engine shut down before the sleep completed.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        let state = &mut *self.0;
        let will_wake = |entry: &SleepRef| entry.will_wake(cx.waker());
        let poll = match state.stage {
            Stage::Complete => return Poll::Ready(Ok(())),
            Stage::Fresh | Stage::Far => state.arm(cx.waker()),
            Stage::Waiting
                if state.entry.as_ref().is_some_and(will_wake) && state.passed() < state.time =>
            {
                return Poll::Pending;
            }
            Stage::Waiting | Stage::Overdue => state.poll_entry(cx.waker()),
        };
        poll.unwrap_or_else(|| self.poll_elsewhere(cx))
    }

    /// Polls a sleep whose set has stopped. That of a port goes on on the engine.
    #[cold]
    fn poll_elsewhere(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        let Some(engine) = self.shared().successor().cloned() else {
            return Poll::Ready(Err(ShutDown::of(self.shared())));
        };
        self.0.move_to(&engine);
        self.poll_elapsed(cx)
    }

    /// Moves a sleep whose engine has stopped to the global one.
    #[cold]
    pub(super) fn go_global(&mut self, cause: ShutDown) {
        let shared = self.shared();
        // Shutdown waits for the pool's tasks, and so would wait for this whole sleep.
        let holds_shutdown = shared.owns_this_thread() && !shared.is_forked();
        let can_move = !shared.clock.is_manual() && !holds_shutdown;
        let global = can_move.then(|| &global().shared);
        let Some(global) = global.filter(|it| !Arc::ptr_eq(shared, it)) else {
            panic!("a sleep can never complete: {cause}");
        };
        self.0.move_to(global);
    }
}

impl State {
    #[inline]
    fn deadline(&self) -> i64 {
        self.time + i64::from(self.postponed)
    }

    /// No entry with a later deadline has fired.
    #[inline(always)]
    fn passed(&self) -> i64 {
        let shared = self.set.shared();
        match shared.is_forked() {
            true => Passed::STOPPED,
            false => shared.passed(self.shard.into()).get(),
        }
    }

    #[inline(always)]
    fn passed_if_running(&self) -> Option<i64> {
        Some(self.passed()).filter(|&it| it != Passed::STOPPED)
    }

    /// Notes `deadline`, if the entry can stay as it is. [`Passed`] lags on a quiet shard, so
    /// `has_come` is asked as well, and says whether the clock has reached a time.
    ///
    /// A needless wake costs as much as tens of resets save. With a limit of a quarter of the wait,
    /// it comes only to a connection that has been quiet for the other three. A test that moves
    /// the clock could see it, so there the entry always moves, except under loom.
    #[inline(always)]
    fn postpone(&mut self, deadline: i64, has_come: impl Fn(&Arc<Shared>, Nanos) -> bool) -> bool {
        let by = deadline - self.time;
        let may = self.stage == Stage::Waiting
            && u32::try_from(by).is_ok()
            && self.passed() < self.time - 4 * by
            && (self.set.shared().clock.is_system() || MODEL)
            && !has_come(self.set.shared(), Nanos((self.time - 4 * by) as u64));
        if may {
            self.postponed = by as u32;
        }
        may
    }

    /// Whether a sleep that is waiting may complete.
    fn has_fired(&self) -> bool {
        let shared = self.set.shared();
        let is_expired = || self.entry.as_ref().map(SleepRef::status) == Some(Status::Expired);
        let (is_port, is_hosted) = self.kind();
        match self.passed_if_running() {
            Some(passed) if is_hosted => self.deadline() <= passed,
            _ if self.postponed == 0 => is_expired(),
            passed if is_port => passed.is_some_and(|it| self.deadline() <= it),
            _ => self.deadline() <= shared.clock.now().0 as i64 && is_expired(),
        }
    }

    /// Polls a sleep that is waiting, the slow way. `None` if its set has stopped.
    #[inline(never)]
    fn poll_entry(&mut self, waker: &Waker) -> Option<Poll<Result<(), ShutDown>>> {
        let is_current = |it: &SleepRef| it.will_wake(waker) && it.status() == Status::Pending;
        if self.has_fired() {
            let mut context = ThreadContext::enter(self.set.shared());
            self.set_stage(&mut context, Stage::Complete);
            Some(Poll::Ready(Ok(())))
        } else if self.entry.as_ref().is_some_and(is_current) && !self.set.shared().is_forked() {
            Some(Poll::Pending)
        } else {
            self.arm_anew(waker)
        }
    }

    /// Arms a fresh sleep, by a take-over if it can. `None` if its set has stopped.
    #[inline(always)]
    fn arm(&mut self, waker: &Waker) -> Option<Poll<Result<(), ShutDown>>> {
        let mut context = ThreadContext::enter(self.set.shared());
        let is_ours = |it: &mut (SleepRef, i64)| self.entry.is_none() && it.0.will_wake(waker);
        if let Some((entry, time)) = context.kept_sleep.take_if(is_ours) {
            let deadline = std::mem::replace(&mut self.time, time);
            (self.entry, self.stage) = (Some(entry), Stage::Waiting);
            if self.postpone(deadline, |_, _| false) {
                context.count(Event::SleepArmed);
                context.ready_in_a_row = 0;
                return Some(Poll::Pending);
            }
            (self.time, self.stage) = (deadline, Stage::Fresh);
        } else if self.stage == Stage::Far && self.set.shared().port().is_none() {
            return self
                .wait(&mut context, waker, false)
                .then_some(Poll::Pending);
        }
        drop(context);
        self.arm_anew(waker)
    }

    /// Arms the sleep for `waker` and for its whole deadline, unless that has come.
    #[inline(never)]
    fn arm_anew(&mut self, waker: &Waker) -> Option<Poll<Result<(), ShutDown>>> {
        (self.time, self.postponed) = (self.deadline(), 0);
        // A waker is never replaced, since a driver may be reading it.
        drop(self.entry.take_if(|entry| !entry.will_wake(waker)));
        if self.entry.is_none() || self.passed_if_running().is_none() {
            if let Some(other) = self.set.shared().runtime().and_then(|it| it.other(waker)) {
                self.move_to(&other);
            }
        }
        let passed = self.passed_if_running()?;
        let mut context = ThreadContext::enter(self.set.shared());
        let was_waiting = matches!(self.stage, Stage::Waiting | Stage::Overdue);
        let (is_port, is_hosted) = self.kind();
        let has_come = !is_hosted && self.stage != Stage::Far && context.has_come(self.nanos());
        // A port's sleep that has had to wait completes only once the port has run its tick.
        let by_port = is_hosted || (is_port && was_waiting);
        if (by_port && self.time > passed) || !(by_port || has_come) {
            context.ready_in_a_row = 0;
            if !self.wait(&mut context, waker, has_come) {
                return None;
            }
            // An idle port lags behind its runtime, and has caught up on hearing of this timer.
            if !is_hosted || self.time > self.passed() || !self.has_fired() {
                return Some(Poll::Pending);
            }
        } else if !was_waiting {
            context.ready_in_a_row = (context.ready_in_a_row + 1) % MOST_IN_A_ROW;
            if context.ready_in_a_row == 0 && !context.shared().clock.is_exact() {
                drop(context);
                waker.wake_by_ref();
                return Some(Poll::Pending);
            }
        }
        self.set_stage(&mut context, Stage::Complete);
        Some(Poll::Ready(Ok(())))
    }

    /// Whether the set is a port, and whether that is hosted.
    #[inline]
    fn kind(&self) -> (bool, bool) {
        let port = self.set.shared().port();
        (port.is_some(), port.is_some_and(PortState::is_hosted))
    }

    #[inline]
    fn nanos(&self) -> Nanos {
        Nanos(self.time.max(0) as u64)
    }

    /// Arms the entry, or a new one with `waker`, for `self.time`. False if the set has stopped.
    #[inline(always)]
    fn wait(&mut self, context: &mut ThreadContext, waker: &Waker, has_come: bool) -> bool {
        // A deadline that has come need not wait for the next tick.
        let (tick, stage): (Tick, _) = if has_come {
            (context.shared().clock.current_tick(), Stage::Overdue)
        } else {
            (context.shared().clock.tick_at(self.nanos()), Stage::Waiting)
        };
        if !self
            .entry
            .as_mut()
            .is_some_and(|it| it.rearm(context, tick))
        {
            self.entry = SleepRef::arm(context, waker, tick);
            if let (Some(entry), None) = (&self.entry, context.shared().port()) {
                self.shard = entry.shard() as u16;
            }
        }
        let is_armed = self.entry.is_some();
        self.set_stage(context, if is_armed { stage } else { Stage::Fresh });
        is_armed
    }

    /// Every reset that is no postponement.
    #[inline(never)]
    fn retime(&mut self, time: i64, has_come: Option<bool>) {
        let mut context = ThreadContext::enter(self.set.shared());
        let was_waiting = matches!(self.stage, Stage::Waiting | Stage::Overdue);
        (self.time, self.postponed) = (time, 0);
        let (is_port, is_hosted) = self.kind();
        let Some(passed) = self.passed_if_running() else {
            // The next poll finds that out, as a first poll would.
            return self.set_stage(&mut context, Stage::Fresh);
        };
        let has_come = match has_come {
            _ if is_hosted => time <= passed,
            Some(has_come) => has_come,
            None => context.has_come(self.nanos()),
        };
        // A runtime's own sleeps are armed by a reset, and so can elapse without a poll.
        let is_to_arm = was_waiting || (!has_come && (is_hosted || self.entry.is_some()));
        let is_armed = is_to_arm && self.wait(&mut context, Waker::noop(), has_come && !is_hosted);
        if has_come && (is_hosted || (is_armed && !is_port)) {
            // Any entry remains only to wake the task that was waiting.
            self.set_stage(&mut context, Stage::Complete);
        } else if !is_armed {
            self.set_stage(&mut context, Stage::Fresh);
        }
    }

    /// Changes the stage, and keeps the counts where that is the sleep's job.
    #[inline(always)]
    fn set_stage(&mut self, context: &mut ThreadContext, stage: Stage) {
        let before = std::mem::replace(&mut self.stage, stage);
        match (before, stage) {
            _ if !context.keeps_sleeps() || before == stage => {}
            (_, Stage::Waiting) => context.count(Event::SleepArmed),
            (Stage::Waiting, Stage::Complete) => context.count(Event::SleepFired),
            (Stage::Waiting, _) => context.count(Event::SleepCancelled),
            _ => {}
        }
    }

    /// Makes this a fresh sleep of another set, with the same deadline.
    #[cold]
    fn move_to(&mut self, other: &Arc<Shared>) {
        let shared = self.set.shared();
        let deadline = shared.clock.ticks.instant_of_offset(self.deadline());
        let mut context = ThreadContext::enter(shared);
        self.set_stage(&mut context, Stage::Fresh);
        drop(context);
        (self.entry, self.shard) = (None, 0);
        self.set = ThreadContext::enter(other).set_ref();
        (self.time, self.postponed) = (other.clock.ticks.offset_of(deadline), 0);
    }
}

impl GiveUp for State {
    #[inline(always)]
    fn give_up(self) {
        // As locals the fields stay in registers. `set_stage` would need the whole state in memory.
        let (set, entry, time, stage) = (self.set, self.entry, self.time, self.stage);
        let mut context = ThreadContext::enter(set.shared());
        if stage == Stage::Waiting && context.keeps_sleeps() {
            context.count(Event::SleepCancelled);
        }
        context.stash(set);
        let ended = match entry {
            Some(entry) if context.may_keep(&entry) => {
                context.kept_sleep.replace((entry, time)).map(|it| it.0)
            }
            entry => entry,
        };
        let waker = ended.and_then(|entry| entry.cancel(&mut context));
        drop((context, waker));
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            match std::task::ready!(self.poll_elapsed(cx)) {
                Ok(()) => return Poll::Ready(()),
                Err(cause) => self.go_global(cause),
            }
        }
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
