//! Running a program's steps, on either set of timers.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, poll};
use tokio::task::{coop, yield_now};
use tokio::time::Instant;

use crate::program::{Destination, Endless, Limit, SLICE, Step, Wait};
use crate::support::{HOUR, block_on, ms};
use crate::timers::Timers;
use crate::world::{World, make_in_passing};

/// What a program sees, in the order of its steps.
pub type Events = Vec<Event>;

#[derive(Debug, PartialEq)]
pub enum Event {
    Slept { is_elapsed: bool },
    Ticked { since_start: Duration },
    Finished,
    TimedOut,
}

pub struct Report {
    pub events: Events,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Polls of whatever has a waker of its own. Those that spend the budget are left out, since
    /// how many of them there are depends on how many timers happen to be due together.
    pub polls: u64,
    /// Deadlines that were set. Each counts as many times as one wake there causes polls.
    pub timers: u64,
    /// Wakes that no timer causes: yields, and replies from other tasks. They count likewise.
    pub other_wakes: u64,
    /// The most slices of work that began after their timeout's deadline.
    pub late_slices: u64,
}

#[derive(Default)]
pub struct Tally(Mutex<Counts>);

impl Tally {
    pub fn counts(&self) -> Counts {
        *self.0.lock().unwrap()
    }

    fn update(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.0.lock().unwrap());
    }
}

/// What a step runs in.
#[derive(Clone)]
pub struct Scope {
    pub world: Arc<World>,
    pub tally: Arc<Tally>,
    /// The step has its task to itself, on a current-thread runtime. Only then do tokio's timers
    /// have an exact order: none fires during a poll, and nothing else spends the budget.
    pub is_alone: bool,
    /// The most polls that one wake here can cause: one, but inside a `FuturesUnordered`.
    pub polls_for_a_wake: u64,
}

fn deadline_of(limit: Limit) -> Instant {
    match limit {
        Limit::After(delay) | Limit::At(delay) => Instant::now() + delay,
        Limit::Past(age) => Instant::now() - age,
    }
}

#[track_caller]
fn assert_not_early(deadline: Instant) {
    let early = deadline.saturating_duration_since(Instant::now());
    assert!(early.is_zero(), "a timer was {early:?} early");
}

fn event_of<T>(outcome: &Result<T, impl Sized>) -> Event {
    match outcome {
        Ok(_) => Event::Finished,
        Err(_) => Event::TimedOut,
    }
}

async fn finish_sleep<T: Timers>(mut sleep: Pin<&mut T::Sleep>, deadline: Instant) -> Event {
    sleep.as_mut().await;
    assert_not_early(deadline);
    let is_elapsed = T::is_elapsed(&sleep);
    Event::Slept { is_elapsed }
}

impl Scope {
    fn shared(&self) -> Self {
        Self {
            is_alone: false,
            ..self.clone()
        }
    }

    fn count_timers(&self, timers: u64) {
        let weight = self.polls_for_a_wake;
        self.tally.update(|counts| counts.timers += weight * timers);
    }

    fn count_wake(&self) {
        let weight = self.polls_for_a_wake;
        self.tally.update(|counts| counts.other_wakes += weight);
    }

    /// Counts the polls of `work`, which is about to get a waker of its own.
    pub fn counted(&self, mut work: BoxFuture<'static, Events>) -> BoxFuture<'static, Events> {
        let scope = self.clone();
        Box::pin(poll_fn(move |cx| {
            let poll = work.as_mut().poll(cx);
            if coop::has_budget_remaining() {
                scope.tally.update(|counts| counts.polls += 1);
            } else {
                scope.count_wake();
            }
            poll
        }))
    }

    pub fn step<T: Timers>(&self, step: Step) -> BoxFuture<'static, Events> {
        let scope = self.clone();
        Box::pin(async move { scope.run::<T>(step).await })
    }

    async fn run<T: Timers>(&self, step: Step) -> Events {
        match step {
            Step::Wait(wait) => self.make::<T>(wait).await,
            Step::Carry {
                wait,
                is_polled_first,
                to,
            } => {
                let mut timer = self.make::<T>(wait);
                if is_polled_first {
                    // The timer may still wake this task, as well as its new one.
                    self.count_wake();
                    if let Poll::Ready(events) = poll!(&mut timer) {
                        timer = Box::pin(async { events });
                    }
                }
                self.send(to, timer).await
            }
            Step::Facade(wait) => {
                let entered = self.world.background.enter();
                let timer = self.make::<T::ForFacade>(wait);
                drop(entered);
                // The task's budget cannot be renewed while it blocks.
                block_on(coop::unconstrained(self.counted(timer)))
            }
            Step::Outlive(wait) => {
                let scope = self.clone();
                let make = move || scope.make::<T>(wait);
                // One for the reply, and one for the shutdown.
                self.count_wake();
                self.count_wake();
                let (timer, _runtime) = make_in_passing(T::OUTLIVE_THEIR_RUNTIME, make).await;
                timer.await
            }
            Step::Stall(length) => {
                thread::sleep(length);
                Vec::new()
            }
            // A worker may run one more task after it has seen the shutdown. With tokio's per-worker
            // timer, a sleep in that task panics. The loop gives no event and is not counted, so
            // only ours, which must survive it, needs to run it.
            Step::Abandon(_) if !T::OUTLIVE_THEIR_RUNTIME => Vec::new(),
            Step::Abandon(pause) => {
                tokio::spawn(async move {
                    loop {
                        T::sleep(pause).await;
                    }
                });
                Vec::new()
            }
            Step::Ready(limit) => {
                let ready = Box::pin(async { Vec::new() });
                self.timeout::<T>(limit, ready).await
            }
            Step::GiveUp(limit, endless) => {
                let work = self.endless::<T>(endless, Some(deadline_of(limit)));
                self.timeout::<T>(limit, work).await
            }
            Step::SharedDeadline { delay, calls } => self.shared_deadline::<T>(delay, calls).await,
            Step::Batch { delay, work } => self.batch::<T>(delay, work).await,
            Step::InTime(step) => {
                let work = self.step::<T>(*step);
                self.timeout::<T>(Limit::After(HOUR), work).await
            }
            Step::Select(step, endless) => {
                let scope = self.shared();
                tokio::select! {
                    events = scope.step::<T>(*step) => events,
                    events = scope.endless::<T>(endless, None) => events,
                }
            }
            Step::InTurn(steps) => {
                let mut events = Vec::new();
                for step in steps {
                    events.extend(self.step::<T>(step).await);
                }
                events
            }
            Step::Join(left, right) => {
                let scope = self.shared();
                let (mut left, right) =
                    tokio::join!(scope.step::<T>(*left), scope.step::<T>(*right));
                left.extend(right);
                left
            }
            Step::Unordered(copies, step) => self.unordered::<T>(copies, &step).await,
            Step::Elsewhere(place, step) => {
                let scope = Self {
                    polls_for_a_wake: 1,
                    ..self.shared()
                };
                let work = scope.step::<T>(*step);
                self.send(Destination::Place(place), work).await
            }
        }
    }

    async fn send(&self, destination: Destination, work: BoxFuture<'static, Events>) -> Events {
        self.count_wake();
        self.world.send(destination, self.counted(work)).await
    }

    /// Makes the timer now. The future that is returned needs no runtime to be current.
    fn make<T: Timers>(&self, wait: Wait) -> BoxFuture<'static, Events> {
        match wait {
            Wait::Timeout(limit) => self.timeout::<T>(limit, Box::pin(pending())),
            Wait::Sleep(limit) => {
                let (mut sleep, deadline) = self.sleep::<T>(limit);
                Box::pin(async move { vec![finish_sleep::<T>(sleep.as_mut(), deadline).await] })
            }
            Wait::Reset { from, to } => {
                let (mut sleep, _) = self.sleep::<T>(from);
                self.count_timers(1);
                Box::pin(async move {
                    _ = poll!(sleep.as_mut());
                    let deadline = deadline_of(to);
                    T::reset(sleep.as_mut(), deadline);
                    vec![finish_sleep::<T>(sleep.as_mut(), deadline).await]
                })
            }
            Wait::Reuse(first, second) => {
                let (mut sleep, deadline) = self.sleep::<T>(first);
                self.count_timers(1);
                Box::pin(async move {
                    let first = finish_sleep::<T>(sleep.as_mut(), deadline).await;
                    let deadline = deadline_of(second);
                    T::reset(sleep.as_mut(), deadline);
                    vec![first, finish_sleep::<T>(sleep.as_mut(), deadline).await]
                })
            }
            Wait::Ticks { period, count } => {
                let start = Instant::now();
                let mut interval = T::interval_at(start, period);
                self.count_timers(u64::from(count) + 1);
                Box::pin(async move {
                    let mut events = Vec::new();
                    for _ in 0..count {
                        let due = T::tick(&mut interval).await;
                        assert_not_early(due);
                        let since_start = due - start;
                        events.push(Event::Ticked { since_start });
                    }
                    events
                })
            }
        }
    }

    /// A sleep, and the instant before which it must not complete.
    fn sleep<T: Timers>(&self, limit: Limit) -> (Pin<Box<T::Sleep>>, Instant) {
        self.count_timers(1);
        let deadline = deadline_of(limit);
        let sleep = match limit {
            Limit::After(delay) => T::sleep(delay),
            Limit::At(_) | Limit::Past(_) => T::sleep_until(deadline),
        };
        (Box::pin(sleep), deadline)
    }

    fn timeout<T: Timers>(
        &self,
        limit: Limit,
        work: BoxFuture<'static, Events>,
    ) -> BoxFuture<'static, Events> {
        self.count_timers(1);
        let deadline = deadline_of(limit);
        let timeout = match limit {
            Limit::After(delay) => T::timeout(delay, work).map(Result::ok).boxed(),
            Limit::At(_) | Limit::Past(_) => T::timeout_at(deadline, work).map(Result::ok).boxed(),
        };
        Box::pin(async move {
            let Some(mut events) = timeout.await else {
                assert_not_early(deadline);
                return vec![Event::TimedOut];
            };
            events.push(Event::Finished);
            events
        })
    }

    /// Work that only a timeout, with the `deadline` given, or a `select!` can end.
    fn endless<T: Timers>(
        &self,
        endless: Endless,
        deadline: Option<Instant>,
    ) -> BoxFuture<'static, Events> {
        let scope = self.clone();
        Box::pin(async move {
            let mut late_slices = 0;
            loop {
                match endless {
                    Endless::Pending => pending().await,
                    Endless::LongSleep => _ = scope.make::<T>(nap(HOUR)).await,
                    Endless::Sleeps(pause) => _ = scope.make::<T>(nap(pause)).await,
                    Endless::Calls(pause) => {
                        let call = scope.make::<T>(nap(pause));
                        scope.timeout::<T>(Limit::After(HOUR), call).await;
                    }
                    Endless::Spendthrift => coop::consume_budget().await,
                    Endless::Slices => {
                        if scope.is_alone && deadline.is_some_and(|at| at < Instant::now()) {
                            late_slices += 1;
                            scope.tally.update(|counts| {
                                counts.late_slices = counts.late_slices.max(late_slices);
                            });
                        }
                        thread::sleep(SLICE);
                        scope.count_wake();
                        yield_now().await;
                    }
                }
            }
        })
    }

    async fn shared_deadline<T: Timers>(&self, delay: Duration, calls: usize) -> Events {
        self.count_timers(calls as u64 + 1);
        self.count_wake();
        // This renews the budget.
        yield_now().await;
        let deadline = Instant::now() + delay;
        let handler = async {
            for _ in 0..calls {
                assert!(T::timeout_at(deadline, pending::<()>()).await.is_err());
                assert_not_early(deadline);
            }
        };
        let event = event_of(&T::timeout_at(deadline, handler).await);
        if self.is_alone {
            vec![event]
        } else {
            Vec::new()
        }
    }

    /// It ends only if a timeout that is made after its deadline gives up before the next message.
    async fn batch<T: Timers>(&self, delay: Duration, work: Duration) -> Events {
        let deadline = Instant::now() + delay;
        thread::sleep(work);
        loop {
            self.count_timers(1);
            let message = self.make::<T>(nap(ms(2)));
            if T::timeout_at(deadline, message).await.is_err() {
                assert_not_early(deadline);
                return vec![Event::TimedOut];
            }
        }
    }

    async fn unordered<T: Timers>(&self, copies: usize, step: &Step) -> Events {
        // A wake polls the copy and the set. A set that has polled all of its futures then yields.
        let scope = Self {
            polls_for_a_wake: 1 + 2 * self.polls_for_a_wake,
            ..self.shared()
        };
        let copy = |_| scope.counted(scope.step::<T>(step.clone()));
        let mut running = FuturesUnordered::from_iter((0..copies).map(copy));
        let first = running.next().await.unwrap();
        while let Some(events) = running.next().await {
            assert_eq!(events, first, "copies of one step differ");
        }
        first
    }
}

fn nap(delay: Duration) -> Wait {
    Wait::Sleep(Limit::After(delay))
}
