//! The timers that are compared.

use std::fmt;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// The same program without timers, which a net figure subtracts
    NoTimer,
    /// shardwheel's closures
    Shardwheel,
    /// shardwheel's closures on a port, which the tokio runtime runs
    ShardwheelPort,
    /// shardwheel's closures, cancelled by id and not by handle
    ShardwheelId,
    /// shardwheel's Sleep and Timeout futures
    ShardwheelSleep,
    /// shardwheel-tokio's Sleep and Timeout
    ShardwheelTokio,
    /// shardwheel's IdleTimeout
    ShardwheelIdle,
    /// shardwheel's Wheel, with no engine
    ShardwheelWheel,
    /// tokio's Sleep and Timeout
    Tokio,
    /// The same on tokio's unstable alternative timer
    TokioAlt,
    /// tokio-util's DelayQueue, one per thread
    DelayQueue,
    /// nexus-timer's Wheel
    Nexus,
    /// pingora-timeout's sleep
    Pingora,
    /// async-io's Timer
    AsyncIo,
    /// Netty's HashedWheelTimer, with 65,536 slots
    Netty,
    /// The JDK's ScheduledThreadPoolExecutor, with a thread per core, removing on cancel
    Jdk,
    /// Go's time.AfterFunc
    Go,
}

impl Subject {
    /// Whether it is another project's timer.
    pub fn is_peer(self) -> bool {
        // The peers are listed last.
        self >= Self::Tokio
    }

    pub fn is_ours(self) -> bool {
        !self.is_peer() && self != Self::NoTimer
    }

    pub fn is_jvm(self) -> bool {
        matches!(self, Self::Netty | Self::Jdk)
    }

    /// Whether it runs tasks on threads of its own, where they may block.
    pub fn runs_tasks(self) -> bool {
        matches!(self, Self::Shardwheel | Self::Go) || self.is_jvm()
    }

    /// Whether it offers a tokio task both a sleep and a timeout.
    pub fn has_timeouts(self) -> bool {
        matches!(
            self,
            Self::ShardwheelSleep | Self::ShardwheelTokio | Self::Tokio | Self::TokioAlt
        )
    }

    /// Its name in tables and plots.
    pub fn label(self) -> &'static str {
        match self {
            Self::NoTimer => "no timer",
            Self::Shardwheel => "closures",
            Self::ShardwheelPort => "on a port",
            Self::ShardwheelId => "by id",
            Self::ShardwheelSleep => "Sleep",
            Self::ShardwheelTokio => "shardwheel-tokio",
            Self::ShardwheelIdle => "IdleTimeout",
            Self::ShardwheelWheel => "Wheel",
            Self::Tokio => "tokio",
            Self::TokioAlt => "tokio alt",
            Self::DelayQueue => "DelayQueue",
            Self::Nexus => "nexus-timer",
            Self::Pingora => "pingora",
            Self::AsyncIo => "async-io",
            Self::Netty => "Netty",
            Self::Jdk => "JDK",
            Self::Go => "Go",
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::name(self))
    }
}
