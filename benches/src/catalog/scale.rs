//! The sizes of a full and of a quick run.

use std::time::Duration;

use super::Workload;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Scale {
    pub quick: bool,
    pub rounds: usize,
    /// Runs in each round for a net figure, which is a small difference and so needs more.
    pub net_runs: usize,
    /// Live timers per thread in the cost loops, and tasks in the larger heartbeats.
    pub live: usize,
    /// Timers in a fill, an expiry or a herd, and beside a loaded server.
    pub many: usize,
    pub warm_up: Duration,
    pub jvm_warm_up: Duration,
    pub cost_span: Duration,
    /// How long a program with a net figure runs.
    pub program_span: Duration,
    pub heartbeat_period: Duration,
    pub heartbeat_span: Duration,
    /// The time over which `many` timers come due.
    pub expiry_span: Duration,
    pub sparse_span: Duration,
    pub load_span: Duration,
    /// How long the slow task blocks, and how long punctual timers run beside a herd.
    pub stall_span: Duration,
    pub idle_span: Duration,
    pub http_span: Duration,
}

impl Scale {
    pub fn runs_per_round(&self, workload: Workload) -> usize {
        if workload.is_net() { self.net_runs } else { 1 }
    }

    pub const FULL: Scale = Scale {
        quick: false,
        rounds: 5,
        net_runs: 9,
        live: 100_000,
        many: 1_000_000,
        warm_up: Duration::from_millis(40),
        jvm_warm_up: Duration::from_millis(400),
        cost_span: Duration::from_millis(120),
        program_span: Duration::from_millis(100),
        heartbeat_period: Duration::from_millis(500),
        heartbeat_span: Duration::from_secs(1),
        expiry_span: Duration::from_secs(1),
        sparse_span: Duration::from_millis(500),
        load_span: Duration::from_millis(500),
        stall_span: Duration::from_millis(500),
        idle_span: Duration::from_secs(2),
        http_span: Duration::from_secs(1),
    };

    pub const QUICK: Scale = Scale {
        quick: true,
        rounds: 1,
        net_runs: 1,
        live: 10_000,
        many: 50_000,
        warm_up: Duration::from_millis(5),
        jvm_warm_up: Duration::from_millis(30),
        cost_span: Duration::from_millis(20),
        program_span: Duration::from_millis(20),
        heartbeat_period: Duration::from_millis(100),
        heartbeat_span: Duration::from_millis(200),
        expiry_span: Duration::from_millis(50),
        sparse_span: Duration::from_millis(100),
        load_span: Duration::from_millis(100),
        stall_span: Duration::from_millis(100),
        idle_span: Duration::from_millis(300),
        http_span: Duration::from_secs(1),
    };
}
