//! What the models share. Its counters are not loom's, so they order nothing.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::{ControlFlow, Deref};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::cell::UnsafeCell;
use shardwheel::model::{self, Crank, Rig};
use shardwheel::{Timer, TimerHandle};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Explores every schedule with up to `preemptions`, with no cap on time or permutations.
///
/// The schedules must produce exactly `outcomes`, which shows that the race was really run.
pub fn check<T>(preemptions: usize, outcomes: &[T], model: impl Fn() -> T + Send + Sync + 'static)
where
    T: Ord + Clone + Debug + Send + 'static,
{
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 20_000;
    (builder.max_duration, builder.max_permutations) = (None, None);
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let (record, expected) = (Arc::clone(&seen), BTreeSet::from_iter(outcomes.to_vec()));
    builder.check(move || {
        let outcome = model();
        record.lock().unwrap().insert(outcome);
    });
    assert_eq!(*seen.lock().unwrap(), expected);
}

/// Runs a thread's first call or its exit as one step. Models of those make their own calls.
fn atomically(step: impl FnOnce()) {
    loom::stop_exploring();
    step();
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

/// Schedules a task that reports to a new probe.
pub fn schedule(timer: &Timer, millis: u64) -> (TimerHandle, Probe) {
    let probe = Probe::default();
    (timer.schedule(ms(millis), probe.task()).unwrap(), probe)
}

impl<T> Thread<T> {
    pub fn join(self) -> T {
        self.0.join().unwrap()
    }
}

/// An engine in pieces, to share between a model's threads.
#[derive(Clone)]
pub struct World(Arc<Rig>);

impl Deref for World {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl World {
    pub fn new() -> (Self, Crank) {
        let (world, mut cranks) = Self::with(1, None);
        (world, cranks.remove(0))
    }

    pub fn with(shards: usize, max_pending: Option<usize>) -> (Self, Vec<Crank>) {
        let (rig, cranks) = Rig::new(shards, max_pending);
        (Self(Arc::new(rig)), cranks)
    }

    pub fn with_pool<const SHARDS: usize>(
        threads: std::ops::RangeInclusive<usize>,
    ) -> (Self, [Crank; SHARDS]) {
        let (rig, cranks) = Rig::with_pool(SHARDS, None, threads);
        (Self(Arc::new(rig)), cranks.try_into().ok().unwrap())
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

    pub fn schedule(&self, millis: u64) -> (TimerHandle, Probe) {
        schedule(&self.timer, millis)
    }

    /// A task that the worker has filed for 10 ms, at the moment it comes due.
    pub fn due(&self, crank: &mut Crank) -> (TimerHandle, Probe) {
        let scheduled = self.schedule(10);
        self.pump(crank, 0);
        self.advance(ms(10));
        scheduled
    }

    /// Advances the clock, turns the wheel, and runs the jobs.
    pub fn pump(&self, crank: &mut Crank, millis: u64) {
        self.advance(ms(millis));
        for job in self.turn(crank) {
            self.run_out(job);
        }
    }

    /// As [`Self::pump`], for the dropped ports.
    pub fn tend(&self, wards: &mut model::Wards, millis: u64) {
        self.advance(ms(millis));
        for job in self.turn_wards(wards) {
            self.run_out(job);
        }
    }

    pub fn run_out(&self, job: model::Loose) {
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
    pub fn finish(&self, cranks: impl IntoIterator<Item = Crank>) {
        assert_eq!(self.timer.pending(), 0);
        assert_eq!(
            self.shut_down(|| cranks.into_iter().for_each(Crank::close)),
            0
        );
        self.assert_empty();
    }

    /// Returns how many tasks were unfired. `close` stops the workers.
    pub fn shut_down(&self, close: impl FnOnce()) -> usize {
        let (unfired, pages) = self.sweep();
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
pub struct Probe(Arc<[AtomicUsize; 2]>);

/// What a closure captures. Loom checks that its uses are ordered.
struct Captured(Probe, Box<UnsafeCell<()>>);

impl Captured {
    fn count(&mut self, event: usize) {
        self.1.with_mut(|_| self.0.0[event].fetch_add(1, SeqCst));
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        self.count(1);
    }
}

impl Probe {
    fn capture(&self) -> Captured {
        Captured(self.clone(), Box::new(UnsafeCell::new(())))
    }

    pub fn task(&self) -> impl FnOnce() + Send + use<> {
        let mut captured = self.capture();
        move || captured.count(0)
    }

    pub fn repeating(&self) -> impl FnMut() -> ControlFlow<()> + Send + use<> {
        let mut captured = self.capture();
        move || {
            captured.count(0);
            ControlFlow::Continue(())
        }
    }

    pub fn runs(&self) -> usize {
        self.0[0].load(SeqCst)
    }

    pub fn drops(&self) -> usize {
        self.0[1].load(SeqCst)
    }

    /// Checks that the closure has been dropped once, after this many runs.
    #[track_caller]
    pub fn assert_ended(&self, runs: impl Into<usize>) {
        assert_eq!((self.runs(), self.drops()), (runs.into(), 1));
    }
}

/// Lets one thread wait for an event. If it never comes, loom reports a deadlock.
#[derive(Clone, Default)]
pub struct Latch(Arc<(loom::sync::Mutex<usize>, loom::sync::Condvar)>);

impl Latch {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() += 1;
        self.0.1.notify_all();
    }

    pub fn opener(&self) -> impl FnOnce() + Send + use<> {
        let latch = self.clone();
        move || latch.open()
    }

    /// Waits until it has been opened this many times.
    pub fn wait(&self, times: usize) {
        let mut opened = self.0.0.lock().unwrap();
        while *opened < times {
            opened = self.0.1.wait(opened).unwrap();
        }
    }
}

impl std::task::Wake for Latch {
    fn wake(self: Arc<Self>) {
        self.open();
    }
}
