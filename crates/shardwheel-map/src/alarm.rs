//! Keeps one task on the timer, for the earliest visit that any shard needs.
//!
//! Here a *shard* is one of the map's locked parts, not the timer's. A *sweep* is one run of the task,
//! and it *visits* shards to take out their entries that are due.
//!
//! [`Alarm`] decides, under its lock, and gives a [`Change`]. The caller carries that out with no
//! lock held. So changes can overtake one another, and each has a serial: only the newest counts.
//!
//! While `set_for` is not never, the newest change has a task that is about to be scheduled, is
//! pending, or has started and is about to call [`Alarm::clear`]. Or else a full timer refused
//! the task, and a sleep is waiting to try again.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use shardwheel::{ScheduleErrorKind, Sleep, TimerGuard};

use crate::clock::Time;
use crate::shared::Shared;
use crate::{reentry, sweep};

/// How often a timer that is full is offered the task again, once a visit is due.
const RETRY_PERIOD: Duration = Duration::from_millis(10);

/// The most sweeps that run at once. Callbacks that queue for one lock can look blocked to the timer's
/// pool, which would then give them hundreds of threads.
const MAX_SWEEPS: usize = 64;

pub(crate) struct Alarm {
    /// When each shard next needs a visit.
    visits: Box<[Time]>,
    set_for: Time,
    /// The serial of the newest change.
    serial: u64,
    pending: Option<Pending>,
    /// How many sweeps are running.
    sweeps: usize,
}

/// What the alarm has on the timer. Dropping it cancels it.
enum Pending {
    Task { _guard: TimerGuard },
    Retry { _sleep: Sleep },
}

/// A decision to move the alarm. Drop it with no lock held.
#[must_use]
pub(crate) struct Change {
    time: Time,
    serial: u64,
    replaced: Option<Pending>,
}

/// A shard, and the time up to which it is to be swept.
pub(crate) struct Visit {
    pub(crate) shard: usize,
    pub(crate) time: Time,
}

impl Alarm {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            visits: vec![Time::NEVER; shards].into(),
            set_for: Time::NEVER,
            serial: 0,
            pending: None,
            sweeps: 0,
        }
    }

    pub(crate) fn plan_visit(&mut self, shard: usize, time: Time) {
        self.visits[shard] = time;
    }

    pub(crate) fn first_visit(&self) -> Visit {
        let visits = self.visits.iter().enumerate();
        let (shard, &time) = visits
            .min_by_key(|&(_, time)| time)
            .expect("a map has shards");
        Visit { shard, time }
    }

    pub(crate) fn is_sweeping(&self) -> bool {
        self.sweeps != 0
    }

    /// Moves the alarm to the first visit, or to `not_before` if that is later. It only ever moves
    /// the alarm sooner.
    pub(crate) fn bring_forward(&mut self, not_before: Time) -> Option<Change> {
        let time = self.first_visit().time.max(not_before);
        (time < self.set_for).then(|| self.move_to(time))
    }

    pub(crate) fn clear_if_idle(&mut self) -> Option<Change> {
        let is_idle = self.first_visit().time == Time::NEVER;
        is_idle.then(|| self.clear())
    }

    /// Clears the alarm, whose task has started. It is set again by the end of any sweep.
    pub(crate) fn clear(&mut self) -> Change {
        self.move_to(Time::NEVER)
    }

    /// Counts a new sweep. False if too many are running.
    pub(crate) fn begin_sweep(&mut self) -> bool {
        if self.sweeps == MAX_SWEEPS {
            return false;
        }
        self.sweeps += 1;
        true
    }

    /// Moves the alarm to the first visit, sooner or later.
    pub(crate) fn end_sweep(&mut self) -> Option<Change> {
        self.sweeps -= 1;
        let time = self.first_visit().time;
        (time != self.set_for).then(|| self.move_to(time))
    }

    fn move_to(&mut self, time: Time) -> Change {
        self.set_for = time;
        self.serial += 1;
        Change {
            time,
            serial: self.serial,
            replaced: self.pending.take(),
        }
    }
}

impl Change {
    /// Puts the task on the timer. No lock may be held.
    pub(crate) fn apply<K: Send + 'static, V: Send + 'static>(self, shared: &Arc<Shared<K, V>>) {
        // Cancel first, so that the map needs only one permit under `max_pending`.
        drop(self.replaced);
        if self.time == Time::NEVER {
            return;
        }
        let ticket = Arc::new(Ticket {
            shared: Arc::downgrade(shared),
            serial: self.serial,
        });
        let task = {
            let ticket = Arc::clone(&ticket);
            move || ticket.sweep()
        };
        let clock = &shared.clock;
        let pending = match clock.timer.schedule_at(clock.instant(self.time), task) {
            Ok(handle) => Pending::Task {
                _guard: handle.cancel_on_drop(),
            },
            // Sleeps do not count towards `max_pending`, so a full timer still takes one.
            Err(refused) if refused.kind() == ScheduleErrorKind::Full => {
                let retry_at = self.time.max(clock.now().plus(RETRY_PERIOD));
                let mut sleep = clock.timer.sleep_until(clock.instant(retry_at));
                let waker = Waker::from(ticket);
                match Pin::new(&mut sleep).poll_elapsed(&mut Context::from_waker(&waker)) {
                    Poll::Pending => Pending::Retry { _sleep: sleep },
                    Poll::Ready(Ok(())) => return waker.wake(),
                    Poll::Ready(Err(_shut_down)) => return,
                }
            }
            Err(_stopped) => return,
        };
        let mut alarm = shared.alarm();
        if alarm.serial == self.serial {
            alarm.pending = Some(pending);
        } else {
            drop(alarm);
            drop(pending);
        }
    }
}

/// What the timer holds for one change: it is both the task and the waker of a retry.
struct Ticket<K, V> {
    shared: Weak<Shared<K, V>>,
    serial: u64,
}

impl<K: Send + 'static, V: Send + 'static> Ticket<K, V> {
    fn sweep(&self) {
        if let Some(shared) = self.shared.upgrade() {
            sweep::run(&shared);
        }
    }
}

/// A waker runs on the timer's worker, where `on_expire` must not. So it only schedules the task.
impl<K: Send + 'static, V: Send + 'static> Wake for Ticket<K, V> {
    fn wake(self: Arc<Self>) {
        let Some(shared) = self.shared.upgrade() else {
            return;
        };
        let mut alarm = shared.alarm();
        if alarm.serial != self.serial {
            return;
        }
        let time = alarm.set_for;
        let change = alarm.move_to(time);
        drop(alarm);
        change.apply(&shared);
    }
}

/// Running, waking and cancelling all make a newer change. So if the newest ticket is dropped, the
/// timer has stopped or has discarded the task. The next insertion then offers it another.
impl<K, V> Drop for Ticket<K, V> {
    fn drop(&mut self) {
        let Some(shared) = self.shared.upgrade() else {
            return;
        };
        let mut alarm = shared.alarm();
        if alarm.serial != self.serial {
            return;
        }
        alarm.set_for = Time::NEVER;
        drop(alarm);
        // One of the map's closures has stopped the timer, and holds a shard's lock. A timer that
        // has stopped takes no other task, so the shards need not be told.
        if reentry::is_marked(&*shared) {
            return;
        }
        for number in 0..shared.shard_count() {
            shared.shard(number).visit_by = Time::NEVER;
        }
    }
}
