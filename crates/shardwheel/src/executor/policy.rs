//! How many pool threads may work at once. It is given the time and the counts, and reads nothing.
//!
//! After a second of keeping up, the limit falls back towards what is in use. While tasks wait, it
//! is at least the number of queues that are behind, up to the cores, and moves by two rules.
//!
//! - **When nothing completes**, it rises by two for each thread that has newly blocked, so a crowd
//!   of blocking tasks is met in a few doublings. Threads that compute are joined by more up to the
//!   number of cores, and beyond that ever more slowly.
//! - **While tasks complete**, it climbs the hill of their rate. It tries twice the threads, and
//!   keeps them if the rate rises enough. If not it tries half, and keeps that if the rate holds.
//!   So brief blocking gets threads, and tasks that queue for one lock do not.
//!
//! Both rules take longer over a decision the later the tasks already are. That adds only a
//! fraction to their lateness, and keeps a moment's preemption from being taken for a trend.

use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::activity::{Activity, Sighting};

/// How long a task waits before the pool counts as behind. A batch of trivial ones takes less.
pub(super) const PATIENCE: Duration = Duration::from_micros(300);
/// The longest wait between two doublings while nothing completes and nothing computes. Six of
/// them, which get past 64 blocked tasks, then take about 15 ms.
const DOUBLING: Duration = Duration::from_millis(4);
/// The least wait while a thread computes, since it may hold a lock that the blocked ones want.
const BESIDE_COMPUTING: Duration = Duration::from_millis(2);
/// The least wait when the threads seem short of cores: several scheduler slices.
const SHORT_OF_CORES: Duration = Duration::from_millis(20);
/// The shortest and longest time over which a rate is measured, if enough tasks complete in it.
const WINDOW: (Duration, Duration) = (Duration::from_millis(3), Duration::from_millis(50));
/// More threads are worth having if they give this share of a proportional rise in the rate.
const WORTHWHILE: f64 = 0.3;
/// The pool has all the CPU time that it can get once it uses this share of its cores.
const SATURATED: f64 = 0.8;
/// The most windows between two trials. One that fails can halve the rate for a window.
const LONGEST_HOLD: u32 = 16;
/// How long the pool keeps up before the limit falls back to what is in use.
const MEMORY: Duration = Duration::from_secs(1);

/// The pool at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) now: Duration,
    /// How long the oldest waiting task has waited.
    pub(super) waited: Duration,
    /// How many queues have a task that has waited for [`PATIENCE`].
    pub(super) behind: usize,
    /// Tasks finished so far.
    pub(super) completed: u64,
    /// The CPU time that the threads have used since the last sample.
    pub(super) cpu: Duration,
    /// Threads that are not idle. Some of them are known to be computing, or blocked.
    pub(super) busy: usize,
    pub(super) computing: usize,
    pub(super) blocked: usize,
}

impl Sample {
    /// Adds one busy thread's part.
    pub(super) fn count(&mut self, sighting: &Sighting) {
        self.cpu += sighting.used;
        self.computing += usize::from(sighting.activity == Activity::Computing);
        self.blocked += usize::from(sighting.activity == Activity::Blocked);
    }
}

/// An unbroken stretch of samples in which the pool is behind.
#[derive(Clone, Copy)]
struct Backlog {
    began: Duration,
    /// When a task last completed, or the limit last rose because none had.
    quiet_since: Duration,
    /// How late tasks were when one last completed, not counting any time before `began`.
    lateness: Duration,
}

/// Time in which every permitted thread had work, and what came of it.
#[derive(Clone, Copy, Default)]
struct Window {
    length: Duration,
    completed: u64,
    cpu: Duration,
}

/// A limit, and the tasks a second that it gave.
#[derive(Clone, Copy)]
struct Measurement {
    limit: usize,
    rate: f64,
}

/// The search for the best limit. It carries over from one backlog to the next, or a trial that a
/// short backlog cut off would never be judged.
#[derive(Default)]
struct Climb {
    window: Window,
    /// The limit before the one on trial.
    trial: Option<Measurement>,
    descending: bool,
    /// How many threads a stall or the floor last added, if no window has ended since.
    last_rise: usize,
    /// How many more windows pass before the next trial, and how many did after the last failure.
    hold: u32,
    last_hold: u32,
}

pub(super) struct Policy {
    least: usize,
    most: usize,
    cores: usize,
    limit: usize,
    last: Sample,
    backlog: Option<Backlog>,
    last_behind: Duration,
    /// How many of the blocked threads the limit has already been raised for.
    replaced: usize,
    climb: Climb,
}

impl Policy {
    pub(super) fn new(threads: &RangeInclusive<usize>, cores: usize) -> Self {
        let least = 1.max(*threads.start());
        Self {
            least,
            most: *threads.end(),
            // Even on one core, a single long computation should not hold up every other task.
            cores: cores.max(2),
            limit: least,
            last: Sample::default(),
            backlog: None,
            last_behind: Duration::ZERO,
            replaced: 0,
            climb: Climb::default(),
        }
    }

    /// How many threads may be busy from now on.
    pub(super) fn update(&mut self, sample: Sample) -> usize {
        let last = mem::replace(&mut self.last, sample);
        if sample.waited < PATIENCE {
            self.keeping_up(&sample);
            return self.limit;
        }
        self.last_behind = sample.now;
        self.replaced = self.replaced.min(sample.blocked);
        let (elapsed, completed) = (sample.now - last.now, sample.completed - last.completed);
        let was_behind = self.backlog.is_some();
        let mut backlog = self.backlog.unwrap_or(Backlog {
            began: sample.now,
            quiet_since: sample.now - sample.waited.min(elapsed),
            lateness: Duration::ZERO,
        });
        if completed != 0 {
            backlog.quiet_since = sample.now;
            backlog.lateness = sample.waited.min(sample.now - backlog.began);
        }
        if let Some(more) = self.more_for_a_stall(&sample, &backlog) {
            self.limit = self.most.min(sample.busy + more);
            (self.replaced, backlog.quiet_since) = (sample.blocked, sample.now);
            self.climb.interrupt(more, self.limit);
        } else if was_behind && sample.waited >= elapsed && sample.busy == self.limit {
            let window = &mut self.climb.window;
            window.length += elapsed;
            window.completed += completed;
            window.cpu += sample.cpu;
            // Each thread must finish a task or two, or a new limit has not shown its effect.
            let long_enough = (backlog.lateness / 4).clamp(WINDOW.0, WINDOW.1);
            if window.length >= long_enough && window.completed >= 2 * self.limit as u64 {
                self.end_window();
            }
        }
        self.backlog = Some(backlog);
        if let more @ 1.. = self.floor().saturating_sub(self.limit) {
            self.limit += more;
            self.climb.interrupt(more, self.limit);
        }
        self.limit
    }

    /// Each queue that is behind has a worker filling it, so it gets a thread with no trial.
    fn floor(&self) -> usize {
        (self.last.behind.min(self.cores)).clamp(self.least, self.most)
    }

    /// How long the next sample can wait, while tasks do.
    pub(super) fn pause(&self) -> Duration {
        let behind_for = self.backlog.map(|it| self.last.now - it.began);
        let lateness = behind_for.unwrap_or_default().min(self.last.waited);
        (lateness / 16).clamp(PATIENCE, SHORT_OF_CORES / 2)
    }

    fn keeping_up(&mut self, sample: &Sample) {
        self.backlog = None;
        if sample.now - self.last_behind >= MEMORY {
            self.limit = (2 * sample.busy + 1).clamp(self.least, self.limit);
            (self.last_behind, self.replaced) = (sample.now, sample.busy);
            self.climb = Climb::default();
        }
    }

    /// How many threads to add, if nothing has completed for too long.
    fn more_for_a_stall(&self, sample: &Sample, backlog: &Backlog) -> Option<usize> {
        // Threads that queue for a lock all look blocked each time that its holder is preempted.
        // So the doubling starts again from one whenever tasks have flowed for a whole window.
        let newly_blocked = (sample.blocked - self.replaced).min(self.climb.last_rise.max(1));
        let mut wait = DOUBLING.min(PATIENCE * newly_blocked.max(1) as u32);
        if sample.computing >= self.cores && newly_blocked == 0 {
            // Only a task that spins until a later one runs can be helped now.
            wait = SHORT_OF_CORES * (sample.computing - self.cores + 1) as u32;
        } else if sample.computing >= self.cores || sample.computing + sample.blocked < sample.busy
        {
            wait = SHORT_OF_CORES;
        } else if sample.computing != 0 {
            wait = wait.max(BESIDE_COMPUTING);
        }
        let wait = wait.max(WINDOW.1.min(backlog.lateness / 2));
        let free_cores = self.cores.saturating_sub(sample.computing);
        let more = (2 * newly_blocked).max(sample.computing.min(free_cores));
        (sample.busy >= self.limit && sample.now - backlog.quiet_since >= wait)
            .then_some(more.max(1))
    }

    /// Judges the limit on trial, if there is one, and may put another on trial.
    fn end_window(&mut self) {
        let (floor, climb) = (self.floor(), &mut self.climb);
        let window = mem::take(&mut climb.window);
        climb.last_rise = 0;
        let seconds = window.length.as_secs_f64();
        let present = Measurement {
            limit: self.limit,
            rate: window.completed as f64 / seconds,
        };
        if let Some(before) = climb.trial.take() {
            let succeeded = if climb.descending {
                !before.is_worth_more_than(present)
            } else {
                present.is_worth_more_than(before)
            };
            if !succeeded {
                self.limit = before.limit;
                if climb.descending {
                    // The threads matter, so more of them may too.
                    climb.descending = false;
                    return;
                }
                return climb.turn_round();
            }
            if !climb.descending {
                climb.last_hold = 0;
            }
        } else if climb.hold != 0 {
            climb.hold -= 1;
            return;
        }
        let saturated = window.cpu.as_secs_f64() >= SATURATED * self.cores as f64 * seconds;
        let fewer = |least: usize| self.limit.div_ceil(2).max(least).min(self.limit);
        let next = match (climb.descending, saturated) {
            (false, false) => self.most.min(self.limit.saturating_mul(2)),
            (false, true) => self.limit,
            (true, false) => fewer(floor),
            (true, true) => fewer(floor.max(self.cores)),
        };
        if next == self.limit {
            climb.turn_round();
        } else {
            (climb.trial, self.limit) = (Some(present), next);
        }
    }
}

impl Climb {
    /// Takes in that a stall or the floor has raised the limit by `more`, to `limit`.
    fn interrupt(&mut self, more: usize, limit: usize) {
        (self.window, self.last_rise) = (Window::default(), more);
        match &mut self.trial {
            // Fewer threads were all blocked, so that trial has failed.
            Some(_) if self.descending => (self.trial, self.descending) = (None, false),
            Some(before) => before.limit = limit.min(before.limit + more),
            None => {}
        }
    }

    /// Makes the next trial go the other way, and come later than the last one did.
    fn turn_round(&mut self) {
        self.descending = !self.descending;
        self.hold = self.last_hold;
        self.last_hold = LONGEST_HOLD.min(self.last_hold + 1);
    }
}

impl Measurement {
    fn is_worth_more_than(self, fewer: Self) -> bool {
        let growth = self.limit as f64 / fewer.limit as f64 - 1.0;
        self.rate >= fewer.rate * (1.0 + WORTHWHILE * growth)
    }
}
