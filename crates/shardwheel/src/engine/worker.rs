//! A shard's thread. It makes passes over the shard's driver, and parks when there is nothing to
//! do.
//!
//! A worker runs no task: it hands due jobs to the pool, and calls only wakers itself. The race
//! between its parking and a caller's new timer is argued in `raw/shard/wakeup.rs`.

use crate::executor::Pool;
use crate::raw::{AdoptedPorts, Driver, Fired, Panic, Park, Phase, Shared, contain};
use crate::sync::Arc;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    driver: Driver,
    /// The dropped ports that still have tasks. Only the first worker adopts them.
    adopted: AdoptedPorts,
    fired: Fired,
    /// Panics caught on this thread. A pool thread reports them, because even dropping a panic's
    /// payload runs user code, which could hold the worker up.
    panics: Vec<Panic>,
}

impl Worker {
    pub(crate) fn new(shared: &Arc<Shared>, pool: &Arc<Pool>, driver: Driver) -> Self {
        Self {
            shared: Arc::clone(shared),
            pool: Arc::clone(pool),
            driver,
            adopted: AdoptedPorts::default(),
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
            if more {
                continue;
            }
            if let Some(park) = self.plan_park() {
                self.driver.park(park);
            }
        }
    }

    /// Does one batch of each kind of work. True if another pass should follow at once.
    pub(crate) fn pass(&mut self) -> bool {
        let mut more = self.driver.pass(&mut self.fired);
        self.deliver();
        if self.driver.index() == 0 {
            let report = &mut |panic| self.panics.push(panic);
            more |= self.adopted.pass(&self.shared, &mut self.fired, report);
            self.deliver();
        }
        // Cascading ahead of need can wait until there is nothing else to do.
        if !more {
            more = self.driver.cascade();
        }
        let now = self.shared.clock.now();
        self.shared
            .services()
            .watch
            .worker_ran(self.driver.index(), now);
        more |= self.driver.maintain(now);
        more || !self.panics.is_empty()
    }

    /// Gives the due jobs to the pool, and wakes the due sleeps. If a waker panics, the next call
    /// gives that panic to the pool.
    fn deliver(&mut self) {
        let shard = self.driver.index();
        let jobs = &mut self.fired.jobs;
        self.pool.hand_over(shard, jobs, &mut self.panics);
        self.fired
            .wake(&self.shared, &mut |panic| self.panics.push(panic));
    }

    /// Announces a park. `None` if work has come in meanwhile, so that another pass must come
    /// first.
    pub(crate) fn plan_park(&self) -> Option<Park> {
        let park = self.driver.plan_park(self.adopted.next_pass())?;
        let watch = &self.shared.services().watch;
        if watch.worker_parks(self.driver.index(), park.until) {
            Some(park)
        } else {
            None
        }
    }

    pub(crate) fn stop(mut self) {
        self.deliver();
        self.driver.close();
    }
}
