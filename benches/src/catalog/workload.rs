//! The workloads, and who runs each on how many threads.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Subject, name};

#[derive(
    Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, clap::ValueEnum, Deserialize, Serialize,
)]
pub enum Workload {
    /// A key-value server with 32 loopback clients, and a timeout on each read and each store call
    Server,
    /// The same server, with 64 commands in flight from each client
    Pipelined,
    /// 1,000 pairs of tasks ping-pong over channels, with a timeout at each end
    Rpc,
    /// A new task for each request, with a timeout round it and round each of its two calls
    Requests,
    /// A task does 25 µs of work on 512 KiB, then replaces the oldest of 100 timers
    Paced,
    /// 10,000 tasks each wake every 500 ms
    #[value(name = "heartbeats-10k")]
    Heartbeats10k,
    /// 100,000 tasks each wake every 500 ms
    #[value(name = "heartbeats-100k")]
    Heartbeats100k,
    /// Rpc, on one thread of compio
    CompioRpc,
    /// 100,000 heartbeats, on one thread of compio
    CompioHeartbeats,
    /// Arm a 30 s timer and cancel it at once, beside one earlier timer
    Churn,
    /// 100,000 live on each thread: cancel the oldest, and arm a new one
    Window,
    /// 100,000 live: cancel a random one, and arm one of 5-55 s
    Mixed,
    /// 100,000 live: move a random one to 30 s from now
    Reset,
    /// 100,000 live: move a random one to 5-55 s from now
    Swing,
    /// 100,000 idle timeouts: note activity on a random one
    Touch,
    /// One thread arms, and another cancels
    Handoff,
    /// Arm 1,000,000 timers of 1-51 s
    Fill,
    /// Fire 1,000,000 timers in one second, armed in shuffled order
    Expiry,
    /// Fire 2,000 timers a second, at random instants
    Sparse,
    /// Sparse, with a 10 µs tick
    SparseFine,
    /// Sparse, while one task blocks for 500 ms
    SlowTask,
    /// Count the context switches in a second, with one timer minutes away
    Idle,
}

/// What a workload measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Requests a second, with and without timers.
    Server,
    /// CPU time, with and without timers.
    Program,
    /// The CPU time of calls that are made back to back.
    Loop,
    /// The CPU time and the lateness of timers that all fire.
    Firing,
    /// Lateness alone, since too few timers fire to show their cost.
    Lateness,
    Idle,
}

impl Workload {
    pub fn kind(self) -> Kind {
        use Workload::*;
        match self {
            Server | Pipelined => Kind::Server,
            Rpc | Requests | Paced | CompioRpc => Kind::Program,
            Churn | Window | Mixed | Reset | Swing | Touch | Handoff | Fill => Kind::Loop,
            Heartbeats10k | Heartbeats100k | CompioHeartbeats | Expiry => Kind::Firing,
            Sparse | SparseFine | SlowTask => Kind::Lateness,
            Idle => Kind::Idle,
        }
    }

    pub fn is_heartbeats(self) -> bool {
        matches!(
            self,
            Self::Heartbeats10k | Self::Heartbeats100k | Self::CompioHeartbeats
        )
    }

    pub fn is_on_compio(self) -> bool {
        matches!(self, Self::CompioRpc | Self::CompioHeartbeats)
    }

    /// The numbers of calling threads in a whole run.
    pub fn threads(self) -> &'static [usize] {
        use Workload::*;
        match self {
            Pipelined | Rpc | Requests | Churn | Window => &[1, 2],
            Heartbeats10k | Heartbeats100k | Handoff => &[2],
            _ => &[1],
        }
    }

    /// Whether it can use any other number of threads.
    pub fn scales(self) -> bool {
        use Workload::*;
        !self.is_on_compio()
            && !matches!(
                self,
                Paced | Handoff | Expiry | Sparse | SparseFine | SlowTask | Idle
            )
    }

    /// Whether the workload means anything for the subject.
    pub fn suits(self, subject: Subject) -> bool {
        use {Subject::*, Workload::*};
        let has_timeouts = matches!(subject, Sleep | ShardwheelTokio | Tokio);
        match self {
            CompioRpc => matches!(subject, NoTimer | Port | Compio),
            CompioHeartbeats => matches!(subject, Port | Compio),
            _ if matches!(subject, Port | Compio) => false,
            Server | Pipelined | Rpc | Requests => has_timeouts || subject == NoTimer,
            Paced => !subject.is_jvm(),
            Heartbeats10k | Heartbeats100k => has_timeouts || subject == Closures,
            Touch => has_timeouts,
            Handoff => !matches!(subject, NoTimer | DelayQueue),
            SlowTask => subject == Closures || subject.is_jvm(),
            _ => subject != NoTimer,
        }
    }
}

/// A workload on a number of calling threads.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Deserialize, Serialize)]
pub struct Case {
    pub workload: Workload,
    pub threads: usize,
}

impl Case {
    /// Whether a whole run includes a subject that the workload suits. To keep that run
    /// short, the slower peers run only where they are at or near the front.
    pub fn includes(self, subject: Subject) -> bool {
        use {Subject::*, Workload::*};
        let Case { workload, threads } = self;
        match (workload, subject) {
            (SparseFine, _) => matches!(subject, Sleep | ShardwheelTokio | AsyncIo),
            (_, NoTimer | ShardwheelTokio | Tokio | Port | Compio) => true,
            (Heartbeats10k | Heartbeats100k, _) => subject == Closures,
            _ if matches!(workload.kind(), Kind::Server | Kind::Program) => false,
            (_, Closures | Sleep) => true,
            (_, DelayQueue) => workload.kind() == Kind::Loop,
            (_, Pingora) => workload == Expiry,
            (_, AsyncIo) => workload == Sparse,
            (Handoff, Netty) => true,
            (_, Netty) => threads == 1 && workload != Sparse,
            (_, Jdk) => threads == 1 && matches!(workload, Churn | Fill | Sparse | SlowTask),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name(&self.workload))?;
        if self.workload.threads().first() != Some(&self.threads) {
            write!(f, " ×{}", self.threads)?;
        }
        Ok(())
    }
}
