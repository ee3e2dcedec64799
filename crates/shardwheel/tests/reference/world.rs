//! Playing a script: moving the clock, and checking everything after every step.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use shardwheel::{Engine, ManualEngine, Timer};

use crate::clock::{Clock, Deadline, HORIZON, Source, Time, nanos};
use crate::idle::Idles;
use crate::port::{Delivery, Owner};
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
    /// Where new tasks and sleeps are made: `timer`, or that of a port, which may have been dropped.
    chosen: Timer,
    owner: Owner,
    has_used_port: bool,
    /// The port may have been handed a timer. If that was then put off, the engine learns of the new
    /// deadline only when the owner next runs.
    port_may_hold: bool,
    /// Tasks started so far.
    runs: u64,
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
                in_run_due: false,
                chosen: Source::Engine,
                stopped: false,
            },
            tasks: Tasks::new(script.max_pending),
            sleeps: Sleeps::default(),
            idles: Idles::default(),
            queue: Queue::new(&timer),
            panics: 0,
            chosen: timer.clone(),
            owner: Owner::new(&timer),
            has_used_port: false,
            port_may_hold: false,
            runs: 0,
            timer,
        })
    });

    for step in &script.steps {
        match step {
            Step::Do(op) => lock(&world).apply(op),
            Step::Advance(span) => advance(&mut engine, &world, *span),
            Step::AdvanceToNext => advance_to_next(&mut engine, &world),
            Step::Crowd => lock(&world).crowd(),
            Step::UsePort(uses_port) => lock(&world).choose_timer(*uses_port),
            Step::NextDue => lock(&world).next_due(),
            Step::RunDue(most) => run_due(&world, *most),
            Step::ReplacePort => lock(&world).replace_port(),
        }
    }

    let report = engine.shutdown();
    let world = &mut *lock(&world);
    world.clock.stopped = true;
    world.tasks.returned(report.unfired, &world.clock);
    world.owner.take_port().run_due(usize::MAX);
    world.check();
    assert_eq!(world.sleeps.armed(), 0, "shutdown left a sleep unwoken");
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
        let world = &mut *lock(world);
        let now = world.clock.now;
        let on_port = world
            .on_port()
            .map(|it| it.0)
            .filter(|&tick| tick > now)
            .min();
        let known = on_port.filter(|_| !world.port_may_hold);
        let next = world.next().into_iter().chain(known).min();
        (next.filter(|&at| at <= HORIZON), now)
    };
    let Some(found) = drive(world, || engine.advance_to_next()) else {
        return;
    };
    let world = lock(world);
    let reached = found.then_some(world.clock.now);
    if found && (world.has_hidden_sleeps() || world.has_used_port) {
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
    let before = Clock { ..world.clock };
    let last_run = before.now;
    world.follow_clock();
    world.check();
    assert_eq!(world.panics - panics_before, u64::from(outcome.is_none()));
    assert_eq!(world.panics, world.timer.stats().panicked);
    if outcome.is_some() {
        let is_later = |at| at > world.clock.now;
        assert!(world.next().is_none_or(is_later), "a due timer was left");
        world.check_woken();
        let is_heard = |it: &Delivery| matches!(it, Delivery::Certain | Delivery::Overdue);
        let unheard = world.on_port().filter(|it| !is_heard(it.1));
        unheard.for_each(|it| *it.1 = Delivery::heard(it.0, &before));
        world.check_owner();
    } else {
        assert_eq!(world.clock.now, last_run, "the clock stops at a panic");
    }
    outcome
}

fn run_due(world: &Mutex<World>, most: usize) {
    let fired = |world: &World| world.runs + world.sleeps.fired;
    let (mut port, before) = {
        let world = &mut *lock(world);
        world.clock.in_run_due = true;
        (world.owner.take_port(), fired(world))
    };
    let count = port.run_due(most);
    let world = &mut *lock(world);
    world.owner.real = Some(port);
    world.follow_clock();
    world.check();
    world.clock.in_run_due = false;
    assert_eq!(
        count as u64,
        fired(world) - before,
        "the count of `run_due`"
    );
    assert_eq!(world.panics, world.timer.stats().panicked);
    let is_left = world
        .first_certain()
        .is_some_and(|it| it <= world.clock.now);
    assert!(
        count == most || (count < most && !is_left),
        "a due timer was left"
    );
    world.port_may_hold &= count != 0 || most == 0;
    let clock = Clock { ..world.clock };
    world
        .on_port()
        .for_each(|it| *it.1 = it.1.after_run_due(it.0, &clock));
}

fn run(world: &Mutex<World>, index: usize, body: &Body) -> ControlFlow<()> {
    let mut guard = lock(world);
    let world = &mut *guard;
    world.follow_clock();
    if let Some(tick) = world.tasks.start(index, &world.clock) {
        let is_before = |it: (Time, &mut Delivery)| *it.1 == Delivery::Certain && it.0 < tick;
        let is_first = !world.on_port().any(is_before);
        assert!(is_first, "the port left tick order");
    }
    world.runs += 1;
    world.clock.in_task = !world.clock.in_run_due;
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
        let now = self.clock.now;
        let is_due = self.on_port().any(|it| it.0 <= now);
        self.port_may_hold |= is_due;
        self.tasks.check(&self.timer, &self.clock);
        self.sleeps.check(&self.clock);
        if !self.has_hidden_sleeps() {
            let stats = self.timer.stats();
            let expected = self.sleeps.counts();
            assert_eq!((stats.sleeps_pending, stats.sleeps_fired), expected);
        }
    }

    /// Whether the engine may have sleeps that the reference knows nothing of.
    fn has_hidden_sleeps(&self) -> bool {
        self.queue.may_be_armed || self.idles.may_be_armed
    }

    fn on_port(&mut self) -> impl Iterator<Item = (Time, &mut Delivery)> {
        self.tasks.on_port().chain(self.sleeps.on_port())
    }

    /// The first tick on which the port is bound to fire something.
    fn first_certain(&mut self) -> Option<Time> {
        let is_certain = |it: &Delivery| matches!(it, Delivery::Certain | Delivery::Overdue);
        let certain = self.on_port().filter(|it| is_certain(it.1));
        certain.map(|it| it.0).min()
    }

    fn check_owner(&mut self) {
        let first = self.first_certain();
        self.owner.check_awake(first, &self.clock);
    }

    fn choose_timer(&mut self, uses_port: bool) {
        (self.chosen, self.clock.chosen) = match uses_port {
            true => (self.owner.timer(), Source::Port),
            false => (self.timer.clone(), Source::Engine),
        };
        self.has_used_port |= uses_port;
    }

    fn next_due(&mut self) {
        self.owner.sleep(&self.clock);
        self.check();
        self.check_owner();
    }

    fn replace_port(&mut self) {
        drop(self.owner.take_port());
        self.owner = Owner::new(&self.timer);
        if self.clock.chosen == Source::Port {
            self.clock.chosen = Source::DroppedPort;
        }
        self.tasks.port_dropped(&self.clock);
        self.sleeps.port_dropped();
        self.check();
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
        let (timer, clock) = (&self.chosen, &self.clock);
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
            Op::Idle(op) => self.idles.apply(op, &self.timer, clock),
            Op::Queue(op) => self.queue.apply(op, &self.timer, clock),
        }
        self.tasks.learn_jitter(&self.clock);
        self.check();
        if !self.clock.in_task {
            self.check_owner();
        }
    }
}
