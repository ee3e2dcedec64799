//! The timers that are compared.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, clap::ValueEnum, Deserialize, Serialize,
)]
pub enum Subject {
    /// The same program without timers
    NoTimer,
    /// shardwheel's closures, on the global engine
    Closures,
    /// shardwheel's Sleep and Timeout; in touch, its IdleTimeout
    Sleep,
    /// shardwheel-tokio's Sleep and Timeout; in the queue workloads, its DelayQueue
    ShardwheelTokio,
    /// shardwheel's Sleep and Timeout, on a port that compio runs
    Port,
    /// shardwheel's Wheel
    Wheel,
    /// shardwheel's DelayQueue, on the global engine
    CoreQueue,
    /// shardwheel-map's ExpiryMap, on the global engine
    ExpiryMap,
    /// tokio's Sleep and Timeout
    Tokio,
    /// The same on tokio's per-worker timer, in a second build with --cfg tokio_unstable
    TokioAlt,
    /// The program without timers, in that second build
    NoTimerAlt,
    /// compio's sleep and timeout
    Compio,
    /// tokio-util's DelayQueue, one per thread
    #[value(alias = "delay-queue")]
    TokioUtil,
    /// nexus-timer's Wheel
    NexusTimer,
    /// A HashMap and tokio-util's DelayQueue under one Mutex
    LockedQueue,
    /// moka's sync::Cache, pumped every 10 ms
    Moka,
    /// pingora-timeout's sleep
    Pingora,
    /// async-io's Timer
    AsyncIo,
    /// Netty's HashedWheelTimer, with 65,536 slots
    Netty,
    /// The JDK's ScheduledThreadPoolExecutor, with a thread per core, removing on cancel
    Jdk,
}

impl Subject {
    pub fn is_ours(self) -> bool {
        use Subject::*;
        matches!(
            self,
            Closures | Sleep | ShardwheelTokio | Port | Wheel | CoreQueue | ExpiryMap
        )
    }

    pub fn is_peer(self) -> bool {
        !self.is_ours() && !self.is_baseline()
    }

    /// Whether it has no timers, and is there to show what the others add.
    pub fn is_baseline(self) -> bool {
        matches!(self, Self::NoTimer | Self::NoTimerAlt)
    }

    /// The same program without timers. `tokio_unstable` has costs of its own, which are not the timer's.
    pub fn baseline(self) -> Subject {
        if self.needs_tokio_unstable() {
            Self::NoTimerAlt
        } else {
            Self::NoTimer
        }
    }

    pub fn needs_tokio_unstable(self) -> bool {
        matches!(self, Self::TokioAlt | Self::NoTimerAlt)
    }

    pub fn is_jvm(self) -> bool {
        matches!(self, Self::Netty | Self::Jdk)
    }
}

/// Its name in tables and plots.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoTimer => "no timer",
            Self::Closures => "closures",
            Self::Sleep => "Sleep",
            Self::ShardwheelTokio => "shardwheel-tokio",
            Self::Port => "port",
            Self::Wheel => "Wheel",
            Self::CoreQueue => "DelayQueue",
            Self::Tokio => "tokio",
            Self::TokioAlt => "tokio-alt",
            Self::NoTimerAlt => "no timer, alt",
            Self::Compio => "compio",
            Self::TokioUtil => "tokio-util",
            Self::NexusTimer => "nexus-timer",
            Self::ExpiryMap => "ExpiryMap",
            Self::LockedQueue => "locked queue",
            Self::Moka => "moka",
            Self::Pingora => "pingora",
            Self::AsyncIo => "async-io",
            Self::Netty => "Netty",
            Self::Jdk => "JDK",
        })
    }
}
