//! What the models share: an engine in pieces, threads, and probes that watch closures.
//!
//! The probes count with the standard library's atomics, which loom does not see. So a probe adds
//! no ordering that could hide a missing one in the engine.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::{ControlFlow, Deref};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::cell::UnsafeCell;
use shardwheel::model::{self, ModelDriver, ModelEngine, Swept};
use shardwheel::{Timer, TimerHandle};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Explores every schedule with up to `preemptions`, with no cap on time or permutations.
///
/// Each schedule ends with `model` returning an outcome. The set of those must be exactly
/// `outcomes`, which shows that every side of the race has won in some schedule.
pub fn check<T>(preemptions: usize, outcomes: &[T], model: impl Fn() -> T + Send + Sync + 'static)
where
    T: Ord + Clone + Debug + Send + 'static,
{
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 20_000;
    builder.max_duration = None;
    builder.max_permutations = None;
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = Arc::clone(&seen);
    let expected = BTreeSet::from_iter(outcomes.to_vec());
    builder.check(move || {
        let outcome = model();
        record.lock().unwrap().insert(outcome);
    });
    assert_eq!(*seen.lock().unwrap(), expected);
}

/// Runs `action` with no preemption, to keep the number of schedules down.
///
/// It is for a thread's first call to an engine, and for the thread's exit. The models that are
/// about those two make the calls themselves.
fn atomically(action: impl FnOnce()) {
    loom::stop_exploring();
    action();
    loom::explore();
}

/// A loom thread that has given back its caches by the time it is joined.
pub struct Thread<T>(loom::thread::JoinHandle<T>);

pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Thread<T> {
    let builder = loom::thread::Builder::new().stack_size(1 << 16);
    let thread = builder.spawn(|| {
        let result = body();
        atomically(model::exit_thread);
        result
    });
    Thread(thread.unwrap())
}

/// As [`spawn`], for a thread that has used `timer` before.
pub fn spawn_on<T: Send + 'static>(
    timer: &Timer,
    body: impl FnOnce(&Timer) -> T + Send + 'static,
) -> Thread<T> {
    let timer = timer.clone();
    spawn(move || {
        atomically(|| drop(timer.sleep(Duration::MAX)));
        body(&timer)
    })
}

/// A task that has been scheduled, and the probe that watches its closure.
pub struct Scheduled {
    pub handle: TimerHandle,
    pub probe: Probe,
}

/// Schedules a task for `millis` from now.
pub fn schedule(timer: &Timer, millis: u64) -> Scheduled {
    let probe = Probe::default();
    let handle = timer.schedule(ms(millis), probe.task()).unwrap();
    Scheduled { handle, probe }
}

impl<T> Thread<T> {
    pub fn join(self) -> T {
        self.0.join().unwrap()
    }
}

/// An engine in pieces, to share between a model's threads.
#[derive(Clone)]
pub struct World(Arc<ModelEngine>);

impl Deref for World {
    type Target = ModelEngine;

    fn deref(&self) -> &ModelEngine {
        &self.0
    }
}

impl World {
    /// An engine with one shard and no limit, and that shard's driver.
    pub fn new() -> (Self, ModelDriver) {
        let (world, mut drivers) = Self::with(1, None);
        (world, drivers.remove(0))
    }

    pub fn with(shards: usize, max_pending: Option<usize>) -> (Self, Vec<ModelDriver>) {
        let (engine, drivers) = ModelEngine::new(shards, max_pending);
        (Self(Arc::new(engine)), drivers)
    }

    pub fn with_pool<const SHARDS: usize>(
        threads: std::ops::RangeInclusive<usize>,
    ) -> (Self, [ModelDriver; SHARDS]) {
        let (engine, drivers) = ModelEngine::with_pool(SHARDS, None, threads);
        (Self(Arc::new(engine)), drivers.try_into().ok().unwrap())
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Thread<T> {
        let world = self.clone();
        spawn(move || {
            atomically(|| drop(world.timer.sleep(Duration::MAX)));
            body(&world)
        })
    }

    pub fn schedule(&self, millis: u64) -> Scheduled {
        schedule(&self.timer, millis)
    }

    /// A task that the worker has filed for 10 ms, at the moment it comes due.
    pub fn due(&self, driver: &mut ModelDriver) -> Scheduled {
        let scheduled = self.schedule(10);
        self.advance_and_run(driver, 0);
        self.advance(ms(10));
        scheduled
    }

    /// Advances the clock, makes one pass over `driver`, and runs the jobs on this thread.
    pub fn advance_and_run(&self, driver: &mut ModelDriver, millis: u64) {
        self.advance(ms(millis));
        for job in self.pass(driver) {
            self.run_to_end(job);
        }
    }

    /// As [`Self::advance_and_run`], for the dropped ports.
    pub fn advance_and_run_dropped(&self, dropped_ports: &mut model::DroppedPorts, millis: u64) {
        self.advance(ms(millis));
        for job in self.pass_dropped_ports(dropped_ports) {
            self.run_to_end(job);
        }
    }

    /// Runs `job` on this thread, and again for as long as it is a repeat that is due again.
    pub fn run_to_end(&self, job: model::ModelJob) {
        let mut job = Some(job);
        while let Some(next) = job {
            job = self.run(next);
        }
    }

    pub fn pages(&self) -> usize {
        self.timer
            .stats()
            .shards
            .iter()
            .map(|shard| shard.pages)
            .sum()
    }

    /// Shuts down an engine that has no task left, and checks that nothing remains.
    pub fn finish(&self, drivers: impl IntoIterator<Item = ModelDriver>) {
        assert_eq!(self.timer.pending(), 0);
        assert_eq!(
            self.shut_down(|| drivers.into_iter().for_each(ModelDriver::close)),
            0
        );
        self.assert_empty();
    }

    /// Returns how many tasks were unfired. `close` stops the workers.
    pub fn shut_down(&self, close: impl FnOnce()) -> usize {
        let Swept { unfired, pages } = self.sweep();
        close();
        pages.release();
        unfired.len()
    }

    pub fn assert_empty(&self) {
        model::exit_thread();
        let stats = self.timer.stats();
        assert_eq!(
            (self.timer.pending(), self.pages(), stats.panicked),
            (0, 0, 0)
        );
    }
}

/// Counts the runs and drops of one closure.
#[derive(Clone, Default)]
pub struct Probe(Arc<Counts>);

#[derive(Default)]
struct Counts {
    runs: AtomicUsize,
    drops: AtomicUsize,
}

/// What a closure captures.
struct Captured {
    counts: Arc<Counts>,
    /// Each run and the drop write this cell, so loom checks that they are ordered.
    memory: Box<UnsafeCell<()>>,
}

impl Captured {
    fn count_run(&mut self) {
        self.memory
            .with_mut(|_| self.counts.runs.fetch_add(1, SeqCst));
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        self.memory
            .with_mut(|_| self.counts.drops.fetch_add(1, SeqCst));
    }
}

impl Probe {
    fn capture(&self) -> Captured {
        Captured {
            counts: Arc::clone(&self.0),
            memory: Box::new(UnsafeCell::new(())),
        }
    }

    pub fn task(&self) -> impl FnOnce() + Send + use<> {
        let mut captured = self.capture();
        move || captured.count_run()
    }

    pub fn repeating(&self) -> impl FnMut() -> ControlFlow<()> + Send + use<> {
        let mut captured = self.capture();
        move || {
            captured.count_run();
            ControlFlow::Continue(())
        }
    }

    pub fn runs(&self) -> usize {
        self.0.runs.load(SeqCst)
    }

    pub fn drops(&self) -> usize {
        self.0.drops.load(SeqCst)
    }

    /// Checks that the closure has been dropped once, after this many runs.
    #[track_caller]
    pub fn assert_ended(&self, runs: impl Into<usize>) {
        assert_eq!((self.runs(), self.drops()), (runs.into(), 1));
    }
}

/// Lets one thread wait for an event. If it never comes, loom reports a deadlock.
#[derive(Clone, Default)]
pub struct Latch(Arc<LatchState>);

#[derive(Default)]
struct LatchState {
    times_opened: loom::sync::Mutex<usize>,
    changed: loom::sync::Condvar,
}

impl Latch {
    pub fn open(&self) {
        *self.0.times_opened.lock().unwrap() += 1;
        self.0.changed.notify_all();
    }

    pub fn opener(&self) -> impl FnOnce() + Send + use<> {
        let latch = self.clone();
        move || latch.open()
    }

    /// Waits until it has been opened this many times.
    pub fn wait(&self, times: usize) {
        let mut opened = self.0.times_opened.lock().unwrap();
        while *opened < times {
            opened = self.0.changed.wait(opened).unwrap();
        }
    }
}

impl std::task::Wake for Latch {
    fn wake(self: Arc<Self>) {
        self.open();
    }
}
