//! A manual engine that notes when its tasks run.

use std::time::{Duration, Instant};

use shardwheel::{Builder, Engine, ManualEngine, Repeat, Timer, TimerHandle};

use super::{Log, forever};

pub struct Sim {
    pub engine: ManualEngine,
    pub timer: Timer,
    pub start: Instant,
    marks: Log<Duration>,
}

impl Sim {
    /// With the default tick, of 1 ms.
    pub fn new() -> Self {
        Self::with(Engine::builder())
    }

    pub fn with_tick(tick: Duration) -> Self {
        Self::with(Engine::builder().tick(tick))
    }

    pub fn with(builder: Builder) -> Self {
        let engine = builder.build_manual().unwrap();
        let timer = engine.timer();
        Self {
            start: timer.now(),
            marks: Log::new(),
            engine,
            timer,
        }
    }

    pub fn advance(&mut self, by: Duration) {
        self.engine.advance(by);
    }

    pub fn elapsed(&self) -> Duration {
        self.timer.now() - self.start
    }

    /// A task that notes the time since the start.
    pub fn mark(&self) -> impl Fn() + Send + Sync + use<> {
        let (timer, start) = (self.timer.clone(), self.start);
        self.marks.record(move || timer.now() - start)
    }

    pub fn mark_after(&self, delay: Duration) -> TimerHandle {
        self.timer.schedule(delay, self.mark()).unwrap()
    }

    pub fn mark_every(&self, plan: Repeat) -> TimerHandle {
        self.timer.repeat(plan, forever(self.mark())).unwrap()
    }

    /// The times noted since the last call.
    pub fn marks(&self) -> Vec<Duration> {
        self.marks.take()
    }

    /// Advances, and returns the times noted.
    pub fn run(&mut self, by: Duration) -> Vec<Duration> {
        self.advance(by);
        self.marks()
    }
}
