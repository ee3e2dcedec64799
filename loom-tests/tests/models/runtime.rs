//! A stand-in for an async runtime, as a hosted port sees it.
//!
//! Its state is behind a lock that is not loom's, and its atomics are relaxed. So it orders
//! nothing, and cannot hide a missing ordering in the port.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicUsize;
use shardwheel::host::{Alarm, Host, HostSettings, HostedPort};

use crate::async_task::TABLE;
use crate::support::{World, ms};

type Spawned = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    origin: Instant,
    state: Mutex<State>,
    /// Written before each use of `state`, so that loom tries those in every order.
    accesses: AtomicUsize,
    /// Loom checks that the port's calls are ordered.
    exclusive: UnsafeCell<()>,
}

// SAFETY: loom checks every use of the cell.
unsafe impl Sync for Inner {}

#[derive(Default)]
struct State {
    reached: Duration,
    alarm: Option<Instant>,
    /// As in tokio, ringing the alarm uses up this waker, and only `set_alarm` stores another.
    waker: Option<Waker>,
    tasks: Vec<Spawned>,
    has_stopped: bool,
    is_closed: bool,
}

impl Runtime {
    /// A runtime whose timer has ticks of `tick` milliseconds, and its port.
    pub fn open(world: &World, tick: u64) -> (Self, HostedPort) {
        Self::with_workers(world, tick, 0)
    }

    /// As [`Self::open`], for a port that has a shard for each of so many `workers`, and one more.
    pub fn with_workers(world: &World, tick: u64, workers: usize) -> (Self, HostedPort) {
        let origin = world.timer.now();
        let runtime = Self(Arc::new(Inner {
            origin,
            state: Mutex::default(),
            accesses: 0.into(),
            exclusive: UnsafeCell::new(()),
        }));
        let mut settings = HostSettings::new(origin, ms(tick));
        settings.threads = workers;
        settings.task_waker = Some(&TABLE);
        let port = world.hosted(runtime.clone(), settings);
        // The first timer needs a task to give the alarm its waker. The models begin after that.
        port.timer().schedule(ms(1000), || ()).unwrap().cancel();
        runtime.run_tasks();
        (runtime, port)
    }

    /// `act` must use nothing of loom's, which could switch to another user of the lock.
    fn with<R>(&self, act: impl FnOnce(&mut State) -> R) -> R {
        self.0.accesses.fetch_add(1, Relaxed);
        act(&mut self.0.state.lock().unwrap())
    }

    /// Takes the runtime's timer to `millis` after the start, where the clock must be already.
    pub fn reach(&self, millis: u64) {
        let waker = self.with(|state| {
            state.reached = ms(millis);
            self.take_waker_if_due(state)
        });
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    fn is_due(&self, state: &State) -> bool {
        state
            .alarm
            .is_some_and(|at| at <= self.0.origin + state.reached)
    }

    fn take_waker_if_due(&self, state: &mut State) -> Option<Waker> {
        if self.is_due(state) {
            state.waker.take()
        } else {
            None
        }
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

    /// Drops its tasks, and stops its port.
    pub fn shut_down(&self, port: &HostedPort) {
        let tasks = self.with(|state| {
            state.has_stopped = true;
            std::mem::take(&mut state.tasks)
        });
        drop(tasks);
        port.stop();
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
        self.with(|state| {
            assert!(!state.is_closed);
            state.alarm = at;
            if self.is_due(state) {
                state.waker = None;
                return Alarm::Rung;
            }
            state.waker = Some(waker.clone());
            Alarm::Set
        })
    }

    fn move_alarm(&self, at: Option<Instant>, _: &Waker) -> Alarm {
        self.0.exclusive.with_mut(|_| ());
        let (rung, will_ring) = self.with(|state| {
            assert!(!state.is_closed);
            state.alarm = at;
            (self.take_waker_if_due(state), state.waker.is_some())
        });
        if let Some(waker) = rung {
            waker.wake();
        }
        if will_ring || at.is_none() {
            Alarm::Set
        } else {
            Alarm::Rung
        }
    }

    /// A true answer would have to order memory, which this runtime never does. False is always
    /// allowed.
    fn has_reached(&self, _: Instant) -> bool {
        false
    }

    fn spawn(&self, task: Spawned) {
        let mut task = Some(task);
        // A refused task is dropped after the lock is released, since its destructor uses loom.
        self.with(|state| {
            if !state.has_stopped {
                state.tasks.extend(task.take());
            }
        });
    }

    fn is_worker(&self) -> bool {
        true
    }

    fn close(&self) {
        self.0.exclusive.with_mut(|_| ());
        self.with(|state| {
            assert!(!state.is_closed);
            state.is_closed = true;
            state.waker = None;
        });
    }
}
