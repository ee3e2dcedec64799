//! Decides which thread runs next: the first in the queue of the core whose clock is earliest.
//!
//! A thread that wakes takes its last core if that is idle, or else another idle one, or else
//! preempts. The methods only keep the books, and their callers switch fibres.

use std::collections::{BTreeSet, VecDeque};

use crate::{NANOSECOND, Time, cost};

const TIME_SLICE: Time = 1_000_000 * NANOSECOND;

pub type ThreadId = usize;

/// What a blocked thread waits for, besides its deadline.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Futex(usize),
    Exit(ThreadId),
    EnoughOps,
    Never,
}

#[derive(Default)]
pub struct Thread {
    pub core: usize,
    pub pinned: bool,
    pub cpu: Time,
    pub exited: bool,
    /// The return addresses of the calls that it is in.
    pub calls: Vec<usize>,
    /// Whether its last wait ended at the deadline.
    pub timed_out: bool,
    alarm: Option<Time>,
}

#[derive(Clone, Default)]
struct Core {
    now: Time,
    slice_end: Time,
    /// The running thread is first.
    queue: VecDeque<ThreadId>,
}

#[derive(Default)]
pub struct Scheduler {
    /// The running thread, its core, and that core's clock.
    pub current: ThreadId,
    pub core: usize,
    pub now: Time,
    pub threads: Vec<Thread>,
    pub wake_ups: u64,
    /// When something else is next due.
    horizon: Time,
    cores: Vec<Core>,
    alarms: BTreeSet<(Time, ThreadId)>,
    /// In the order in which they blocked.
    waiters: Vec<(Event, ThreadId)>,
}

impl Scheduler {
    /// Thread 0 is running on core 0.
    pub fn new(cores: usize) -> Self {
        let mut cores = vec![Core::default(); cores];
        cores[0].queue.push_back(0);
        Scheduler {
            cores,
            threads: vec![Thread::default()],
            ..Self::default()
        }
    }

    pub fn core_count(&self) -> usize {
        self.cores.len()
    }

    #[inline]
    pub fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    /// Returns whether this core is now more than `lead` ahead, and so must switch.
    #[inline]
    pub fn spend(&mut self, time: Time, lead: Time) -> bool {
        self.now += time;
        self.now > self.horizon + lead
    }

    pub fn spawn(&mut self) -> ThreadId {
        let id = self.threads.len();
        self.threads.push(Thread {
            core: id % self.cores.len(),
            ..Thread::default()
        });
        self.set_alarm(id, self.now + cost::WAKE);
        id
    }

    pub fn end_slice(&mut self) {
        self.cores[self.core].slice_end = 0;
    }

    pub fn block(&mut self, event: Event, deadline: Option<Time>) {
        self.cores[self.core].queue.pop_front();
        self.waiters.push((event, self.current));
        if let Some(deadline) = deadline {
            self.set_alarm(self.current, deadline.max(self.now));
        }
    }

    /// Wakes at most so many of the event's waiters, and returns their number.
    pub fn wake(&mut self, event: Event, most: usize) -> usize {
        let woken = self.waiters.extract_if(.., |waiter| waiter.0 == event);
        let woken: Vec<_> = woken.take(most).collect();
        for &(_, id) in &woken {
            self.set_alarm(id, self.now + cost::WAKE);
        }
        woken.len()
    }

    fn set_alarm(&mut self, id: ThreadId, at: Time) {
        if let Some(old) = self.threads[id].alarm.replace(at) {
            self.alarms.remove(&(old, id));
        }
        self.alarms.insert((at, id));
        self.horizon = self.horizon.min(at);
    }

    /// Suspends the running thread, and picks the next.
    pub fn pick(&mut self) -> ThreadId {
        self.suspend();
        loop {
            let ((now, core), runner_up) = self.earliest_cores();
            let alarm = self.alarms.first().map_or(Time::MAX, |alarm| alarm.0);
            if now <= alarm && now != Time::MAX {
                (self.core, self.now) = (core, now);
                self.horizon = runner_up.min(alarm).min(now + TIME_SLICE);
                self.current = self.cores[core].queue[0];
                return self.current;
            }
            let (at, id) = self.alarms.pop_first().expect("every thread is blocked");
            let waiter = self.waiters.extract_if(.., |waiter| waiter.1 == id).next();
            (self.threads[id].alarm, self.threads[id].timed_out) = (None, waiter.is_some());
            self.wake_ups += 1;
            self.enqueue(id, at);
        }
    }

    fn suspend(&mut self) {
        let (id, core) = (self.current, &mut self.cores[self.core]);
        self.threads[id].cpu += self.now - std::mem::replace(&mut core.now, self.now);
        if core.queue.len() > 1 && core.queue[0] == id && self.now > core.slice_end {
            core.slice_end = self.now + TIME_SLICE;
            core.queue.rotate_left(1);
            if self.best_core(id) != self.core {
                self.cores[self.core].queue.pop_back();
                self.enqueue(id, self.now);
            }
        }
    }

    /// The time and number of the earliest busy core, and the time of the next.
    fn earliest_cores(&self) -> ((Time, usize), Time) {
        let (mut first, mut second) = ((Time::MAX, 0), Time::MAX);
        for (index, core) in self.cores.iter().enumerate() {
            if !core.queue.is_empty() {
                second = second.min(core.now.max(first.0));
                first = first.min((core.now, index));
            }
        }
        (first, second)
    }

    fn best_core(&self, id: ThreadId) -> usize {
        let Thread { core, pinned, .. } = self.threads[id];
        let mut others = (core..self.cores.len()).chain(0..core);
        let idle = others.find(|&other| self.cores[other].queue.is_empty());
        idle.filter(|_| !pinned).unwrap_or(core)
    }

    fn enqueue(&mut self, id: ThreadId, at: Time) {
        self.threads[id].core = self.best_core(id);
        self.threads[id].cpu += cost::CONTEXT_SWITCH;
        let core = &mut self.cores[self.threads[id].core];
        core.now = core.now.max(at) + cost::CONTEXT_SWITCH;
        core.slice_end = core.now + TIME_SLICE;
        core.queue.push_front(id);
    }
}
