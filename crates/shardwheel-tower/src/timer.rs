//! Which timer a layer uses.

use std::time::Duration;

use shardwheel::{TimeoutSleep, Timer};

/// `None` is the default timer, which is looked up for each sleep. So a layer can be built before
/// its runtime, a pause or a `fork`, and servers that clone a service per request share no
/// reference count.
#[derive(Clone, Debug)]
pub(crate) struct TimerChoice(Option<Timer>);

impl TimerChoice {
    pub(crate) const DEFAULT: Self = Self(None);

    #[inline]
    pub(crate) fn sleep(&self, limit: Duration) -> TimeoutSleep {
        let sleep = |timer: &Timer| TimeoutSleep::after(timer, limit);
        match &self.0 {
            Some(timer) => sleep(timer),
            #[cfg(feature = "tokio")]
            None => shardwheel_tokio::with_default_timer(sleep),
            #[cfg(not(feature = "tokio"))]
            None => Timer::with_current(sleep),
        }
    }
}

impl From<Timer> for TimerChoice {
    fn from(timer: Timer) -> Self {
        Self(Some(timer))
    }
}
