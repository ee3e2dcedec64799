//! The workloads, and who runs each on how many threads.

use std::fmt;

use super::Subject;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// A task does 25 µs of work on 512 KiB, then replaces the oldest of 100 armed timers
    Paced,
    /// 1,000 pairs of tasks ping-pong over channels, with a timeout on each call and each receive
    Rpc,
    /// 10,000 tasks get messages at random, and each message puts off its task's 30 s idle timeout
    Connections,
    /// 10,000 tasks each sleep to their own 500 ms grid
    Heartbeats,
    /// 100,000 tasks each sleep to their own 500 ms grid
    HeartbeatsMany,
    /// A hyper server with header and handler timeouts, under wrk on loopback
    Http,
    /// The same server beside 1,000,000 tasks that each sleep for 10 s, over and over
    HttpLoaded,
    /// Activity on a random one of 100,000 idle timeouts
    Touch,
    /// A wheel alone, with 100,000 live: remove the oldest, insert a new one
    WheelWindow,
    /// A wheel alone, with 100,000 live: move a random one to 30 s from now
    WheelReset,
    /// A wheel alone: take out, tick by tick, 100,000 that are due within 500 ms
    WheelDrain,
    /// Arm a 30 s timer and cancel it at once, beside one earlier live timer
    Churn,
    /// A ring of 100,000 live 30 s timers per thread: cancel the oldest, arm a new one
    Window,
    /// 100,000 live: move a random one to 30 s from now
    Reset,
    /// 100,000 live: cancel a random one, arm one of a random 5-55 s
    Mixed,
    /// 100,000 live: move a random one to a random 5-55 s from now
    Swing,
    /// One thread arms 30 s timers, a second cancels them
    Handoff,
    /// Arm 1,000 timers of 30 s, then cancel them all
    Burst,
    /// Window on four threads per core, so on more threads than shards
    Crowd,
    /// Window with a spinning thread on every core
    WindowBusy,
    /// Arm 1,000,000 timers of a random 1-51 s
    Fill,
    /// Arm 10,000,000 timers of a random 1-51 s
    FillHuge,
    /// 1,000,000 timers, armed in shuffled order, due evenly within one second
    Expiry,
    /// 2,000 timers a second at random instants
    Sparse,
    /// Sparse with a 10 µs tick
    SparseFine,
    /// Sparse with a spinning thread on every core
    SparseBusy,
    /// Sparse timers before and after an instant at which 1,000,000 others are due
    MassExpiry,
    /// Sparse timers leading up to an instant at which 1,000,000 others are due
    Cascade,
    /// 1,000 trivial tasks come due while one task blocks for 500 ms
    SlowTask,
    /// The same 1,000 trivial tasks without the slow one
    NoSlowTask,
    /// A trivial task due 1 ms after 64 tasks that each block for a second
    Blocked,
    /// Timers armed and cancelled at a set rate, with every call timed
    Load,
    /// One timer 350 s away, for 2 s
    Idle,
}

impl Workload {
    /// Whether the workload means anything for the subject.
    pub fn suits(self, subject: Subject) -> bool {
        use Subject as S;
        match subject {
            S::NoTimer => return self.is_net(),
            S::ShardwheelIdle => return matches!(self, Self::Connections | Self::Touch),
            S::ShardwheelWheel | S::Nexus => return self.is_for_wheels(),
            _ => {}
        }
        match self {
            Self::Paced | Self::Heartbeats | Self::HeartbeatsMany => {
                subject.has_timeouts() || matches!(subject, S::Shardwheel | S::ShardwheelPort)
            }
            Self::Rpc | Self::Connections | Self::Http | Self::HttpLoaded | Self::Touch => {
                subject.has_timeouts()
            }
            Self::WheelWindow | Self::WheelReset | Self::WheelDrain => subject == S::DelayQueue,
            Self::Handoff => subject != S::DelayQueue,
            Self::SlowTask | Self::NoSlowTask | Self::Blocked => subject.runs_tasks(),
            _ => true,
        }
    }

    /// Whether the subject runs it without being named. This keeps a full run short.
    pub fn usually_includes(self, subject: Subject, threads: usize) -> bool {
        use Subject::{AsyncIo, DelayQueue, Go, Jdk, Netty, Pingora, Tokio, TokioAlt};
        match subject {
            TokioAlt if self == Self::Http => return false,
            _ if self.is_program() || self == Self::Touch => return true,
            // Our other ways of calling the engine run the loops only where they differ most.
            Subject::ShardwheelId => {
                return matches!(self, Self::Churn | Self::Window) && threads == 1;
            }
            Subject::ShardwheelPort => return self == Self::Expiry,
            Subject::ShardwheelTokio => return matches!(self, Self::Window | Self::Reset),
            _ => {}
        }
        let peers: &[Subject] = match self {
            Self::Churn | Self::Reset if threads > 1 => &[Tokio, TokioAlt],
            Self::Window if threads > 1 => &[Tokio, TokioAlt, DelayQueue, Netty],
            Self::Burst | Self::Crowd | Self::WindowBusy => &[Tokio, TokioAlt],
            Self::FillHuge | Self::SparseBusy | Self::MassExpiry | Self::Cascade => &[Tokio],
            Self::SparseFine => &[AsyncIo],
            Self::Expiry => &[Tokio, Pingora, Netty],
            Self::Sparse => &[Tokio, AsyncIo, Netty, Jdk, Go],
            Self::NoSlowTask => &[],
            Self::Blocked => &[Go],
            Self::Load => &[Tokio, Netty],
            _ => return true,
        };
        !subject.is_peer() || peers.contains(&subject)
    }

    /// Whether it is run without being named. The others add little to what these show.
    pub fn is_usual(self) -> bool {
        !matches!(
            self,
            Self::Burst | Self::WindowBusy | Self::FillHuge | Self::NoSlowTask
        )
    }

    /// The numbers of calling threads to run it on, given those that the user `asked` for.
    pub fn thread_counts(self, asked: &[usize], cores: usize) -> Vec<usize> {
        match self {
            Self::Handoff => vec![2],
            Self::Paced | Self::Idle => vec![1],
            _ if self.is_for_wheels() => vec![1],
            _ if !asked.is_empty() => asked.to_vec(),
            Self::Churn | Self::Window | Self::Reset | Self::Burst => {
                let doublings = (0..).map(|power| 1 << power);
                doublings
                    .take_while(|&threads| threads < cores)
                    .chain([cores])
                    .collect()
            }
            Self::Crowd => vec![4 * cores],
            Self::Rpc | Self::Http => vec![1, 2],
            Self::Heartbeats | Self::HeartbeatsMany | Self::HttpLoaded => vec![2],
            _ => vec![1],
        }
    }

    /// Whether its cost is given net of the same program's without timers.
    pub fn is_net(self) -> bool {
        matches!(self, Self::Paced | Self::Rpc | Self::Connections)
    }

    /// Whether it is a whole program, in which timers are a part of the work.
    pub fn is_program(self) -> bool {
        self.is_net() || self.is_heartbeats() || self.is_http()
    }

    /// Whether it calls an engine as fast as it can. Those workloads are listed together.
    pub fn is_loop(self) -> bool {
        (Self::Churn..=Self::FillHuge).contains(&self)
    }

    pub fn is_heartbeats(self) -> bool {
        matches!(self, Self::Heartbeats | Self::HeartbeatsMany)
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::HttpLoaded)
    }

    pub fn is_for_wheels(self) -> bool {
        matches!(
            self,
            Self::WheelWindow | Self::WheelReset | Self::WheelDrain
        )
    }

    /// Its name in tables and plots, where the name on the command line would say too little.
    pub fn label(self) -> String {
        match self {
            Self::Heartbeats => "10,000 heartbeats".into(),
            Self::HeartbeatsMany => "100,000 heartbeats".into(),
            _ => self.to_string(),
        }
    }

    pub fn keeps_cores_busy(self) -> bool {
        matches!(self, Self::WindowBusy | Self::SparseBusy)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::name(self))
    }
}
