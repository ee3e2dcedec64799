//! shardwheel's `IdleTimeout`.

use std::pin::Pin;
use std::time::Duration;

use shardwheel::{IdleTimeout, Timer};

use super::Sleeper;

#[derive(Clone, Debug)]
pub struct Idle(pub Timer);

impl Sleeper for Idle {
    type Sleep = IdleTimeout;

    #[inline]
    fn after(&self, limit: Duration) -> IdleTimeout {
        self.0.idle_timeout(limit)
    }

    fn reset_keeps_waker(&self) -> bool {
        true
    }

    /// It keeps the limit that it was made with, so it suits only loops that have a single delay.
    #[inline]
    fn reset(&self, timeout: Pin<&mut IdleTimeout>, _limit: Duration) {
        timeout.get_mut().touch();
    }
}
