//! A tokio runtime as the [`Host`] of a port. The alarm is one of tokio's own sleeps.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use shardwheel::{Alarm, Host, HostSettings, HostedPort, Timer};
use tokio::runtime::{Handle, Id, RuntimeFlavor};
use tokio::task::coop::{self, unconstrained};
use tokio::time::{Instant, Sleep, sleep};

use super::probe;

/// How far off an idle port's alarm is. It is there only to be rung by the runtime's shutdown.
const IDLE: Duration = Duration::from_secs(365 * 86_400);

/// A port's hold on its runtime, which keeps that runtime's descriptors open until it is closed.
pub(super) struct Link {
    pub(super) id: Id,
    can_pause: bool,
    /// An instant that tokio's wheel has reached.
    origin: Instant,
    /// The alarm, and the next. Nobody waits for this lock, since a port sets one alarm at a time.
    alarm: Mutex<Option<[Pin<Box<Sleep>>; 2]>>,
    /// Once it is closed: the runtime's time then, and the real time.
    handle: Mutex<Result<Handle, (Instant, std::time::Instant)>>,
}

struct TokioHost(Arc<Link>);

/// Opens a port on the current runtime, whose handle is given.
#[track_caller]
pub(super) fn open(handle: &Handle) -> (Arc<Link>, HostedPort) {
    // Not in a closure, so that a panic for want of a time driver names the caller.
    let alarm = [sleep(2 * IDLE), sleep(2 * IDLE)].map(Box::pin);
    let can_pause = probe::CAN_PAUSE && handle.runtime_flavor() == RuntimeFlavor::CurrentThread;
    let origin = probe::last_tick();
    let link = Arc::new(Link {
        id: handle.id(),
        can_pause,
        origin,
        alarm: Mutex::new(Some(alarm)),
        handle: Mutex::new(Ok(handle.clone())),
    });
    let settings = HostSettings {
        origin: origin.into_std(),
        tick: probe::TICK,
        threads: handle.metrics().num_workers(),
        can_pause,
        task_waker: probe::task_waker(),
    };
    (
        Arc::clone(&link),
        HostedPort::open(TokioHost(link), settings),
    )
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    fn handle(&self) -> Option<Handle> {
        lock(&self.handle).clone().ok()
    }

    /// The runtime's time, from any thread. After the runtime it runs on as real time does.
    fn now(&self) -> Instant {
        if !self.can_pause {
            return Instant::from_std(std::time::Instant::now());
        }
        let handle = match Handle::try_current() {
            Ok(current) if current.id() == self.id => return Instant::now(),
            Err(error) if error.is_thread_local_destroyed() => return Instant::now(),
            _ => lock(&self.handle).clone(),
        };
        match &handle {
            Ok(handle) => (handle.enter(), Instant::now()).1,
            Err((then, real)) => *then + real.elapsed(),
        }
    }

    /// Given that its port has stopped: whether `current` is this runtime, and needs threads that
    /// have gone, as they have in the child of a `fork`.
    pub(super) fn has_lost_threads(&self, current: &Handle) -> bool {
        current.id() == self.id && current.runtime_flavor() != RuntimeFlavor::CurrentThread
    }

    /// Whether the runtime has shut down with no alarm set. If so it cancels a new task at once.
    pub(super) fn has_ended_unseen(&self) -> bool {
        let Some(handle) = self.handle().filter(|_| self.can_pause) else {
            return false;
        };
        let task = pin!(unconstrained(handle.spawn(async {})));
        matches!(
            task.poll(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(Err(_))
        )
    }
}

impl Host for TokioHost {
    fn set_alarm(&self, at: Option<std::time::Instant>, waker: &Waker) -> Alarm {
        let mut alarm = lock(&self.0.alarm);
        let Some([alarm, next]) = &mut *alarm else {
            return Alarm::Stopped;
        };
        let at = match at {
            Some(at) => Instant::from_std(at),
            None if !self.0.can_pause => self.0.now() + IDLE,
            // A paused clock would jump to an alarm that is left set.
            None => {
                if !alarm.is_elapsed() {
                    alarm.as_mut().reset(self.0.origin);
                }
                return Alarm::Set;
            }
        };
        // Moving it takes a lock in tokio. One that rings too soon costs only a look at the port.
        let is_in_time = at == alarm.deadline() || (at > alarm.deadline() && !self.0.can_pause);
        if is_in_time && !alarm.is_elapsed() {
            return Alarm::Set;
        }
        // tokio makes a system call for a sleep that is earlier than all it has. So while timers
        // come on every tick, the next alarm stands one tick ahead.
        let is_dense = at == alarm.deadline() + probe::TICK && !self.0.can_pause;
        if is_dense && at == next.deadline() {
            std::mem::swap(alarm, next);
        } else if at != alarm.deadline() {
            alarm.as_mut().reset(at);
        }
        if is_dense {
            next.as_mut().reset(at + probe::TICK);
        }
        // Shutdown rings every sleep, however far off, and polling one then panics.
        let mut cx = Context::from_waker(waker);
        if !alarm.is_elapsed()
            && pin!(unconstrained(alarm.as_mut()))
                .poll(&mut cx)
                .is_pending()
        {
            Alarm::Set
        } else if at <= self.0.now() {
            Alarm::Rung
        } else {
            Alarm::Stopped
        }
    }

    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        self.0.handle().map(|handle| handle.spawn(task));
    }

    fn now(&self) -> std::time::Instant {
        self.0.now().into_std()
    }

    fn is_current(&self) -> bool {
        // A thread of the blocking pool is let off too, since tokio does not tell it apart.
        Handle::try_current().is_ok_and(|current| current.id() == self.0.id)
    }

    fn other(&self, waker: &Waker) -> Option<Timer> {
        super::other_than(&self.0, waker)
    }

    fn has_budget(&self) -> bool {
        coop::has_budget_remaining()
    }

    fn close(&self) {
        let closed = Err((self.0.now(), std::time::Instant::now()));
        let _handle = std::mem::replace(&mut *lock(&self.0.handle), closed);
        let _alarm = lock(&self.0.alarm).take();
    }
}
