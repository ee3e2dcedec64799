//! Waiting for other threads, always with a bound, so that a fault fails a test and never hangs it.

use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{OnDrop, micros, on_drop, secs};

/// How long a test waits for something that must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = secs(60);

/// Waits for a condition that nothing signals.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(micros(200));
    }
}

/// Waits until a count of wake-ups has stood still for a whole second.
#[track_caller]
pub fn falls_quiet(mut wakeups: impl FnMut() -> u64) {
    eventually("a second passes with no wake-up", || {
        let before = wakeups();
        thread::sleep(secs(1));
        wakeups() == before
    });
}

/// Returns when the real clock has reached `instant`.
pub fn pass(instant: Instant) {
    while let Some(left) = instant.checked_duration_since(Instant::now()) {
        thread::sleep(left);
    }
}

/// A thread's result.
#[track_caller]
pub fn finish<T>(thread: JoinHandle<T>) -> T {
    eventually("the thread ends", || thread.is_finished());
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs on a new thread something that a fault could make hang.
#[track_caller]
pub fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    finish(thread::spawn(work))
}

/// Runs `work` on `count` threads at once, and gives each its number.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || work(n))).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

pub fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

/// A shared list that can be waited on.
pub struct Log<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Send + 'static> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    fn items(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.0.lock().unwrap()
    }

    pub fn push(&self, item: T) {
        self.items().push(item);
        self.0.1.notify_all();
    }

    /// A task that adds what `make` returns.
    pub fn record<F>(&self, make: F) -> impl Fn() + Send + Sync + use<T, F>
    where
        F: Fn() -> T + Send + Sync,
    {
        let log = self.clone();
        move || log.push(make())
    }

    pub fn count(&self) -> usize {
        self.items().len()
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.items())
    }

    #[track_caller]
    fn with_at_least(&self, count: usize) -> MutexGuard<'_, Vec<T>> {
        let short = |items: &mut Vec<T>| items.len() < count;
        let waited = self.0.1.wait_timeout_while(self.items(), PATIENCE, short);
        let (items, outcome) = waited.unwrap();
        if outcome.timed_out() {
            let found = items.len();
            drop(items);
            panic!("gave up waiting for {count} events, at {found}");
        }
        items
    }

    /// Waits until there are at least `count` items.
    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        drop(self.with_at_least(count));
    }

    /// Waits for an item, and takes the oldest.
    #[track_caller]
    pub fn next(&self) -> T {
        self.with_at_least(1).remove(0)
    }
}

pub type Counter = Log<()>;

impl Counter {
    /// A task that counts its run.
    pub fn task(&self) -> impl Fn() + Send + Sync + use<> {
        self.record(|| ())
    }

    /// A value that counts its drop.
    pub fn token(&self) -> OnDrop {
        on_drop(self.task())
    }
}

/// `task`, owning `value` until the task itself is dropped.
pub fn holding(value: impl Send + Sync, task: impl Fn() + Send + Sync) -> impl Fn() + Send + Sync {
    move || {
        let _ = &value;
        task();
    }
}

/// `task`, as a repeat that never breaks.
pub fn forever(mut task: impl FnMut() + Send) -> impl FnMut() -> ControlFlow<()> + Send {
    move || {
        task();
        ControlFlow::Continue(())
    }
}

/// Holds up every thread that enters, until it is opened.
#[derive(Clone)]
pub struct Gate {
    pub entered: Counter,
    pub left: Counter,
    opened: Counter,
}

impl Gate {
    pub fn new() -> Self {
        Self {
            entered: Counter::new(),
            left: Counter::new(),
            opened: Counter::new(),
        }
    }

    pub fn enter(&self) {
        self.entered.push(());
        self.opened.wait_for(1);
        self.left.push(());
    }

    /// A task that enters.
    pub fn task(&self) -> impl Fn() + Send + Sync + use<> {
        let gate = self.clone();
        move || gate.enter()
    }

    pub fn open(&self) {
        self.opened.push(());
    }
}
