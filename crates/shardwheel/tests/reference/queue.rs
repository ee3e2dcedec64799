//! A `DelayQueue`, beside a list of ticks.

use std::task::Poll;

use shardwheel::{DelayQueue, Key, Timer};

use crate::clock::{Clock, Deadline, Time};
use crate::script::QueueOp;
use crate::wakes::Wakes;

pub struct Queue {
    real: DelayQueue<usize>,
    /// By value: its key, and its tick while it is in the queue.
    values: Vec<(Key, Option<Time>)>,
    wakes: Wakes,
    /// The last poll was pending.
    waiting: bool,
    /// Its sleep may be armed, and for earlier than any value needs.
    pub may_be_armed: bool,
}

impl Queue {
    pub fn new(timer: &Timer) -> Self {
        Self {
            real: DelayQueue::new(timer),
            values: Vec::new(),
            wakes: Wakes::new(timer),
            waiting: false,
            may_be_armed: false,
        }
    }

    fn ticks(&self) -> impl Iterator<Item = Time> {
        self.values.iter().filter_map(|(_, tick)| *tick)
    }

    pub fn apply(&mut self, op: QueueOp, timer: &Timer, clock: &Clock) {
        let len = self.values.len();
        match op {
            QueueOp::Insert(when) => {
                let deadline = clock.deadline(when);
                let key = match deadline {
                    Deadline::After(delay) => self.real.insert(len, delay),
                    Deadline::At(instant) => self.real.insert_at(len, instant),
                };
                self.values.push((key, Some(clock.tick_of(deadline))));
            }
            QueueOp::Remove(pick) => {
                let Some(value) = pick.among(len) else { return };
                let (key, tick) = &mut self.values[value];
                assert_eq!(self.real.remove(*key), tick.take().map(|_| value));
            }
            QueueOp::Reset(pick, when) => {
                let Some(value) = pick.among(len) else { return };
                let ((key, tick), deadline) = (&mut self.values[value], clock.deadline(when));
                let moved = match deadline {
                    Deadline::After(delay) => self.real.reset(*key, delay),
                    Deadline::At(instant) => self.real.reset_at(*key, instant),
                };
                assert_eq!(moved, tick.is_some());
                *tick = tick.map(|_| clock.tick_of(deadline));
            }
            QueueOp::Poll => self.poll(clock),
            QueueOp::Replace => *self = Self::new(timer),
        }
        let len = self.ticks().count();
        assert_eq!((self.real.len(), self.real.is_empty()), (len, len == 0));
    }

    fn poll(&mut self, clock: &Clock) {
        self.wakes.take();
        let first = self.ticks().min();
        let outcome = self.wakes.poll(|cx| self.real.poll_expired(cx));
        self.waiting = outcome == Some(Poll::Pending);
        self.may_be_armed |= self.waiting;
        match first {
            None => assert_eq!(outcome, Some(Poll::Ready(None))),
            Some(tick) if tick > clock.now => {
                assert_eq!(outcome, (!clock.stopped).then_some(Poll::Pending));
            }
            Some(_) => {
                let Some(Poll::Ready(Some(value))) = outcome else {
                    panic!("a value is due, and the queue gave {outcome:?}");
                };
                assert_eq!(self.values[value].1.take(), first, "out of tick order");
            }
        }
    }

    /// Once the engine has caught up, a waiting task has been woken if a poll would not wait.
    pub fn check_woken(&mut self, clock: &Clock) {
        self.waiting &= self.wakes.take().is_empty();
        let would_wait = !clock.stopped && self.ticks().min().is_some_and(|it| it > clock.now);
        assert!(would_wait || !self.waiting, "the queue lost a wake-up");
    }
}
