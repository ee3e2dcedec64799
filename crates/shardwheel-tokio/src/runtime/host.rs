//! A tokio runtime as the [`Host`] of a port. The alarm is one of tokio's own sleeps.
//!
//! Three facts about that sleep shape this file:
//!
//! - A poll panics once the runtime's timer has begun to shut down. So only the runtime's own
//!   threads poll the alarm: while they run a task or a timer's waker, it cannot begin to.
//! - A reset never panics, and keeps the waker. So any thread may move an alarm that has one.
//! - A reset to a time that tokio has reached rings on the spot, which uses the waker up.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, RawWakerVTable, Waker};
use std::time::Duration;

use shardwheel::Timer;
use shardwheel::host::{Alarm, Host, HostSettings};
use tokio::runtime::{Handle, Id};
use tokio::task::coop::{self, unconstrained};
use tokio::time::{Instant, Sleep, sleep};

use super::probe;
use super::{lock, placement};

/// A deadline this far off stands for none. tokio's wheel spans about two years.
pub(super) const FAR_OFF: Duration = Duration::from_secs(365 * 86_400);

/// A port's hold on its runtime. It keeps the runtime's descriptors open until it is closed.
pub(super) struct TokioHost {
    pub(super) id: Id,
    pub(super) is_multi_thread: bool,
    pub(super) can_pause: bool,
    pub(super) task_waker: Option<&'static RawWakerVTable>,
    /// An instant that tokio's wheel has reached.
    origin: Instant,
    link: Mutex<Link>,
    /// Absent once closed. Nobody waits for this lock, since a port sets one alarm at a time.
    alarm: Mutex<Option<AlarmSleep>>,
    /// For asking how far tokio's wheel has got. Absent once closed.
    probe: Mutex<Option<Pin<Box<Sleep>>>>,
}

#[derive(Clone)]
enum Link {
    Open(Handle),
    /// The runtime's time and the real time, when it shut down.
    Closed(Instant, std::time::Instant),
}

struct AlarmSleep {
    sleep: Pin<Box<Sleep>>,
    /// It was pending at its last poll, and has not been found elapsed since.
    has_waker: bool,
}

impl TokioHost {
    /// The host for the current runtime, whose handle is given.
    ///
    /// # Panics
    /// With tokio's advice, if the runtime has no time driver.
    #[track_caller]
    pub(super) fn new(handle: &Handle) -> (Self, HostSettings) {
        let alarm = AlarmSleep {
            sleep: Box::pin(sleep(FAR_OFF)),
            has_waker: false,
        };
        let is_multi_thread = probe::is_multi_thread(handle);
        let has_alarm = probe::has_shared_wheel(handle);
        let origin = if has_alarm {
            probe::last_tick()
        } else {
            Instant::now()
        };
        let host = Self {
            id: handle.id(),
            is_multi_thread,
            can_pause: probe::can_pause(handle),
            task_waker: probe::task_waker(),
            origin,
            link: Mutex::new(Link::Open(handle.clone())),
            alarm: Mutex::new(Some(alarm)),
            probe: Mutex::new(Some(Box::pin(sleep(FAR_OFF)))),
        };
        let mut settings = HostSettings::new(origin.into_std(), probe::TICK);
        settings.has_alarm = has_alarm;
        settings.threads = handle.metrics().num_workers();
        settings.can_pause = host.can_pause;
        settings.task_waker = host.task_waker;
        (host, settings)
    }

    /// The runtime's time, from any thread. After shutdown it advances as real time does.
    fn runtime_now(&self) -> Instant {
        if !self.can_pause {
            return Instant::from_std(std::time::Instant::now());
        }
        match Handle::try_current() {
            Ok(current) if current.id() == self.id => return Instant::now(),
            // No runtime can be entered on this thread any more.
            Err(error) if error.is_thread_local_destroyed() => return Instant::now(),
            _ => {}
        }
        let link = lock(&self.link).clone();
        match link {
            Link::Open(handle) => {
                let _entered = handle.enter();
                Instant::now()
            }
            Link::Closed(runtime_time, real_time) => runtime_time + real_time.elapsed(),
        }
    }

    /// Whether the runtime's clock has never been paused. It then reads between two real readings.
    pub(super) fn keeps_real_time(&self) -> bool {
        let before = std::time::Instant::now();
        let now = self.runtime_now().into_std();
        (before..=std::time::Instant::now()).contains(&now)
    }

    /// Moves the alarm to `at`. If it has no waker and this thread `may_poll`, it is given `waker`.
    fn update_alarm(
        &self,
        at: Option<std::time::Instant>,
        waker: &Waker,
        may_poll: impl FnOnce(&AlarmSleep) -> bool,
    ) -> Alarm {
        let mut alarm = lock(&self.alarm);
        let Some(alarm) = &mut *alarm else {
            return Alarm::Set;
        };
        let deadline = match at {
            Some(at) => Instant::from_std(at),
            // A paused clock would jump to an alarm that is left set, however far off.
            None if self.can_pause => {
                alarm.reset(self.origin);
                return Alarm::Set;
            }
            // It stays registered, so that the next caller can move it without a poll.
            None if alarm.has_waker && !alarm.sleep.is_elapsed() => return Alarm::Set,
            None => self.runtime_now() + FAR_OFF,
        };
        alarm.reset(deadline);
        if !alarm.sleep.is_elapsed() && may_poll(alarm) {
            let mut sleep = pin!(unconstrained(alarm.sleep.as_mut()));
            let poll = sleep.as_mut().poll(&mut Context::from_waker(waker));
            alarm.has_waker = poll.is_pending();
        }
        // Shutdown makes every sleep elapse, and then the port has no use for a turn.
        let has_shut_down = alarm.sleep.is_elapsed() && deadline > self.runtime_now();
        if alarm.has_waker || has_shut_down || at.is_none() {
            Alarm::Set
        } else {
            Alarm::Rung
        }
    }
}

impl AlarmSleep {
    fn reset(&mut self, deadline: Instant) {
        // A ring uses the waker up, whether it came before the reset or because of it.
        self.has_waker &= !self.sleep.is_elapsed();
        if deadline != self.sleep.deadline() {
            self.sleep.as_mut().reset(deadline);
        }
        self.has_waker &= !self.sleep.is_elapsed();
    }
}

impl Host for TokioHost {
    fn set_alarm(&self, at: Option<std::time::Instant>, waker: &Waker) -> Alarm {
        // A ring may have taken the waker just before another thread's reset, so it always polls.
        self.update_alarm(at, waker, |_| true)
    }

    fn move_alarm(&self, at: Option<std::time::Instant>, waker: &Waker) -> Alarm {
        self.update_alarm(at, waker, |alarm| {
            !alarm.has_waker && probe::is_worker_of(self.id)
        })
    }

    fn has_reached(&self, at: std::time::Instant) -> bool {
        let Ok(mut probe) = self.probe.try_lock() else {
            return false;
        };
        match &mut *probe {
            Some(probe) => probe::has_reached(probe.as_mut(), at.into()),
            None => false,
        }
    }

    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        let link = lock(&self.link).clone();
        if let Link::Open(handle) = link {
            handle.spawn(unconstrained(task));
        }
    }

    fn wake_after_io(&self, cx: &mut Context<'_>) {
        // Its first poll hands the waker to the scheduler, to wake after it has polled its driver.
        let _ = pin!(tokio::task::yield_now()).poll(cx);
    }

    fn now(&self) -> std::time::Instant {
        self.runtime_now().into_std()
    }

    fn is_worker(&self) -> bool {
        probe::is_worker_of(self.id)
    }

    fn relocate(&self, waker: &Waker, has_moved: bool) -> Option<Timer> {
        placement::relocate(self, waker, has_moved)
    }

    fn has_budget(&self) -> bool {
        coop::has_budget_remaining()
    }

    fn spend_budget(&self, cx: &mut Context<'_>) -> Poll<()> {
        coop::poll_proceed(cx).map(|spent| spent.made_progress())
    }

    fn close(&self) {
        let closed = Link::Closed(self.runtime_now(), std::time::Instant::now());
        // Each is dropped after its lock is released.
        let _link = std::mem::replace(&mut *lock(&self.link), closed);
        let _alarm = lock(&self.alarm).take();
        let _probe = lock(&self.probe).take();
    }
}
