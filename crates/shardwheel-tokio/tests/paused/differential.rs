//! Random programs give the same outcomes at the same instants on tokio's timers and on ours.
//!
//! Neither promises the order in which tasks wake on one tick, so no outcome may depend on it. Tasks
//! share nothing but the clock, and the main task acts only while all the others wait.
//!
//! Set `SEEDS` to run more programs than the default.

use std::future::{pending, poll_fn};
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{BoxFuture, Either, select, try_join_all};
use tokio::runtime::Builder;
use tokio::task::yield_now;
use tokio::time::{Instant, MissedTickBehavior, advance};

/// Whether `advance` may leave the clock between two of tokio's milliseconds. There, ours may
/// fire a due timer at once, where tokio waits for the next millisecond.
const ADVANCES_BY_FRACTIONS: bool = false;

/// Sleeps that each task keeps from step to step.
const SLEEPS: usize = 2;

/// Longer than any program takes, unless a task misses its wake.
const HUNG_AFTER: Duration = Duration::from_secs(365 * 86_400);

/// A deadline, relative to the start of its step.
#[derive(Clone, Copy, Debug)]
enum When {
    In(Duration),
    Ago(Duration),
}

impl When {
    fn instant(self) -> Instant {
        match self {
            Self::In(delay) => Instant::now() + delay,
            Self::Ago(age) => Instant::now() - age,
        }
    }
}

/// What a task does next. A `usize` names one of its sleeps.
#[derive(Clone, Debug)]
enum Step {
    Yield,
    Sleep(Duration),
    SleepUntil(When),
    Timeout(Duration, Box<Step>),
    TimeoutAt(When, Box<Step>),
    TimeoutOfPending(Duration),
    /// Runs both until one ends, and drops the other.
    Race(Box<Step>, Duration),
    /// Drops a sleep for a new one.
    Replace(usize, When),
    Reset(usize, When),
    PollOnce(usize),
    IsElapsed(usize),
    Await(usize),
    AwaitInAnotherTask(usize),
    NewInterval(When, Duration, MissedTickBehavior),
    Tick,
    ResetInterval,
    ResetIntervalAt(When),
}

/// What the main task does next.
#[derive(Clone, Debug)]
enum MainStep {
    /// Lets the clock auto-advance.
    Wait(Duration),
    Advance(Duration),
    /// Resets a task's sleep, which the task may be waiting for.
    Reset(usize, usize, When),
}

#[derive(Clone, Debug)]
struct Program {
    main: Vec<MainStep>,
    tasks: Vec<Vec<Step>>,
}

fn delay(rng: &mut Rng) -> Duration {
    match rng.u8(..16) {
        0..2 => Duration::ZERO,
        2..4 => Duration::from_nanos(rng.u64(..1_000_000)),
        4..9 => Duration::from_millis(rng.u64(..8)),
        9..12 => Duration::from_nanos(rng.u64(..20_000_000)),
        12..14 => Duration::from_millis(rng.u64(..5_000)),
        // Up to three days, in every order of magnitude.
        _ => Duration::from_nanos(rng.u64(..1 << 48) >> rng.u8(..24)),
    }
}

fn when(rng: &mut Rng) -> When {
    match rng.u8(..5) {
        0 => When::Ago(delay(rng).min(Duration::from_secs(1))),
        _ => When::In(delay(rng)),
    }
}

fn step(rng: &mut Rng) -> Step {
    use MissedTickBehavior::{Burst, Delay, Skip};
    let sleep = rng.usize(..SLEEPS);
    match rng.u8(..25) {
        0 => Step::Yield,
        1 => Step::Sleep(delay(rng)),
        2 => Step::SleepUntil(when(rng)),
        3..5 => Step::Timeout(delay(rng), inner_step(rng)),
        5 => Step::TimeoutAt(when(rng), inner_step(rng)),
        6 => Step::Timeout(Duration::MAX, inner_step(rng)),
        7 => Step::TimeoutOfPending(delay(rng)),
        8 => Step::Race(inner_step(rng), delay(rng)),
        9 => Step::Replace(sleep, when(rng)),
        10..13 => Step::Reset(sleep, when(rng)),
        13..15 => Step::PollOnce(sleep),
        15 => Step::IsElapsed(sleep),
        16..18 => Step::Await(sleep),
        18 => Step::AwaitInAnotherTask(sleep),
        19 => {
            let period = delay(rng).max(Duration::from_nanos(1));
            Step::NewInterval(when(rng), period, [Burst, Delay, Skip][rng.usize(..3)])
        }
        20..23 => Step::Tick,
        23 => Step::ResetInterval,
        _ => Step::ResetIntervalAt(when(rng)),
    }
}

/// A step to race with a deadline. Another task's end would race with it in no promised order.
fn inner_step(rng: &mut Rng) -> Box<Step> {
    match step(rng) {
        Step::AwaitInAnotherTask(sleep) => Step::Await(sleep).into(),
        step => step.into(),
    }
}

fn main_step(rng: &mut Rng, tasks: usize) -> MainStep {
    match rng.u8(..4) {
        0 => MainStep::Wait(delay(rng)),
        1 => MainStep::Reset(rng.usize(..tasks), rng.usize(..SLEEPS), when(rng)),
        2 if ADVANCES_BY_FRACTIONS => MainStep::Advance(delay(rng)),
        _ => MainStep::Advance(Duration::from_millis(delay(rng).as_millis() as u64)),
    }
}

impl Program {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let tasks = rng.usize(1..=4);
        let main = Vec::from_iter((0..rng.u8(..8)).map(|_| main_step(rng, tasks)));
        let task = |_| Vec::from_iter((0..rng.u8(1..24)).map(|_| step(rng)));
        let tasks = Vec::from_iter((0..tasks).map(task));
        Self { main, tasks }
    }

    /// Every program that is this one less a step.
    fn shorter(&self) -> Vec<Self> {
        let mut programs = Vec::new();
        for index in 0..self.main.len() {
            programs.push(self.clone());
            programs.last_mut().unwrap().main.remove(index);
        }
        for (task, steps) in self.tasks.iter().enumerate() {
            for index in 0..steps.len() {
                programs.push(self.clone());
                programs.last_mut().unwrap().tasks[task].remove(index);
            }
        }
        programs
    }
}

/// For each task, the time at which each step ended, and its outcome.
type Trace = Vec<Vec<(Duration, String)>>;

/// Yields until no task has ended a step for several turns. The clock stands still meanwhile.
async fn settle(trace: &Mutex<Trace>) {
    let ended = || trace.lock().unwrap().iter().map(Vec::len).sum::<usize>();
    let mut before = None;
    while before.replace(ended()) != Some(ended()) {
        for _ in 0..8 {
            yield_now().await;
        }
    }
}

/// A module whose `run` runs a program on the timers of `$time`.
macro_rules! interpreter {
    ($name:ident, $time:path) => {
        mod $name {
            use std::pin::{Pin, pin};

            use $time as time;

            use super::*;

            struct Task {
                start: Instant,
                sleeps: [Mutex<Pin<Box<time::Sleep>>>; SLEEPS],
                interval: Mutex<time::Interval>,
            }

            impl Task {
                fn new(start: Instant) -> Arc<Self> {
                    let delay = Duration::from_millis(3);
                    Arc::new(Self {
                        start,
                        sleeps: [(); SLEEPS].map(|()| Box::pin(time::sleep(delay)).into()),
                        interval: time::interval(delay).into(),
                    })
                }

                fn reset(&self, sleep: usize, when: When) {
                    let mut sleep = self.sleeps[sleep].lock().unwrap();
                    sleep.as_mut().reset(when.instant());
                }

                async fn wait(self: Arc<Self>, sleep: usize) {
                    poll_fn(|cx| self.sleeps[sleep].lock().unwrap().as_mut().poll(cx)).await;
                }

                fn boxed<'a>(self: &'a Arc<Self>, step: &'a Step) -> BoxFuture<'a, String> {
                    Box::pin(self.take(step))
                }

                /// Takes a step, and describes its outcome.
                async fn take(self: &Arc<Self>, step: &Step) -> String {
                    let sleep = |index: usize| self.sleeps[index].lock().unwrap();
                    let interval = || self.interval.lock().unwrap();
                    match *step {
                        Step::Yield => yield_now().await,
                        Step::Sleep(delay) => time::sleep(delay).await,
                        Step::SleepUntil(when) => time::sleep_until(when.instant()).await,
                        Step::Timeout(limit, ref inner) => {
                            let outcome = time::timeout(limit, self.boxed(inner)).await;
                            return format!("{:?}", outcome.ok());
                        }
                        Step::TimeoutAt(when, ref inner) => {
                            let outcome = time::timeout_at(when.instant(), self.boxed(inner)).await;
                            return format!("{:?}", outcome.ok());
                        }
                        Step::TimeoutOfPending(limit) => {
                            _ = time::timeout(limit, pending::<()>()).await
                        }
                        Step::Race(ref inner, delay) => {
                            return match select(self.boxed(inner), pin!(time::sleep(delay))).await {
                                Either::Left((outcome, _)) => format!("won {outcome}"),
                                Either::Right(_) => "lost".into(),
                            };
                        }
                        Step::Replace(index, when) => {
                            *sleep(index) = Box::pin(time::sleep_until(when.instant()));
                        }
                        Step::Reset(index, when) => self.reset(index, when),
                        Step::PollOnce(index) => {
                            let poll = poll_fn(|cx| Poll::Ready(sleep(index).as_mut().poll(cx)));
                            return format!("{:?}", poll.await);
                        }
                        Step::IsElapsed(index) => return sleep(index).is_elapsed().to_string(),
                        Step::Await(index) => {
                            Arc::clone(self).wait(index).await;
                            return format!("{:?}", self.offset(sleep(index).deadline()));
                        }
                        Step::AwaitInAnotherTask(index) => {
                            tokio::spawn(Arc::clone(self).wait(index)).await.unwrap();
                        }
                        Step::NewInterval(first, period, missed) => {
                            *interval() = time::interval_at(first.instant(), period);
                            interval().set_missed_tick_behavior(missed);
                        }
                        Step::Tick => {
                            let tick = poll_fn(|cx| interval().poll_tick(cx)).await;
                            return format!("{:?}", self.offset(tick));
                        }
                        Step::ResetInterval => interval().reset(),
                        Step::ResetIntervalAt(when) => interval().reset_at(when.instant()),
                    }
                    String::new()
                }

                fn offset(&self, instant: Instant) -> When {
                    let after = instant.checked_duration_since(self.start);
                    after.map_or(When::Ago(self.start - instant), When::In)
                }
            }

            pub(super) async fn run(program: &Program) -> Trace {
                let start = Instant::now();
                let trace = Arc::new(Mutex::new(vec![Vec::new(); program.tasks.len()]));
                let tasks = Vec::from_iter(program.tasks.iter().map(|_| Task::new(start)));
                let spawn = |(index, steps): (usize, Vec<Step>)| {
                    let (task, trace) = (Arc::clone(&tasks[index]), Arc::clone(&trace));
                    tokio::spawn(async move {
                        for step in &steps {
                            let outcome = task.take(step).await;
                            trace.lock().unwrap()[index].push((start.elapsed(), outcome));
                        }
                    })
                };
                let spawned = try_join_all(program.tasks.iter().cloned().enumerate().map(spawn));
                for step in &program.main {
                    settle(&trace).await;
                    match *step {
                        MainStep::Wait(delay) => tokio::time::sleep(delay).await,
                        MainStep::Advance(by) => advance(by).await,
                        MainStep::Reset(task, sleep, when) => tasks[task].reset(sleep, when),
                    }
                }
                let ended = tokio::time::timeout(HUNG_AFTER, spawned).await;
                ended.expect("a task hangs").expect("a task panics");
                trace.lock().unwrap().clone()
            }
        }
    };
}

interpreter!(on_tokio, tokio::time);
interpreter!(on_ours, shardwheel_tokio::time);

fn paused<T>(future: impl Future<Output = T>) -> T {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(future)
}

/// How a program's run on our timers differs from its run on tokio's, if it does.
fn difference(program: &Program) -> Option<String> {
    let tokios = paused(on_tokio::run(program));
    match catch_unwind(|| paused(on_ours::run(program))) {
        Ok(ours) => (ours != tokios).then(|| format!("tokio: {tokios:?}\nours:  {ours:?}")),
        Err(_) => Some("ours panics or hangs".into()),
    }
}

#[test]
fn random_programs_run_as_they_do_on_tokio() {
    let seeds = std::env::var("SEEDS").map_or(1000, |it| it.parse().expect("SEEDS is a number"));
    for seed in 0..seeds {
        let mut program = Program::new(seed);
        let Some(mut report) = difference(&program) else {
            continue;
        };
        let failing = |program| difference(&program).map(|report| (program, report));
        while let Some(shorter) = program.shorter().into_iter().find_map(failing) {
            (program, report) = shorter;
        }
        panic!("seed {seed}, cut down to the steps that matter:\n{program:?}\n{report}");
    }
}
