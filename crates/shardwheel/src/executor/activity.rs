//! Telling a blocked thread from one that computes, by its CPU clock alone.
//!
//! A clock that stands still does not prove that its thread is blocked: the thread may be waiting
//! for a core, and then more threads would make things worse. So CPU time earns a thread *credit*,
//! which runs down with the time, and only a thread with none left counts as blocked.

use std::time::Duration;

/// The credit for CPU time within one task. Such a thread never looks blocked while it gets a
/// sixteenth of a core, and the most covers a wait behind some fifty scheduler slices.
const WITHIN_A_TASK: (u32, Duration) = (16, Duration::from_millis(200));
/// The credit for CPU time that was spent on earlier tasks, and says less about this one. It keeps
/// a thread that is preempted while it holds a lock from looking blocked.
const ACROSS_TASKS: (u32, Duration) = (4, Duration::from_millis(20));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activity {
    /// It has been using a core in its present task.
    Computing,
    /// It is in the same task as before, and has no credit.
    Blocked,
    /// It is between tasks, or too new to its task to tell.
    Unknown,
}

/// One thread, as last seen.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    at: Duration,
    task_seq: u64,
    cpu: Duration,
    credit: Duration,
    /// The CPU time that it used since the sighting before.
    pub(super) used: Duration,
    pub(super) activity: Activity,
}

impl Sighting {
    /// `task_seq` is odd during a task, and `cpu` is the reading of the thread's CPU clock.
    pub(super) fn new(before: Option<Self>, at: Duration, task_seq: u64, cpu: Duration) -> Self {
        let mut sighting = Self {
            at,
            task_seq,
            cpu,
            credit: Duration::ZERO,
            used: Duration::ZERO,
            activity: Activity::Unknown,
        };
        let Some(before) = before else {
            return sighting;
        };
        let same_task = task_seq % 2 == 1 && task_seq == before.task_seq;
        let (factor, most) = if same_task {
            WITHIN_A_TASK
        } else {
            ACROSS_TASKS
        };
        sighting.used = cpu.saturating_sub(before.cpu);
        let earned = before.credit + sighting.used * factor;
        sighting.credit = most.min(earned.saturating_sub(at.saturating_sub(before.at)));
        if same_task && sighting.credit.is_zero() {
            sighting.activity = Activity::Blocked;
        } else if same_task && (!sighting.used.is_zero() || before.activity == Activity::Computing)
        {
            sighting.activity = Activity::Computing;
        }
        sighting
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Blocked, Computing, Unknown};
    use super::*;

    /// The verdict after readings of the time, `task_seq` and CPU time, in microseconds.
    fn verdict(readings: &[(u64, u64, u64)]) -> Activity {
        let micros = Duration::from_micros;
        let see =
            |before, &(at, seq, cpu)| Some(Sighting::new(before, micros(at), seq, micros(cpu)));
        readings.iter().fold(None, see).unwrap().activity
    }

    #[test]
    fn a_thread_is_blocked_only_if_it_stays_in_one_task_and_uses_next_to_no_cpu() {
        assert_eq!(verdict(&[(0, 1, 70)]), Unknown);
        assert_eq!(verdict(&[(0, 1, 70), (300, 1, 70)]), Blocked);
        assert_eq!(verdict(&[(0, 1, 70), (1000, 1, 80)]), Blocked);
        assert_eq!(verdict(&[(0, 1, 70), (300, 3, 70)]), Unknown);
        assert_eq!(verdict(&[(0, 2, 70), (300, 2, 70)]), Unknown);
        assert_eq!(verdict(&[(0, 1, 70), (300, 1, 370)]), Computing);
    }

    #[test]
    fn a_thread_that_was_using_a_core_is_given_time_to_get_one_again() {
        let after = |seq, at| verdict(&[(0, 1, 0), (3000, seq, 3000), (at, seq, 3000)]);
        assert_eq!([after(1, 40_000), after(1, 50_000)], [Computing, Blocked]);
        assert_eq!([after(9, 10_000), after(9, 13_000)], [Unknown, Blocked]);
    }
}
