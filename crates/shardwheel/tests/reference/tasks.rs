//! Tasks and repeats, beside a list of their states.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use shardwheel::ScheduleErrorKind::{self, Full, InvalidRepeat, ShutDown};
use shardwheel::{Repeat, ScheduleError, Timer, TimerGuard, TimerHandle, TimerId, Unfired};

use crate::clock::{Clock, Deadline, Due, Time, nanos, stride};
use crate::port::Delivery;
use crate::script::{Control, Plan};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Pending,
    Expired,
    Cancelled,
}

enum Holder {
    Handle(TimerHandle),
    Guard(TimerGuard),
}

/// Counts the drops of the closure that owns it.
struct Token(Arc<AtomicU32>);

impl Drop for Token {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

struct Task {
    holder: Option<Holder>,
    id: Option<TimerId>,
    drops: Arc<AtomicU32>,
    state: State,
    due: Due,
    cadence: Option<Cadence>,
    port: Option<Delivery>,
}

struct Cadence {
    plan: Plan,
    period: Time,
    runs: u64,
    /// The next run by the plan: its exact time, and its tick.
    next: (Time, Time),
    reset_in_run: bool,
    jitter: Time,
    /// The engine has drawn the next run's jitter, and the reference has yet to learn it.
    has_drawn: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    scheduled: u64,
    fired: u64,
    cancelled: u64,
    rejected: u64,
}

pub struct Tasks {
    all: Vec<Task>,
    max_pending: Option<usize>,
    counts: Counts,
    /// The task in mid-run, and the tick that it was due on.
    running: Option<(usize, Time)>,
}

impl Task {
    fn handle(&self) -> Option<&TimerHandle> {
        self.holder.as_ref().map(|holder| match holder {
            Holder::Handle(handle) => handle,
            Holder::Guard(guard) => guard,
        })
    }
}

fn refusal<F>(error: ScheduleError<F>, drops: &AtomicU32) -> ScheduleErrorKind {
    let (kind, _task) = (error.kind(), error.into_task());
    assert_eq!(drops.load(Relaxed), 0, "a refused task comes back whole");
    kind
}

impl Tasks {
    pub fn new(max_pending: Option<usize>) -> Self {
        Self {
            all: Vec::new(),
            max_pending,
            counts: Counts::default(),
            running: None,
        }
    }

    /// Also the index that the next task will have.
    pub fn len(&self) -> usize {
        self.all.len()
    }

    fn pending(&self) -> impl Iterator<Item = &Task> {
        self.all.iter().filter(|task| task.state == State::Pending)
    }

    /// When the engine must start the first pending task.
    pub fn next(&self) -> Option<Time> {
        let ordinary = self.pending().filter(|task| task.port.is_none());
        ordinary.map(|task| task.due.fires).min()
    }

    /// The tick and delivery of each pending task of the port.
    pub fn on_port(&mut self) -> impl Iterator<Item = (Time, &mut Delivery)> {
        let pending = self.all.iter_mut().filter(|it| it.state == State::Pending);
        pending.filter_map(|task| Some((task.due.tick, task.port.as_mut()?)))
    }

    pub fn port_dropped(&mut self, clock: &Clock) {
        for task in self.all.iter_mut().filter(|task| task.port.is_some()) {
            (task.port, task.due) = (None, clock.on(task.due.tick));
        }
    }

    /// Schedules a one-shot for `first`, or a repeat if there is a `plan`.
    pub fn add(
        &mut self,
        (timer, clock): (&Timer, &Clock),
        first: Deadline,
        plan: Option<Plan>,
        mut body: impl FnMut() -> ControlFlow<()> + Send + 'static,
    ) {
        let drops = Arc::new(AtomicU32::new(0));
        let token = Token(Arc::clone(&drops));
        let mut task = move || {
            let _owned = &token;
            body()
        };
        let outcome = match (plan, first) {
            (Some(plan), _) => timer
                .repeat(real_plan(plan, clock), task)
                .map_err(|error| refusal(error, &drops)),
            (None, Deadline::After(delay)) => timer
                .schedule(delay, move || _ = task())
                .map_err(|error| refusal(error, &drops)),
            (None, Deadline::At(instant)) => timer
                .schedule_at(instant, move || _ = task())
                .map_err(|error| refusal(error, &drops)),
        };

        let due = clock.due(first);
        let cadence = plan.map(|plan| Cadence {
            plan,
            period: nanos(clock.duration(plan.period)),
            runs: 0,
            next: (clock.exact(first), due.tick),
            reset_in_run: false,
            jitter: plan.jitter.map_or(0, |it| nanos(clock.duration(it))),
            has_drawn: plan.jitter.is_some(),
        });
        let is_invalid = |it: &Cadence| it.period == 0 || it.plan.times == Some(0);
        let expected = (cadence
            .as_ref()
            .is_some_and(is_invalid)
            .then_some(InvalidRepeat))
        .or(clock.stopped.then_some(ShutDown))
        .or((self.max_pending == Some(self.pending().count())).then_some(Full));
        assert_eq!(outcome.as_ref().err().copied(), expected);
        let Ok(handle) = outcome else {
            return self.counts.rejected += 1;
        };
        self.counts.scheduled += 1;
        self.all.push(Task {
            holder: Some(Holder::Handle(handle)),
            id: None,
            drops,
            state: State::Pending,
            due,
            cadence,
            port: Delivery::of_new(clock).map(|it| it.for_tick(due.tick, clock)),
        });
    }

    pub fn control(&mut self, index: usize, control: Control, timer: &Timer, clock: &Clock) {
        let task = &mut self.all[index];
        // The reference learns each draw from the handle, so that must stay, and show the draw.
        let has_jitter = (task.cadence.as_ref()).is_some_and(|it| it.plan.jitter.is_some());
        let is_running = self.running.is_some_and(|(running, _)| running == index);
        match control {
            Control::Drop if has_jitter => return,
            Control::Reset(_) if has_jitter && is_running => return,
            _ => {}
        }
        let was_pending = task.state == State::Pending;
        let cancelled = match (control, task.handle()) {
            (Control::Cancel, handle) => handle.map(TimerHandle::cancel),
            (Control::TakeId | Control::CancelById, handle) => {
                let id = handle.map(TimerHandle::id).or(task.id);
                assert!(task.id.is_none() || task.id == id, "its id changed");
                task.id = id;
                let id = id.filter(|_| matches!(control, Control::CancelById));
                id.map(|id| timer.cancel(id))
            }
            (Control::Reset(when), Some(handle)) => {
                let deadline = clock.deadline(when);
                let moved = match deadline {
                    Deadline::After(delay) => handle.reset(delay),
                    Deadline::At(instant) => handle.reset_at(instant),
                };
                assert_eq!(moved, was_pending, "the result of a reset");
                if moved {
                    task.due = clock.due(deadline);
                    task.port = task.port.map(Delivery::after_reset);
                    task.cadence
                        .iter_mut()
                        .for_each(|it| it.reset_in_run = true);
                }
                None
            }
            (Control::Reset(_), None) => None,
            (Control::Convert, _) => {
                task.holder = task.holder.take().map(|holder| match holder {
                    Holder::Handle(handle) => Holder::Guard(handle.cancel_on_drop()),
                    Holder::Guard(guard) => Holder::Handle(guard.into_handle()),
                });
                None
            }
            (Control::Drop, _) => {
                matches!(task.holder.take(), Some(Holder::Guard(_))).then_some(was_pending)
            }
        };
        if let Some(cancelled) = cancelled {
            assert_eq!(cancelled, was_pending, "the result of a cancel");
            if cancelled {
                task.state = State::Cancelled;
                self.counts.cancelled += 1;
            }
        }
    }

    /// Returns the task's tick, if the port was bound to run it in tick order.
    pub fn start(&mut self, index: usize, clock: &Clock) -> Option<Time> {
        let task = &mut self.all[index];
        assert_eq!(task.state, State::Pending, "an ended task ran");
        Delivery::check_fire(task.port, task.due, clock);
        assert_eq!(self.running.replace((index, task.due.tick)), None);
        self.counts.fired += 1;
        match &mut task.cadence {
            Some(cadence) => cadence.reset_in_run = false,
            None => task.state = State::Expired,
        }
        let (delivery, next_run) = (task.port.as_mut()?, Delivery::HeldBack { was_reset: false });
        (std::mem::replace(delivery, next_run) == Delivery::Certain).then_some(task.due.tick)
    }

    /// Ends the run in progress, and says what it returns unless it `panics`.
    pub fn finish(&mut self, panics: bool, clock: &Clock) -> ControlFlow<()> {
        let (index, tick) = self.running.take().unwrap();
        let task = &mut self.all[index];
        let (Some(cadence), State::Pending) = (&mut task.cadence, task.state) else {
            return ControlFlow::Continue(());
        };
        let Cadence { plan, period, .. } = *cadence;
        // A reset to another tick starts a new grid from this run, or from the end of that tick.
        let (planned, planned_tick) = cadence.next;
        let exact = if planned_tick == tick {
            planned
        } else {
            clock.now.min(tick + clock.tick)
        };
        let next = plan.rate.map_or(clock.now + period, |missed| {
            exact + stride(missed, period, (exact, tick), clock.now)
        });
        cadence.next = (next, clock.ceil(next).max(tick));
        cadence.runs += 1;
        let breaks = cadence.runs >= plan.breaks && !panics;
        if breaks || Some(cadence.runs) == plan.times {
            task.state = State::Expired;
        } else if !cadence.reset_in_run {
            task.due = clock.on(cadence.next.1);
            cadence.has_drawn = plan.jitter.is_some();
        }
        if breaks {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// Takes the engine's word for each new draw, provided that it is in range.
    pub fn learn_jitter(&mut self, clock: &Clock) {
        for task in &mut self.all {
            let reported = task.handle().map(TimerHandle::deadline);
            let Some(cadence) = task.cadence.as_mut().filter(|it| it.has_drawn) else {
                continue;
            };
            let (tick, (exact, least)) = (clock.ceil(clock.time(reported.unwrap())), cadence.next);
            let most = clock.ceil(exact + cadence.jitter).max(least);
            assert!((least..=most).contains(&tick), "jitter is out of range");
            (cadence.next.1, cadence.has_drawn, task.due) = (tick, false, clock.on(tick));
        }
    }

    /// How many runs of a repeat have ended.
    pub fn earlier_runs(&self, index: usize) -> u64 {
        self.all[index].cadence.as_ref().map_or(0, |it| it.runs)
    }

    /// Judges what shutdown returned: every pending task, once, in deadline order.
    pub fn returned(&mut self, unfired: Vec<Unfired>, clock: &Clock) {
        assert!(unfired.is_sorted_by_key(Unfired::deadline));
        assert_eq!(unfired.len(), self.pending().count());
        let drops = |all: &[Task]| Vec::from_iter(all.iter().map(|it| it.drops.load(Relaxed)));
        for unfired in unfired {
            let (id, deadline, before) = (unfired.id(), unfired.deadline(), drops(&self.all));
            drop(unfired);
            let index = std::iter::zip(before, drops(&self.all)).position(|(a, b)| a != b);
            let task = &mut self.all[index.expect("it owned a closure")];
            assert_eq!(task.state, State::Pending);
            assert_eq!(*task.id.get_or_insert(id), id);
            clock.assert_reads(deadline, task.due.tick);
            task.state = State::Cancelled;
            self.counts.cancelled += 1;
        }
    }

    /// Promise 2.
    pub fn check_stale_ids(&self, timer: &Timer) {
        let ended = self.all.iter().filter(|task| task.state != State::Pending);
        for id in ended.filter_map(|task| task.id) {
            assert!(!timer.cancel(id), "a stale id cancelled something");
        }
    }

    /// Judges everything that the engine and the handles say.
    pub fn check(&self, timer: &Timer, clock: &Clock) {
        for (index, task) in self.all.iter().enumerate() {
            let is_running = self.running.is_some_and(|(running, _)| running == index);
            let ended = task.state != State::Pending && !is_running;
            assert_eq!(task.drops.load(Relaxed), u32::from(ended), "closure drops");
            if let Some(handle) = task.handle() {
                assert_eq!(
                    [
                        handle.is_pending(),
                        handle.is_expired(),
                        handle.is_cancelled()
                    ],
                    [State::Pending, State::Expired, State::Cancelled].map(|it| it == task.state),
                );
                clock.assert_reads(handle.deadline(), task.due.tick);
            }
        }
        let stats = timer.stats();
        let counts = Counts {
            scheduled: stats.scheduled,
            fired: stats.fired,
            cancelled: stats.cancelled,
            rejected: stats.rejected,
        };
        assert_eq!(counts, self.counts);
        assert_eq!(timer.pending(), self.pending().count());
    }
}

/// The delay before a plan's first run.
pub fn first_delay(plan: Plan, clock: &Clock) -> Duration {
    clock.duration(plan.first.unwrap_or(plan.period))
}

fn real_plan(plan: Plan, clock: &Clock) -> Repeat {
    let period = clock.duration(plan.period);
    let mut real = plan.rate.map_or(Repeat::fixed_delay(period), |missed| {
        Repeat::fixed_rate(period).missed(missed)
    });
    if plan.first.is_some() {
        real = real.first_after(first_delay(plan, clock));
    }
    if let Some(jitter) = plan.jitter {
        real = real.jitter(clock.duration(jitter));
    }
    plan.times.map_or(real, |times| real.times(times))
}
