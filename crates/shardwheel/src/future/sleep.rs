//! A future that completes at a deadline.
//!
//! # When a sleep completes
//!
//! That depends on the [`Kind`] of its timer, and on whether a task is already waiting for it. A
//! deadline's *tick* is the first tick at or after it.
//!
//! | timer | at a poll, with no task waiting yet | while a task waits |
//! |---|---|---|
//! | an engine | if the clock has reached the deadline | when the worker fires its tick |
//! | a [`Port`](crate::Port) | if the clock has reached the deadline | when the port's owner runs its tick |
//! | an async runtime's port | if the runtime's own timer has reached its tick | when the runtime's own timer reaches its tick |
//!
//! Here a *task* is an async task. Where a runtime's timer is too coarse or cannot be the alarm, a
//! worker of the engine stands in for it (see [`Drive`]).
//!
//! A reset to a deadline that has come, as the middle column judges that, completes a waiting sleep at
//! once and wakes its task. Only on a `Port` does the sleep wait for the owner's next turn, whatever
//! tick that is on.
//!
//! If the timer stops, the sleep moves: from a port to its engine, and from there to the global one.
//!
//! # Stages
//!
//! | [`Stage`] | means | a poll | a reset |
//! |---|---|---|---|
//! | `Fresh`, `Long`, `Reset` | no task is waiting | completes it or arms it | notes the deadline |
//! | `Waiting`, `Overdue` | its entry will wake a task | completes it, or is pending | moves the entry |
//! | `Complete` | it has completed | is ready | notes the deadline |
//!
//! Each question has one function: [`State::is_due`], [`State::arm`], [`State::reset`],
//! [`State::move_to`] and `drop_by_value`.
//!
//! # Why the usual calls leave the entry alone
//!
//! A sleep lies in its task, which is in the processor's cache. Among many connections its entry is
//! not, and fetching the entry costs more than all the rest. So:
//!
//! - **A poll** is pending if the entry has this task's waker, and the shard has not been run up to
//!   the entry's time.
//! - **A reset** to a little later only notes a *postponement*. If the entry fires, the poll that it
//!   causes arms it for the later time. All that can come of this is one needless wake.
//! - **A drop**, on a runtime's port, leaves the entry armed in the thread's context. If the same
//!   task's next sleep is for a little later, it *takes over* that entry as a postponement.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::Deadline;
use crate::clock::{Nanos, Tick};
use crate::engine::global;
use crate::error::ShutDown;
use crate::metrics::Event;
use crate::raw::{
    ContextGuard, Drive, DropByValue, FiredUpTo, Hosting, KeptSleep, Owner, SetRef, Shared,
    SleepRef, Status, ThreadContext, WakerKind,
};
use crate::sync::{Arc, IS_LOOM, Relaxed};
use crate::timer::Timer;

/// How many sleeps in a row may be ready at their first poll, before one yields.
const MAX_READY_IN_A_ROW: u8 = 128;

/// Who runs a sleep's timer.
#[derive(Clone, Copy)]
enum Kind<'a> {
    Engine,
    Port,
    Hosted(&'a Hosting),
}

impl<'a> Kind<'a> {
    #[inline]
    fn of(shared: &'a Shared) -> Self {
        match (shared.port(), shared.hosting()) {
            (None, _) => Self::Engine,
            (Some(_), None) => Self::Port,
            (Some(_), Some(hosting)) => Self::Hosted(hosting),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It has been neither polled nor reset, or a poll has found its set stopped.
    Fresh,
    /// Fresh, and made with a long delay on an engine's real clock. See [`State::arm_long`].
    Long,
    /// It has not been polled since a reset. Any entry is left from an earlier deadline.
    Reset,
    Waiting,
    /// It is waiting for a `Port`'s next turn, since its deadline had come when it was last armed.
    Overdue,
    Complete,
}

impl Stage {
    #[inline(always)]
    fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting | Self::Overdue)
    }
}

/// A shard's index, and in the top bit whether the sleep has moved. Packing the two keeps a sleep at
/// five words.
#[derive(Clone, Copy)]
struct Place(u16);

impl Place {
    const FIRST: Self = Self(0);
    const MOVED: Self = Self(1 << 15);

    /// The shard whose [`FiredUpTo`] applies: the entry's on an engine, and shard 0 on a port.
    #[inline(always)]
    fn shard(self) -> usize {
        usize::from(self.0 & !Self::MOVED.0)
    }

    /// Whether the sleep has left the port that it was made on. Arming on an engine clears this,
    /// which is harmless since only a runtime's port asks.
    fn has_moved(self) -> bool {
        self.0 & Self::MOVED.0 != 0
    }
}

/// What came of a poll on one set of shards.
enum Polled {
    Pending,
    Ready,
    /// The set has stopped.
    Stopped,
    /// The sleep belongs on this other timer.
    Elsewhere(Timer),
}

/// A future that completes once its deadline has come, from [`Timer::sleep`].
///
/// The deadline is fixed when it is made, and the first poll arms it, unless that deadline has come.
/// In steady state it does not allocate. It is `Unpin`, and dropping it cancels it.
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
/// down, or the system refuses the global engine every thread. [`Self::poll_elapsed`] returns an
/// error instead.
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Sleep(Owner<State>);

struct State {
    set: SetRef,
    entry: Option<SleepRef>,
    /// The deadline less any postponement, as an offset on the set's clock. While the sleep is
    /// waiting, its entry is armed for this time.
    time: i64,
    /// How many nanoseconds after `time` the deadline is.
    postponed: u32,
    place: Place,
    stage: Stage,
    /// The kind of the entry's waker.
    waker_kind: WakerKind,
}

impl Timer {
    /// A future that completes `delay` from now.
    #[inline]
    pub fn sleep(&self, delay: Duration) -> Sleep {
        let mut sleep = Deadline::after(self, delay).into_sleep();
        if delay.as_secs() != 0 && self.shared.port().is_none() && self.shared.clock.is_system() {
            sleep.0.stage = Stage::Long;
        }
        sleep
    }

    /// A future that completes at `deadline`.
    #[inline]
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        Deadline::at(self, deadline).into_sleep()
    }
}

impl Sleep {
    #[inline(always)]
    pub(super) fn new(set: SetRef, time: i64) -> Self {
        Self(Owner::new(State {
            set,
            entry: None,
            time,
            postponed: 0,
            place: Place::FIRST,
            stage: Stage::Fresh,
            waker_kind: WakerKind::UNKNOWN,
        }))
    }

    /// The deadline, not rounded to a tick.
    ///
    /// From a delay it may be [a little later](Timer::schedule) than asked. A delay that means never
    /// reads as an instant from 100 to 136 years after the engine's start.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        let ticks = &self.shared().clock.ticks;
        ticks.instant_of_offset(self.0.deadline())
    }

    /// Whether it has completed. It is false until the sleep has been polled or reset.
    #[must_use]
    pub fn is_elapsed(&self) -> bool {
        self.0.is_elapsed()
    }

    /// Moves the deadline, in any state. An earlier expiry no longer counts.
    ///
    /// A task that is waiting for the sleep is woken by the new deadline. Once the sleep has woken
    /// its task, it must be polled again to wake it again. After a move to later, the task may be
    /// woken once up to 4 s early, and then finds the sleep pending.
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        let deadline = self.shared().clock.ticks.offset_of(deadline);
        // A quiet shard of an engine lags far behind the clock, so the clock is asked too.
        let has_come = |shared: &Arc<Shared>, time| {
            shared.port().is_none() && ThreadContext::enter(shared).has_come(time)
        };
        if !self.0.postpone(deadline, has_come) {
            self.0.reset(deadline, None);
        }
    }

    /// As [`Self::reset`], to `delay` from now. It is the cheaper of the two.
    #[inline]
    pub fn reset_after(&mut self, delay: Duration) {
        let time = ThreadContext::enter(self.shared()).time_after(delay);
        let now = time.since(Nanos::of(delay));
        let deadline = Deadline::offset(time);
        if !self.0.postpone(deadline, |_, time| time <= now) {
            self.0.reset(deadline, Some(delay.is_zero()));
        }
    }

    /// Polls the sleep, and gives an error if its engine has stopped.
    ///
    /// # Errors
    /// If the engine shut down before the sleep completed.
    #[inline]
    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        if self.try_fast_poll(cx.waker()) {
            return Poll::Pending;
        }
        self.poll_within_budget(cx)
    }

    #[inline(never)]
    fn poll_within_budget(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        ready!(self.poll_in_full(cx.waker()))?;
        if let Some(hosting) = self.shared().hosting() {
            ready!(hosting.host.spend_budget(cx));
        }
        Poll::Ready(Ok(()))
    }
}

/// What the futures that are built on a sleep need.
impl Sleep {
    #[inline]
    pub(super) fn shared(&self) -> &Arc<Shared> {
        self.0.set.shared()
    }

    /// The deadline on the set's clock, or zero if it is before that clock's origin.
    #[inline]
    pub(super) fn deadline_time(&self) -> Nanos {
        self.0.deadline_time()
    }

    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.0.stage.is_waiting()
    }

    /// Whether it has been polled, and has completed or had its entry fire since.
    #[inline(always)]
    pub(super) fn may_have_fired(&self) -> bool {
        match self.0.stage {
            Stage::Fresh | Stage::Long | Stage::Reset => false,
            Stage::Waiting => self.0.time <= self.0.fired_up_to(),
            Stage::Overdue | Stage::Complete => true,
        }
    }

    /// The fast path of a poll. True if the sleep is pending and will wake `waker`. Otherwise
    /// [`Self::poll_in_full`] must follow.
    #[inline]
    pub(super) fn try_fast_poll(&mut self, waker: &Waker) -> bool {
        let state = &mut *self.0;
        match state.stage {
            Stage::Waiting => state.will_wake(waker) && state.fired_up_to() < state.time,
            Stage::Long => state.arm_long(waker),
            _ => state.entry.is_none() && state.take_over(waker),
        }
    }

    /// Polls the sleep, on whichever set it belongs. It spends none of a runtime's budget.
    #[inline(never)]
    pub(super) fn poll_in_full(&mut self, waker: &Waker) -> Poll<Result<(), ShutDown>> {
        loop {
            let other = match self.0.poll(waker) {
                Polled::Pending => return Poll::Pending,
                Polled::Ready => return Poll::Ready(Ok(())),
                Polled::Elsewhere(timer) => timer.shared,
                Polled::Stopped => match self.shared().successor() {
                    Some(engine) => SetRef::new(engine),
                    None => return Poll::Ready(Err(ShutDown::of(self.shared()))),
                },
            };
            self.0.move_to(&other);
        }
    }

    /// Moves a sleep whose engine has stopped to the global engine.
    #[cold]
    pub(super) fn move_to_global(&mut self, cause: ShutDown) {
        let shared = self.shared();
        let is_stuck = shared.clock.is_manual() || Arc::ptr_eq(shared, &global().shared);
        assert!(!is_stuck, "a sleep can never complete: {cause}");
        self.0.move_to(&global().shared);
    }
}

/// The time until which an entry that is armed for `time` may stand in for the later `deadline`.
/// `None` if `deadline` is earlier, or is too much later for a `u32` of nanoseconds.
///
/// A needless wake costs as much as tens of resets save. So the postponement must be under a quarter
/// of the time left, and then only a connection that is quiet for most of its timeout gets that wake.
#[inline(always)]
fn postponable_until(time: i64, deadline: i64) -> Option<i64> {
    let postponement = u32::try_from(deadline - time).ok()?;
    Some(time - 4 * i64::from(postponement))
}

/// Questions, which change nothing in the sleep.
impl State {
    #[inline]
    fn deadline(&self) -> i64 {
        self.time + i64::from(self.postponed)
    }

    #[inline]
    fn deadline_time(&self) -> Nanos {
        Nanos(self.deadline().max(0) as u64)
    }

    #[inline(always)]
    fn fired_up_to(&self) -> i64 {
        let shared = self.set.shared();
        if shared.is_forked() {
            return FiredUpTo::STOPPED;
        }
        shared.fired_up_to(self.place.shard()).get()
    }

    /// Whether the entry was armed with a waker that is equal to `waker`.
    #[inline(always)]
    fn will_wake(&self, waker: &Waker) -> bool {
        match &self.entry {
            Some(entry) => entry.has_data_of(waker) && self.waker_kind.matches(waker),
            None => false,
        }
    }

    #[inline]
    fn entry_is(&self, status: Status) -> bool {
        self.entry
            .as_ref()
            .is_some_and(|entry| entry.status() == status)
    }

    /// Whether a poll would complete the sleep: the table at the top of this file.
    #[inline(always)]
    fn is_due(&self, context: &mut ThreadContext, fired_up_to: i64) -> bool {
        let is_waiting = self.stage.is_waiting();
        let has_fired = || is_waiting && self.postponed == 0 && self.entry_is(Status::Expired);
        if fired_up_to == FiredUpTo::STOPPED {
            return has_fired();
        }
        match Kind::of(self.set.shared()) {
            // The entry is asked first only because a precise reading of the clock costs more.
            Kind::Engine => has_fired() || context.has_come(self.deadline_time()),
            Kind::Port if is_waiting && self.postponed == 0 => has_fired(),
            Kind::Port if is_waiting => self.deadline() <= fired_up_to,
            Kind::Port => context.has_come(self.deadline_time()),
            Kind::Hosted(hosting) => {
                self.deadline() <= fired_up_to || self.runtime_is_ahead(hosting, context)
            }
        }
    }

    /// Whether the runtime has reached the deadline's tick without its port having heard. The port
    /// hears only of the ticks that it sets its alarm for.
    #[inline]
    fn runtime_is_ahead(&self, hosting: &Hosting, context: &mut ThreadContext) -> bool {
        let deadline = self.deadline_time();
        if deadline.0 >= hosting.alarm_time.load(Relaxed) || !context.has_come(deadline) {
            return false;
        }
        let shared = self.set.shared();
        let ticks = &shared.clock.ticks;
        let tick_start = ticks.start(ticks.ceil(deadline));
        let is_reached = context.has_come(tick_start)
            && match hosting.drive {
                Drive::Alarm => hosting.host.has_reached(ticks.instant(tick_start)),
                Drive::Task => false,
                Drive::Engine => true,
            };
        if is_reached {
            shared.fired_up_to(0).advance(tick_start);
        }
        is_reached
    }

    fn is_overdue(&self, context: &mut ThreadContext) -> bool {
        self.stage.is_waiting() && context.has_come(self.deadline_time())
    }

    fn is_elapsed(&self) -> bool {
        let shared = self.set.shared();
        let mut context = ThreadContext::enter(shared);
        let fired_up_to = self.fired_up_to();
        let has_alarm = shared
            .hosting()
            .is_some_and(|hosting| hosting.drive == Drive::Alarm);
        match self.stage {
            Stage::Fresh | Stage::Long => false,
            Stage::Complete => true,
            _ if has_alarm && fired_up_to != FiredUpTo::STOPPED => {
                self.is_due(&mut context, fired_up_to)
            }
            // With no entry left to fire, only the clock can tell.
            _ => !self.entry_is(Status::Pending) && context.has_come(self.deadline_time()),
        }
    }
}

/// Polling.
impl State {
    /// Takes over the entry that this task's last sleep left armed, if that entry need not move.
    #[inline(always)]
    fn take_over(&mut self, waker: &Waker) -> bool {
        let shared = self.set.shared();
        let Some(mut context) = ThreadContext::enter_if_current(|context| context.is_of(shared))
        else {
            return false;
        };
        let deadline = self.time;
        let is_usable = |time| {
            postponable_until(time, deadline).is_some_and(|latest| self.fired_up_to() < latest)
        };
        let Some((kept, waker_kind)) = context.take_kept_sleep(waker, is_usable) else {
            return false;
        };
        context.count(Event::SleepArmed);
        // The sleep had no entry, and this spares the compiler a check for one to drop.
        mem::forget(self.entry.replace(kept.entry));
        self.waker_kind = waker_kind;
        self.time = kept.time;
        self.postponed = (deadline - kept.time) as u32;
        self.stage = Stage::Waiting;
        true
    }

    /// Arms a long sleep, unless its deadline has come or its engine has stopped.
    ///
    /// The spare that the sleep will get is usually still in the wheel, filed for a tick well before
    /// the deadline. If the deadline had come, the worker would have taken that spare out. So the
    /// clock need not be read. If the worker is stuck, a sleep that is due may be armed and wait for
    /// it, but a long sleep is hardly ever due at its first poll.
    #[inline(never)]
    fn arm_long(&mut self, waker: &Waker) -> bool {
        const WORKER_LAG: Nanos = Nanos(10_000_000);
        let mut context = ThreadContext::enter(self.set.shared());
        let deadline = self.deadline_time();
        let ticks = &self.set.shared().clock.ticks;
        let is_far_off = context
            .next_spare_is_filed_for()
            .is_some_and(|tick| ticks.start(tick) + WORKER_LAG <= deadline);
        if !is_far_off && context.has_come(deadline) {
            return false;
        }
        self.arm_new_entry(&mut context, waker, Stage::Waiting)
    }

    #[inline(always)]
    fn poll(&mut self, waker: &Waker) -> Polled {
        if self.stage == Stage::Complete {
            return Polled::Ready;
        }
        let mut context = ThreadContext::enter(self.set.shared());
        let fired_up_to = self.fired_up_to();
        if self.is_due(&mut context, fired_up_to) {
            return self.complete(context, waker);
        }
        if fired_up_to == FiredUpTo::STOPPED {
            self.set_stage(&context, Stage::Fresh);
            return Polled::Stopped;
        }
        if self.stage.is_waiting() && self.will_wake(waker) && self.entry_is(Status::Pending) {
            return Polled::Pending;
        }
        self.arm(context, waker)
    }

    /// Completes a sleep that is due, unless it is this one's turn to yield.
    ///
    /// A loop of sleeps that are all ready at once would never let another task run. An async
    /// runtime's own budget sees to that on its port.
    #[inline(always)]
    fn complete(&mut self, mut context: ContextGuard, waker: &Waker) -> Polled {
        let shared = self.set.shared();
        if !self.stage.is_waiting() && shared.hosting().is_none() {
            context.ready_in_a_row = (context.ready_in_a_row + 1) % MAX_READY_IN_A_ROW;
            if context.ready_in_a_row == 0 && !shared.clock.is_exact() {
                drop(context);
                waker.wake_by_ref();
                return Polled::Pending;
            }
        }
        self.set_stage(&context, Stage::Complete);
        if self.entry_is(Status::Pending) {
            // It would wake its task for nothing.
            drop(context);
            self.entry = None;
        }
        Polled::Ready
    }

    /// Arms an entry for `waker` and for the whole deadline. It reuses one that has that waker.
    #[inline(always)]
    fn arm(&mut self, mut context: ContextGuard, waker: &Waker) -> Polled {
        context.ready_in_a_row = 0;
        self.time = self.deadline();
        self.postponed = 0;
        if self.entry.is_none() {
            if let Some((kept, waker_kind)) = context.take_kept_sleep(waker, |_| true) {
                self.entry = Some(kept.entry);
                self.waker_kind = waker_kind;
            }
        }
        let stage = match Kind::of(self.set.shared()) {
            Kind::Port if self.is_overdue(&mut context) => Stage::Overdue,
            _ => Stage::Waiting,
        };
        if self.will_wake(waker) && self.rearm(&mut context, stage) {
            return Polled::Pending;
        }

        if let Some(hosting) = self.set.shared().hosting() {
            if let Some(timer) = hosting.host.relocate(waker, self.place.has_moved()) {
                return Polled::Elsewhere(timer);
            }
        }
        let old_waker = self
            .entry
            .take()
            .and_then(|entry| entry.cancel(&mut context));
        let is_armed = self.arm_new_entry(&mut context, waker, stage);
        drop(context);
        drop(old_waker);
        if is_armed {
            Polled::Pending
        } else {
            Polled::Stopped
        }
    }

    /// Gives a sleep that has no entry a new one, and enters `stage`. False if the set has stopped.
    #[inline(always)]
    fn arm_new_entry(&mut self, context: &mut ThreadContext, waker: &Waker, stage: Stage) -> bool {
        context.ready_in_a_row = 0;
        // A clone need not equal its original, and only the clone's address is safe from reuse.
        let waker = waker.clone();
        self.waker_kind = WakerKind::of(waker.vtable());
        let Some(entry) = SleepRef::arm(context, waker, self.tick(stage)) else {
            self.set_stage(context, Stage::Fresh);
            return false;
        };
        if self.set.shared().port().is_none() {
            self.place = Place(entry.shard() as u16);
        }
        self.entry = Some(entry);
        self.set_stage(context, stage);
        true
    }

    /// The tick to arm the entry for, in a `stage` that waits.
    #[inline(always)]
    fn tick(&self, stage: Stage) -> Tick {
        let clock = &self.set.shared().clock;
        match stage {
            Stage::Overdue => clock.current_tick(),
            _ => clock.tick_at(self.deadline_time()),
        }
    }

    /// Moves the entry to the deadline, and enters `stage`. False if there is no entry, or if it
    /// has let go of its waker, or if the set has stopped.
    #[inline(always)]
    fn rearm(&mut self, context: &mut ThreadContext, stage: Stage) -> bool {
        let tick = self.tick(stage);
        let is_armed = self
            .entry
            .as_mut()
            .is_some_and(|entry| entry.rearm(context, tick));
        if is_armed {
            self.set_stage(context, stage);
        }
        is_armed
    }

    /// Changes the stage, and counts a wait that begins or ends.
    #[inline(always)]
    fn set_stage(&mut self, context: &ThreadContext, stage: Stage) {
        let was_waiting = mem::replace(&mut self.stage, stage).is_waiting();
        if was_waiting == stage.is_waiting() {
            return;
        }
        context.count(match stage {
            Stage::Waiting | Stage::Overdue => Event::SleepArmed,
            Stage::Complete => Event::SleepFired,
            Stage::Fresh | Stage::Long | Stage::Reset => Event::SleepCancelled,
        });
    }
}

/// Moving.
impl State {
    /// Notes `deadline` as a postponement, if the entry can stay as it is. `has_come` says whether
    /// the clock has reached a time.
    ///
    /// A test that moves the clock could see the needless wake, so there the entry always moves.
    /// Loom's models have such a clock too, and are excepted so that they cover this path.
    #[inline(always)]
    fn postpone(&mut self, deadline: i64, has_come: impl Fn(&Arc<Shared>, Nanos) -> bool) -> bool {
        let shared = self.set.shared();
        let Some(latest) = postponable_until(self.time, deadline) else {
            return false;
        };
        let can_postpone = self.stage == Stage::Waiting
            && self.fired_up_to() < latest
            && (shared.clock.is_system() || IS_LOOM)
            && !has_come(shared, Nanos(latest as u64));
        if can_postpone {
            self.postponed = (deadline - self.time) as u32;
        }
        can_postpone
    }

    /// Every reset that is no postponement. `clock_has_come` is given if the caller knows whether
    /// the clock has reached `deadline`.
    #[inline(never)]
    fn reset(&mut self, deadline: i64, clock_has_come: Option<bool>) {
        self.time = deadline;
        self.postponed = 0;
        if !self.stage.is_waiting() {
            self.stage = Stage::Reset;
            return;
        }
        let mut context = ThreadContext::enter(self.set.shared());
        let fired_up_to = self.fired_up_to();
        let kind = Kind::of(self.set.shared());
        let has_come = if fired_up_to == FiredUpTo::STOPPED {
            false
        } else if let Kind::Hosted(hosting) = kind {
            deadline <= fired_up_to || self.runtime_is_ahead(hosting, &mut context)
        } else if let Some(has_come) = clock_has_come {
            has_come
        } else {
            context.has_come(self.deadline_time())
        };
        let stage = if has_come {
            match kind {
                Kind::Port => Stage::Overdue,
                Kind::Engine | Kind::Hosted(_) => return self.complete_and_wake(context),
            }
        } else {
            Stage::Waiting
        };
        if !self.rearm(&mut context, stage) {
            // The entry has fired or the set has stopped, and either has woken the task.
            self.set_stage(&context, Stage::Reset);
        }
    }

    /// Completes a waiting sleep outside a poll, and wakes its task.
    #[cold]
    fn complete_and_wake(&mut self, mut context: ContextGuard) {
        if !self.entry_is(Status::Pending) {
            // The entry has fired, and that wakes the task.
            self.set_stage(&context, Stage::Complete);
            return;
        }
        // A runtime's own sleeps wake their task on the spot. But during a wake the waker cannot be
        // taken, and the task may have polled since that wake, so the driver is asked for another.
        // A wake that begins after this check comes after the reset, and so is enough.
        let is_on_engine = self.set.shared().port().is_none();
        if is_on_engine || self.entry.as_ref().is_some_and(SleepRef::is_being_woken) {
            self.rearm(&mut context, Stage::Overdue);
            self.set_stage(&context, Stage::Complete);
            return;
        }
        self.set_stage(&context, Stage::Complete);
        let waker = self
            .entry
            .take()
            .and_then(|entry| entry.cancel(&mut context));
        drop(context);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Makes this a sleep of the `other` set, with the same deadline and no task waiting.
    #[cold]
    fn move_to(&mut self, other: &Arc<Shared>) {
        let shared = self.set.shared();
        let deadline = shared.clock.ticks.instant_of_offset(self.deadline());
        let context = ThreadContext::enter(shared);
        self.set_stage(&context, Stage::Reset);
        drop(context);
        self.entry = None;
        self.place = Place::MOVED;
        self.set = ThreadContext::enter(other).set_ref();
        self.time = other.clock.ticks.offset_of(deadline);
        self.postponed = 0;
    }
}

impl DropByValue for State {
    #[inline(always)]
    fn drop_by_value(self) {
        // As locals the fields stay in registers. Used in place, the whole state would be copied
        // first, and copying fields that have just been written stalls the processor.
        let Self {
            set,
            entry,
            time,
            stage,
            waker_kind,
            ..
        } = self;
        let mut context = ThreadContext::enter(set.shared());
        context.return_set_ref(set);
        let Some(mut entry) = entry else {
            return;
        };
        if stage.is_waiting() {
            context.count(Event::SleepCancelled);
        }
        if context.task_waker == Some(waker_kind) {
            // In any other stage the entry is not armed for `time`. A runtime's port has always been
            // run up to time zero, so no sleep will take such an entry over without arming it.
            let time = if stage == Stage::Waiting { time } else { 0 };
            match context.kept_sleep.replace(KeptSleep { entry, time }) {
                Some(evicted) => entry = evicted.entry,
                None => return,
            }
        }
        cancel(context, entry);
    }
}

#[inline(never)]
fn cancel(mut context: ContextGuard, entry: SleepRef) {
    // A thread that has evicted one kept entry is likely to evict the next too.
    if let Some(kept) = &context.kept_sleep {
        kept.entry.prefetch();
    }
    let waker = entry.cancel(&mut context);
    drop(context);
    drop(waker);
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        while let Err(cause) = ready!(self.poll_elapsed(cx)) {
            self.move_to_global(cause);
        }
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
