//! A stand-in for an async runtime, as a hosted port sees it.
//!
//! Its state is behind a lock that is not loom's, and its atomics are relaxed. So it orders nothing,
//! and cannot hide a missing ordering in the port.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;
use shardwheel::{Alarm, Host, HostSettings, HostedPort, Timer};

use crate::async_task::TABLE;
use crate::support::{World, ms};

type Spawned = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    origin: Instant,
    state: Mutex<State>,
    /// As in tokio, whether the alarm has rung can be read without the lock.
    rings: AtomicUsize,
    /// Written before each use of `state`, so that loom tries those in every order.
    steps: AtomicUsize,
    /// Loom checks that the port's calls are ordered.
    exclusive: UnsafeCell<()>,
}

// SAFETY: loom checks every use of the cell.
unsafe impl Sync for Inner {}

#[derive(Default)]
struct State {
    reached: Duration,
    /// When the alarm is for, and how many rings there had been when it was set.
    alarm: Option<(Option<Instant>, usize)>,
    waker: Option<Waker>,
    tasks: Vec<Spawned>,
    has_stopped: bool,
    is_closed: bool,
}

impl Runtime {
    /// A runtime whose timer has ticks of `tick` milliseconds, and its port.
    pub fn open(world: &World, tick: u64) -> (Self, HostedPort) {
        let origin = world.timer.now();
        let runtime = Self(Arc::new(Inner {
            origin,
            state: Mutex::default(),
            rings: 0.into(),
            steps: 0.into(),
            exclusive: UnsafeCell::new(()),
        }));
        let settings = HostSettings {
            origin,
            tick: ms(tick),
            threads: 0,
            can_pause: false,
            task_waker: Some(&TABLE),
        };
        (runtime.clone(), world.hosted(runtime, settings))
    }

    /// `act` must use nothing of loom's, which could switch to another user of the lock.
    fn with<R>(&self, act: impl FnOnce(&mut State) -> R) -> R {
        self.0.steps.fetch_add(1, Relaxed);
        act(&mut self.0.state.lock().unwrap())
    }

    fn ring(&self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.0.rings.fetch_add(1, Relaxed);
            waker.wake();
        }
    }

    /// Takes its timer to `millis` after the start, where the clock must be already.
    pub fn reach(&self, millis: u64) {
        self.ring(self.with(|state| {
            state.reached = ms(millis);
            let at = state.alarm?.0?;
            state.waker.take_if(|_| at <= self.0.origin + ms(millis))
        }));
    }

    /// Takes the clock and its timer to `millis` after the start, and runs its tasks.
    pub fn run_to(&self, world: &World, millis: u64) {
        world.advance(self.0.origin + ms(millis) - world.timer.now());
        self.reach(millis);
        self.run_tasks();
    }

    pub fn run_tasks(&self) {
        while let Some(mut task) = self.with(|state| state.tasks.pop()) {
            let poll = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert!(poll.is_ready(), "a model has little work");
        }
    }

    /// Drops its tasks, and rings the alarm.
    pub fn shut_down(&self) {
        let (tasks, waker) = self.with(|state| {
            state.has_stopped = true;
            (std::mem::take(&mut state.tasks), state.waker.take())
        });
        drop(tasks);
        self.ring(waker);
    }

    pub fn reached(&self) -> Duration {
        self.with(|state| state.reached)
    }

    pub fn is_closed(&self) -> bool {
        self.with(|state| state.is_closed)
    }
}

impl Host for Runtime {
    fn set_alarm(&self, at: Option<Instant>, waker: &Waker) -> Alarm {
        self.0.exclusive.with_mut(|_| ());
        let alarm = Some((at, self.0.rings.load(Relaxed)));
        self.with(|state| {
            assert!(!state.is_closed);
            if state.alarm == alarm {
                return Alarm::Set;
            }
            (state.alarm, state.waker) = (None, None);
            if state.has_stopped {
                Alarm::Stopped
            } else if at.is_some_and(|at| at <= self.0.origin + state.reached) {
                Alarm::Rung
            } else {
                (state.alarm, state.waker) = (alarm, Some(waker.clone()));
                Alarm::Set
            }
        })
    }

    fn spawn(&self, task: Spawned) {
        let mut task = Some(task);
        self.with(|state| {
            assert!(!state.is_closed);
            state.tasks.extend(task.take_if(|_| !state.has_stopped));
        });
    }

    fn now(&self) -> Instant {
        unreachable!("it cannot pause")
    }

    fn is_current(&self) -> bool {
        true
    }

    fn other(&self, _: &Waker) -> Option<Timer> {
        None
    }

    fn has_budget(&self) -> bool {
        true
    }

    fn close(&self) {
        self.0.exclusive.with_mut(|_| ());
        self.with(|state| {
            assert!(!state.is_closed);
            (state.is_closed, state.waker) = (true, None);
        });
    }
}
