//! An engine under test: its settings, the timers that threads share, and its final accounts.

use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, fence};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use shardwheel::{Builder, Engine, Job, Pinning, Timer};

use crate::ledger::{Book, Planned, disposing, wait_until};
use crate::nap::Nap;
use crate::port::{EventLoop, Home, Latest};
use crate::rng::Rng;
use crate::task::Held;

const SLOTS: usize = 1024;
/// Half of all operations go to these few, so that threads meet.
const HOT_SLOTS: usize = 4;

pub struct Table<T>(Vec<Mutex<Option<T>>>);

impl<T> Table<T> {
    fn new() -> Self {
        Self((0..SLOTS).map(|_| Mutex::new(None)).collect())
    }

    /// Calls `act` on a random slot, unless it is in use. It never waits, so calls may nest.
    pub fn with<R>(&self, rng: &mut Rng, act: impl FnOnce(&mut Option<T>) -> R) -> Option<R> {
        let among = *rng.pick(&[HOT_SLOTS, SLOTS]);
        let mut slot = rng.pick(&self.0[..among]).try_lock().ok()?;
        Some(act(&mut slot))
    }

    fn drain(&self) -> impl Iterator<Item = T> {
        self.0.iter().filter_map(|slot| slot.lock().unwrap().take())
    }
}

/// What callers see of an engine.
pub struct Site {
    pub timer: Timer,
    pub max_pending: Option<usize>,
    /// Its engine is not shut down while anyone uses it.
    pub is_lasting: bool,
    pub book: Arc<Book>,
    pub handles: Table<Arc<Held>>,
    pub naps: Table<Nap>,
    port: Arc<Latest>,
}

impl Site {
    /// Calls `make` with the engine's own timer, or now and then with a port's.
    pub fn with_a_timer<R>(
        &self,
        rng: &mut Rng,
        make: impl FnOnce(&Timer, Home, &mut Rng) -> R,
    ) -> R {
        match rng.one_in(4).then(|| self.port.get()).flatten() {
            Some((timer, home)) => make(&timer, home, rng),
            None => make(&self.timer, Home::default(), rng),
        }
    }

    /// Cancels what is far off, and waits for everything else to end with no further call.
    pub fn settle(&self) {
        let is_settled = || {
            // The last few tasks may still be adding others.
            let has_stopped = self.book.stopping.load(Relaxed);
            self.naps.drain().for_each(|nap| nap.finish(has_stopped));
            self.handles.drain().for_each(drop);
            Arc::strong_count(&self.book) == 1
        };
        wait_until(is_settled, || {
            let lost = Arc::strong_count(&self.book) - 1;
            format!(
                "{lost} tasks or wakers never ended: {:?}",
                self.timer.stats()
            )
        });
        // Pairs with the release of each reference to the book.
        fence(Acquire);
        assert_eq!(self.timer.pending(), 0, "pending with every task ended");
        assert_eq!(
            self.timer.stats().sleeps_pending,
            0,
            "with every sleep dropped"
        );
    }
}

/// An engine's owner.
pub struct Host {
    pub site: Arc<Site>,
    engine: Option<Engine>,
    event_loop: Option<EventLoop>,
    reported_panics: Arc<AtomicU64>,
}

impl Host {
    /// The engine that lasts for the whole run.
    pub fn lasting(rng: &mut Rng) -> Self {
        Self::build(
            Engine::builder().tick(Duration::from_micros(100)),
            None,
            true,
            rng,
        )
    }

    pub fn random(rng: &mut Rng) -> Self {
        let builder = Engine::builder()
            .tick(Duration::from_nanos(*rng.pick(&[1_000, 33_333, 1_000_000])))
            .wheel_size(*rng.pick(&[2, 8, 256, 4096]))
            .shards(*rng.pick(&[1, 2, 5]))
            .pinning(rng.pick(&[Pinning::Auto, Pinning::Off]).clone());
        let builder = match rng.below(4) {
            0 => builder.executor(run_or_drop),
            1 => builder.executor(two_threads()),
            _ => builder.executor_threads(rng.pick(&[1..=1, 0..=3, 2..=64]).clone()),
        };
        Self::build(
            builder,
            *rng.pick(&[None, None, Some(7), Some(500)]),
            false,
            rng,
        )
    }

    fn build(
        mut builder: Builder,
        max_pending: Option<usize>,
        is_lasting: bool,
        rng: &mut Rng,
    ) -> Self {
        if let Some(max) = max_pending {
            builder = builder.max_pending(max);
        }
        let reported_panics = Arc::new(AtomicU64::new(0));
        let reported = Arc::clone(&reported_panics);
        let builder = builder.on_panic(move |panic| {
            assert!(panic.is::<Planned>());
            reported.fetch_add(1, Relaxed);
        });
        let engine = builder.build().unwrap();
        let port = Arc::<Latest>::default();
        let event_loop = EventLoop::start(engine.timer().clone(), Arc::clone(&port), rng.fork());
        Self {
            event_loop: Some(event_loop),
            site: Arc::new(Site {
                timer: engine.timer().clone(),
                max_pending,
                is_lasting,
                book: Arc::default(),
                handles: Table::new(),
                naps: Table::new(),
                port,
            }),
            engine: Some(engine),
            reported_panics,
        }
    }

    pub fn shut_down(&mut self) {
        let Some(engine) = self.engine.take() else {
            return;
        };
        self.site.book.stopping.store(true, Relaxed);
        let report = engine.shutdown();
        assert_eq!(report.still_running, 0);
        assert!(report.unfired.is_sorted_by_key(|task| task.deadline()));
        for (index, task) in report.unfired.into_iter().enumerate() {
            disposing(|| {
                if index % 2 == 0 {
                    task.run()
                } else {
                    drop(task)
                }
            });
        }
    }

    /// Checks the engine's final accounts, and returns how many tasks it accepted.
    pub fn close(mut self) -> u64 {
        self.site.settle();
        if let (Some(_), Some(max)) = (&self.engine, self.site.max_pending) {
            self.check_places(max);
        }
        self.shut_down();
        self.event_loop.take().into_iter().for_each(EventLoop::stop);
        let (book, stats) = (&self.site.book, self.site.timer.stats());
        assert_eq!(
            [stats.scheduled, stats.rejected, stats.fired, stats.panicked],
            [&book.accepted, &book.refused, &book.runs, &book.panics].map(|it| it.load(Relaxed)),
            "the engine's counts differ from the ledger's"
        );
        let all_reported = || self.reported_panics.load(Relaxed) == stats.panicked;
        wait_until(all_reported, || "a panic was not reported once".to_owned());
        stats.scheduled
    }

    /// No place under the limit has been lost or made up.
    fn check_places(&self, max: usize) {
        let Site { timer, book, .. } = &*self.site;
        let accepted = (0..=max).filter(|_| timer.schedule(Duration::MAX, || ()).is_ok());
        assert_eq!(accepted.count(), max, "places under `max_pending`");
        book.accepted.fetch_add(max as u64, Relaxed);
        book.refused.fetch_add(1, Relaxed);
    }
}

fn run_or_drop(job: Job) {
    static JOBS: AtomicU64 = AtomicU64::new(0);
    match JOBS.fetch_add(1, Relaxed) % 32 {
        0 => disposing(|| drop(job)),
        _ => job.run(),
    }
}

/// A user's executor. Its threads end when it is dropped.
fn two_threads() -> impl Fn(Job) + Send + Sync {
    let queues = [(); 2].map(|()| {
        let (sender, jobs) = mpsc::channel();
        thread::spawn(|| jobs.into_iter().for_each(run_or_drop));
        sender
    });
    let turn = AtomicU64::new(0);
    move |job| {
        queues[turn.fetch_add(1, Relaxed) as usize % 2]
            .send(job)
            .unwrap()
    }
}
