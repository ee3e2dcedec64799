//! The calling threads: one task on each, kept in step with the runner's readings.
//!
//! Tasks wait for each other by blocking, which keeps every one on a thread of its own. But a worker
//! whose task has yielded may steal another, and if that one blocks, no other worker can reach the
//! first. So a task that has waited for a while yields, and tries again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Barrier, Condvar, Mutex};
use std::task::Waker;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::task::{unconstrained, yield_now};

use crate::job::{BEGIN, END, Reply, mark};
use crate::timers::{Timers, own_waker};

/// How long a task blocks before it yields.
const PATIENCE: Duration = Duration::from_millis(20);

/// The next value from another task.
pub async fn receive<T>(receiver: &mut Receiver<T>) -> T {
    loop {
        match receiver.recv_timeout(PATIENCE) {
            Ok(value) => return value,
            Err(RecvTimeoutError::Timeout) => yield_now().await,
            Err(RecvTimeoutError::Disconnected) => panic!("the other task has ended"),
        }
    }
}

/// A barrier that opens once all tasks are blocked in it together, and so have a thread each.
struct Meeting {
    size: usize,
    attendance: Mutex<Attendance>,
    opened: Condvar,
}

#[derive(Default)]
struct Attendance {
    waiting: usize,
    meetings: u64,
}

impl Meeting {
    fn new(size: usize) -> Self {
        Self {
            size,
            attendance: Mutex::default(),
            opened: Condvar::new(),
        }
    }

    async fn wait(&self) {
        while !self.try_wait() {
            yield_now().await;
        }
    }

    fn try_wait(&self) -> bool {
        let mut attendance = self.attendance.lock().unwrap();
        attendance.waiting += 1;
        if attendance.waiting == self.size {
            attendance.waiting = 0;
            attendance.meetings += 1;
            self.opened.notify_all();
            return true;
        }
        let meetings = attendance.meetings;
        let is_closed = |attendance: &mut Attendance| attendance.meetings == meetings;
        let (mut attendance, wait) = self
            .opened
            .wait_timeout_while(attendance, PATIENCE, is_closed)
            .unwrap();
        if wait.timed_out() {
            attendance.waiting -= 1;
        }
        !wait.timed_out()
    }
}

pub struct Crew<T> {
    runtime: Handle,
    connect: Arc<dyn Fn(Waker) -> T + Send + Sync>,
    gate: Arc<Gate>,
}

/// Where the tasks meet the main thread.
pub struct Gate {
    tasks: Meeting,
    everyone: Barrier,
    ops: AtomicU64,
}

impl Gate {
    /// Ends a task's set-up, and returns when measuring has begun.
    pub async fn begin(&self) {
        yield_now().await;
        self.tasks.wait().await;
        self.everyone.wait();
        self.everyone.wait();
    }

    /// Ends a task's measured work. It never returns, so the task's timers stay as they are.
    pub async fn end(&self, ops: usize) {
        yield_now().await;
        self.ops.fetch_add(ops as u64, Relaxed);
        self.tasks.wait().await;
        self.everyone.wait();
        std::future::pending().await
    }
}

impl<T: Timers> Crew<T> {
    pub fn new(
        runtime: &Handle,
        threads: usize,
        connect: impl Fn(Waker) -> T + Send + Sync + 'static,
    ) -> Self {
        let (tasks, everyone) = (Meeting::new(threads), Barrier::new(threads + 1));
        let gate = Arc::new(Gate {
            tasks,
            everyone,
            ops: 0.into(),
        });
        Crew {
            runtime: runtime.clone(),
            connect: Arc::new(connect),
            gate,
        }
    }

    /// Starts one of the tasks. It has no budget from tokio, which would refuse to arm a timer
    /// once that ran out; the tasks yield by themselves.
    pub fn spawn<F>(&self, task: impl FnOnce(T, Arc<Gate>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let (connect, gate) = (self.connect.clone(), self.gate.clone());
        self.runtime.spawn(unconstrained(async move {
            gate.tasks.wait().await;
            let waker = own_waker().await;
            task(connect(waker), gate).await;
        }));
    }

    /// Waits for every task's [`Gate::begin`], and lets them go once the meters are read.
    pub fn begin(&self) -> Result<()> {
        self.gate.everyone.wait();
        mark(BEGIN)?;
        self.gate.everyone.wait();
        Ok(())
    }

    /// Measures from every task's [`Gate::begin`] to every task's [`Gate::end`].
    pub fn measure(&self) -> Result<Reply> {
        self.begin()?;
        self.gate.everyone.wait();
        mark(END)?;
        Ok(Reply::of(self.gate.ops.load(Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Both tasks start on one worker, and one is held back there while the other blocks.
    #[test]
    fn tasks_meet_though_one_has_yielded_on_the_others_worker() {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .build()
            .unwrap();
        let meeting = Arc::new(Meeting::new(2));
        let (sender, met) = mpsc::channel();
        runtime.spawn(async move {
            let other = Arc::clone(&meeting);
            tokio::spawn(async move { other.wait().await });
            yield_now().await;
            meeting.wait().await;
            sender.send(()).unwrap();
        });
        let outcome = met.recv_timeout(Duration::from_secs(60));
        runtime.shutdown_background();
        outcome.unwrap();
    }
}
