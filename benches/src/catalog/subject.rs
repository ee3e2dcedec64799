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
    /// shardwheel-tokio's Sleep and Timeout
    ShardwheelTokio,
    /// shardwheel's Sleep and Timeout, on a port that compio runs
    Port,
    /// tokio's Sleep and Timeout
    Tokio,
    /// compio's sleep and timeout
    Compio,
    /// tokio-util's DelayQueue, one per thread
    DelayQueue,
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
        matches!(
            self,
            Self::Closures | Self::Sleep | Self::ShardwheelTokio | Self::Port
        )
    }

    pub fn is_peer(self) -> bool {
        !self.is_ours() && self != Self::NoTimer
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
            Self::Tokio => "tokio",
            Self::Compio => "compio",
            Self::DelayQueue => "DelayQueue",
            Self::Pingora => "pingora",
            Self::AsyncIo => "async-io",
            Self::Netty => "Netty",
            Self::Jdk => "JDK",
        })
    }
}
