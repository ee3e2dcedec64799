//! Runs a port from one tokio sleep, the alarm.
//!
//! tokio looks at its sockets, and straight afterwards wakes the sleeps that are due. The port is
//! run inside the alarm's waker, so its timers fire at the very point where tokio's own do. Had the
//! waker only scheduled a task to run the port, another task could stall in between, and the port
//! would then fire timeouts whose replies are lying unread.
//!
//! The port's own waker says that an earlier timer has arrived. It moves the alarm on the spot, so
//! that no timer depends on a task that may be queued behind a blocked one.
//!
//! Neither waker ever waits for the lock, because either may be called by the thread that holds it.
//! If the lock is taken, it notifies the driver's task, which does wait and then sets the alarm
//! afresh. Only then can a blocked task make a timer late, as it can any task that it has woken.
//! The driver's task also ties the port's life to the runtime's, which drops it at shutdown.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError, Weak};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use shardwheel::Port;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep};

use super::paused::Clock;
use crate::time::FAR_FUTURE;

/// The step of tokio's timer.
pub(super) const TOKIO_TICK: Duration = Duration::from_millis(1);

pub(super) struct Driver {
    /// Absent once the runtime has shut down.
    state: Mutex<Option<State>>,
    /// Whether `state` is absent, for those who must not take the lock. It guards no other data.
    has_stopped: AtomicBool,
    task: Notify,
}

struct State {
    port: Port,
    clock: Clock,
    alarm: Pin<Box<Sleep>>,
    on_alarm: Waker,
    on_arrival: Waker,
}

impl Driver {
    /// Panics, with tokio's advice, if the current runtime has no time driver.
    #[track_caller]
    pub(super) fn new(port: Port, clock: Clock) -> Arc<Self> {
        let alarm = Box::pin(tokio::time::sleep(FAR_FUTURE));
        Arc::new_cyclic(|driver| {
            let waker = |cause| Waker::from(Arc::new(DriverWaker(driver.clone(), cause)));
            Self {
                state: Mutex::new(Some(State {
                    port,
                    clock,
                    alarm,
                    on_alarm: waker(Cause::Alarm),
                    on_arrival: waker(Cause::Arrival),
                })),
                has_stopped: AtomicBool::new(false),
                task: Notify::new(),
            }
        })
    }

    pub(super) fn start(self: &Arc<Self>, runtime: &Handle) {
        let running = Running(Arc::clone(self));
        runtime.spawn(async move {
            loop {
                running.0.task.notified().await;
                running.0.catch_up();
                // A timer that keeps scheduling itself for right now must not starve the runtime.
                yield_now().await;
            }
        });
        // This gives the port its waker. A runtime that has shut down has dropped the port by now.
        self.wake(Cause::Arrival);
    }

    #[inline]
    pub(super) fn has_stopped(&self) -> bool {
        self.has_stopped.load(Relaxed)
    }

    /// Has the alarm set afresh before the runtime is next idle.
    pub(super) fn notify(&self) {
        self.task.notify_one();
    }

    pub(super) fn wake(&self, cause: Cause) {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(state)) => state.into_inner(),
            Err(TryLockError::WouldBlock) => return self.notify(),
        };
        let Some(state) = &mut *state else { return };
        if cause == Cause::Alarm {
            state.run_due();
        }
        // An arrival comes from inside a call such as `schedule`, where no task may be run.
        if state.set_alarm() {
            self.notify();
        }
    }

    /// Does what a waker could not.
    fn catch_up(&self) {
        let mut state = self.lock();
        let Some(state) = &mut *state else { return };
        if state.set_alarm() {
            state.run_due();
            self.notify();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<State>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn run_due(&mut self) {
        // Everything that is due, as tokio does. With a limit, a runtime that had fallen behind would
        // spend each turn filing new timers and fire few.
        self.port.run_due(usize::MAX);
        self.clock.free_memory();
    }

    /// Sets the alarm for the port's next timer. True if it has gone off already.
    fn set_alarm(&mut self) -> bool {
        let due = self.port.next_due(&self.on_arrival);
        if let Some(is_due) = self.clock.wait_without_tokio(due, &self.on_arrival) {
            return is_due;
        }
        let Some(due) = due else {
            // A paused clock would jump to an alarm that is left set.
            if let Some(past) = self.clock.tokios_origin() {
                self.alarm.as_mut().reset(past);
            }
            return false;
        };
        let is_tokios = self.clock.tokios_origin().is_some();
        let at = Instant::from_std(if is_tokios {
            due
        } else {
            // tokio rounds a sleep up to its next tick and then parks for whole ticks, so aim a tick
            // early; if that proves too soon, the next alarm is a short one. Never aim at the past,
            // since only an alarm that goes off after now shows that the sockets are up to date.
            let early = due.checked_sub(TOKIO_TICK).unwrap_or(due);
            early.max(std::time::Instant::now())
        });
        // An alarm that was aimed at now must not be moved to a later now, again and again.
        if is_tokios || self.alarm.is_elapsed() || at < self.alarm.deadline() {
            self.alarm.as_mut().reset(at);
        }
        let mut cx = Context::from_waker(&self.on_alarm);
        let mut alarm = unconstrained(self.alarm.as_mut());
        Pin::new(&mut alarm).poll(&mut cx).is_ready()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// tokio has looked at its sockets, and found the alarm due.
    Alarm,
    /// The port has a timer that is due before the alarm.
    Arrival,
}

struct DriverWaker(Weak<Driver>, Cause);

impl Wake for DriverWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(driver) = self.0.upgrade() {
            driver.wake(self.1);
        }
    }
}

/// Closes the port when the driver's task is dropped, whether or not it was ever polled.
struct Running(Arc<Driver>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.has_stopped.store(true, Relaxed);
        let state = self.0.lock().take();
        drop(state);
    }
}
