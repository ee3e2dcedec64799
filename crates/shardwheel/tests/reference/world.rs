//! Playing a script: moving the clock, and checking everything after every step.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use shardwheel::{Engine, ManualEngine, Timer};

use crate::clock::{Clock, Deadline, HORIZON, Time, nanos};
use crate::idle::Idles;
use crate::queue::Queue;
use crate::script::{Body, Op, Script, Span, Step};
use crate::sleeps::Sleeps;
use crate::tasks::{Tasks, first_delay};

/// The payload of a panic that the script asked for.
struct Scripted;

struct World {
    /// For tasks, which take the lock while the engine advances.
    this: Weak<Mutex<World>>,
    timer: Timer,
    clock: Clock,
    tasks: Tasks,
    sleeps: Sleeps,
    idles: Idles,
    queue: Queue,
    panics: u64,
}

fn lock(world: &Mutex<World>) -> MutexGuard<'_, World> {
    world.lock().unwrap()
}

pub fn play(script: &Script) {
    let mut builder = Engine::builder()
        .tick(script.tick)
        .wheel_size(script.wheel_size);
    if let Some(max) = script.max_pending {
        builder = builder.max_pending(max);
    }
    let mut engine = builder.build_manual().unwrap();
    let timer = engine.timer();
    let world = Arc::new_cyclic(|this| {
        Mutex::new(World {
            this: Weak::clone(this),
            clock: Clock {
                origin: timer.now(),
                tick: nanos(script.tick),
                now: 0,
                in_task: false,
                stopped: false,
            },
            tasks: Tasks::new(script.max_pending),
            sleeps: Sleeps::default(),
            idles: Idles::default(),
            queue: Queue::new(&timer),
            panics: 0,
            timer,
        })
    });

    for step in &script.steps {
        match step {
            Step::Do(op) => lock(&world).apply(op),
            Step::Advance(span) => advance(&mut engine, &world, *span),
            Step::AdvanceToNext => advance_to_next(&mut engine, &world),
            Step::Crowd => lock(&world).crowd(),
        }
    }

    let report = engine.shutdown();
    let world = &mut *lock(&world);
    world.clock.stopped = true;
    world.tasks.returned(report.unfired, &world.clock);
    world.check();
    assert_eq!(world.next(), None, "shutdown left a sleep unwoken");
    world.check_woken();
    script.after_shutdown.iter().for_each(|op| world.apply(op));
}

fn advance(engine: &mut ManualEngine, world: &Mutex<World>, span: Span) {
    let (by, start) = {
        let clock = &lock(world).clock;
        (clock.duration(span), clock.now)
    };
    if drive(world, || engine.advance(by)).is_some() {
        assert_eq!(lock(world).clock.now, HORIZON.min(start + nanos(by)));
    }
}

fn advance_to_next(engine: &mut ManualEngine, world: &Mutex<World>) {
    let (next, start) = {
        let world = lock(world);
        (world.next().filter(|&at| at <= HORIZON), world.clock.now)
    };
    let Some(found) = drive(world, || engine.advance_to_next()) else {
        return;
    };
    let world = lock(world);
    let reached = found.then_some(world.clock.now);
    if found && (world.queue.may_be_armed || world.idles.may_be_armed) {
        assert!(next.is_none() || reached <= next);
    } else {
        assert_eq!(reached, next);
    }
    assert!(found || world.clock.now == start);
}

/// Lets the engine run. `None` if a scripted panic stopped it.
fn drive<R>(world: &Mutex<World>, advance: impl FnOnce() -> R) -> Option<R> {
    let panics_before = lock(world).panics;
    let outcome = match catch_unwind(AssertUnwindSafe(advance)) {
        Err(failure) if !failure.is::<Scripted>() => resume_unwind(failure),
        outcome => outcome.ok(),
    };
    let world = &mut *lock(world);
    let last_run = world.clock.now;
    world.follow_clock();
    world.check();
    assert_eq!(world.panics - panics_before, u64::from(outcome.is_none()));
    assert_eq!(world.panics, world.timer.stats().panicked);
    if outcome.is_some() {
        let is_later = |at| at > world.clock.now;
        assert!(world.next().is_none_or(is_later), "a due timer was left");
        world.check_woken();
    } else {
        assert_eq!(world.clock.now, last_run, "the clock stops at a panic");
    }
    outcome
}

fn run(world: &Mutex<World>, index: usize, body: &Body) -> ControlFlow<()> {
    let mut guard = lock(world);
    let world = &mut *guard;
    world.follow_clock();
    world.tasks.start(index, &world.clock);
    world.clock.in_task = true;
    world.check();
    body.ops.iter().for_each(|op| world.apply(op));
    if let Some(control) = body.to_itself {
        world
            .tasks
            .control(index, control, &world.timer, &world.clock);
        world.check();
    }
    world.clock.in_task = false;
    // A repeat that always panicked could never break.
    let panics = body.panics && world.tasks.earlier_runs(index) < 2;
    let flow = world.tasks.finish(panics, &world.clock);
    world.panics += u64::from(panics);
    drop(guard);
    if panics {
        resume_unwind(Box::new(Scripted));
    }
    flow
}

impl World {
    fn next(&self) -> Option<Time> {
        self.tasks
            .next()
            .into_iter()
            .chain(self.sleeps.next())
            .min()
    }

    /// Takes the engine's word for the time, provided that it has passed no timer by.
    fn follow_clock(&mut self) {
        let now = self.clock.time(self.timer.now());
        assert!(now >= self.clock.now, "the clock went backwards");
        self.tasks.learn_jitter(&self.clock);
        self.clock.now = now;
        self.sleeps.check(&self.clock);
        assert!(self.next().is_none_or(|at| at >= now), "a timer was missed");
    }

    fn check(&mut self) {
        self.tasks.check(&self.timer, &self.clock);
        self.sleeps.check(&self.clock);
    }

    fn check_woken(&mut self) {
        self.idles.check_woken(&self.clock);
        self.queue.check_woken(&self.clock);
    }

    fn crowd(&self) {
        let mut sleeps = Vec::from_iter((0..600).map(|_| self.timer.sleep(Duration::MAX)));
        let mut cx = Context::from_waker(Waker::noop());
        assert!(
            sleeps
                .iter_mut()
                .all(|it| it.poll_elapsed(&mut cx).is_pending())
        );
        self.tasks.check_stale_ids(&self.timer);
    }

    fn apply(&mut self, op: &Op) {
        let (timer, clock) = (&self.timer, &self.clock);
        let (this, index) = (Weak::clone(&self.this), self.tasks.len());
        let task = |body: Body| move || run(&this.upgrade().unwrap(), index, &body);
        match op.clone() {
            Op::Schedule(when, body) => {
                let deadline = clock.deadline(when);
                self.tasks.add((timer, clock), deadline, None, task(body));
            }
            Op::Repeat(plan, body) => {
                let first = Deadline::After(first_delay(plan, clock));
                self.tasks
                    .add((timer, clock), first, Some(plan), task(body));
            }
            Op::Control(pick, control) => {
                if let Some(index) = pick.among(index) {
                    self.tasks.control(index, control, timer, clock);
                }
            }
            Op::Sleep(op) => self.sleeps.apply(op, timer, clock),
            Op::Idle(op) => self.idles.apply(op, timer, clock),
            Op::Queue(op) => self.queue.apply(op, timer, clock),
        }
        self.tasks.learn_jitter(&self.clock);
        self.check();
    }
}
