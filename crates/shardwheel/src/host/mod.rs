//! Running timers on an async runtime's own timer, with no task and no thread.
//!
//! This module is for writing an adapter such as `shardwheel-tokio`. For a thread-per-core runtime,
//! [`Port::run`](crate::Port::run) is simpler.
//!
//! A runtime reads its sockets, and straight afterwards wakes its timers that are due. A
//! [`HostedPort`] is run inside the waker of one such timer, the *alarm*, so its own timers fire at
//! that very point. An adapter implements [`Host`], opens a port for each runtime, and
//! [stops](HostedPort::stop) the port when the runtime shuts down.

mod closures;
mod runner;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, RawWakerVTable, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crate::engine::global_without_threads;
use crate::error::{BuildError, check_tick};
pub use crate::future::Deadline;
use crate::raw::{ContextGuard, Phase, Shared, ThreadContext};
use crate::timer::Timer;
use runner::Runner;

/// An async runtime, as a [`HostedPort`] needs it. `shardwheel-tokio` implements it for tokio.
///
/// Any thread may call any method, except as noted. None may panic, even after the runtime has shut
/// down. The two methods that set the alarm are never called at the same time.
pub trait Host: Send + Sync + 'static {
    /// Arranges for `waker` to be woken at `at`, just after the runtime has read its sockets. It
    /// replaces the earlier alarm, and `None` clears that.
    ///
    /// It is called only inside the alarm's waker, or from a task that was given to [`Self::spawn`].
    /// So the runtime is running, unless it is waking all of its timers in order to shut down.
    fn set_alarm(&self, at: Option<Instant>, waker: &Waker) -> Alarm;

    /// As [`Self::set_alarm`], from inside any call on a timer. If that cannot be done safely from
    /// this thread, it returns [`Alarm::Rung`], and the port spawns a task to do it.
    fn move_alarm(&self, at: Option<Instant>, waker: &Waker) -> Alarm {
        self.set_alarm(at, waker)
    }

    /// Whether the runtime has read its sockets since `at`, which has come. If in doubt, false.
    fn has_reached(&self, at: Instant) -> bool;

    /// Runs `task` with no limit on its budget, or drops it if the runtime has shut down.
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>);

    /// Arranges for the current task, which was given to [`Self::spawn`], to be polled again once the
    /// runtime has read its sockets.
    fn wake_after_io(&self, cx: &mut Context<'_>) {
        cx.waker().wake_by_ref();
    }

    /// The runtime's time. It is asked for only if [`HostSettings::can_pause`].
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Whether this thread is running one of the runtime's tasks, and so must never be paused.
    fn is_worker(&self) -> bool;

    /// Another timer for a sleep that is about to be armed with `waker`, if it should not stay here.
    /// `has_moved` says that the sleep was made on some other timer than this one.
    fn relocate(&self, _waker: &Waker, _has_moved: bool) -> Option<Timer> {
        None
    }

    /// False if the current task has used up its budget, so that even a ready future is pending.
    fn has_budget(&self) -> bool {
        true
    }

    /// Spends one unit of the current task's budget. With none left, it has the task polled again.
    fn spend_budget(&self, _cx: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Lets go of the runtime, once the port has stopped.
    fn close(&self);
}

/// What came of setting a [`Host`]'s alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alarm {
    /// The waker will be woken at that instant, unless the runtime shuts down.
    Set,
    /// The runtime has read its sockets since that instant already.
    Rung,
}

/// The facts about a [`Host`] that never change.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HostSettings {
    /// The start of a tick that the runtime's timer has reached.
    pub origin: Instant,
    /// The length of that timer's ticks, from 1 µs to an hour. If the engine's ticks are shorter, a
    /// worker of the engine runs the port.
    pub tick: Duration,
    /// False if the runtime's timer cannot serve as the alarm. A worker of the engine then spawns a
    /// task for each turn of the port. The default is true.
    pub has_alarm: bool,
    /// How many threads run the runtime's tasks. The default is 1.
    pub threads: usize,
    /// Whether a test may pause the runtime's clock. The port then reads [`Host::now`], which is
    /// slower. The default is false.
    pub can_pause: bool,
    /// The vtable of the wakers of the runtime's tasks. If it is given, a dropped sleep with such a
    /// waker stays armed, for that task's next sleep to take over. The default is `None`.
    pub task_waker: Option<&'static RawWakerVTable>,
}

impl HostSettings {
    /// The settings of a runtime whose timer has this grid of ticks.
    #[must_use]
    pub fn new(origin: Instant, tick: Duration) -> Self {
        Self {
            origin,
            tick,
            has_alarm: true,
            threads: 1,
            can_pause: false,
            task_waker: None,
        }
    }

    fn check(&self, host: &impl Host) -> Result<(), BuildError> {
        check_tick(self.tick)?;
        let now = if self.can_pause {
            host.now()
        } else {
            Instant::now()
        };
        if self.origin > now {
            let valid = "it must not be in the future";
            return Err(BuildError::setting("origin", self.origin, valid));
        }
        Ok(())
    }
}

/// A port of the [`global`](crate::global) engine that an async runtime runs.
///
/// Its sleeps complete once the runtime's own timer has reached their deadline, and its closures run
/// in a task. When it is stopped or dropped, its pending closures are cancelled, later ones are
/// refused, and its sleeps go on waiting on the engine.
pub struct HostedPort(Arc<Runner>);

impl HostedPort {
    /// Opens a port that `host` will run.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn open(host: impl Host, settings: HostSettings) -> Result<Self, BuildError> {
        settings.check(&host)?;
        let engine = global_without_threads();
        Ok(Self::open_on(engine, Arc::new(host), settings))
    }

    pub(crate) fn open_on(engine: &Timer, host: Arc<dyn Host>, settings: HostSettings) -> Self {
        Self(Runner::open(&engine.shared, host, settings))
    }

    /// The timer whose tasks and sleeps come due on the runtime.
    #[must_use]
    #[inline]
    pub fn timer(&self) -> &Timer {
        &self.0.timer
    }

    /// A key that reaches this port faster than a reference to [`Self::timer`] can be found.
    #[must_use]
    pub fn key(&self) -> PortKey {
        PortKey(self.timer().shared.number)
    }

    /// Whether the port has been stopped, or belongs to the parent of this process.
    #[must_use]
    #[inline]
    pub fn has_stopped(&self) -> bool {
        has_stopped(&self.timer().shared)
    }

    /// Stops the port. This drops its closures and wakes its sleeps, so call it only from the
    /// runtime's shutdown, and never from inside a method of [`Host`].
    pub fn stop(&self) {
        self.0.stop();
    }
}

#[inline(always)]
fn has_stopped(shared: &Shared) -> bool {
    shared.has_reached(Phase::Dropped) || shared.is_forked()
}

impl Drop for HostedPort {
    fn drop(&mut self) {
        if self.timer().shared.is_forked() {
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

/// Names a [`HostedPort`]. It keeps nothing alive, so a thread-local that holds one needs no
/// destructor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortKey(u64);

impl PortKey {
    /// The key of no port.
    pub const NONE: Self = Self(0);

    /// As [`Deadline::after`], if the port is running and is the timer that this thread used last.
    #[must_use]
    #[inline(always)]
    pub fn deadline_after(self, delay: Duration) -> Option<Deadline> {
        Some(Deadline::after_in(&mut *self.enter()?, delay))
    }

    /// As [`Deadline::at`], on the same terms.
    #[must_use]
    #[inline(always)]
    pub fn deadline_at(self, instant: Instant) -> Option<Deadline> {
        Some(Deadline::at_in(&mut *self.enter()?, instant))
    }

    #[inline(always)]
    fn enter(self) -> Option<ContextGuard> {
        ThreadContext::enter_if_current(|context| {
            context.number == self.0 && !has_stopped(context.shared())
        })
    }
}
