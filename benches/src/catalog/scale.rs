//! The sizes of a full and of a quick run.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub rounds: usize,
    /// Runs of a program in each round. What a timer adds is a small difference, and needs more.
    pub program_runs: usize,
    /// Live timers per thread in the loops, and tasks in the larger heartbeats.
    pub live: usize,
    pub warm_up: Duration,
    pub jvm_warm_up: Duration,
    /// How long a program or a loop is measured.
    pub span: Duration,
    /// How long timers come due in a workload that fires them.
    pub firing_span: Duration,
    pub heartbeat_period: Duration,
}

impl Scale {
    pub const FULL: Scale = Scale {
        rounds: 7,
        program_runs: 3,
        live: 100_000,
        warm_up: Duration::from_millis(40),
        jvm_warm_up: Duration::from_millis(400),
        span: Duration::from_millis(100),
        firing_span: Duration::from_secs(1),
        heartbeat_period: Duration::from_millis(500),
    };

    pub const QUICK: Scale = Scale {
        rounds: 1,
        program_runs: 1,
        live: 2_000,
        warm_up: Duration::from_millis(5),
        jvm_warm_up: Duration::from_millis(20),
        span: Duration::from_millis(10),
        firing_span: Duration::from_millis(60),
        heartbeat_period: Duration::from_millis(30),
    };
}
