//! What a program is, and how one is drawn from a seed.

use std::time::Duration;

use fastrand::Rng;

#[derive(Debug)]
pub struct Program {
    pub seed: u64,
    pub flavor: Flavor,
    pub start: Start,
    /// Whether the thread has just used another runtime, which is now idle and so a wrong guess.
    pub follows_idle_runtime: bool,
    pub body: Step,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    CurrentThread,
    MultiThread { workers: usize },
}

#[derive(Clone, Copy, Debug)]
pub enum Start {
    BlockOn,
    Spawn,
    LocalSet,
}

/// Something that always ends.
#[derive(Clone, Debug)]
pub enum Step {
    /// Waits for a timer on the spot.
    Wait(Wait),
    /// Makes a timer here, and waits for it somewhere else.
    Carry {
        wait: Wait,
        is_polled_first: bool,
        to: Destination,
    },
    /// Makes a timer on a background runtime, and blocks this thread on it.
    Facade(Wait),
    /// Makes a timer on a runtime that is then dropped, and waits for it here.
    Outlive(Wait),
    /// Blocks the thread.
    Stall(Duration),
    /// Leaves a task that sleeps in a loop until its runtime shuts down.
    Abandon(Duration),
    /// Puts a limit round something that is ready at once, and so must win.
    Ready(Limit),
    /// Puts a limit round something that never ends.
    GiveUp(Limit, Endless),
    /// Calls that get no reply, and then a fallback, all under the deadline that the calls have.
    SharedDeadline {
        delay: Duration,
        calls: usize,
    },
    /// Takes messages that keep coming, each under the same deadline, until one times out.
    Batch {
        delay: Duration,
        work: Duration,
    },
    /// A step under a timeout of an hour.
    InTime(Box<Step>),
    /// A step in a `select!` with something that never ends.
    Select(Box<Step>, Endless),
    InTurn(Vec<Step>),
    Join(Box<Step>, Box<Step>),
    /// Copies of a step in one `FuturesUnordered`.
    Unordered(usize, Box<Step>),
    Elsewhere(Place, Box<Step>),
}

/// A timer that is made at one moment, and can be awaited later.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Sleep(Limit),
    /// A timeout round a future that is never ready.
    Timeout(Limit),
    /// A sleep that is polled, and then reset.
    Reset {
        from: Limit,
        to: Limit,
    },
    /// A sleep that completes, and is then reset and awaited again.
    Reuse(Limit, Limit),
    Ticks {
        period: Duration,
        count: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    After(Duration),
    /// A deadline this far ahead.
    At(Duration),
    /// A deadline this long ago.
    Past(Duration),
}

#[derive(Clone, Copy, Debug)]
pub enum Endless {
    Pending,
    LongSleep,
    /// A loop of sleeps.
    Sleeps(Duration),
    /// A loop of timeouts of an hour, each round a short sleep, as a client's calls are.
    Calls(Duration),
    /// Work that blocks the thread for a slice at a time, and yields in between.
    Slices,
    /// Work that spends all of tokio's budget at each poll.
    Spendthrift,
}

/// Where a whole step can run.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Task,
    CurrentThreadRuntime,
    MultiThreadRuntime,
    BlockingPool,
    /// On a new thread and runtime, which end with the step.
    LocalSet,
}

/// Where a timer that has been made can be awaited.
#[derive(Clone, Copy, Debug)]
pub enum Destination {
    Place(Place),
    PlainThread,
    RuntimeWithoutTimers,
}

pub const SLICE: Duration = Duration::from_millis(3);
const DEPTH: u32 = 4;

impl Program {
    pub fn new(seed: u64) -> Self {
        let mut draw = Draw(Rng::with_seed(seed));
        let workers = draw.0.usize(1..=3);
        Self {
            seed,
            flavor: draw.one_of([Flavor::CurrentThread, Flavor::MultiThread { workers }]),
            start: draw.one_of([Start::BlockOn, Start::Spawn, Start::Spawn, Start::LocalSet]),
            follows_idle_runtime: draw.0.bool(),
            body: Step::InTurn(Vec::from_iter((0..3).map(|_| draw.step(DEPTH)))),
        }
    }
}

struct Draw(Rng);

impl Draw {
    fn one_of<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.0.choice(choices).unwrap()
    }

    fn delay(&mut self) -> Duration {
        match self.0.u8(0..8) {
            0 => Duration::ZERO,
            1 => Duration::from_nanos(self.0.u64(1..1_000_000)),
            2 | 3 => Duration::from_millis(self.0.u64(1..=5)),
            _ => Duration::from_micros(self.0.u64(1..8_000)),
        }
    }

    /// A delay for each round of a loop, long enough that the loop does not spin.
    fn pause(&mut self) -> Duration {
        Duration::from_micros(self.0.u64(200..3_000))
    }

    fn limit(&mut self) -> Limit {
        let delay = self.delay();
        match self.0.u8(0..5) {
            0 => Limit::Past(delay),
            1 | 2 => Limit::At(delay),
            _ => Limit::After(delay),
        }
    }

    fn wait(&mut self) -> Wait {
        match self.0.u8(0..9) {
            0 | 1 => Wait::Sleep(self.limit()),
            2 | 3 => Wait::Timeout(self.limit()),
            4 => Wait::Reset {
                from: self.limit(),
                to: self.limit(),
            },
            5 => Wait::Reset {
                from: Limit::After(crate::support::HOUR),
                to: self.limit(),
            },
            // A move to only a little later is a postponement, which leaves the entry alone.
            6 => Wait::Reset {
                from: Limit::After(Duration::from_millis(16)),
                to: Limit::At(Duration::from_millis(16) + self.pause()),
            },
            7 => Wait::Reuse(self.limit(), self.limit()),
            _ => Wait::Ticks {
                period: self.pause(),
                count: self.0.u32(1..=4),
            },
        }
    }

    fn endless(&mut self) -> Endless {
        let pause = self.pause();
        self.one_of([
            Endless::Pending,
            Endless::LongSleep,
            Endless::Sleeps(pause),
            Endless::Calls(pause),
            Endless::Slices,
            Endless::Spendthrift,
        ])
    }

    /// Something endless that does not keep its task from the other branch of a `select!`.
    fn fair_endless(&mut self) -> Endless {
        match self.endless() {
            Endless::Spendthrift => Endless::LongSleep,
            endless => endless,
        }
    }

    fn place(&mut self) -> Place {
        self.one_of([
            Place::Task,
            Place::CurrentThreadRuntime,
            Place::MultiThreadRuntime,
            Place::BlockingPool,
            Place::LocalSet,
        ])
    }

    fn destination(&mut self) -> Destination {
        match self.0.u8(0..4) {
            0 => Destination::PlainThread,
            1 => Destination::RuntimeWithoutTimers,
            _ => Destination::Place(self.place()),
        }
    }

    /// A step that is cheap enough to run a thousand times at once.
    fn light_step(&mut self) -> Step {
        match self.0.u8(0..5) {
            0 => Step::Ready(self.limit()),
            1 => Step::GiveUp(self.limit(), Endless::LongSleep),
            2 => Step::InTime(Box::new(Step::Wait(self.wait()))),
            _ => Step::Wait(self.wait()),
        }
    }

    fn leaf(&mut self) -> Step {
        match self.0.u8(0..16) {
            0..=2 => self.light_step(),
            3..=5 => Step::GiveUp(self.limit(), self.endless()),
            6..=8 => Step::Carry {
                wait: self.wait(),
                is_polled_first: self.0.bool(),
                to: self.destination(),
            },
            9 => Step::Facade(self.wait()),
            10 => Step::Outlive(self.wait()),
            11 => Step::Stall(self.delay() + SLICE),
            12 => Step::Abandon(self.pause()),
            13 => Step::SharedDeadline {
                delay: self.delay(),
                calls: self.0.usize(1..=4),
            },
            14 => Step::Batch {
                delay: self.delay(),
                work: self.delay(),
            },
            _ => Step::Unordered(self.one_of([2, 10, 200, 1000]), Box::new(self.light_step())),
        }
    }

    fn step(&mut self, depth: u32) -> Step {
        if depth == 0 {
            return self.leaf();
        }
        let kind = self.0.u8(0..10);
        let mut inner = || Box::new(self.step(depth - 1));
        match kind {
            0 => Step::InTime(inner()),
            1 => Step::Select(inner(), self.fair_endless()),
            2 => Step::InTurn(vec![*inner(), *inner(), *inner()]),
            3 => Step::Join(inner(), inner()),
            4 => Step::Unordered(2, inner()),
            5 | 6 => {
                let inner = inner();
                Step::Elsewhere(self.place(), inner)
            }
            _ => self.leaf(),
        }
    }
}
