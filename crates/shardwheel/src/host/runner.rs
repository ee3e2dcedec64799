//! Running a hosted port: who may fire its timers, and who may only move its alarm.
//!
//! | who | comes from | may |
//! |---|---|---|
//! | the runtime | the alarm's waker, or a task that was spawned for one turn | fire timers, and set the alarm |
//! | a worker of the engine | the engine's alarm, where the runtime's is too coarse or absent | fire timers or spawn a task to, and move the alarms |
//! | a *caller* | `schedule`, a reset or a poll that needs the port sooner than it has promised | only move the alarms |
//!
//! To *plan* is to file new timers and choose the alarm's tick. A *task* here is an async task.
//!
//! A caller never fires, because that would run other timers' wakers under the caller's locks. If
//! the runtime has already passed the time that a caller wants, the caller spawns a task for the turn.
//!
//! All three work under one lock. Those who fire wait for it. That is safe, since a caller runs no
//! user code while it has the lock. Leaving the turn to the caller would not do: the task that the
//! caller spawned could be stuck behind the caller's own.
//!
//! **A caller against the thread that has the lock.** A caller never waits, since that thread may be
//! running a waker that needs one of the caller's locks. It sets `needs_plan`, fences, and tries the
//! lock. Whoever unlocks then fences, and reads `needs_plan`. So either the caller gets the lock, or
//! a thread that had it finds the request and plans in the caller's place.
//!
//! **A ring against a caller that moves the alarm.** The ring waits for the lock, and by then the
//! alarm may be set for another tick. So a ring assumes nothing, and asks the host again whether the
//! alarm's tick has been reached.

use std::future::poll_fn;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, TryLockError, Weak};
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

use super::closures::Closures;
use super::{Alarm, Host, HostSettings};
use crate::clock::{Clock, Nanos, Tick, Ticks};
use crate::future::EXTENSION;
use crate::raw::{
    self, Drive, Fired, Hosting, PortRef, Shared, SleepRef, ThreadContext, WakerKind,
};
use crate::sync::{
    self, AtomicBool, Gauge, Mutex, MutexGuard, Relaxed, SeqCst, fence, lock, this_thread,
};
use crate::timer::Timer;

/// How many turns of one ring may repeat a tick, or run a tick that began after the ring. The rest
/// then waits for the next tick, so that a flood of timers cannot keep the runtime from its sockets.
const MAX_EXTRA_TURNS: u32 = 8;

pub(super) struct Runner {
    pub(super) timer: Timer,
    port: PortRef,
    host: Arc<dyn Host>,
    closures: Arc<Closures>,
    /// The waker of the runtime's alarm, if that is in use.
    runtime_waker: Option<Waker>,
    /// The waker of the engine's alarm, if that is in use.
    engine_waker: Option<Waker>,
    has_many_workers: bool,
    state: Mutex<State>,
    /// The thread that has the lock, or zero. A thread only ever compares this with itself.
    locked_by: Gauge,
    /// Not zero once a waker has asked to stop the port, on the thread that has the lock.
    stops_after_turn: Gauge,
    needs_plan: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The tick that the alarms are set for.
    alarm: Option<Tick>,
    engine_alarm: Option<SleepRef>,
    /// A task has been spawned for a turn, and has not begun.
    has_turn_task: bool,
    /// The next value for `Hosting::extended_up_to`.
    extending: Option<Extending>,
    has_stopped: bool,
    fired: Fired,
}

/// The timeouts up to one tick, during the time that their extension would take.
#[derive(Clone, Copy)]
struct Extending {
    up_to: Nanos,
    ends: Nanos,
}

/// The tick to set the alarm for, given the tick that it is `set_for` and the one that is `wanted`.
///
/// Moving a runtime's timer takes a lock, whereas an alarm that rings too soon costs only a plan. So
/// the alarm moves only to an earlier tick. But a paused clock would jump to an alarm that is early.
fn next_alarm(set_for: Option<Tick>, wanted: Option<Tick>, can_pause: bool) -> Option<Tick> {
    if can_pause {
        return wanted;
    }
    match (set_for, wanted) {
        (Some(set_for), Some(wanted)) => Some(set_for.min(wanted)),
        _ => set_for.or(wanted),
    }
}

/// The clock of a new port. Its ticks line up with those of whichever timer rings its alarm, since
/// otherwise each deadline would be rounded up twice.
fn clock_for(
    engine: &Clock,
    host: &Arc<dyn Host>,
    settings: HostSettings,
    uses_engine_alarm: bool,
) -> Clock {
    let tick = engine.ticks.length().duration();
    if settings.can_pause {
        let host = Arc::clone(host);
        let ticks = Ticks::new(settings.origin, tick.min(settings.tick));
        Clock::following(ticks, move || host.now())
    } else if uses_engine_alarm || engine.is_manual() {
        engine.clone()
    } else {
        engine.with_ticks(Ticks::new(settings.origin, tick))
    }
}

impl Runner {
    pub(super) fn open(
        engine: &sync::Arc<Shared>,
        host: Arc<dyn Host>,
        settings: HostSettings,
    ) -> Arc<Self> {
        let drive = if engine.clock.ticks.length().duration() < settings.tick {
            Drive::Engine
        } else if settings.has_alarm {
            Drive::Alarm
        } else {
            Drive::Task
        };
        let uses_engine_alarm = drive != Drive::Alarm;
        // Only the runtime's own alarm can make a paused clock advance.
        let uses_runtime_alarm = !uses_engine_alarm || (settings.has_alarm && settings.can_pause);
        let has_many_workers = settings.threads > 1;
        // A test on a paused clock could see the needless wake that a kept entry may cause.
        let task_waker = if settings.can_pause {
            None
        } else {
            settings.task_waker
        };
        let hosting = Hosting {
            host: Arc::clone(&host),
            task_waker: task_waker.map(WakerKind::of),
            drive,
            alarm_time: Gauge::new(u64::MAX).into(),
            extended_up_to: Default::default(),
        };
        let clock = clock_for(&engine.clock, &host, settings, uses_engine_alarm);
        // One more shard serves the threads outside the runtime.
        let shards = settings.threads.saturating_add(1).min(raw::MAX_SHARDS);
        let port = PortRef::open(engine, clock, shards, Some(hosting));

        let runner = Arc::new_cyclic(|runner| {
            let waker = |on_wake| RunnerWaker::waker(runner, on_wake);
            port.register(&waker(Self::on_alert));
            Self {
                timer: Timer::new(port.shared()),
                closures: Closures::new(port.clone(), Arc::clone(&host), has_many_workers),
                port,
                host,
                runtime_waker: if uses_runtime_alarm {
                    Some(waker(Self::on_runtime_ring))
                } else {
                    None
                },
                engine_waker: if uses_engine_alarm {
                    Some(waker(Self::on_engine_ring))
                } else {
                    None
                },
                has_many_workers,
                state: Mutex::default(),
                locked_by: Gauge::new(0),
                stops_after_turn: Gauge::new(0),
                needs_plan: AtomicBool::new(false),
            }
        });
        if uses_engine_alarm && engine.start_workers().is_err() {
            // Nobody would run the port. Its sleeps now move to the engine, which reports the cause.
            runner.stop();
        }
        // Callers alert only a port that has made a promise.
        runner.on_alert();
        runner
    }

    pub(super) fn stop(&self) {
        if self.shared().is_forked() {
            return;
        }
        if self.locked_by.load(Relaxed) == this_thread() {
            self.stops_after_turn.store(1, Relaxed);
            return;
        }
        let mut state = self.lock();
        if state.has_stopped {
            return;
        }
        state.has_stopped = true;
        state.engine_alarm = None;
        drop(state);
        self.host.close();
        self.port.abandon();
        self.closures.clear();
    }

    fn shared(&self) -> &sync::Arc<Shared> {
        self.port.shared()
    }

    fn current_tick(&self) -> Tick {
        let clock = &self.shared().clock;
        clock.ticks.floor(clock.now())
    }

    fn instant_of(&self, tick: Option<Tick>) -> Option<Instant> {
        Some(self.shared().clock.ticks.instant_of_tick(tick?))
    }
}

/// The three ways in: a caller's alert, and a ring of the runtime's alarm or of the engine's.
impl Runner {
    fn on_alert(self: &Arc<Self>) {
        self.needs_plan.store(true, Relaxed);
        self.serve_alerts();
    }

    fn on_runtime_ring(self: &Arc<Self>) {
        self.with_right_to_fire(|state| self.catch_up_with_runtime(state));
    }

    fn on_engine_ring(self: &Arc<Self>) {
        let tick = self.current_tick();
        if self.hosting().drive == Drive::Engine {
            self.turn_and_plan(tick);
            return;
        }
        // The task below yields once, and the runtime's worker that has it may get stuck in another
        // task meanwhile. So until a turn has been taken the alarm rings again, ever less often.
        self.with_right_to_fire(|state| {
            if let Some(Tick(wanted)) = state.alarm {
                let overdue = tick.0.saturating_sub(wanted);
                self.set_engine_alarm(state, Some(Tick(tick.0 + overdue + 2)));
            }
        });
        let runner = Arc::clone(self);
        let mut has_yielded = false;
        self.host.spawn(Box::pin(poll_fn(move |cx| {
            if !has_yielded {
                has_yielded = true;
                runner.host.wake_after_io(cx);
                return Poll::Pending;
            }
            runner.turn_and_plan(tick);
            Poll::Ready(())
        })));
    }

    fn turn_and_plan(self: &Arc<Self>, until: Tick) {
        self.with_right_to_fire(|state| {
            self.turn(state, until);
            self.needs_plan.store(true, Relaxed);
        });
    }

    fn with_right_to_fire(self: &Arc<Self>, act: impl FnOnce(&mut State)) {
        // An alarm that is set for a time which the runtime has passed may ring on the spot. The
        // thread that is setting it learns of that from the host's answer.
        if self.locked_by.load(Relaxed) == this_thread() {
            return;
        }
        let mut state = self.lock();
        if !state.has_stopped {
            act(&mut state);
        }
        drop(state);
        if self.stops_after_turn.load(Relaxed) != 0 {
            self.stop();
        }
        self.serve_alerts();
    }

    /// Plans and moves the alarms, for as long as a caller has asked for it and the lock is free.
    fn serve_alerts(self: &Arc<Self>) {
        loop {
            // Loom cannot see this fence, because its `try_lock` always finds the latest state.
            fence(SeqCst);
            if !self.needs_plan.load(Relaxed) {
                return;
            }
            let Some(mut state) = self.try_lock() else {
                return;
            };
            self.plan(&mut state);
            let needs_turn = !state.has_stopped && self.move_alarms(&mut state) == Alarm::Rung;
            let needs_task = needs_turn && !state.has_turn_task;
            if needs_task {
                state.has_turn_task = true;
            }
            drop(state);
            if needs_task {
                self.spawn_turn();
            }
        }
    }

    fn spawn_turn(self: &Arc<Self>) {
        let runner = Arc::clone(self);
        self.host.spawn(Box::pin(async move {
            if !runner.shared().is_forked() {
                runner.with_right_to_fire(|state| {
                    state.has_turn_task = false;
                    runner.catch_up_with_runtime(state);
                });
            }
        }));
    }
}

/// The work that is done under the lock.
impl Runner {
    /// Files new timers, makes the port's promise, and chooses the alarm's tick. It fires nothing.
    fn plan(&self, state: &mut State) {
        // A swap, so that a request which this clears is one that the plan's own fence sees.
        self.needs_plan.swap(false, Relaxed);
        if state.has_stopped {
            return;
        }
        let clock = &self.shared().clock;
        let until = self.port.plan().and_then(|park| park.until);
        let wanted = until.and_then(|time| clock.ticks.ceil(time).finite());
        state.alarm = next_alarm(state.alarm, wanted, clock.is_following());
    }

    /// Sets the alarms as a caller may. `Rung` means that the port needs a turn on the runtime.
    fn move_alarms(&self, state: &mut State) -> Alarm {
        self.set_engine_alarm(state, state.alarm);
        let Some(waker) = &self.runtime_waker else {
            self.publish_alarm(state.alarm);
            return Alarm::Set;
        };
        if self.host.move_alarm(self.instant_of(state.alarm), waker) == Alarm::Set {
            self.publish_alarm(state.alarm);
            return Alarm::Set;
        }
        self.publish_alarm(None);
        if self.has_many_workers {
            // The task for the turn may be stuck behind this caller's own task while another worker
            // is idle. An alarm on the next tick lets that worker take the turn instead.
            state.alarm = Some(Tick(self.current_tick().0 + 1));
            self.host.move_alarm(self.instant_of(state.alarm), waker);
        }
        Alarm::Rung
    }

    /// Fires every tick that the runtime has reached, until the alarm is set for one to come.
    fn catch_up_with_runtime(&self, state: &mut State) {
        let Some(waker) = &self.runtime_waker else {
            return;
        };
        let clock = &self.shared().clock;
        let set_alarm = |tick| self.host.set_alarm(self.instant_of(tick), waker);
        let first_tick = self.current_tick();
        let mut last_turn = None;
        let mut extra_turns = 0;
        let mut has_rung = state.alarm.is_some() && set_alarm(state.alarm) == Alarm::Rung;
        loop {
            let rung_tick = if has_rung { state.alarm } else { None };
            if let Some(tick) = rung_tick {
                if last_turn >= Some(tick) || tick > first_tick {
                    extra_turns += 1;
                }
                last_turn = last_turn.max(Some(tick));
                self.turn(state, tick);
            }
            self.plan(state);
            // A paused clock would jump to the next tick, so there the turns go on.
            if extra_turns >= MAX_EXTRA_TURNS && !clock.is_exact() {
                let next_tick = Tick(self.current_tick().0 + 1);
                state.alarm = state.alarm.map(|tick| tick.max(next_tick));
            }
            has_rung = set_alarm(state.alarm) == Alarm::Rung && state.alarm.is_some();
            if !has_rung {
                break;
            }
        }
        self.publish_alarm(state.alarm);
        self.set_engine_alarm(state, state.alarm);
    }

    fn set_engine_alarm(&self, state: &mut State, tick: Option<Tick>) {
        state.engine_alarm = None;
        let (Some(waker), Some(mut at)) = (&self.engine_waker, self.instant_of(tick)) else {
            return;
        };
        let engine = Shared::engine(self.shared());
        if self.shared().clock.is_following() {
            let wait = Nanos::of(at.saturating_duration_since(self.timer.now()));
            at = engine.clock.instant() + wait.duration();
        }
        let mut context = ThreadContext::enter(engine);
        let tick = context.tick_of(at);
        state.engine_alarm = SleepRef::arm(&mut context, waker.clone(), tick);
    }

    fn publish_alarm(&self, tick: Option<Tick>) {
        let ticks = &self.shared().clock.ticks;
        let time = tick.map_or(u64::MAX, |tick| ticks.start(tick).0);
        self.hosting().alarm_time.store(time, Relaxed);
    }

    /// Fires everything that is due by `until`, which uses the alarm up.
    ///
    /// There is no limit here on purpose: with one, an overloaded runtime would file new timers
    /// faster than it fired them.
    fn turn(&self, state: &mut State, until: Tick) {
        let shared = self.shared();
        let time = shared.clock.ticks.start(until);
        state.alarm = None;
        if let Some(ended) = state.extending.take_if(|extending| extending.ends <= time) {
            self.hosting().extended_up_to.advance(ended.up_to);
        }
        self.port.begin_turn(until);
        while self.port.fire_batch(until, usize::MAX, &mut state.fired) {
            state.fired.wake(shared, &mut |panic| shared.report(panic));
        }
        if !state.fired.jobs.is_empty() {
            let jobs = mem::take(&mut state.fired.jobs);
            self.closures.add(jobs);
        }
        if state.extending.is_none() && self.hosting().drive != Drive::Engine {
            let ends = shared.clock.now() + EXTENSION;
            state.extending = Some(Extending { up_to: time, ends });
        }
    }

    fn hosting(&self) -> &Hosting {
        self.shared().hosting().expect("the port is hosted")
    }
}

/// The lock, which remembers the thread that has it.
struct Locked<'a> {
    state: MutexGuard<'a, State>,
    locked_by: &'a Gauge,
}

impl Runner {
    fn lock(&self) -> Locked<'_> {
        self.locked(lock(&self.state))
    }

    fn try_lock(&self) -> Option<Locked<'_>> {
        match self.state.try_lock() {
            Ok(state) => Some(self.locked(state)),
            Err(TryLockError::Poisoned(poisoned)) => Some(self.locked(poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn locked<'a>(&'a self, state: MutexGuard<'a, State>) -> Locked<'a> {
        let locked_by = &self.locked_by;
        locked_by.store(this_thread(), Relaxed);
        Locked { state, locked_by }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.locked_by.store(0, Relaxed);
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

/// A waker that enters the runner by one of its three ways in.
struct RunnerWaker {
    runner: Weak<Runner>,
    on_wake: fn(&Arc<Runner>),
}

impl RunnerWaker {
    fn waker(runner: &Weak<Runner>, on_wake: fn(&Arc<Runner>)) -> Waker {
        let runner = Weak::clone(runner);
        Waker::from(Arc::new(Self { runner, on_wake }))
    }
}

impl Wake for RunnerWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let Some(runner) = self.runner.upgrade() else {
            return;
        };
        // In the child of a `fork`, the lock may belong to a thread that does not exist.
        if !runner.shared().is_forked() {
            (self.on_wake)(&runner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EARLY: Option<Tick> = Some(Tick(3));
    const LATE: Option<Tick> = Some(Tick(9));

    #[test]
    fn the_alarm_moves_only_to_an_earlier_tick() {
        assert_eq!(next_alarm(LATE, EARLY, false), EARLY);
        assert_eq!(next_alarm(None, LATE, false), LATE);
        assert_eq!(next_alarm(EARLY, LATE, false), EARLY);
        assert_eq!(next_alarm(EARLY, None, false), EARLY);
        assert_eq!(next_alarm(None, None, false), None);
    }

    #[test]
    fn on_a_clock_that_can_pause_the_alarm_is_exact() {
        assert_eq!(next_alarm(LATE, EARLY, true), EARLY);
        assert_eq!(next_alarm(EARLY, LATE, true), LATE);
        assert_eq!(next_alarm(EARLY, None, true), None);
    }
}
