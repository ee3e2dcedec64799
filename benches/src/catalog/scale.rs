//! The sizes of a run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Scale {
    /// Runs of a program in each round. What a timer adds is a small difference, and needs more.
    pub program_runs: usize,
    /// Live timers per thread in the loops, and tasks in the larger heartbeats.
    pub live: usize,
    pub warm_up: Duration,
    pub jvm_warm_up: Duration,
    /// How long a program or a loop is measured.
    pub span: Duration,
    /// How long timers come due in a workload that fires many.
    pub firing_span: Duration,
    /// How long timers come due in the sparse workloads.
    pub sparse_span: Duration,
    pub heartbeat_period: Duration,
    pub load: Load,
}

/// A user's own load, in place of that of a workload whose timers fire.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Load {
    /// Timers that fire in a second.
    pub rate: Option<usize>,
    /// The heartbeats' tasks. Elsewhere, timers that stay pending beside those that fire.
    pub live: Option<usize>,
    pub tick: Option<Duration>,
}

impl Scale {
    pub const FULL: Scale = Scale {
        program_runs: 3,
        live: 100_000,
        warm_up: Duration::from_millis(40),
        jvm_warm_up: Duration::from_millis(400),
        span: Duration::from_millis(100),
        firing_span: Duration::from_secs(1),
        sparse_span: Duration::from_millis(500),
        heartbeat_period: Duration::from_millis(500),
        load: Load {
            rate: None,
            live: None,
            tick: None,
        },
    };

    /// The 99.99th percentile takes 10,000 timers.
    pub const LATENCY: Scale = Scale {
        sparse_span: Duration::from_secs(5),
        ..Scale::FULL
    };

    pub const QUICK: Scale = Scale {
        program_runs: 1,
        live: 2_000,
        warm_up: Duration::from_millis(5),
        jvm_warm_up: Duration::from_millis(20),
        span: Duration::from_millis(10),
        firing_span: Duration::from_millis(60),
        sparse_span: Duration::from_millis(150),
        heartbeat_period: Duration::from_millis(30),
        ..Scale::FULL
    };

    /// Whether the figures show only that everything works.
    pub fn is_rough(&self) -> bool {
        self.live < Scale::FULL.live || cfg!(debug_assertions)
    }

    /// Makes every workload last for `span`.
    pub fn set_span(&mut self, span: Duration) {
        self.span = span;
        self.firing_span = span;
        self.sparse_span = span;
    }
}
