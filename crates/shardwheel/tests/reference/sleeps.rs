//! Sleeps, timeouts and intervals, beside what their documentation says.

use std::future::{Pending, pending};
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use shardwheel::{Interval, Sleep, Timeout, Timer};

use crate::clock::{Clock, Deadline, Due, Time, nanos, stride};
use crate::port::Delivery;
use crate::script::{SleepOp, When};
use crate::wakes::Wakes;

enum Real {
    Sleep(Sleep),
    Timeout(Timeout<Pending<()>>),
    Interval(Interval),
}

struct Sleeper {
    real: Real,
    wakers: [Wakes; 2],
    deadline: Time,
    stage: Stage,
    /// It has woken the task that is waiting for it.
    has_fired: bool,
    /// Which waker the engine holds, and when it must wake it.
    waker: Option<usize>,
    due: Option<Due>,
    port: Option<Delivery>,
    /// Its port has been dropped, and it has not been armed on the engine since.
    is_stranded: bool,
    /// How many of its waits have ended with its completing.
    completed_waits: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Fresh,
    Reset,
    Waiting,
    Complete,
}

#[derive(Default)]
pub struct Sleeps {
    all: Vec<Sleeper>,
    /// How many times the engine or the port has fired one.
    pub fired: u64,
    /// The completed waits of those that have been dropped.
    completed_waits: u64,
}

impl Sleeps {
    pub fn apply(&mut self, op: SleepOp, timer: &Timer, clock: &Clock) {
        let len = self.all.len();
        match op {
            SleepOp::Sleep(when) => self.add(when, timer, clock, |deadline| match deadline {
                Deadline::After(delay) => Real::Sleep(timer.sleep(delay)),
                Deadline::At(instant) => Real::Sleep(timer.sleep_until(instant)),
            }),
            SleepOp::Timeout(when) => self.add(when, timer, clock, |deadline| match deadline {
                Deadline::After(delay) => Real::Timeout(timer.timeout(delay, pending())),
                Deadline::At(instant) => Real::Timeout(timer.timeout_at(instant, pending())),
            }),
            SleepOp::Interval(mut start, period, missed) => {
                if let When::After(_) = start {
                    start = When::After(crate::script::Span::Nanos(0));
                }
                let period = clock.duration(period).max(Duration::from_nanos(1));
                self.add(start, timer, clock, |deadline| {
                    let mut interval = match deadline {
                        Deadline::After(_) => timer.interval(period),
                        Deadline::At(start) => timer.interval_at(start, period),
                    };
                    interval.set_missed_tick_behavior(missed);
                    Real::Interval(interval)
                });
            }
            SleepOp::Poll(pick, waker) => {
                if let Some(index) = pick.among(len) {
                    self.all[index].poll(waker, clock);
                }
            }
            SleepOp::Reset(pick, when) => {
                if let Some(index) = pick.among(len) {
                    self.all[index].reset(clock.deadline(when), clock);
                }
            }
            SleepOp::Drop(pick) => {
                if let Some(index) = pick.among(len) {
                    self.completed_waits += self.all[index].completed_waits;
                    let Sleeper { real, wakers, .. } = self.all.remove(index);
                    drop(real);
                    assert_eq!(wakers.map(|it| it.clones()), [0, 0]);
                }
            }
        }
    }

    fn add(&mut self, when: When, timer: &Timer, clock: &Clock, make: impl Fn(Deadline) -> Real) {
        let deadline = clock.deadline(when);
        self.all.push(Sleeper {
            real: make(deadline),
            wakers: [Wakes::new(timer), Wakes::new(timer)],
            deadline: clock.exact(deadline),
            stage: Stage::Fresh,
            has_fired: false,
            waker: None,
            due: None,
            port: Delivery::of_new(clock),
            is_stranded: false,
            completed_waits: 0,
        });
    }

    /// When the engine must wake the first armed sleep.
    pub fn next(&self) -> Option<Time> {
        let ordinary = self.all.iter().filter(|it| it.port.is_none());
        ordinary.filter_map(|it| Some(it.due?.fires)).min()
    }

    pub fn armed(&self) -> usize {
        self.all.iter().filter(|it| it.due.is_some()).count()
    }

    /// What `Stats` must give as `sleeps_pending` and `sleeps_fired`.
    pub fn counts(&self) -> (usize, u64) {
        let waiting = (self.all.iter()).filter(|sleeper| sleeper.stage == Stage::Waiting);
        let completed = self.all.iter().map(|sleeper| sleeper.completed_waits);
        (
            waiting.count(),
            self.completed_waits + completed.sum::<u64>(),
        )
    }

    /// The tick and delivery of each armed sleep of the port.
    pub fn on_port(&mut self) -> impl Iterator<Item = (Time, &mut Delivery)> {
        (self.all.iter_mut()).filter_map(|it| Some((it.due?.tick, it.port.as_mut()?)))
    }

    /// Each sleep that was armed on it is woken, so that its next poll arms it on the engine.
    pub fn port_dropped(&mut self) {
        for it in self.all.iter_mut().filter(|it| it.port.is_some()) {
            if let Some(waker) = it.waker.take() {
                let wakes = it.wakers[waker].take().len();
                assert_eq!(wakes, 1);
            }
            (it.port, it.due) = (None, None);
            it.is_stranded = true;
        }
    }

    /// Judges the wakes since the last call, and what each sleep says of itself.
    pub fn check(&mut self, clock: &Clock) {
        for sleeper in &mut self.all {
            for (index, wakes) in sleeper.wakers.iter().enumerate() {
                for woken in wakes.take() {
                    assert_eq!(
                        sleeper.waker.take(),
                        Some(index),
                        "the wrong waker was woken"
                    );
                    let due = sleeper.due.take().expect("a needless wake");
                    if !clock.stopped {
                        let now = clock.time(woken);
                        Delivery::check_fire(sleeper.port, due, &Clock { now, ..*clock });
                        self.fired += 1;
                        sleeper.has_fired = sleeper.stage == Stage::Waiting;
                    }
                }
                let held = sleeper.waker == Some(index);
                assert_eq!(wakes.clones(), usize::from(held), "clones of a waker");
            }
            if let Real::Sleep(sleep) = &sleeper.real {
                assert_eq!(sleep.is_elapsed(), sleeper.is_elapsed(clock));
                clock.assert_reads(sleep.deadline(), sleeper.deadline);
            } else if let Real::Interval(interval) = &sleeper.real {
                clock.assert_reads(interval.deadline(), sleeper.deadline);
            }
        }
    }
}

impl Sleeper {
    fn is_elapsed(&self, clock: &Clock) -> bool {
        match self.stage {
            Stage::Fresh => false,
            Stage::Complete => true,
            Stage::Reset | Stage::Waiting => self.due.is_none() && self.deadline <= clock.now,
        }
    }

    fn poll(&mut self, waker: usize, clock: &Clock) {
        let outcome = self.wakers[waker].poll(|cx| match &mut self.real {
            Real::Sleep(sleep) => sleep.poll_elapsed(cx).map(|it| it.ok().map(|()| None)),
            Real::Timeout(timeout) => Pin::new(timeout).poll(cx).map(|it| it.err().map(|_| None)),
            Real::Interval(interval) => interval.poll_tick(cx).map(|tick| Some(Some(tick))),
        });
        let reached = self.deadline <= clock.now;
        let has_ended = self.has_fired || self.stage == Stage::Complete;
        match outcome.unwrap_or(Poll::Ready(None)) {
            Poll::Ready(None) => {
                assert!(clock.stopped && !has_ended, "a false shutdown");
                self.stage = Stage::Fresh;
            }
            Poll::Pending => {
                assert!(!clock.stopped && !has_ended, "it should be ready");
                if self.waker != Some(waker) || self.stage != Stage::Waiting {
                    let must_wait = self.due.is_some() && self.port.is_some();
                    assert!(!reached || must_wait, "a reached deadline was armed");
                    self.waker = Some(waker);
                    self.arm(clock);
                }
            }
            Poll::Ready(Some(tick)) => {
                assert!(reached, "it completed early");
                if !has_ended {
                    assert!(!clock.stopped, "a false timeout");
                    assert!(
                        self.port.and(self.due).is_none(),
                        "it did not wait for its port"
                    );
                }
                // A wait that a port's drop cut short has ended already.
                let is_armed = self.stage == Stage::Waiting && self.due.is_some();
                if self.stage != Stage::Complete {
                    (self.waker, self.due) = (None, None);
                }
                self.complete(self.has_fired || is_armed);
                if let Some(tick) = tick {
                    assert_eq!(clock.time(tick), self.deadline);
                    self.after_tick(clock);
                }
            }
        }
    }

    fn after_tick(&mut self, clock: &Clock) {
        let Real::Interval(interval) = &self.real else {
            unreachable!("only an interval ticks");
        };
        let (missed, period) = (interval.missed_tick_behavior(), nanos(interval.period()));
        let tick = match self.deadline {
            before_the_engine @ ..=0 => before_the_engine,
            deadline => clock.ceil(deadline),
        };
        let next = self.deadline + stride(missed, period, (self.deadline, tick), clock.now);
        self.retime(next, clock);
    }

    fn reset(&mut self, mut deadline: Deadline, clock: &Clock) {
        match (&mut self.real, deadline) {
            (Real::Sleep(sleep), Deadline::After(delay)) => sleep.reset_after(delay),
            (Real::Sleep(sleep), Deadline::At(instant)) => sleep.reset(instant),
            (Real::Interval(interval), Deadline::At(instant)) => interval.reset_at(instant),
            (Real::Interval(interval), Deadline::After(delay)) => match delay {
                Duration::ZERO => interval.reset_immediately(),
                // About half of the other delays.
                _ if delay.subsec_nanos() % 2 == 0 => {
                    interval.reset();
                    deadline = Deadline::After(interval.period());
                }
                _ => interval.reset_after(delay),
            },
            (Real::Timeout(_), _) => return,
        }
        self.retime(clock.exact(deadline), clock);
    }

    fn retime(&mut self, deadline: Time, clock: &Clock) {
        self.deadline = deadline;
        let has_fired = std::mem::take(&mut self.has_fired);
        let is_armed = self.stage == Stage::Waiting && self.due.is_some();
        if is_armed {
            self.arm(clock);
        } else {
            self.stage = Stage::Reset;
        }
        let is_on_engine = self.port.is_none() && !self.is_stranded && !clock.stopped;
        if (is_armed || has_fired) && is_on_engine && deadline <= clock.now {
            self.complete(true);
        }
    }

    fn complete(&mut self, has_waited: bool) {
        self.completed_waits += u64::from(has_waited && self.stage != Stage::Complete);
        self.stage = Stage::Complete;
        self.has_fired = false;
    }

    fn arm(&mut self, clock: &Clock) {
        self.due = Some(if self.deadline <= clock.now {
            clock.due(Deadline::After(Duration::ZERO))
        } else {
            clock.on(clock.ceil(self.deadline))
        });
        self.port = self.port.and(Some(Delivery::Posted));
        self.stage = Stage::Waiting;
        self.is_stranded = false;
    }
}
