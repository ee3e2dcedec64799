//! Telling a blocked thread from one that computes, by its CPU clock alone.
//!
//! A clock that stands still does not prove that its thread is blocked: the thread may be waiting
//! for a core, and then more threads would make things worse. So CPU time earns a thread *credit*,
//! which runs down with the time, and only a thread with none left counts as blocked.

use std::time::Duration;

/// How CPU time turns into credit.
struct CreditRule {
    /// The credit that one unit of CPU time earns.
    factor: u32,
    /// The most credit that a thread can have.
    max: Duration,
}

/// For CPU time that was used within the present task. The thread never looks blocked while it
/// gets a sixteenth of a core, and the maximum covers a wait behind some fifty scheduler slices.
const WITHIN_A_TASK: CreditRule = CreditRule {
    factor: 16,
    max: Duration::from_millis(200),
};
/// For CPU time that was spent on earlier tasks, and so says less about the present one. It is
/// enough to keep a thread that is preempted while it holds a lock from looking blocked.
const ACROSS_TASKS: CreditRule = CreditRule {
    factor: 4,
    max: Duration::from_millis(20),
};

/// What a pool thread seems to be doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Activity {
    /// It has been using a core in its present task.
    Computing,
    /// It is in the same task as before, and has no credit.
    Blocked,
    /// It is between tasks, or too new to its task to tell.
    Unknown,
}

/// One pool thread, at one check by the supervisor.
#[derive(Clone, Copy)]
pub(super) struct ThreadSample {
    at: Duration,
    task_seq: u64,
    cpu: Duration,
    credit: Duration,
    /// The CPU time that the thread has used since the previous sample.
    pub(super) used: Duration,
    pub(super) activity: Activity,
}

impl ThreadSample {
    /// Samples a thread at time `at`. `before` is its previous sample, if it was busy then too.
    ///
    /// `task_seq` is odd during a task, and `cpu` is the reading of the thread's CPU clock.
    pub(super) fn new(before: Option<Self>, at: Duration, task_seq: u64, cpu: Duration) -> Self {
        let mut sample = Self {
            at,
            task_seq,
            cpu,
            credit: Duration::ZERO,
            used: Duration::ZERO,
            activity: Activity::Unknown,
        };
        let Some(before) = before else {
            return sample;
        };
        let same_task = task_seq % 2 == 1 && task_seq == before.task_seq;
        let rule = if same_task {
            WITHIN_A_TASK
        } else {
            ACROSS_TASKS
        };
        sample.used = cpu.saturating_sub(before.cpu);
        let earned = before.credit + sample.used * rule.factor;
        let elapsed = at.saturating_sub(before.at);
        sample.credit = earned.saturating_sub(elapsed).min(rule.max);
        // A thread that was computing and still has credit is taken to be waiting for a core.
        let is_computing = !sample.used.is_zero() || before.activity == Activity::Computing;
        if same_task && sample.credit.is_zero() {
            sample.activity = Activity::Blocked;
        } else if same_task && is_computing {
            sample.activity = Activity::Computing;
        }
        sample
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
            |before, &(at, seq, cpu)| Some(ThreadSample::new(before, micros(at), seq, micros(cpu)));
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
