//! The proof for each task: one ending, never early, and its closure dropped once.
//!
//! Whoever can affect a task shares its [`Record`], and writes there what the engine told it. The
//! last to let go audits it. A task that is lost keeps its record, and so its [`Book`], alive.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use crate::port::Home;

/// How long anything may take. It only has to tell late from never.
const PATIENCE: Duration = Duration::from_secs(60);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds since the soak began.
pub fn now() -> u64 {
    START.elapsed().as_nanos() as u64
}

pub fn instant(time: u64) -> Instant {
    *START + Duration::from_nanos(time)
}

pub fn wait_until(mut done: impl FnMut() -> bool, violation: impl Fn() -> String) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "{}", violation());
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// One engine's totals, which its own statistics must equal in the end.
#[derive(Debug, Default)]
pub struct Book {
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
    pub runs: AtomicU64,
    pub panics: AtomicU64,
    pub stopping: AtomicBool,
}

/// The payload of a panic that is part of the test.
pub struct Planned;

impl Book {
    pub fn panic(&self) -> ! {
        self.panics.fetch_add(1, Relaxed);
        resume_unwind(Box::new(Planned))
    }
}

thread_local! {
    static DISPOSING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `dispose`, which gets rid of at most one task: a job, a refusal, or what shutdown returned.
pub fn disposing(dispose: impl FnOnce()) {
    DISPOSING.set(true);
    dispose();
    DISPOSING.set(false);
}

#[derive(Clone, Copy, Debug)]
pub struct Rhythm {
    pub period: u64,
    pub times: u32,
}

#[derive(Debug)]
pub struct Record {
    pub book: Arc<Book>,
    home: Home,
    rhythm: Option<Rhythm>,
    /// No later than the last deadline accepted by the schedule or a reset that held this lock.
    deadline: Mutex<u64>,
    /// The least accepted by a reset that raced with the lock's holder, and so may have been last.
    rival_deadline: AtomicU64,
    /// When its latest run started.
    started: AtomicU64,
    /// The latest first deadline that a repeat's runs so far are all in keeping with.
    first_by: AtomicU64,
    was_reset: AtomicBool,
    running: AtomicBool,
    runs: AtomicU32,
    cancels: AtomicU32,
    disposals: AtomicU32,
    drops: AtomicU32,
}

impl Record {
    pub fn open(book: &Arc<Book>, home: Home, deadline: u64, rhythm: Option<Rhythm>) -> Arc<Self> {
        Arc::new(Self {
            book: Arc::clone(book),
            home,
            rhythm,
            deadline: Mutex::new(deadline),
            rival_deadline: u64::MAX.into(),
            started: u64::MAX.into(),
            first_by: u64::MAX.into(),
            was_reset: false.into(),
            running: false.into(),
            runs: 0.into(),
            cancels: 0.into(),
            disposals: 0.into(),
            drops: 0.into(),
        })
    }

    /// Notes a run of `body`. A task that is being disposed of may be run, which does not count.
    pub fn run(&self, body: impl FnOnce()) {
        if DISPOSING.get() {
            return;
        }
        assert!(self.home.is_here(), "ran in the wrong place: {self:?}");
        let (started, earlier_runs) = (now(), self.runs.fetch_add(1, Relaxed));
        assert!(!self.running.swap(true, Relaxed), "runs overlap: {self:?}");
        self.started.store(started, Relaxed);
        if let Some(Rhythm { period, .. }) = self.rhythm {
            let first_by = started.saturating_sub(period * u64::from(earlier_runs));
            self.first_by.fetch_min(first_by, Relaxed);
        }
        body();
        self.running.store(false, Relaxed);
    }

    pub fn dropped(&self) {
        assert!(!self.running.load(Relaxed), "dropped in mid-run: {self:?}");
        self.drops.fetch_add(1, Relaxed);
        if DISPOSING.replace(false) {
            self.disposals.fetch_add(1, Relaxed);
        }
    }

    pub fn cancel(&self, cancel: impl FnOnce() -> bool) {
        if cancel() {
            self.cancels.fetch_add(1, Relaxed);
            let is_dropped = self.drops.load(Relaxed) == 1;
            assert!(
                is_dropped || self.rhythm.is_some(),
                "outlived its cancel: {self:?}"
            );
        }
    }

    pub fn reset(&self, deadline: u64, reset: impl FnOnce() -> bool) {
        let turn = self.deadline.try_lock();
        let had_ended = self.drops.load(Relaxed) != 0;
        if reset() {
            assert!(!had_ended, "reset after its end: {self:?}");
            self.was_reset.store(true, Relaxed);
            match turn {
                Ok(mut last) => *last = deadline,
                Err(_) => _ = self.rival_deadline.fetch_min(deadline, Relaxed),
            }
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let [runs, cancels, disposals, drops] =
            [&self.runs, &self.cancels, &self.disposals, &self.drops].map(|it| it.load(Relaxed));
        let deadline = (*self.deadline.get_mut().unwrap()).min(self.rival_deadline.load(Relaxed));
        let (has_one_ending, is_on_time) = match self.rhythm {
            None => (
                runs + cancels + disposals == 1,
                self.started.load(Relaxed) >= deadline,
            ),
            // A repeat may be cancelled in its last run, and shutdown may cut one short unlisted.
            Some(Rhythm { times, .. }) => (
                match (cancels, disposals) {
                    (0, 0) => runs == times || (runs < times && self.book.stopping.load(Relaxed)),
                    (1, 0) => runs <= times,
                    (0, 1) => runs < times,
                    _ => false,
                },
                self.was_reset.load(Relaxed) || self.first_by.load(Relaxed) >= deadline,
            ),
        };
        assert!(has_one_ending, "not exactly one ending: {self:?}");
        assert!(is_on_time, "ran early: {self:?}");
        assert!(drops == 1, "closure not dropped once: {self:?}");
        if runs != 0 {
            self.book.runs.fetch_add(runs.into(), Relaxed);
        }
    }
}
