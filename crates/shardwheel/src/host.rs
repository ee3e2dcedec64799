//! A port that an async runtime runs from one of its own timers, with no task and no thread.
//!
//! A runtime reads its sockets, and straight afterwards wakes the timers that are due. The port is
//! run inside the waker of one such timer, the *alarm*, so its own timers fire at that very point.
//! Had the waker only scheduled a task, another task could stall in between, and the port would
//! then fire timeouts whose replies are lying unread.
//!
//! The same waker hears from producers that an earlier timer has arrived, and moves the alarm on
//! the spot, so that no timer depends on a task that may be queued behind a blocked one.
//!
//! **Two wakes at once.** Nobody may wait, since the waker can be called from inside itself. The
//! first to set `BUSY` does the work. Each later one leaves `AGAIN`, and the first clears `BUSY`
//! only by a compare-and-swap that finds no `AGAIN`. So every wake is followed by a whole round.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, RawWakerVTable, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crate::clock::{Clock, Nanos, Tick, Ticks};
use crate::engine::global_without_threads;
use crate::future::Sleep;
use crate::raw::{self, DueTask, Fired, Phase, PortRef, Runtime, Shared, Traits};
use crate::sync::{self, AcqRel, Acquire, AtomicU32, Mutex, Relaxed, Release, lock};
use crate::timer::Timer;

const BUSY: u32 = 1;
const AGAIN: u32 = 2;
const STOP: u32 = 4;

/// How many rounds may repeat a tick, or run one that began after the wake, before the rest waits
/// for the next tick.
const MOST_ROUNDS: u32 = 8;
/// How many closures run before the runtime's other tasks get a turn.
const CLOSURE_STEP: usize = 256;

/// An async runtime, as a [`HostedPort`] needs it. `shardwheel-tokio` implements it for tokio.
///
/// Any thread may call any method.
pub trait Host: Send + Sync + 'static {
    /// Has `waker` woken by the instant `at`, just after the runtime has read its sockets, and when
    /// the runtime shuts down. It replaces the alarm before, and is never called twice at once.
    fn set_alarm(&self, at: Option<Instant>, waker: &Waker) -> Alarm;

    /// Runs `task`, or drops it if the runtime has shut down.
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>);

    /// The runtime's time. It is asked for only if [`HostSettings::can_pause`], and must not panic.
    fn now(&self) -> Instant;

    /// Whether this thread is in the runtime, and so must never be made to wait.
    fn is_current(&self) -> bool;

    /// The timer of another runtime, if that is polling with `waker`. A sleep moves there.
    fn other(&self, waker: &Waker) -> Option<Timer>;

    /// False if the current task has used up its turn, so that even a ready future is pending.
    fn has_budget(&self) -> bool;

    /// Lets go of the runtime. Neither `set_alarm` nor `spawn` is called again.
    fn close(&self);
}

/// What came of [`Host::set_alarm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// The waker will be woken.
    Set,
    /// The runtime has read its sockets since that instant already.
    Rung,
    /// The runtime has shut down.
    Stopped,
}

/// The facts about a [`Host`] that never change.
#[derive(Clone, Copy, Debug)]
pub struct HostSettings {
    /// The start of a tick that the runtime's timer has reached.
    pub origin: Instant,
    /// The length of that timer's ticks. If the engine's are shorter, a worker rings the alarm too.
    pub tick: Duration,
    /// How many threads run its tasks.
    pub threads: usize,
    /// Whether a test may pause its clock. The port then reads [`Host::now`], which is slower.
    pub can_pause: bool,
    /// The vtable of its tasks' wakers. If given, a dropped sleep with such a waker stays armed, for
    /// that task's next sleep to take over.
    pub task_waker: Option<&'static RawWakerVTable>,
}

/// A port of the [`global`](crate::global) engine that an async runtime runs. It starts no thread.
///
/// It is for writing an adapter such as `shardwheel-tokio`. For a thread-per-core runtime,
/// [`Port::run`](crate::Port::run) is simpler.
///
/// Its sleeps complete once the runtime's own timer has reached their deadline, and its closures
/// run in a task. When the runtime shuts down, or this is dropped, repeats end, and other timers
/// go on as ordinary ones.
pub struct HostedPort(Arc<Hosted>);

struct Hosted {
    timer: Timer,
    port: PortRef,
    host: Arc<dyn Host>,
    waker: Waker,
    flags: AtomicU32,
    /// Only the holder of `BUSY` takes this lock.
    alarms: Mutex<Alarms>,
    ready: Mutex<Ready>,
}

#[derive(Default)]
struct Alarms {
    alarm: Option<Tick>,
    /// Rings the alarm between the runtime's own ticks.
    fine_alarm: Option<Sleep>,
    fired: Fired,
}

/// The closures that are due.
#[derive(Default)]
struct Ready {
    jobs: VecDeque<DueTask>,
    has_task: bool,
}

impl HostedPort {
    /// Opens a port, and sets `host`'s alarm.
    pub fn open(host: impl Host, settings: HostSettings) -> Self {
        Self::open_on(global_without_threads(), Arc::new(host), settings)
    }

    pub(crate) fn open_on(engine: &Timer, host: Arc<dyn Host>, settings: HostSettings) -> Self {
        let own = &engine.shared.clock;
        let tick = own.ticks.length().duration();
        let has_fine_ticks = tick < settings.tick;
        let clock = if settings.can_pause {
            let host = Arc::clone(&host);
            let ticks = Ticks::new(settings.origin, tick.min(settings.tick));
            Clock::following(ticks, move || host.now())
        } else if has_fine_ticks || own.is_manual() {
            own.clone()
        } else {
            own.with_ticks(Ticks::new(settings.origin, tick))
        };
        let traits = Traits {
            runtime: Some(Box::new(Arc::clone(&host))),
            task_waker: settings.task_waker.filter(|_| !settings.can_pause),
            has_fine_ticks,
        };
        // One more shard serves the threads outside the runtime.
        let shards = settings.threads.saturating_add(1).min(raw::MAX_SHARDS);
        let port = PortRef::open(&engine.shared, clock, shards, traits);
        let hosted = Arc::new_cyclic(|hosted| Hosted {
            timer: Timer::new(port.shared().clone()),
            port,
            host,
            waker: Waker::from(Arc::new(Poke(hosted.clone()))),
            flags: AtomicU32::new(0),
            alarms: Mutex::default(),
            ready: Mutex::default(),
        });
        hosted.port.register(&hosted.waker);
        hosted.poke(0);
        Self(hosted)
    }

    /// The timer whose tasks and sleeps come due on the runtime.
    #[must_use]
    #[inline]
    pub fn timer(&self) -> &Timer {
        &self.0.timer
    }

    /// Whether the runtime has been found to have shut down, or is that of a parent process.
    #[must_use]
    #[inline]
    pub fn has_stopped(&self) -> bool {
        let shared = &self.0.timer.shared;
        shared.has_reached(Phase::Dropped) || shared.is_forked()
    }

    /// Stops it, as the runtime's shutdown does.
    pub fn stop(&self) {
        self.0.poke(STOP);
    }
}

impl Drop for HostedPort {
    fn drop(&mut self) {
        if self.0.timer.shared.is_forked() {
            // The runtime is the parent's, and a lock in it may have been held at the fork.
            mem::forget(Arc::clone(&self.0));
        }
        self.stop();
    }
}

impl fmt::Debug for HostedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostedPort").field(self.timer()).finish()
    }
}

impl Hosted {
    /// Makes sure that a round begins after this call does.
    fn poke(self: &Arc<Self>, news: u32) {
        // Releases the news to the round that clears `AGAIN`.
        // Loom cannot see the acquire, which only makes sure that the last round's lock is free.
        if self.timer.shared.is_forked()
            || self.flags.fetch_or(BUSY | AGAIN | news, AcqRel) & BUSY != 0
        {
            return;
        }
        // A host that panics can be trusted with no more alarms.
        while catch_unwind(AssertUnwindSafe(|| self.run())).map_err(raw::discard) == Ok(Alarm::Set)
        {
            // Loom cannot see this: it pairs with the acquire above.
            if self.flags.compare_exchange(BUSY, 0, Release, Relaxed) == Ok(BUSY) {
                return;
            }
        }
        // `BUSY` stays set for good.
        lock(&self.alarms).fine_alarm = None;
        let left_over = mem::take(&mut lock(&self.ready).jobs);
        self.host.close();
        self.port.abandon(left_over.into());
    }

    /// Fires what the runtime has reached, and sets the alarm, until that is for a tick to come.
    fn run(self: &Arc<Self>) -> Alarm {
        let (alarms, clock) = (&mut *lock(&self.alarms), &self.timer.shared.clock);
        let now = || clock.ticks.floor(clock.now());
        let mut alarm = alarms.alarm.map_or(Alarm::Set, |_| self.set_alarm(alarms));
        let (began, mut idle_rounds) = (now(), 0);
        loop {
            match (alarm, alarms.alarm) {
                (Alarm::Stopped, _) => return alarm,
                (Alarm::Rung, Some(tick)) => {
                    let is_new =
                        clock.ticks.start(tick).0 as i64 > self.timer.shared.passed(0).get();
                    idle_rounds += u32::from(!is_new || tick > began);
                    self.turn(tick, &mut alarms.fired);
                }
                _ => {}
            }
            // Loom cannot tell this acquire from that of the fence with which `plan` begins.
            let is_stopping = self.flags.fetch_and(!AGAIN, Acquire) & STOP != 0;
            let Some(park) = (!is_stopping).then(|| self.port.plan()).flatten() else {
                return Alarm::Stopped;
            };
            alarms.alarm = park.until.and_then(|at| clock.ticks.ceil(at).finite());
            // This may be a caller's thread, which a flood must not capture. But a paused clock
            // would jump to the next tick.
            if idle_rounds >= MOST_ROUNDS && !clock.is_exact() {
                alarms.alarm = alarms.alarm.map(|tick| tick.max(Tick(now().0 + 1)));
            }
            alarm = self.set_alarm(alarms);
            if alarm == Alarm::Set {
                return alarm;
            }
        }
    }

    fn set_alarm(&self, alarms: &mut Alarms) -> Alarm {
        let shared = &self.timer.shared;
        let at = alarms
            .alarm
            .map(|tick| shared.clock.ticks.instant_of_tick(tick));
        let alarm = self.host.set_alarm(at, &self.waker);
        alarms.fine_alarm = None;
        let (Alarm::Set, Some(at), true) = (alarm, at, self.port.state().traits.has_fine_ticks)
        else {
            return alarm;
        };
        let engine = Timer::new(Shared::engine(shared).clone());
        let mut real = at;
        if shared.clock.is_following() {
            let wait = Nanos::of(at.saturating_duration_since(self.timer.now()));
            real = engine.now() + wait.duration();
        }
        // If the engine has no thread, the runtime's own alarm still serves.
        let sleep = alarms.fine_alarm.insert(engine.sleep_until(real));
        let _ = sleep.poll_elapsed(&mut Context::from_waker(&self.waker));
        if at <= self.timer.now() {
            Alarm::Rung
        } else {
            Alarm::Set
        }
    }

    /// Fires everything that is due by `until`. With a limit, a runtime that had fallen behind
    /// would spend each turn filing new timers and fire few.
    fn turn(self: &Arc<Self>, until: Tick, fired: &mut Fired) {
        let shared = &self.timer.shared;
        self.port.begin_turn(until);
        while self.port.step(until, usize::MAX, fired) {
            fired.wake(shared, &mut |panic| shared.report(panic));
        }
        // The runtime counts this thread as parked, so a closure could not use all of its API here.
        if !fired.jobs.is_empty() {
            let mut ready = lock(&self.ready);
            ready.jobs.extend(mem::take(&mut fired.jobs));
            (self.port.state().ready).store(ready.jobs.len() as u64, Relaxed);
            if !mem::replace(&mut ready.has_task, true) {
                drop(ready);
                self.host.spawn(Box::pin(Closures(Some(Arc::clone(self)))));
            }
        }
    }

    /// `None` ends the task that runs them.
    fn next_job(&self) -> Option<DueTask> {
        let ready = &mut *lock(&self.ready);
        (self.port.state().ready).store(ready.jobs.len() as u64, Relaxed);
        if ready.jobs.is_empty() {
            ready.has_task = false;
            ready.jobs.shrink_to(CLOSURE_STEP);
        }
        ready.jobs.pop_front()
    }
}

/// The waker of the alarm and of the port.
struct Poke(Weak<Hosted>);

impl Wake for Poke {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.upgrade().inspect(|hosted| hosted.poke(0));
    }
}

/// The task that runs the closures that are due, and ends when there are none.
struct Closures(Option<Arc<Hosted>>);

impl Future for Closures {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(hosted) = &self.0 else {
            return Poll::Ready(());
        };
        let (shared, mut again) = (&hosted.timer.shared, None);
        for _ in 0..CLOSURE_STEP {
            let Some(job) = again.take().or_else(|| hosted.next_job()) else {
                self.0 = None;
                return Poll::Ready(());
            };
            again = job.run(shared, &mut |panic| shared.report(panic)).1;
        }
        lock(&hosted.ready).jobs.extend(again);
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Only a runtime that is shutting down drops a task that has not ended.
impl Drop for Closures {
    fn drop(&mut self) {
        self.0.take().inspect(|hosted| hosted.poke(STOP));
    }
}

impl Runtime for Arc<dyn Host> {
    fn is_current(&self) -> bool {
        Host::is_current(&**self)
    }

    fn other(&self, waker: &Waker) -> Option<sync::Arc<Shared>> {
        Host::other(&**self, waker).map(|timer| timer.shared)
    }

    fn has_budget(&self) -> bool {
        Host::has_budget(&**self)
    }
}
