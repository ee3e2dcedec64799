//! A shard's thread: it drives the wheel by the clock, and sleeps when there is nothing to do.

use std::time::Instant;

use crate::clock::{Nanos, Tick};
use crate::executor::Pool;
use crate::raw::{Driver, Fired, MAINTENANCE_PERIOD, Panic, contain};
use crate::raw::{PILE, Promise};
use crate::raw::{Phase, Shared};
use crate::sync::ParkToken;
use crate::sync::{Arc, Relaxed};

/// The most entries filed, and the most expired, before the worker looks at the clock again.
const MAIL_STEP: u32 = 2 * PILE;
const EXPIRY_STEP: u32 = 1024;

pub(crate) struct Worker {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    driver: Driver,
    fired: Fired,
    /// Caught here, for the pool to report: even dropping one runs user code.
    panics: Vec<Panic>,
    last_mail: Option<u64>,
    /// Until this time the worker comes by for mail unasked, which spares producers a system call.
    expects_mail_until: u64,
}

impl Worker {
    pub(crate) fn new(shared: &Arc<Shared>, pool: &Arc<Pool>, driver: Driver) -> Self {
        Self {
            shared: Arc::clone(shared),
            pool: Arc::clone(pool),
            driver,
            fired: Fired::default(),
            panics: Vec::new(),
            last_mail: None,
            expects_mail_until: 0,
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
            if !more && let Some((ticket, until)) = self.settle() {
                let shard = self.driver.shard();
                shard.wakeup.parker.park(ticket, until);
                shard.gauges.wakeups.fetch_add(1, Relaxed);
            }
        }
    }

    /// Does one step of each kind of work. True if another pass should follow at once.
    pub(crate) fn pass(&mut self) -> bool {
        let had_mail = self.driver.drain(MAIL_STEP);
        let now = self.shared.clock.now().0;
        if had_mail
            && self
                .last_mail
                .replace(now)
                .is_some_and(|last| now < last + 2 * MAINTENANCE_PERIOD)
        {
            self.expects_mail_until = now + MAINTENANCE_PERIOD;
        }

        let (tick, mut budget) = (self.shared.clock.ticks.floor(Nanos(now)).0, EXPIRY_STEP);
        while budget != 0 && self.driver.expire(tick, &mut budget, &mut self.fired) {}
        self.deliver();
        let more = budget == 0 || self.driver.cascade(&mut self.fired);
        self.deliver();
        self.driver.maintain(now) || more || !self.panics.is_empty() || self.driver.has_mail()
    }

    /// Hands on what has fired. A waker's panic waits for the next call.
    fn deliver(&mut self) {
        let (shard, jobs) = (self.driver.index(), &mut self.fired.jobs);
        self.pool.hand_over(shard, jobs, &mut self.panics);
        for waking in self.fired.wakes.drain(..) {
            waking.wake(&self.shared, &mut |panic| self.panics.push(panic));
        }
    }

    /// Announces a sleep. Returns its ticket and when it must end, unless there is no time.
    pub(crate) fn settle(&mut self) -> Option<(ParkToken, Option<Instant>)> {
        let clock = &self.shared.clock;
        let (now, next_maintenance) = (clock.now().0, self.driver.next_maintenance());
        let (promise, ticket) = self.driver.shard().wakeup.settle(Promise {
            tick: self.driver.next_wakeup(),
            maintenance: next_maintenance.is_some() || now < self.expects_mail_until,
        });
        let for_tick = Tick(promise.tick)
            .finite()
            .map(|tick| clock.ticks.start(tick).0);
        let for_chores = promise
            .maintenance
            .then(|| next_maintenance.unwrap_or(now + MAINTENANCE_PERIOD));
        match for_tick.into_iter().chain(for_chores).min() {
            Some(until) if until <= now => None,
            until => Some((ticket, until.map(|until| clock.ticks.instant(Nanos(until))))),
        }
    }

    pub(crate) fn stop(mut self) {
        self.pool
            .submit(self.driver.index(), self.fired.jobs, &mut self.panics);
        self.driver.close();
    }
}
