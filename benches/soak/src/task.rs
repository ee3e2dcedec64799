//! Scheduling a random task, and holding one.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shardwheel::MissedTickBehavior::{Burst, Delay, Skip};
use shardwheel::{Repeat, ScheduleError, ScheduleErrorKind, Timer, TimerHandle};

use crate::actor::Actor;
use crate::ledger::{Record, Rhythm, disposing, instant, now};
use crate::port::Home;
use crate::rng::Rng;
use crate::site::Site;

/// Every delay is below the first of these, and is waited for, or above the second.
pub const NEAR: u64 = 2_000_000;
const FAR: u64 = 1_000_000_000_000_000;

/// A random deadline, and whether to give it as an instant.
pub struct When {
    pub delay: Duration,
    /// No later than the deadline that the engine will work out.
    pub time: u64,
    pub as_instant: bool,
}

impl When {
    pub fn random(rng: &mut Rng) -> Self {
        let delay = match rng.below(16) {
            0..2 => 0,
            2..5 => rng.below(NEAR / 50),
            5..8 => rng.below(NEAR),
            8..15 => FAR + rng.below(FAR),
            _ => 5_000 * FAR,
        };
        Self {
            delay: Duration::from_nanos(delay),
            time: now() + delay,
            as_instant: rng.one_in(4),
        }
    }

    pub fn is_far(time: u64) -> bool {
        time >= FAR
    }
}

/// What a task does besides being counted.
enum Habit {
    Panics,
    Blocks,
    MeddlesInRun(Arc<Site>, u64),
    MeddlesInDrop(Arc<Site>, u64),
}

/// What a task's closure owns. It is two words, so that it is stored inline.
struct Body(Arc<Record>, Option<Box<Habit>>);

impl Body {
    fn run(&self) {
        let mut panics = false;
        self.0.run(|| match self.1.as_deref() {
            Some(Habit::Panics) => panics = true,
            Some(Habit::Blocks) => std::thread::sleep(Duration::from_nanos(NEAR)),
            Some(Habit::MeddlesInRun(site, seed)) => Actor::meddle(site, *seed),
            Some(Habit::MeddlesInDrop(..)) | None => {}
        });
        if panics {
            self.0.book.panic();
        }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.0.dropped();
        if let Some(Habit::MeddlesInDrop(site, seed)) = self.1.as_deref() {
            Actor::meddle(site, *seed);
        }
    }
}

/// A handle. When it is dropped its task is cancelled, unless that will soon end by itself.
pub struct Held {
    pub handle: TimerHandle,
    pub record: Arc<Record>,
}

impl Held {
    /// `None` if the task is refused.
    pub fn schedule(site: &Arc<Site>, rng: &mut Rng) -> Option<Self> {
        site.with_a_timer(rng, |timer, home, rng| {
            Self::schedule_on(site, timer, home, rng)
        })
    }

    fn schedule_on(site: &Arc<Site>, timer: &Timer, home: Home, rng: &mut Rng) -> Option<Self> {
        let when = When::random(rng);
        let rhythm = rng.one_in(16).then(|| Rhythm {
            period: 1 + rng.below(NEAR / 2),
            times: 1 + rng.below(4) as u32,
        });
        let habit = match rng.below(8192) {
            0 => Some(Habit::Blocks),
            1..9 => Some(Habit::Panics),
            9..200 => Some(Habit::MeddlesInRun(Arc::clone(site), rng.next())),
            200..300 => Some(Habit::MeddlesInDrop(Arc::clone(site), rng.next())),
            _ => None,
        };
        let record = Record::open(&site.book, home, when.time, rhythm);
        let body = Body(Arc::clone(&record), habit.map(Box::new));
        let handle = if let Some(rhythm) = rhythm {
            let task = move || {
                body.run();
                ControlFlow::Continue(())
            };
            accept(site, timer.repeat(plan(rhythm, when.delay, rng), task))
        } else if when.as_instant {
            let too_big_to_inline = [when.time; 3];
            let task = move || {
                std::hint::black_box(too_big_to_inline);
                body.run();
            };
            accept(site, timer.schedule_at(instant(when.time), task))
        } else {
            accept(site, timer.schedule(when.delay, move || body.run()))
        }?;
        Some(Self { handle, record })
    }

    pub fn cancel(&self) {
        self.record.cancel(|| self.handle.cancel());
        assert!(!self.handle.is_pending(), "pending after a cancel");
    }

    pub fn reset(&self, when: &When) {
        self.record.reset(when.time, || match when.as_instant {
            true => self.handle.reset_at(instant(when.time)),
            false => self.handle.reset(when.delay),
        });
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.handle.is_pending() && self.handle.deadline() >= instant(FAR) {
            self.cancel();
        }
    }
}

fn plan(rhythm: Rhythm, first: Duration, rng: &mut Rng) -> Repeat {
    let period = Duration::from_nanos(rhythm.period);
    let plan = match rng.pick(&[None, Some(Burst), Some(Delay), Some(Skip)]) {
        Some(missed) => Repeat::fixed_rate(period).missed(*missed),
        None => Repeat::fixed_delay(period),
    };
    let jitter = Duration::from_nanos(rng.below(2) * rng.below(NEAR / 2));
    plan.jitter(jitter)
        .first_after(first)
        .times(rhythm.times.into())
}

fn accept<F>(site: &Site, outcome: Result<TimerHandle, ScheduleError<F>>) -> Option<TimerHandle> {
    let book = &site.book;
    let refuse = |error: ScheduleError<F>| {
        let has_cause = match error.kind() {
            ScheduleErrorKind::Full => site.max_pending.is_some(),
            ScheduleErrorKind::ShutDown => book.stopping.load(Relaxed),
            _ => false,
        };
        assert!(has_cause, "refused for no reason: {error}");
        book.refused.fetch_add(1, Relaxed);
        disposing(|| drop(error));
    };
    let handle = outcome.map_err(refuse).ok()?;
    book.accepted.fetch_add(1, Relaxed);
    Some(handle)
}
