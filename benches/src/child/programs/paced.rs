//! One timeout per request, at a server's pace.
//!
//! Between two calls the task does other work, which pushes the timer's data out of the nearest
//! cache. That work costs a hundred times as much as the call, so the process's CPU time could not
//! show the call, and each one is timed alone.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::child::crew::Crew;
use crate::child::ring::TIMEOUT;
use crate::job::{Job, Reply};
use crate::meter::thread_cpu;
use crate::timers::{Slots, Timers, breathe};

const WORK: Duration = Duration::from_micros(25);
/// A call that takes this long lost its core to another process. One such call would outweigh
/// thousands, so it is left out.
const PREEMPTED: Duration = Duration::from_micros(500);
const ARMED: usize = 100;
/// The task's own data, 512 KiB, in cache lines.
const LINES: usize = 512 * 1024 / size_of::<Line>();
/// The lines written between two looks at the clock, which take well under a microsecond.
const LINES_PER_STEP: usize = 256;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(u64);

pub fn run<T: Timers>(job: &Job, crew: &Crew<T>) -> Result<Reply> {
    let Job { warm_up, span, .. } = *job;
    let (send_untimed, untimed) = mpsc::channel();
    crew.spawn(move |timers, gate| async move {
        let mut server = Server::new(timers);
        server.serve_for(warm_up).await;
        gate.begin().await;
        let cpu_before = thread_cpu();
        let (calls, in_calls) = server.serve_for(span).await;
        let untimed = (thread_cpu() - cpu_before).saturating_sub(in_calls);
        send_untimed
            .send(untimed)
            .expect("the main thread waits for this");
        gate.end(calls).await;
    });
    let reply = crew.measure()?;
    Ok(Reply {
        untimed_ns: untimed.recv()?.as_nanos() as u64,
        ..reply
    })
}

struct Server<T: Timers> {
    timers: T,
    slots: Slots<T::Handle>,
    oldest: usize,
    data: Vec<Line>,
    next_line: usize,
}

impl<T: Timers> Server<T> {
    fn new(mut timers: T) -> Self {
        let mut slots = Slots::new(ARMED);
        (0..ARMED).for_each(|index| timers.arm(slots.at(index), TIMEOUT));
        Server {
            timers,
            slots,
            oldest: 0,
            data: vec![Line(1); LINES],
            next_line: 0,
        }
    }

    /// Returns the number of replacements, and the time that they took.
    async fn serve_for(&mut self, span: Duration) -> (usize, Duration) {
        let (mut calls, mut in_calls) = (0, Duration::ZERO);
        for _ in 0..span.div_duration_f64(WORK).ceil() as usize {
            self.work();
            let took = self.replace_oldest();
            if took < PREEMPTED {
                (calls, in_calls) = (calls + 1, in_calls + took);
            }
            breathe(&mut self.timers).await;
        }
        (calls, in_calls)
    }

    fn work(&mut self) {
        let end = Instant::now() + WORK;
        while Instant::now() < end {
            let lines = &mut self.data[self.next_line..][..LINES_PER_STEP];
            lines.iter_mut().for_each(|line| line.0 += 1);
            black_box(lines);
            self.next_line = (self.next_line + LINES_PER_STEP) % LINES;
        }
    }

    fn replace_oldest(&mut self) -> Duration {
        let oldest = self.oldest;
        self.oldest = (oldest + 1) % ARMED;
        let started = Instant::now();
        self.timers.cancel(self.slots.at(oldest));
        self.timers.arm(self.slots.at(oldest), black_box(TIMEOUT));
        started.elapsed()
    }
}
