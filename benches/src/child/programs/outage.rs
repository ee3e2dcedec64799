//! Tasks whose timeouts share one deadline and all expire, as when a backend dies.

use std::future::pending;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::child::replay::Replay;
use crate::job::{Job, Reply};
use crate::timers::{PlanClock, Timeouts};

pub fn run<T: Timeouts>(job: &Job, runtime: &Runtime, timeouts: &T) -> Result<Reply> {
    let replay = Replay::start(job)?;
    for (&due, probe) in replay.plan.due.iter().zip(&replay.probes) {
        let timeouts = timeouts.clone();
        runtime.spawn(async move {
            let reply = timeouts.timeout_at(PlanClock::instant(due), pending::<()>());
            assert_eq!(T::in_time(reply.await), None);
            probe.run();
        });
    }
    replay.measure(job)
}
