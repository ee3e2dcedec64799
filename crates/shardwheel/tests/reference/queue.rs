//! A `DelayQueue`, beside a list of its values.

use std::task::Poll;

use shardwheel::{DelayQueue, Expired, Key, Timer};

use crate::clock::{Clock, Deadline, Time};
use crate::script::QueueOp;
use crate::wakes::Wakes;

/// A value's last insertion or reset.
#[derive(Clone, Copy)]
struct Filing {
    tick: Time,
    /// This breaks a tie.
    number: u64,
    deadline: Time,
}

pub struct Queue {
    real: DelayQueue<usize>,
    /// By value: its key, and its filing while it is in the queue.
    values: Vec<(Key, Option<Filing>)>,
    filings: u64,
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
            filings: 0,
            wakes: Wakes::new(timer),
            waiting: false,
            may_be_armed: false,
        }
    }

    /// The value that must come out next, and its filing.
    fn first(&self) -> Option<(usize, Filing)> {
        let filed = self.values.iter().enumerate();
        let filed = filed.filter_map(|(value, (_, filing))| Some((value, (*filing)?)));
        filed.min_by_key(|(_, filing)| (filing.tick, filing.number))
    }

    fn file(&mut self, deadline: Deadline, clock: &Clock) -> Filing {
        self.filings += 1;
        Filing {
            tick: clock.tick_of(deadline),
            number: self.filings,
            deadline: clock.exact(deadline).max(0),
        }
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
                let filing = self.file(deadline, clock);
                self.values.push((key, Some(filing)));
            }
            QueueOp::Remove(pick) => {
                let Some(value) = pick.among(len) else { return };
                let (key, filing) = &mut self.values[value];
                assert_eq!(self.real.remove(*key), filing.take().map(|_| value));
            }
            QueueOp::Reset(pick, when) => {
                let Some(value) = pick.among(len) else { return };
                let ((key, filing), deadline) = (self.values[value], clock.deadline(when));
                let moved = match deadline {
                    Deadline::After(delay) => self.real.reset(key, delay),
                    Deadline::At(instant) => self.real.reset_at(key, instant),
                };
                assert_eq!(moved, filing.is_some());
                self.values[value].1 = filing.map(|_| self.file(deadline, clock));
            }
            QueueOp::Poll { entry } => self.poll(entry, clock),
            QueueOp::Clear => {
                self.real.clear();
                self.values
                    .iter_mut()
                    .for_each(|(_, filing)| *filing = None);
            }
            QueueOp::ShrinkToFit => self.real.shrink_to_fit(),
            QueueOp::Replace => {
                let may_be_armed = self.may_be_armed;
                *self = Self {
                    may_be_armed,
                    ..Self::new(timer)
                };
            }
        }
        self.check(clock);
    }

    /// Judges everything that the queue says of itself and of every key that it has issued.
    fn check(&self, clock: &Clock) {
        let len = self.values.iter().filter(|it| it.1.is_some()).count();
        assert_eq!((self.real.len(), self.real.is_empty()), (len, len == 0));
        let first = self.first().map(|(value, _)| self.values[value].0);
        assert_eq!(self.real.peek(), first, "the next one out");
        for (value, &(key, filing)) in self.values.iter().enumerate() {
            assert_eq!(self.real.get(key), filing.and(Some(&value)));
            match filing {
                Some(it) => clock.assert_reads(self.real.deadline(key).unwrap(), it.deadline),
                None => assert_eq!(self.real.deadline(key), None),
            }
        }
    }

    fn poll(&mut self, entry: bool, clock: &Clock) {
        self.wakes.take();
        let (first, values) = (self.first(), &self.values);
        let value_of = |expired: Expired<usize>| {
            let (key, filing) = values[expired.value];
            assert_eq!(expired.key, key);
            clock.assert_reads(expired.deadline, filing.unwrap().deadline);
            expired.value
        };
        let outcome = self.wakes.poll(|cx| match entry {
            true => self.real.poll_entry(cx).map(|it| it.map(value_of)),
            false => self.real.poll_expired(cx),
        });
        self.waiting = outcome == Some(Poll::Pending);
        self.may_be_armed |= self.waiting;
        let expected = match first {
            None => Some(Poll::Ready(None)),
            Some((_, it)) if it.tick > clock.now => (!clock.stopped).then_some(Poll::Pending),
            Some((value, _)) => {
                self.values[value].1 = None;
                Some(Poll::Ready(Some(value)))
            }
        };
        assert_eq!(outcome, expected);
    }

    /// Once the engine has caught up, a waiting task has been woken if a poll would not wait.
    pub fn check_woken(&mut self, clock: &Clock) {
        self.waiting &= self.wakes.take().is_empty();
        let would_wait = !clock.stopped && self.first().is_some_and(|it| it.1.tick > clock.now);
        assert!(would_wait || !self.waiting, "the queue lost a wake-up");
    }
}
