//! Tests of the policy, on a simulated machine: a few cores that threads take turns on, and a lock.

use std::collections::VecDeque;
use std::time::Duration;

use super::activity::ThreadSample;
use super::policy::{BEHIND_AFTER, Policy, Sample};

/// All times are in microseconds, and multiples of this.
const RESOLUTION: u64 = 10;
/// How long a thread keeps a core that another wants.
const SLICE: u64 = 3_000;
/// How long a thread takes to start.
const SPAWN: u64 = 50;
const MS: u64 = 1_000;
const SECOND: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Compute(u64),
    Sleep(u64),
    ComputeLocked(u64),
    SleepLocked(u64),
}

use Task::{Compute, ComputeLocked, Sleep, SleepLocked};

const TRIVIAL: Task = Compute(RESOLUTION);

#[derive(Default)]
struct Thread {
    /// Its task, and how much of it is left.
    task: Option<(Task, u64)>,
    ready_at: u64,
    task_seq: u64,
    cpu: u64,
    thread_sample: Option<ThreadSample>,
}

#[derive(Debug, Default)]
struct Outcome {
    max_threads: usize,
    /// The time for which threads were busy, added up.
    thread_time: u64,
    completed: u64,
    /// The longest that any task waited for a thread, and that a trivial one did.
    max_wait: u64,
    max_trivial_wait: u64,
}

struct Machine {
    cores: usize,
    /// Threads of other programs, which always want a core.
    neighbours: usize,
    now: u64,
    policy: Policy,
    limit: usize,
    next_check: u64,
    /// Each with the time at which it is due, in that order.
    queue: VecDeque<(u64, Task)>,
    busy: Vec<Thread>,
    outcome: Outcome,
}

impl Machine {
    fn new(cores: usize) -> Self {
        Self {
            cores,
            neighbours: 0,
            now: 0,
            policy: Policy::new(&(1..=512), cores),
            limit: 1,
            next_check: 0,
            queue: VecDeque::new(),
            busy: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    /// Adds tasks that are due now.
    fn burst(&mut self, count: usize, task: Task) -> &mut Self {
        self.queue.extend(vec![(self.now, task); count]);
        self
    }

    /// Adds the tasks that `due` gives for each millisecond of `length`.
    fn stream(&mut self, length: u64, due: impl Fn(u64) -> Vec<Task>) -> &mut Self {
        for tick in 0..length / MS {
            let at = self.now + tick * MS;
            self.queue
                .extend(due(tick).into_iter().map(|task| (at, task)));
        }
        self
    }

    /// Runs for `length`. A task that still waits then counts as late by as much.
    fn run(&mut self, length: u64) -> Outcome {
        let end = self.now + length;
        let before = self.outcome.completed;
        while self.now < end {
            self.take_tasks();
            self.work();
            self.now += RESOLUTION;
            if self.now >= self.next_check {
                self.supervise();
            }
        }
        for &(due, task) in &self.queue {
            self.outcome.note(task, self.now.saturating_sub(due));
        }
        let outcome = std::mem::take(&mut self.outcome);
        self.outcome.completed = outcome.completed;
        Outcome {
            completed: outcome.completed - before,
            ..outcome
        }
    }

    fn waiting(&self) -> usize {
        self.queue.partition_point(|&(due, _)| due <= self.now)
    }

    /// Each thread that has no task takes one, or goes idle.
    fn take_tasks(&mut self) {
        let mut count = self.busy.len();
        self.busy.retain_mut(|thread| {
            if thread.task.is_some() || thread.ready_at > self.now {
                return true;
            }
            let first = self.queue.front().copied();
            let Some((due, task)) =
                first.filter(|&(due, _)| due <= self.now && count <= self.limit)
            else {
                count -= 1;
                return false;
            };
            self.queue.pop_front();
            self.outcome.note(task, self.now - due);
            let (Compute(left) | Sleep(left) | ComputeLocked(left) | SleepLocked(left)) = task;
            thread.task = Some((task, left));
            thread.task_seq += 1;
            true
        });
        self.outcome.max_threads = self.outcome.max_threads.max(count);
        self.outcome.thread_time += count as u64 * RESOLUTION;
    }

    fn work(&mut self) {
        // A holder of the lock goes on as an ordinary task would. Like a real mutex the lock is
        // unfair: it goes to the first thread in the list that wants it.
        let mut runnable = Vec::new();
        let mut advancing = Vec::new();
        let mut holder = self.busy.iter().position(|thread| {
            matches!(thread.task, Some((ComputeLocked(whole) | SleepLocked(whole), left)) if left < whole)
        });
        for (index, thread) in self.busy.iter().enumerate() {
            let Some((task, _)) = thread.task else {
                continue;
            };
            if matches!(task, ComputeLocked(_) | SleepLocked(_))
                && *holder.get_or_insert(index) != index
            {
                continue;
            }
            match task {
                Compute(_) | ComputeLocked(_) => runnable.push(index),
                Sleep(_) | SleepLocked(_) => advancing.push(index),
            }
        }
        let rivals = runnable.len() + self.neighbours;
        let slice = (self.now / SLICE) as usize;
        for (place, index) in runnable.into_iter().enumerate() {
            if (place + slice * self.cores) % rivals < self.cores {
                self.busy[index].cpu += RESOLUTION;
                advancing.push(index);
            }
        }
        for index in advancing {
            let thread = &mut self.busy[index];
            thread.task = thread.task.map(|(task, left)| (task, left - RESOLUTION));
            if thread.task.take_if(|(_, left)| *left == 0).is_some() {
                thread.task_seq += 1;
                self.outcome.completed += 1;
            }
        }
    }

    fn supervise(&mut self) {
        let oldest = self.queue.front().map_or(self.now, |&(due, _)| due);
        let mut sample = Sample {
            now: Duration::from_micros(self.now),
            waited: Duration::from_micros(self.now.saturating_sub(oldest)),
            completed: self.outcome.completed,
            busy: self.busy.len(),
            ..Sample::default()
        };
        for thread in &mut self.busy {
            let cpu = Duration::from_micros(thread.cpu);
            let thread_sample =
                ThreadSample::new(thread.thread_sample, sample.now, thread.task_seq, cpu);
            sample.count(thread.thread_sample.insert(thread_sample));
        }
        self.limit = self.policy.update(sample);
        let wanted = if sample.waited >= BEHIND_AFTER {
            self.waiting()
        } else {
            self.waiting().min(1)
        };
        let called = wanted.min(self.limit.saturating_sub(self.busy.len())) as u64;
        self.busy.extend((1..=called).map(|nth| Thread {
            ready_at: self.now + nth * SPAWN,
            ..Thread::default()
        }));
        self.next_check =
            self.now + called * SPAWN + self.policy.sample_interval().as_micros() as u64;
    }
}

impl Outcome {
    fn note(&mut self, task: Task, waited: u64) {
        self.max_wait = self.max_wait.max(waited);
        if task == TRIVIAL {
            self.max_trivial_wait = self.max_trivial_wait.max(waited);
        }
    }
}

#[test]
fn trivial_tasks_keep_to_one_thread() {
    let outcome = Machine::new(8)
        .stream(300 * MS, |_| vec![TRIVIAL; 20])
        .run(301 * MS);
    assert_eq!((outcome.max_threads, outcome.completed), (1, 6_000));
}

#[test]
fn one_blocked_task_delays_the_next_by_about_a_millisecond() {
    let outcome = Machine::new(2)
        .burst(1, Sleep(SECOND))
        .burst(1, TRIVIAL)
        .run(10 * MS);
    assert!(
        outcome.max_wait <= 3 * MS / 2 && outcome.max_threads == 2,
        "{outcome:?}"
    );
}

#[test]
fn tasks_that_block_for_a_second_are_met_in_a_few_doublings() {
    for (cores, blocked, within) in [(1, 64, 25), (2, 64, 25), (64, 64, 25), (2, 500, 70)] {
        let mut machine = Machine::new(cores);
        let outcome = machine
            .burst(blocked, Sleep(SECOND))
            .burst(1, TRIVIAL)
            .run(100 * MS);
        assert!(outcome.max_wait < within * MS, "{outcome:?}");
    }
}

#[test]
fn tasks_that_complete_between_blocked_ones_do_not_hide_them() {
    let mut machine = Machine::new(2);
    for _ in 0..64 {
        machine.burst(1, Sleep(SECOND)).burst(3, TRIVIAL);
    }
    let outcome = machine.run(100 * MS);
    assert!(outcome.max_wait < 40 * MS, "{outcome:?}");
}

#[test]
fn a_steady_stream_of_blocking_tasks_gets_the_threads_that_it_needs_and_few_more() {
    for (each_ms, blocks_for) in [(20, 100), (20, 200), (20, MS), (100, 500), (2, 50 * MS)] {
        let mut machine = Machine::new(2);
        machine.stream(400 * MS, |_| vec![Sleep(blocks_for); each_ms]);
        let outcome = machine.run(400 * MS);
        let needed = each_ms * blocks_for as usize / 1000;
        assert!(outcome.max_wait < 25 * MS, "{blocks_for} µs: {outcome:?}");
        assert!(
            outcome.max_threads <= 8 * needed,
            "{blocks_for} µs: {outcome:?}"
        );
    }
}

#[test]
fn a_rise_in_the_rate_of_slow_tasks_is_followed() {
    let mut machine = Machine::new(2);
    let every = |tick| if tick < 600 { 10 } else { 2 };
    machine.stream(1200 * MS, |tick| {
        vec![Sleep(300 * MS); usize::from(tick % every(tick) == 0)]
    });
    let outcome = machine.run(1200 * MS);
    assert!(outcome.max_wait < 25 * MS, "{outcome:?}");
}

#[test]
fn tasks_that_share_a_lock_get_few_threads_even_on_a_crowded_machine() {
    for (cores, neighbours) in [(1, 0), (2, 0), (64, 0), (2, 3), (2, 7)] {
        // A hold that lasts over about 10 ms, preemption included, looks at first like blocking.
        let mut holds = vec![ComputeLocked(20), ComputeLocked(500), SleepLocked(MS)];
        if neighbours == 0 {
            holds.push(ComputeLocked(5 * MS));
        }
        for task in holds {
            let mut machine = Machine::new(cores);
            machine.neighbours = neighbours;
            let early = machine.burst(50_000, task).run(600 * MS);
            let late = machine.run(400 * MS);
            let mean_threads = late.thread_time / (400 * MS);
            assert!(early.max_threads <= 32, "{cores} {neighbours} {early:?}");
            assert!(mean_threads <= 4, "{cores} {neighbours} {late:?}");
        }
    }
}

#[test]
fn each_time_that_a_locks_holder_loses_its_core_does_not_double_the_pool() {
    let mut machine = Machine::new(2);
    machine.burst(100_000, ComputeLocked(20)).run(300 * MS);
    for _ in 0..8 {
        machine.cores = 0;
        let starved = machine.run(70 * MS);
        machine.cores = 2;
        let flowing = machine.run(70 * MS);
        assert!(
            starved.max_threads.max(flowing.max_threads) <= 64,
            "{flowing:?}"
        );
    }
}

#[test]
fn cpu_bound_tasks_fill_the_cores_and_little_more() {
    for cores in [2, 16] {
        for length in [100, 5 * MS, 100 * MS] {
            let outcome = Machine::new(cores)
                .burst(200_000, Compute(length))
                .run(SECOND);
            let possible = cores as u64 * SECOND / length;
            assert!(
                outcome.max_threads <= 2 * cores + 6,
                "{length} µs: {outcome:?}"
            );
            assert!(
                outcome.completed >= possible * 3 / 4,
                "{length} µs: {outcome:?}"
            );
        }
    }
}

#[test]
fn threads_that_wait_for_a_core_are_not_taken_for_blocked() {
    let mut machine = Machine::new(2);
    machine.neighbours = 6;
    let outcome = machine.burst(1_000, Compute(SECOND)).run(SECOND);
    assert!(outcome.max_threads <= 32, "{outcome:?}");
}

#[test]
fn tasks_that_never_end_do_not_shut_out_a_later_one() {
    let outcome = Machine::new(2)
        .burst(6, Compute(SECOND))
        .burst(1, TRIVIAL)
        .run(SECOND);
    assert!(
        outcome.max_wait < 500 * MS && outcome.max_threads == 7,
        "{outcome:?}"
    );
}

#[test]
fn a_long_computation_does_not_slow_the_growth_behind_blocked_tasks() {
    let mut machine = Machine::new(2);
    machine.burst(1, Compute(SECOND)).burst(64, Sleep(SECOND));
    let outcome = machine.burst(1, TRIVIAL).run(100 * MS);
    assert!(outcome.max_wait < 30 * MS, "{outcome:?}");
}

#[test]
fn a_mixture_of_every_kind_is_kept_punctual() {
    let mut machine = Machine::new(4);
    machine.stream(SECOND, |tick| {
        let mut tasks = vec![Sleep(100); 10];
        tasks.extend([ComputeLocked(20); 5]);
        if tick % 10 == 0 {
            tasks.push(Compute(5 * MS));
        }
        if tick % 25 == 0 {
            tasks.push(Sleep(SECOND));
        }
        tasks.push(TRIVIAL);
        tasks
    });
    let outcome = machine.run(SECOND);
    assert!(
        outcome.max_trivial_wait < 40 * MS && outcome.max_threads <= 80,
        "{outcome:?}"
    );
}

#[test]
fn threads_are_given_back_when_they_stop_helping_and_return_when_they_would() {
    let mut machine = Machine::new(2);
    machine
        .burst(5_000, Sleep(5 * MS))
        .burst(50_000, ComputeLocked(20));
    assert!(machine.run(600 * MS).max_threads >= 64);
    let convoy = machine.run(300 * MS);
    assert!(convoy.max_threads <= 4, "{convoy:?}");
    machine.queue.clear();
    let blocking = machine
        .stream(300 * MS, |_| vec![Sleep(200); 20])
        .run(300 * MS);
    assert!(blocking.max_wait < 50 * MS, "{blocking:?}");
}

#[test]
fn the_limit_keeps_within_the_range_and_falls_back_once_the_pool_is_quiet() {
    let mut machine = Machine::new(2);
    machine.policy = Policy::new(&(3..=10), 2);
    assert_eq!(
        machine.burst(30, Sleep(50 * MS)).run(200 * MS).max_threads,
        10
    );
    machine.run(SECOND);
    assert_eq!(machine.limit, 3);
}

#[test]
fn each_queue_that_is_behind_gets_a_thread_at_once_up_to_the_cores() {
    let limit_for = |behind, max| {
        Policy::new(&(1..=max), 8).update(Sample {
            now: BEHIND_AFTER,
            waited: BEHIND_AFTER,
            behind,
            completed: 1,
            busy: 1,
            ..Sample::default()
        })
    };
    let cases = [(1, 512), (5, 512), (64, 512), (5, 3)];
    assert_eq!(
        cases.map(|(behind, max)| limit_for(behind, max)),
        [1, 5, 8, 3]
    );
}
