//! The workloads of plain threads.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::TimerHandle;

use crate::machine::{op, work};

/// The closures that a caller keeps pending.
#[derive(Default)]
pub struct Window(VecDeque<TimerHandle>);

impl Window {
    /// Schedules a closure, and cancels the oldest once there are 500.
    pub fn slide(&mut self, timer: &shardwheel::Timer, cancel: fn(TimerHandle)) {
        let scheduled = timer.schedule(Duration::from_secs(5), || ());
        self.0.push_back(scheduled.expect("the engine is running"));
        if self.0.len() > 500 {
            self.0.pop_front().map(cancel);
            op();
        }
    }
}

pub fn cancel(threads: usize, cancel: fn(TimerHandle)) {
    let timer = shardwheel::global();
    for _ in 0..threads {
        thread::spawn(move || {
            let mut window = Window::default();
            loop {
                window.slide(timer, cancel);
            }
        });
    }
}

/// Each thread schedules so many closures every millisecond, and all of them run.
pub fn fire(threads: usize, per_millisecond: usize) {
    let timer = shardwheel::global();
    for _ in 0..threads {
        thread::spawn(move || {
            let mut next = Instant::now();
            loop {
                for _ in 0..per_millisecond {
                    let scheduled = timer.schedule(Duration::from_millis(5), || op());
                    drop(scheduled.expect("the engine is running"));
                }
                next += Duration::from_millis(1);
                thread::sleep(next.saturating_duration_since(Instant::now()));
            }
        });
    }
}

/// The known answers. The threads take turns by the clock, so a shared counter moves at every
/// increment, and a private one never.
pub fn count(threads: usize, shared: bool) {
    #[derive(Default)]
    #[repr(align(64))]
    struct Counter(AtomicU64);

    const TURN_NANOS: u64 = 500;
    let all_spawned = Instant::now() + Duration::from_millis(1);
    let counters: &[Counter] = Vec::leak((0..threads).map(|_| Counter::default()).collect());
    for thread in 0..threads {
        let Counter(counter) = &counters[if shared { 0 } else { thread }];
        thread::spawn(move || {
            work((all_spawned - Instant::now()).as_nanos() as u64 + TURN_NANOS * thread as u64);
            loop {
                counter.fetch_add(1, Relaxed);
                op();
                work(TURN_NANOS * threads as u64);
            }
        });
    }
}
