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
    /// 300,000 tasks wait under timeouts with one deadline, and all time out
    Outage,
    /// Rpc, on one thread of compio
    CompioRpc,
    /// 100,000 heartbeats, on one thread of compio
    CompioHeartbeats,
    /// Arm a 30 s timer and cancel it at once, beside one earlier timer
    Churn,
    /// Churn, with a timer that repeats
    Repeat,
    /// Churn, cancelling by id
    CancelById,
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
    /// Fill, in memory that is already faulted in
    FillWarm,
    /// Shut down with 1,000,000 timers pending, and take back their tasks
    Shutdown,
    /// Fire 1,000,000 timers in one second, armed in shuffled order
    Expiry,
    /// Insert, reset, remove and expire 100 values in a wheel
    #[value(name = "wheel-100")]
    Wheel100,
    /// The same with 1,000,000 values
    #[value(name = "wheel-1m")]
    Wheel1m,
    /// Insert, reset, remove and expire 100 values in a DelayQueue
    #[value(name = "queue-100")]
    Queue100,
    /// The same with 1,000,000 values
    #[value(name = "queue-1m")]
    Queue1m,
    /// Insert 1,000,000 keys into a map, read and renew 2,000,000 times, and let all expire
    Sessions,
    /// Sessions, with String keys
    SessionsString,
    /// Sessions, with 10,000,000 keys
    #[value(name = "sessions-10m")]
    Sessions10m,
    /// 10,000 keys in a map: insert a new one, and remove the oldest
    Calls,
    /// 100,000 keys of a map expire in a second, at random instants
    Leases,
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
    /// The figures that the measured process takes itself, one for each phase of its work.
    Collection,
    /// The CPU time of a map's calls and of its expiries.
    Map,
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
            Churn | Repeat | CancelById | Window | Mixed | Reset | Swing | Touch | Handoff
            | Fill | FillWarm | Shutdown => Kind::Loop,
            Wheel100 | Wheel1m | Queue100 | Queue1m => Kind::Collection,
            Heartbeats10k | Heartbeats100k | CompioHeartbeats | Outage | Expiry => Kind::Firing,
            Sessions | SessionsString | Sessions10m | Calls => Kind::Map,
            Sparse | SparseFine | SlowTask | Leases => Kind::Lateness,
            Idle => Kind::Idle,
        }
    }

    pub fn is_heartbeats(self) -> bool {
        matches!(
            self,
            Self::Heartbeats10k | Self::Heartbeats100k | Self::CompioHeartbeats
        )
    }

    pub fn has_a_task_for_each_timer(self) -> bool {
        self.is_heartbeats() || self == Self::Outage
    }

    pub fn is_on_a_map(self) -> bool {
        self.kind() == Kind::Map || self == Self::Leases
    }

    pub fn is_on_compio(self) -> bool {
        matches!(self, Self::CompioRpc | Self::CompioHeartbeats)
    }

    /// The numbers of calling threads in a whole run.
    pub fn threads(self) -> &'static [usize] {
        use Workload::*;
        match self {
            Pipelined | Rpc | Requests | Churn | Window | Calls => &[1, 2],
            Sessions | SessionsString | Sessions10m => &[2],
            Heartbeats10k | Heartbeats100k | Handoff => &[2],
            _ => &[1],
        }
    }

    /// The most rounds that one command gives it. A count of wake-ups has no noise to average out,
    /// a tick's lateness has little, and a run of sessions averages over seconds by itself.
    pub fn max_rounds(self) -> usize {
        match self {
            Self::Idle | Self::Sessions10m => 1,
            Self::Sessions | Self::SessionsString => 3,
            _ if self.kind() == Kind::Lateness => 3,
            _ => usize::MAX,
        }
    }

    /// Whether it can use any other number of threads.
    pub fn scales(self) -> bool {
        use Workload::*;
        !self.is_on_compio()
            && self.kind() != Kind::Collection
            && !matches!(
                self,
                Paced
                    | Handoff
                    | Shutdown
                    | Expiry
                    | Sparse
                    | SparseFine
                    | SlowTask
                    | Leases
                    | Idle
            )
    }

    /// Whether the workload means anything for the subject.
    pub fn suits(self, subject: Subject) -> bool {
        use {Subject::*, Workload::*};
        let has_timeouts = matches!(subject, Sleep | ShardwheelTokio | Tokio | TokioAlt);
        let is_future = has_timeouts || matches!(subject, Pingora | AsyncIo);
        let runs_tasks = subject == Closures || subject.is_jvm();
        match self {
            CompioRpc => matches!(subject, NoTimer | Port | Compio),
            CompioHeartbeats => matches!(subject, Port | Compio),
            Wheel100 | Wheel1m => matches!(subject, Wheel | NexusTimer),
            Queue100 | Queue1m => matches!(subject, CoreQueue | ShardwheelTokio | TokioUtil),
            Sessions | SessionsString | Sessions10m | Calls | Leases => {
                matches!(subject, ExpiryMap | LockedQueue | Moka)
            }
            Server | Pipelined | Rpc | Requests => has_timeouts || subject.is_baseline(),
            Paced => is_future || subject.is_baseline() || matches!(subject, Closures | TokioUtil),
            Outage | Touch => has_timeouts,
            Repeat => matches!(subject, Closures | Jdk),
            CancelById => subject == Closures,
            SlowTask | Shutdown => runs_tasks,
            Heartbeats10k | Heartbeats100k | Handoff => is_future || runs_tasks,
            Churn | Window | Mixed | Reset | Swing | Fill | FillWarm | Expiry | Sparse
            | SparseFine | Idle => is_future || runs_tasks || subject == TokioUtil,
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
        let is_program = matches!(workload.kind(), Kind::Server | Kind::Program);
        match subject {
            _ if workload.kind() == Kind::Collection => true,
            ExpiryMap => true,
            LockedQueue => workload != Sessions10m,
            Moka => matches!(workload, Sessions | Calls),
            _ if workload == SparseFine => matches!(subject, Sleep | ShardwheelTokio | AsyncIo),
            NoTimer | ShardwheelTokio | Tokio | Port | Compio => true,
            TokioAlt | NoTimerAlt => threads > 1,
            _ if is_program || workload == Outage => false,
            _ if workload.is_heartbeats() => subject == Closures,
            Closures | Sleep | Wheel | CoreQueue | NexusTimer => true,
            TokioUtil => workload.kind() == Kind::Loop,
            Pingora => workload == Expiry,
            AsyncIo => workload == Sparse,
            Netty => workload == Handoff || (threads == 1 && workload != Sparse),
            Jdk => {
                threads == 1
                    && matches!(
                        workload,
                        Churn | Repeat | Fill | FillWarm | Shutdown | Sparse | SlowTask
                    )
            }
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
