//! Idle timeouts, beside what their documentation says.

use std::task::Poll;

use shardwheel::{IdleTimeout, Timer};

use crate::clock::{Clock, Time, nanos};
use crate::script::IdleOp;
use crate::wakes::Wakes;

struct Idle {
    real: IdleTimeout,
    touched: Time,
    limit: Time,
    wakers: [Wakes; 2],
    /// The waker of the last poll, if that was pending and has not been woken since.
    waiting: Option<usize>,
    /// The deadline at which it last completed.
    completed: Option<Time>,
}

#[derive(Default)]
pub struct Idles {
    all: Vec<Idle>,
    /// A sleep may be armed, and for earlier than any deadline.
    pub may_be_armed: bool,
}

impl Idles {
    pub fn apply(&mut self, op: IdleOp, timer: &Timer, clock: &Clock) {
        let pick = match op {
            IdleOp::New(limit) => {
                let limit = clock.duration(limit);
                return self.all.push(Idle {
                    real: timer.idle_timeout(limit),
                    touched: clock.now,
                    limit: nanos(limit),
                    wakers: [Wakes::new(timer), Wakes::new(timer)],
                    waiting: None,
                    completed: None,
                });
            }
            IdleOp::Touch(pick) | IdleOp::Drop(pick) => pick,
            IdleOp::SetLimit(pick, _) | IdleOp::Poll(pick, _) => pick,
        };
        let Some(index) = pick.among(self.all.len()) else {
            return;
        };
        let idle = &mut self.all[index];
        match op {
            IdleOp::Touch(_) => {
                idle.real.touch();
                idle.touched = clock.now;
            }
            IdleOp::SetLimit(_, limit) => {
                idle.real.set_limit(clock.duration(limit));
                (idle.limit, idle.completed) = (nanos(clock.duration(limit)), None);
            }
            IdleOp::Poll(_, waker) => {
                idle.poll(waker, clock);
                self.may_be_armed |= idle.waiting.is_some();
            }
            IdleOp::New(_) | IdleOp::Drop(_) => {
                let Idle { real, wakers, .. } = self.all.remove(index);
                drop(real);
                return assert_eq!(wakers.map(|it| it.clones()), [0, 0]);
            }
        }
        clock.assert_reads(idle.real.deadline(), idle.deadline());
    }

    /// Once the engine has caught up, a waiting task has been woken if a poll would not wait.
    pub fn check_woken(&mut self, clock: &Clock) {
        for idle in &mut self.all {
            idle.waiting = idle.waiting.filter(|&it| idle.wakers[it].take().is_empty());
            let may_wait = idle.may_wait(clock) || idle.waiting.is_none();
            assert!(may_wait, "an idle timeout lost a wake-up");
        }
    }
}

impl Idle {
    fn deadline(&self) -> Time {
        self.touched + self.limit
    }

    fn may_wait(&self, clock: &Clock) -> bool {
        !clock.stopped && clock.ceil(self.deadline()) > clock.now
    }

    fn poll(&mut self, waker: usize, clock: &Clock) {
        self.wakers[waker].take();
        let outcome = self.wakers[waker].poll(|cx| self.real.poll_elapsed(cx));
        let had_completed = self.completed == Some(self.deadline());
        self.waiting = None;
        match outcome.expect("`poll_elapsed` does not panic") {
            Poll::Ready(Ok(())) => {
                assert!(self.deadline() <= clock.now, "it completed early");
                self.completed = Some(self.deadline());
            }
            Poll::Ready(Err(_)) => assert!(clock.stopped && !had_completed, "a false shutdown"),
            Poll::Pending => {
                assert!(self.may_wait(clock) && !had_completed, "it should be ready");
                self.waiting = Some(waker);
            }
        }
    }
}
