//! The calling threads: one task on each, kept in step with the runner's readings.
//!
//! Tasks wait for each other by blocking, which keeps every one on a thread of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::task::Waker;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::task::{unconstrained, yield_now};

use crate::job::{BEGIN, END, Reply, mark};
use crate::timers::{Timers, own_waker};

pub struct Crew<T> {
    runtime: Handle,
    connect: Arc<dyn Fn(Waker) -> T + Send + Sync>,
    gate: Arc<Gate>,
}

/// Where the tasks meet the main thread.
pub struct Gate {
    tasks: Barrier,
    everyone: Barrier,
    ops: AtomicU64,
}

impl Gate {
    /// Ends a task's set-up, and returns when measuring has begun.
    pub async fn begin(&self) {
        yield_now().await;
        self.everyone.wait();
        self.everyone.wait();
    }

    /// Ends a task's measured work. It never returns, so the task's timers stay as they are.
    pub async fn end(&self, ops: usize) {
        yield_now().await;
        self.ops.fetch_add(ops as u64, Relaxed);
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
        let (tasks, everyone) = (Barrier::new(threads), Barrier::new(threads + 1));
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
            gate.tasks.wait();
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
