//! An event loop that owns one port after another, and the proof that timers fire only there.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use shardwheel::Timer;

use crate::rng::Rng;
use crate::task::NEAR;

thread_local! {
    /// The address of the lease whose port this thread is inside `run_due` of, or zero.
    static RUNNING: Cell<usize> = const { Cell::new(0) };
}

/// Stands for one port, and may outlive it.
#[derive(Debug, Default)]
pub struct Lease {
    /// Set just before the port is dropped.
    has_ended: AtomicBool,
}

impl Lease {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// The port that a timer was made on, if any.
#[derive(Clone, Debug, Default)]
pub struct Home(Option<Arc<Lease>>);

impl Home {
    /// Whether a timer of this home may fire on this thread now.
    pub fn is_here(&self) -> bool {
        let lease = self.0.as_deref();
        match RUNNING.get() {
            0 => lease.is_none_or(|it| it.has_ended.load(Relaxed)),
            running => lease.is_some_and(|it| it.address() == running),
        }
    }
}

/// Where the loop puts the timer of its latest port.
#[derive(Default)]
pub struct Latest(RwLock<Option<(Timer, Home)>>);

impl Latest {
    /// It never waits, so it may be called from anywhere.
    pub fn get(&self) -> Option<(Timer, Home)> {
        self.0.try_read().ok()?.clone()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub struct EventLoop {
    thread: JoinHandle<()>,
    is_stopping: Arc<AtomicBool>,
}

impl EventLoop {
    pub fn start(timer: Timer, latest: Arc<Latest>, mut rng: Rng) -> Self {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let stop = Arc::clone(&is_stopping);
        let thread = thread::spawn(move || {
            while !stop.load(Relaxed) {
                own_a_port(&timer, &latest, &stop, &mut rng);
            }
        });
        Self {
            thread,
            is_stopping,
        }
    }

    pub fn stop(self) {
        self.is_stopping.store(true, Relaxed);
        self.thread.thread().unpark();
        self.thread.join().unwrap();
    }
}

/// It sleeps for as long as the port allows, so a lost wake-up shows as a timer that never ends.
fn own_a_port(timer: &Timer, latest: &Latest, stop: &AtomicBool, rng: &mut Rng) {
    let (mut port, lease) = (timer.port(), Arc::new(Lease::default()));
    *latest.0.write().unwrap() = Some((port.timer().clone(), Home(Some(Arc::clone(&lease)))));
    let new_waker = || Waker::from(Arc::new(Unpark(thread::current())));
    let mut waker = new_waker();
    for _ in 0..1 << rng.below(12) {
        if rng.one_in(64) {
            waker = new_waker();
        }
        let due = port.next_due(&waker);
        if stop.load(Relaxed) {
            break;
        }
        match due {
            Some(due) => thread::park_timeout(due.saturating_duration_since(Instant::now())),
            None => thread::park(),
        }
        if rng.one_in(256) {
            thread::sleep(Duration::from_nanos(NEAR));
        }
        let most = *rng.pick(&[0, 1, 64, usize::MAX]);
        RUNNING.set(lease.address());
        assert!(port.run_due(most) <= most);
        RUNNING.set(0);
    }
    lease.has_ended.store(true, Relaxed);
}
