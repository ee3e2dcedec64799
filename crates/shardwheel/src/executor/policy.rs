//! How many pool threads may work at once. This number is the *limit*.
//!
//! The policy is given the time and the counts, and reads no clock or shared state itself, so
//! `simulation` can test it.
//!
//! After a second of keeping up, the limit falls back towards what is in use. While tasks wait, it
//! is at least the number of queues that are behind, up to the cores, and moves by two rules.
//!
//! - **When nothing completes**, it rises by two for each thread that has newly blocked, so a crowd
//!   of blocking tasks is met in a few doublings. Threads that compute are joined by more up to the
//!   number of cores, and beyond that ever more slowly.
//! - **While tasks complete**, it searches for the best rate by hill climbing. Each *trial* is a
//!   limit that is measured for one *window* of time. It tries twice the threads, and
//!   keeps them if the rate rises enough. If not it tries half, and keeps that if the rate holds.
//!   So brief blocking gets threads, and tasks that queue for one lock do not.
//!
//! Both rules take longer over a decision the later the tasks already are. That adds only a
//! fraction to their lateness, and keeps a moment's preemption from being taken for a trend.

use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::activity::{Activity, ThreadSample};

/// How long a task waits before the pool counts as behind. A batch of trivial ones takes less.
pub(super) const BEHIND_AFTER: Duration = Duration::from_micros(300);
/// The longest wait between two doublings while nothing completes and nothing computes. Six of
/// them, which get past 64 blocked tasks, then take about 15 ms.
const MAX_DOUBLING_WAIT: Duration = Duration::from_millis(4);
/// The shortest wait while a thread computes, since it may hold a lock that the blocked ones want.
const WAIT_BESIDE_COMPUTING: Duration = Duration::from_millis(2);
/// The shortest wait when the threads seem short of cores: several scheduler slices.
const WAIT_IF_SHORT_OF_CORES: Duration = Duration::from_millis(20);
/// The shortest and longest time over which a rate is measured, if enough tasks complete in it.
const MIN_WINDOW: Duration = Duration::from_millis(3);
const MAX_WINDOW: Duration = Duration::from_millis(50);
/// More threads are worth having if they give this share of a proportional rise in the rate.
const WORTHWHILE: f64 = 0.3;
/// The pool has all the CPU time that it can get once it uses this share of its cores.
const SATURATED: f64 = 0.8;
/// The most windows between two trials. Trials are spaced out because one that fails can halve the
/// rate for a window.
const MAX_HOLD: u32 = 16;
/// How long the pool keeps up before the limit falls back to what is in use.
const FALL_BACK_AFTER: Duration = Duration::from_secs(1);

/// The pool at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) now: Duration,
    /// How long the oldest waiting task has waited.
    pub(super) waited: Duration,
    /// How many queues have a task that has waited for [`BEHIND_AFTER`].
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
    pub(super) fn count(&mut self, thread: &ThreadSample) {
        self.cpu += thread.used;
        self.computing += usize::from(thread.activity == Activity::Computing);
        self.blocked += usize::from(thread.activity == Activity::Blocked);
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
    /// During a trial, the previous limit and its rate, to compare the trial with.
    trial: Option<Measurement>,
    /// Whether the present or next trial is of fewer threads, and not of more.
    descending: bool,
    /// How many threads a stall or the floor last added, if no window has ended since.
    last_rise: usize,
    /// How many more windows pass before the next trial.
    hold: u32,
    /// What `hold` becomes at the next reversal. It grows with each, until more threads help.
    next_hold: u32,
}

pub(super) struct Policy {
    min: usize,
    max: usize,
    cores: usize,
    limit: usize,
    /// The previous sample.
    last: Sample,
    /// `None` while the pool keeps up.
    backlog: Option<Backlog>,
    /// When the pool was last behind, or the limit last fell back.
    last_behind: Duration,
    /// How many of the blocked threads the limit has already been raised for.
    replaced: usize,
    climb: Climb,
}

impl Policy {
    pub(super) fn new(threads: &RangeInclusive<usize>, cores: usize) -> Self {
        let min = 1.max(*threads.start());
        Self {
            min,
            max: *threads.end(),
            // Even on one core, a single long computation should not hold up every other task.
            cores: cores.max(2),
            limit: min,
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
        if sample.waited < BEHIND_AFTER {
            self.keeping_up(&sample);
            return self.limit;
        }
        self.last_behind = sample.now;
        self.replaced = self.replaced.min(sample.blocked);
        let elapsed = sample.now - last.now;
        let completed = sample.completed - last.completed;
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
            self.limit = self.max.min(sample.busy + more);
            self.replaced = sample.blocked;
            backlog.quiet_since = sample.now;
            self.climb.interrupt(more, self.limit);
        } else if was_behind && sample.waited >= elapsed && sample.busy == self.limit {
            // Every permitted thread has had work since the last sample, so this stretch of time
            // shows what the limit can do.
            let window = &mut self.climb.window;
            window.length += elapsed;
            window.completed += completed;
            window.cpu += sample.cpu;
            // Each thread must finish a task or two, or a new limit has not shown its effect.
            let long_enough = (backlog.lateness / 4).clamp(MIN_WINDOW, MAX_WINDOW);
            if window.length >= long_enough && window.completed >= 2 * self.limit as u64 {
                self.end_window();
            }
        }
        self.backlog = Some(backlog);
        let floor = self.floor();
        if self.limit < floor {
            let more = floor - self.limit;
            self.limit += more;
            self.climb.interrupt(more, self.limit);
        }
        self.limit
    }

    /// The lowest limit while tasks wait. Each queue that is behind has a worker of its own filling
    /// it, so each gets a thread with no trial, up to the number of cores.
    fn floor(&self) -> usize {
        self.last.behind.min(self.cores).clamp(self.min, self.max)
    }

    /// How long the next sample can wait, while tasks do.
    pub(super) fn sample_interval(&self) -> Duration {
        let behind_for = self.backlog.map(|backlog| self.last.now - backlog.began);
        let lateness = behind_for.unwrap_or_default().min(self.last.waited);
        (lateness / 16).clamp(BEHIND_AFTER, WAIT_IF_SHORT_OF_CORES / 2)
    }

    /// Ends the backlog. After long enough with none, lowers the limit towards what is in use.
    fn keeping_up(&mut self, sample: &Sample) {
        self.backlog = None;
        if sample.now - self.last_behind >= FALL_BACK_AFTER {
            self.limit = (2 * sample.busy + 1).clamp(self.min, self.limit);
            self.last_behind = sample.now;
            self.replaced = sample.busy;
            self.climb = Climb::default();
        }
    }

    /// How many threads to add, if nothing has completed for too long.
    fn more_for_a_stall(&self, sample: &Sample, backlog: &Backlog) -> Option<usize> {
        // Threads that queue for a lock all look blocked each time that its holder is preempted.
        // So the doubling starts again from one whenever tasks have flowed for a whole window.
        let newly_blocked = (sample.blocked - self.replaced).min(self.climb.last_rise.max(1));
        let cores_are_full = sample.computing >= self.cores;
        let some_are_unknown = sample.computing + sample.blocked < sample.busy;

        // How long nothing must have completed before threads are added.
        let mut wait = MAX_DOUBLING_WAIT.min(BEHIND_AFTER * newly_blocked.max(1) as u32);
        if cores_are_full && newly_blocked == 0 {
            // Another thread would get no core of its own. It can help only a task that spins until
            // a later task runs, so each further one is added more slowly.
            wait = WAIT_IF_SHORT_OF_CORES * (sample.computing - self.cores + 1) as u32;
        } else if cores_are_full || some_are_unknown {
            wait = WAIT_IF_SHORT_OF_CORES;
        } else if sample.computing != 0 {
            wait = wait.max(WAIT_BESIDE_COMPUTING);
        }
        let wait = wait.max(MAX_WINDOW.min(backlog.lateness / 2));
        if sample.busy < self.limit || sample.now - backlog.quiet_since < wait {
            return None;
        }

        // Two for each thread that has newly blocked, or else double those that compute, up to the
        // cores.
        let free_cores = self.cores.saturating_sub(sample.computing);
        let more = (2 * newly_blocked).max(sample.computing.min(free_cores));
        Some(more.max(1))
    }

    /// Judges the limit on trial, if there is one, and may put another on trial.
    fn end_window(&mut self) {
        let floor = self.floor();
        let climb = &mut self.climb;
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
                climb.reverse();
                return;
            }
            if !climb.descending {
                climb.next_hold = 0;
            }
        } else if climb.hold != 0 {
            climb.hold -= 1;
            return;
        }
        let saturated = window.cpu.as_secs_f64() >= SATURATED * self.cores as f64 * seconds;
        let next = if climb.descending {
            // A pool that uses all its cores needs at least a thread for each.
            let lowest = if saturated {
                floor.max(self.cores)
            } else {
                floor
            };
            self.limit.div_ceil(2).max(lowest).min(self.limit)
        } else if saturated {
            // More threads could get no more CPU time.
            self.limit
        } else {
            self.max.min(self.limit.saturating_mul(2))
        };
        if next == self.limit {
            climb.reverse();
        } else {
            climb.trial = Some(present);
            self.limit = next;
        }
    }
}

impl Climb {
    /// Notes that a stall or the floor has raised the limit by `more`, to `limit`. The window in
    /// progress measured another limit, so it is discarded.
    fn interrupt(&mut self, more: usize, limit: usize) {
        self.window = Window::default();
        self.last_rise = more;
        match &mut self.trial {
            // A trial of fewer threads has run out of them, so it has failed.
            Some(_) if self.descending => {
                self.trial = None;
                self.descending = false;
            }
            // The added threads are needed whatever the trial shows, so a failure must keep them.
            Some(before) => before.limit = limit.min(before.limit + more),
            None => {}
        }
    }

    /// Makes the next trial go the other way, and come later than the last one did.
    fn reverse(&mut self) {
        self.descending = !self.descending;
        self.hold = self.next_hold;
        self.next_hold = MAX_HOLD.min(self.next_hold + 1);
    }
}

impl Measurement {
    /// Whether this rate is enough above that of `fewer` threads to justify the extra ones.
    fn is_worth_more_than(self, fewer: Self) -> bool {
        let growth = self.limit as f64 / fewer.limit as f64 - 1.0;
        self.rate >= fewer.rate * (1.0 + WORTHWHILE * growth)
    }
}
