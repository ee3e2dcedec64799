//! Compares what the clients saw with what the server logged.
//!
//! A close is judged by when the server last heard from the client, not by what the client meant
//! to do. So an active client that the scheduler starved for a whole idle period is rightly
//! closed, and one closed a nanosecond sooner is a fault.

use std::fmt;

use hdrhistogram::Histogram;

use crate::background;
use crate::clients::Client;
use crate::log::Records;
use crate::server::IDLE;

#[derive(Default)]
struct Counts {
    echoes: usize,
    silent_closed: usize,
    active_open: usize,
    starved: usize,
    slow_handlers: usize,
    unfired: usize,
    early: usize,
    lost: usize,
    wrongly_closed: usize,
}

pub struct Verdict {
    counts: Counts,
    /// Nanoseconds from the end of an idle period to the start of its handler.
    lateness: Histogram<u64>,
}

impl Verdict {
    /// `unfired` is how many timers the engine's shutdown returned.
    pub fn new(clients: &[Client], records: &Records, unfired: usize) -> Self {
        let mut lateness = Histogram::new_with_max(3_600_000_000_000, 3).expect("valid bounds");
        let mut counts = Counts {
            slow_handlers: records.slow_handlers,
            unfired,
            early: background::fired(),
            lost: background::COUNT.saturating_sub(unfired + background::fired()),
            ..Counts::default()
        };
        for client in clients {
            counts.echoes += client.echoes;
            let due = records.heard[&client.address] + IDLE;
            let fired = records.timed_out.get(&client.address);
            let late = fired.map(|at| at.checked_duration_since(due));
            if let Some(Some(late)) = late {
                lateness.saturating_record(late.as_nanos() as u64);
            }
            *match (late, client.closed, client.falls_silent()) {
                (Some(None), _, _) => &mut counts.early,
                (None, true, _) => &mut counts.wrongly_closed,
                (_, false, true) => &mut counts.lost,
                (_, false, false) => &mut counts.active_open,
                (Some(_), true, true) => &mut counts.silent_closed,
                (Some(_), true, false) => &mut counts.starved,
            } += 1;
        }
        Self { counts, lateness }
    }

    pub fn passed(&self) -> bool {
        let counts = &self.counts;
        counts.early + counts.lost + counts.wrongly_closed == 0
            && counts.unfired == background::COUNT
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = &self.counts;
        for (name, count) in [
            ("echoes, each a timer reset", counts.echoes),
            ("silent clients closed", counts.silent_closed),
            ("active clients kept open", counts.active_open),
            ("active clients starved into a timeout", counts.starved),
            ("handlers that blocked for 1 s", counts.slow_handlers),
            ("other timers returned by shutdown", counts.unfired),
            ("early timers", counts.early),
            ("lost timers", counts.lost),
            ("connections wrongly closed", counts.wrongly_closed),
        ] {
            writeln!(f, "{name:<38}{count:>8}")?;
        }
        writeln!(f, "\nlateness of {} idle timeouts", self.lateness.len())?;
        for (name, quantile) in [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)] {
            let millis = self.lateness.value_at_quantile(quantile) as f64 / 1e6;
            writeln!(f, "  {name:<6}{millis:>9.3} ms")?;
        }
        write!(f, "\n{}", if self.passed() { "ok" } else { "FAILED" })
    }
}
