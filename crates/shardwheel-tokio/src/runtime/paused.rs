//! Follows a runtime's clock once a test has paused it.
//!
//! The global engine runs on real time. A runtime whose clock has left real time therefore gets an
//! engine of its own, which has no threads and reads tokio's clock, and keeps it even after
//! `resume`. Its driver's alarm is always at the next deadline, so tokio's auto-advance stops there.
//!
//! tokio has no hook for `pause`. It is noticed by comparing the two clocks, whenever a timer is
//! made or polled.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::time::Duration;

use shardwheel::{Engine, ManualEngine, Timer};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep};

use super::driver::{Cause, Driver, TOKIO_TICK};
use super::{Runtime, keeps_real_time, tokio_has_reached};
use crate::time::FAR_FUTURE;

/// One runtime's clock, as read from any thread.
#[derive(Clone)]
pub(super) struct TokioClock(Handle);

impl TokioClock {
    /// Runs `f` with this clock's runtime as the current one. `None` on a thread that is exiting.
    fn enter<T>(&self, f: impl FnOnce() -> T) -> Option<T> {
        let _entered = match Handle::try_current() {
            Ok(current) if current.id() == self.0.id() => None,
            Err(error) if error.is_thread_local_destroyed() => return None,
            _ => Some(self.0.enter()),
        };
        Some(f())
    }

    fn has_left_real_time(&self) -> bool {
        self.enter(keeps_real_time) == Some(false)
    }
}

/// What a runtime needs in case it is paused.
pub(super) struct Pausable {
    /// Absent for a multi-thread runtime, which tokio never pauses.
    clock: Option<TokioClock>,
    /// The timer that follows the clock and its driver, from when the clock was first found paused.
    following: OnceLock<(Timer, Arc<Driver>)>,
}

impl Pausable {
    pub(super) fn new(runtime: &Handle) -> Self {
        let can_pause = runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
        Self {
            clock: can_pause.then(|| TokioClock(runtime.clone())),
            following: OnceLock::new(),
        }
    }

    /// The clock for the driver of the runtime's port on the global engine.
    pub(super) fn real_clock(&self) -> Clock {
        Clock::Real(self.clock.clone())
    }
}

/// The timer that follows `runtime`'s clock, if that has ever been paused.
pub(super) fn timer(runtime: &Runtime) -> Option<&Timer> {
    let Pausable { clock, following } = &runtime.pausable;
    let clock = clock.as_ref()?;
    if following.get().is_none() && !runtime.driver.has_stopped() && clock.has_left_real_time() {
        runtime.driver.wake(Cause::Arrival);
        clock.enter(|| following.get_or_init(|| start_engine(clock)));
    }
    following.get().map(|(timer, _)| timer)
}

fn start_engine(clock: &TokioClock) -> (Timer, Arc<Driver>) {
    // An engine's ticks count from its clock's first reading. Unless they line up with tokio's, a
    // deadline that is exactly on one of tokio's ticks would be rounded up past it, and so to the
    // next. The clock therefore stands at one of tokio's ticks until the engine is built.
    let (origin, running) = (last_tokio_tick(), Arc::new(OnceLock::<TokioClock>::new()));
    let now = {
        let running = Arc::clone(&running);
        move || {
            let now = running.get().and_then(|clock| clock.enter(Instant::now));
            now.unwrap_or(origin).into_std()
        }
    };
    let engine = Engine::builder().tick(Duration::from_micros(1));
    let engine = engine.build_following(now).expect("the settings are valid");
    running.get_or_init(|| clock.clone());

    let port = engine.timer().port();
    let timer = port.timer().clone();
    let driver = Driver::new(port, Clock::Tokio(Box::new(engine), origin));
    driver.start(&clock.0);
    (timer, driver)
}

/// The tick that tokio's wheel stands at: the latest deadline that it treats as reached.
fn last_tokio_tick() -> Instant {
    let (now, nanosecond) = (Instant::now(), Duration::from_nanos(1));
    let (mut reached, mut unreached) = (now, now + nanosecond);
    while !tokio_has_reached(reached) {
        let Some(earlier) = reached.checked_sub(2 * (now - reached) + TOKIO_TICK) else {
            return now;
        };
        (reached, unreached) = (earlier, reached);
    }
    loop {
        match reached + (unreached - reached) / 2 {
            middle if middle == reached => return reached,
            middle if tokio_has_reached(middle) => reached = middle,
            middle => unreached = middle,
        }
    }
}

/// The clock of a driver's port, and how it stands to the runtime's.
pub(super) enum Clock {
    /// Real time, which the runtime keeps too. It has the runtime's clock if that can be paused.
    Real(Option<TokioClock>),
    /// Real time, which the runtime has left. The alarm is useless, so an engine's sleep stands in.
    Parted(shardwheel::Sleep),
    /// The runtime's own, through this engine, whose ticks count from this instant.
    Tokio(Box<ManualEngine>, Instant),
}

impl Clock {
    /// If the port is on the runtime's own clock, an instant that tokio's wheel has reached.
    pub(super) fn tokios_origin(&self) -> Option<Instant> {
        match self {
            Self::Tokio(_, origin) => Some(*origin),
            _ => None,
        }
    }

    /// An engine with no threads does its maintenance only when it is advanced.
    pub(super) fn free_memory(&mut self) {
        if let Self::Tokio(engine, _) = self {
            engine.advance(Duration::ZERO);
        }
    }

    /// If the clocks have parted, has `waker` woken at `due`, and says whether that has come.
    pub(super) fn wait_without_tokio(
        &mut self,
        due: Option<std::time::Instant>,
        waker: &Waker,
    ) -> Option<bool> {
        if matches!(self, Self::Real(Some(clock)) if clock.has_left_real_time()) {
            *self = Self::Parted(shardwheel::sleep(Duration::MAX));
        }
        let Self::Parted(sleep) = self else {
            return None;
        };
        Some(due.is_some_and(|due| {
            *sleep = shardwheel::sleep_until(due);
            let mut cx = Context::from_waker(waker);
            Pin::new(sleep).poll(&mut cx).is_ready()
        }))
    }
}

/// Keeps one future in step with a clock that can be paused.
///
/// A future that was made on real time has to move to the runtime's clock after a pause. Its task
/// would never notice the pause by itself, so until then the watch keeps a tokio sleep at the same
/// deadline. That sleep only wakes the task, and never completes the future.
///
/// A port does not say when a timer is cancelled or put off, and a paused clock would jump to its
/// old deadline. So the watch tells the driver when the future is dropped or reset.
#[derive(Default)]
pub(crate) struct PauseWatch {
    /// Absent if the runtime cannot be paused.
    runtime: Option<Arc<Runtime>>,
    /// Present while the future is on real time.
    unmoved: Option<Box<Unmoved>>,
}

struct Unmoved {
    sleep: Pin<Box<Sleep>>,
    /// The task that `sleep` will wake.
    waiting: Option<Waker>,
}

impl PauseWatch {
    /// `runtime` must be the current one.
    pub(super) fn new(runtime: &Arc<Runtime>, is_paused: bool) -> Self {
        let can_pause = runtime.pausable.clock.is_some();
        let unmoved = || Unmoved {
            sleep: Box::pin(tokio::time::sleep(FAR_FUTURE)),
            waiting: None,
        };
        Self {
            runtime: can_pause.then(|| Arc::clone(runtime)),
            unmoved: (can_pause && !is_paused).then(unmoved).map(Box::new),
        }
    }

    pub(crate) fn can_pause(&self) -> bool {
        self.runtime.is_some()
    }

    /// The timer to move to, the first time that this is called after a pause.
    ///
    /// The move loses the future's waker, so a waiting task is woken, unless this is a poll, which
    /// brings a waker of its own.
    pub(crate) fn take_timer(&mut self, is_polling: bool) -> Option<Timer> {
        let runtime = self.runtime.as_ref()?;
        // A tokio sleep panics if it is polled after its runtime's shutdown.
        self.unmoved.take_if(|_| runtime.driver.has_stopped());
        let timer = self.unmoved.as_ref().and_then(|_| timer(runtime))?.clone();
        if let Some(waiting) = self.unmoved.take()?.waiting.filter(|_| !is_polling) {
            waiting.wake();
        }
        Some(timer)
    }

    /// Has the task woken when the runtime's clock reaches `deadline`, paused or not.
    pub(crate) fn wake_at(&mut self, cx: &mut Context<'_>, deadline: impl FnOnce() -> Instant) {
        let Some(unmoved) = &mut self.unmoved else {
            return;
        };
        // The engine may fire a little after tokio does, and the pause could come in between.
        let (deadline, now) = (deadline(), Instant::from_std(std::time::Instant::now()));
        let at = if deadline > now {
            deadline
        } else {
            now + TOKIO_TICK
        };
        unmoved.sleep.as_mut().reset(at);
        unmoved.waiting = Some(cx.waker().clone());
        _ = Pin::new(&mut unconstrained(unmoved.sleep.as_mut())).poll(cx);
    }

    /// Notes that the future's deadline has been moved.
    pub(crate) fn reset(&mut self, deadline: Instant) {
        match &mut self.unmoved {
            Some(unmoved) => unmoved.sleep.as_mut().reset(deadline),
            None => self.notify_driver(),
        }
    }

    /// Whether the deadline has come, if the clock was paused and the future has yet to move.
    pub(crate) fn is_elapsed(&self) -> Option<bool> {
        let unmoved = self.unmoved.as_ref()?;
        timer(self.runtime.as_ref()?).map(|_| unmoved.sleep.is_elapsed())
    }

    fn notify_driver(&self) {
        let runtime = self.runtime.as_ref();
        if let Some((_, driver)) = runtime.and_then(|it| it.pausable.following.get()) {
            driver.notify();
        }
    }
}

impl Drop for PauseWatch {
    fn drop(&mut self) {
        self.notify_driver();
    }
}
