//! Handing tasks to a user's executor.
//!
//! That executor may keep a job for ever, so a [`Job`] holds an id and not the entry. A task that
//! is reset and comes due again gets a new job, and only the newest has the task's ticket.
//!
//! **The race that matters** is an old job against the issue of a new one. Tickets are checked and
//! issued under one lock, together with the entry's transition. Between coming due again and that
//! issue the entry has `JOB`, which no old job can act on.

use std::collections::HashMap;
use std::fmt;
use std::thread::ThreadId;

use super::Pool;
use crate::metrics::lateness::Stamp;
use crate::raw::{DueTask, TimerId};
use crate::sync::{Arc, Mutex, lock};

pub(crate) type Executor = std::sync::Arc<dyn Fn(Job) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Tickets(Mutex<Book>);

#[derive(Default)]
struct Book {
    issued: u64,
    current: HashMap<TimerId, u64>,
    /// The thread of each job that is running.
    running: Vec<ThreadId>,
}

impl Book {
    /// Withdraws a job's ticket. False if a newer job has replaced it.
    fn redeem(&mut self, id: TimerId, ticket: u64) -> bool {
        let is_current = self.current.get(&id) == Some(&ticket);
        if is_current {
            self.current.remove(&id);
            if self.current.capacity() > 1024.max(8 * self.current.len()) {
                self.current.shrink_to(2 * self.current.len());
            }
        }
        is_current
    }
}

impl Tickets {
    pub(super) fn running_elsewhere(&self) -> usize {
        let me = std::thread::current().id();
        lock(&self.0)
            .running
            .iter()
            .filter(|&&thread| thread != me)
            .count()
    }
}

/// A task that has come due, as given to [`Builder::executor`](crate::Builder::executor).
///
/// Dropping it without running it cancels the task. If the task has been cancelled, reset or
/// returned by shutdown meanwhile, running or dropping the job does nothing.
#[must_use = "dropping a job cancels its task"]
pub struct Job {
    pool: Arc<Pool>,
    id: TimerId,
    /// Taken when the job runs.
    ticket: Option<u64>,
    dispatched: Stamp,
}

impl Job {
    pub(crate) fn issue(pool: &Arc<Pool>, due: DueTask, dispatched: Stamp) -> Option<Self> {
        let mut book = lock(&pool.tickets.0);
        let id = due.detach(&pool.shared)?;
        book.issued += 1;
        let ticket = book.issued;
        book.current.insert(id, ticket);
        Some(Self {
            pool: Arc::clone(pool),
            id,
            ticket: Some(ticket),
            dispatched,
        })
    }

    /// Runs the task on this thread.
    ///
    /// It does not unwind: a panic goes to [`Builder::on_panic`](crate::Builder::on_panic).
    pub fn run(mut self) {
        let me = std::thread::current().id();
        let mut book = lock(&self.pool.tickets.0);
        let redeemed = self
            .ticket
            .take()
            .is_some_and(|ticket| book.redeem(self.id, ticket));
        let Some(due) = redeemed.then(|| self.id.adopt(&self.pool.shared)).flatten() else {
            return;
        };
        book.running.push(me);
        drop(book);
        self.pool.run(due, self.dispatched);
        let running = &mut lock(&self.pool.tickets.0).running;
        if let Some(index) = running.iter().position(|&thread| thread == me) {
            running.swap_remove(index);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let pool = &self.pool;
        let mut book = lock(&pool.tickets.0);
        let task = book
            .redeem(self.id, ticket)
            .then(|| self.id.cancel_detached(&pool.shared));
        drop(book);
        pool.contain(|| drop(task));
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
