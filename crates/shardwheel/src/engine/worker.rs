//! A shard's thread: it drives the wheel by the clock, and sleeps when there is nothing to do.

use crate::executor::Pool;
use crate::raw::{Adopted, Driver, Fired, Panic, Park, Phase, Shared, contain};
use crate::sync::Arc;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    driver: Driver,
    /// Only the first worker has any.
    adopted: Adopted,
    fired: Fired,
    /// Caught here, for the pool to report: even dropping one runs user code.
    panics: Vec<Panic>,
}

impl Worker {
    pub(crate) fn new(shared: &Arc<Shared>, pool: &Arc<Pool>, driver: Driver) -> Self {
        Self {
            shared: Arc::clone(shared),
            pool: Arc::clone(pool),
            driver,
            adopted: Adopted::default(),
            fired: Fired::default(),
            panics: Vec::new(),
        }
    }

    /// Runs the user's start hook.
    pub(crate) fn start(&mut self, hook: &dyn Fn()) {
        contain(&self.shared, &mut |panic| self.panics.push(panic), hook);
    }

    /// Works until shutdown.
    pub(crate) fn run(mut self) {
        loop {
            let more = self.pass();
            if self.shared.has_reached(Phase::Swept) {
                return self.stop();
            }
            if let Some(park) = (!more).then(|| self.plan_park()).flatten() {
                self.driver.park(park);
            }
        }
    }

    /// Does one step of each kind of work. True if another pass should follow at once.
    pub(crate) fn pass(&mut self) -> bool {
        let mut more = self.driver.pass(&mut self.fired);
        self.deliver();
        if self.driver.index() == 0 {
            let report = &mut |panic| self.panics.push(panic);
            more |= self.adopted.pass(&self.shared, &mut self.fired, report);
            self.deliver();
        }
        let more = more || self.driver.cascade();
        let now = self.shared.clock.now();
        self.shared
            .services()
            .watch
            .worker_ran(self.driver.index(), now);
        self.driver.maintain(now) || more || !self.panics.is_empty()
    }

    /// Hands on what has fired. A waker's panic waits for the next call.
    fn deliver(&mut self) {
        let (shard, jobs) = (self.driver.index(), &mut self.fired.jobs);
        self.pool.hand_over(shard, jobs, &mut self.panics);
        self.fired
            .wake(&self.shared, &mut |panic| self.panics.push(panic));
    }

    pub(crate) fn plan_park(&self) -> Option<Park> {
        let park = self.driver.plan_park(self.adopted.next_pass())?;
        (self
            .shared
            .services()
            .watch
            .worker_parks(self.driver.index(), park.until))
        .then_some(park)
    }

    pub(crate) fn stop(mut self) {
        self.deliver();
        self.driver.close();
    }
}
