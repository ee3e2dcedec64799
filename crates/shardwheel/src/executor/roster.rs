//! Which threads the pool has, which of them are idle, and how many may work at once.

use std::sync::Arc;

use super::spawn::Thread;
use crate::os::CpuClock;

#[derive(Default)]
pub(super) struct Member {
    /// Absent until it has been started, and once shutdown has taken it.
    pub(super) thread: Option<Thread>,
    /// Absent until the thread runs, and where the system has none.
    pub(super) cpu_clock: Option<Arc<CpuClock>>,
    is_idle: bool,
}

/// Threads are known by the index of their slot.
#[derive(Default)]
pub(super) struct Roster {
    members: Vec<Option<Member>>,
    len: usize,
    /// The most recent is woken first, so that the others can retire.
    idle: Vec<usize>,
    /// How many may be busy, as the policy last said.
    pub(super) limit: usize,
}

impl Roster {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many slots have ever been used.
    pub(super) fn slots(&self) -> usize {
        self.members.len()
    }

    /// How many threads are working, or on their way to work.
    pub(super) fn busy(&self) -> usize {
        self.len - self.idle.len()
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.busy() > self.limit
    }

    /// The thread to wake for new work, if one more may be busy.
    pub(super) fn listener(&self) -> Option<usize> {
        self.idle
            .last()
            .copied()
            .filter(|_| self.busy() < self.limit)
    }

    /// Adds a busy thread, in the first free slot.
    pub(super) fn add(&mut self) -> usize {
        let free = self.members.iter().position(Option::is_none);
        let index = free.unwrap_or_else(|| {
            self.members.push(None);
            self.members.len() - 1
        });
        self.members[index] = Some(Member::default());
        self.len += 1;
        index
    }

    /// Removes a busy thread.
    pub(super) fn remove(&mut self, index: usize) {
        self.members[index] = None;
        self.len -= 1;
    }

    pub(super) fn member(&mut self, index: usize) -> Option<&mut Member> {
        self.members[index].as_mut()
    }

    pub(super) fn set_idle(&mut self, index: usize) {
        self.idle.push(index);
        self.mark(index, true);
    }

    /// Makes a thread busy. False if it was already, because somebody has called it.
    pub(super) fn set_busy(&mut self, index: usize) -> bool {
        let was_idle = self.mark(index, false);
        if was_idle {
            let place = self.idle.iter().rposition(|&idle| idle == index);
            self.idle.remove(place.expect("an idle thread is listed"));
        }
        was_idle
    }

    /// Makes the most recently idle thread busy. The caller is to wake it.
    pub(super) fn call_idle(&mut self) -> Option<usize> {
        let index = self.idle.pop()?;
        self.mark(index, false);
        Some(index)
    }

    /// Returns whether the thread was idle before.
    fn mark(&mut self, index: usize, is_idle: bool) -> bool {
        self.member(index)
            .is_some_and(|member| std::mem::replace(&mut member.is_idle, is_idle))
    }

    pub(super) fn busy_members(&self) -> impl Iterator<Item = (usize, &Member)> {
        let members = self.members.iter().enumerate();
        members.filter_map(|(index, it)| Some((index, it.as_ref().filter(|it| !it.is_idle)?)))
    }

    pub(super) fn take_threads(&mut self) -> Vec<(usize, Thread)> {
        let members = self.members.iter_mut().enumerate();
        let threads = members.filter_map(|(index, it)| Some((index, it.as_mut()?.thread.take()?)));
        threads.collect()
    }
}
