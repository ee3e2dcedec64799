//! The timers that are compared.

use std::fmt;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// shardwheel's closures
    Shardwheel,
    /// shardwheel's Sleep future
    ShardwheelSleep,
    /// tokio's Sleep
    Tokio,
    /// tokio's Sleep on its unstable alternative timer
    TokioAlt,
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
    /// Go's time.AfterFunc
    Go,
}

impl Subject {
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Shardwheel | Self::ShardwheelSleep)
    }

    pub fn is_jvm(self) -> bool {
        matches!(self, Self::Netty | Self::Jdk)
    }

    /// Whether it runs tasks itself, rather than waking a future.
    pub fn runs_tasks(self) -> bool {
        matches!(self, Self::Shardwheel | Self::Go) || self.is_jvm()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::name(self))
    }
}
